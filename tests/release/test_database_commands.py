"""What the commands show of a database that a release wrote, with no daemon running."""

import json
import socket
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest

from tests.store.comparison import expected_rows, losses
from tests.store.released_databases import END_1_0, END_1_1, NOTE, released_records, restore

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
POOLS = {"1.0.0/pool": END_1_0, "1.1.0/pool": END_1_1}  # Each was written at this time.


@cache
def shown(sample, *words, status=0):
    # The path of tmp_path can be too long for the name of the control socket.
    with tempfile.TemporaryDirectory(dir="/tmp") as home, socket.socket() as collector:
        collector.bind(("127.0.0.1", 0))  # This port refuses the timeline's question about jobs.
        restore(Path(home), sample)
        (config := Path(home, "roosterd.toml")).write_text('state_dir = "."\n')
        environment = {
            "CONDOR_CONFIG": "/dev/null",
            "_CONDOR_COLLECTOR_HOST": f"127.0.0.1:{collector.getsockname()[1]}",
            "LANG": "C.UTF-8",
        }
        command = [sys.executable, "-m", "roosterd", *words, "--json", "--config", config]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (status, "")
    return json.loads(done.stdout)


def part(record, keys):
    """Returns some values of a record, in which zero, empty and null all mean "none"."""
    return record and {key: record[key] or None for key in keys.split()}


def status_of(sample):
    return shown(sample, "status", status=1)


def machines_of(sample):
    return {machine["name"]: machine for machine in status_of(sample)["machines"]}


def stored(sample, table):
    return {key: row["record"] for key, row in expected_rows(sample)[table].items()}


def test_status_shows_the_pause_and_the_counters():
    status = status_of("1.0.0/pool")
    assert status["paused"] == {"by": "dave (as root)", "since": END_1_0}
    assert (status["running"], status["breaker_open"]) == (False, False)
    assert (status["machine_hours_asleep"], status["kwh_saved"]) == (0.467, 0.093)


def test_status_shows_an_open_breaker():
    status = status_of("1.0.0/breaker")
    assert (status["breaker_open"], status["paused"]) == (True, None)


@pytest.mark.parametrize("sample", POOLS)
def test_status_shows_every_machine_as_it_was_stored(sample):
    keys = "state since jobs_running failures diagnosis retry_at gate boots boot_time"
    machines, records = machines_of(sample), stored(sample, "machines")
    assert machines.keys() == records.keys()
    for name, record in records.items():
        machine, power_down = machines[name], record["power_down"]
        assert part(machine, keys) == part(record, keys), name
        assert (machine["mac"], machine["woke_by"]) == (record["nic"][0], record["method"]), name
        assert machine["stopping"] == (power_down and power_down["reason"]), name
        assert machine["retiring"] == bool(record.get("retired_by")), name
        assert [part(each, "reason by stage since output") for each in machine["maintenance"]] == [
            part(each, "reason by stage since output") for each in record.get("maintenance", ())
        ]


def test_status_shows_every_gate_that_failed():
    shown_now = {name: m["gate_failure"] or "" for name, m in machines_of("1.0.0/pool").items()}
    records = released_records("1.0.0/pool", "machines")
    assert shown_now == {name: record["gate_failure"] for name, record in records.items()}


@pytest.mark.parametrize("sample", POOLS)
def test_status_shows_every_hold(sample):
    held = {name: machine for name, machine in machines_of(sample).items() if machine["holds"]}
    records = stored(sample, "holds")
    assert held.keys() == records.keys()
    for name, holds in records.items():
        assert losses(holds, held[name]["holds"]) == []
        assert losses(holds[-1], held[name]["hold"]) == []


@pytest.mark.parametrize("sample", POOLS)
def test_status_shows_every_wake(sample):
    def summary(wake):
        jobs = [part(share, "job_class count schedd user job_ids") for share in wake["jobs"]]
        return part(wake, "id cause attempt started_at deadline power diagnosis overdue"), jobs

    wakes = {name: m["wake"] for name, m in machines_of(sample).items() if m["wake"]}
    records = stored(sample, "wakes")
    assert wakes.keys() == records.keys()
    for name, record in records.items():
        assert summary(wakes[name]) == summary(record), name
        assert wakes[name]["method"] == next(iter(record["methods"]), None), name


def test_status_shows_the_cap_and_the_outage_that_is_still_to_come():
    windows = {window["name"]: window for window in status_of("1.1.0/pool")["windows"]}
    assert part(windows["chiller down"], "kind hosts max_watts drain_to_cap end") == {
        "kind": "cap",
        "hosts": "capped",
        "max_watts": 50,
        "drain_to_cap": True,
        "end": None,
    }
    assert part(windows["new mains"], "kind machines start end evict") == {
        "kind": "outage",
        "machines": 2,
        "start": 4_076_000_000,
        "end": 4_076_028_800,
        "evict": True,
    }


def test_the_report_has_the_daily_totals():
    report = shown("1.1.0/pool", "report", "--since", "all")
    assert (report["boots"], report["failed_wakes"], report["kwh_saved"]) == (2, 3, 1.69)


@pytest.mark.parametrize("sample", POOLS)
def test_the_report_does_not_know_what_machines_used(sample):
    report = shown(sample, "report", "--since", "all")
    for figures in (report, *report["groups"], *report["days"]):
        unknown = part(figures, "kwh_used share_saved machine_hours_idle idle_reasons")
        assert set(unknown.values()) == {None}
    assert report["days"] and report["not_known"] and not report["known_part"]


@pytest.mark.parametrize(("sample", "end"), POOLS.items())
def test_config_show_has_the_overrides(sample, end):
    settings = shown(sample, "config", "show")["settings"]
    assert {
        row["key"]: (row["value"], row["set_by"], row["set_at"])
        for row in settings
        if "set_by" in row
    } == {
        "wake.timeout": ("20m", "bob", end - 300),
        "rooster.max_unhibernate": ("5", "dave (as root)", end - 60.5),
    }


@pytest.mark.parametrize(("sample", "holder"), [("1.0.0/pool", "alice"), ("1.1.0/pool", "admin")])
def test_the_timeline_tells_every_event(sample, holder):
    steps = {"queued": "assigned", "started": "waking", "up": "joined", "busy": "job_started"}
    entries = shown(sample, "timeline", "--since", "2025-06-01T00:00")["entries"]
    events = stored(sample, "events")
    assert [entry["event_id"] for entry in entries] == list(events)
    for entry, event in zip(entries, events.values(), strict=True):
        kind = event.pop("kind")
        assert entry["step"] == steps.get(kind, kind)
        assert {key: entry[key] for key in event} == event
    assert f"held by {holder}: {NOTE}" in [entry["text"] for entry in entries]
