"""What the commands show of a database that release 1.0.0 wrote, with no daemon running."""

import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.store.released_databases import END, NOTE, released_records, restore

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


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


@pytest.fixture(scope="module")
def status():
    return shown("pool", "status", status=1)


@pytest.fixture(scope="module")
def machines(status):
    return {machine["name"]: machine for machine in status["machines"]}


def test_status_shows_the_pause_and_the_counters(status):
    assert status["paused"] == {"by": "dave (as root)", "since": END}
    assert (status["running"], status["breaker_open"]) == (False, False)
    assert (status["machine_hours_asleep"], status["kwh_saved"]) == (0.467, 0.093)


def test_status_shows_an_open_breaker():
    status = shown("breaker", "status", status=1)
    assert (status["breaker_open"], status["paused"]) == (True, None)


def test_status_shows_every_machine_as_it_was_stored(machines):
    keys = "state since jobs_running failures diagnosis retry_at gate gate_failure boots boot_time"
    stored = released_records("pool", "machines")
    assert machines.keys() == stored.keys()
    for name, record in stored.items():
        machine = machines[name]
        assert part(machine, keys) == part(record, keys), name
        assert (machine["mac"], machine["woke_by"]) == (record["nic"][0], record["method"]), name
        assert machine["stopping"] == (record["stop"] and record["stop"]["reason"]), name
    assert part(machines["quarantined"], "state failures diagnosis retry_at") == {
        "state": "quarantined",
        "failures": 2,
        "diagnosis": "no_answer",
        "retry_at": END + 86400,
    }


def test_status_shows_every_hold(machines):
    holds = {name: machine["hold"] for name, machine in machines.items() if machine["hold"]}
    assert [hold.pop("source") for hold in holds.values()] == [None] * len(holds)
    assert holds == released_records("pool", "holds")
    assert holds["held-draining"] == {
        "reason": NOTE,
        "by": "alice",
        "since": END - 5,
        "until": 0,
        "file": "",
        "then_off": True,
        "evict_at": END + 7195,
    }


def test_status_shows_every_wake(machines):
    def summary(wake):
        jobs = [part(share, "job_class count schedd user job_ids") for share in wake["jobs"]]
        return part(wake, "id cause attempt started_at deadline power diagnosis overdue"), jobs

    wakes = {name: machine["wake"] for name, machine in machines.items() if machine["wake"]}
    stored = released_records("pool", "wakes")
    assert wakes.keys() == stored.keys()
    for name, record in stored.items():
        assert summary(wakes[name]) == summary(record), name
        assert wakes[name]["method"] == next(iter(record["methods"]), None), name


def test_config_show_has_the_overrides():
    settings = shown("pool", "config", "show")["settings"]
    assert {
        row["key"]: (row["value"], row["set_by"], row["set_at"])
        for row in settings
        if "set_by" in row
    } == {
        "wake.timeout": ("20m", "bob", END - 300),
        "rooster.max_unhibernate": ("5", "dave (as root)", END - 60.5),
    }


def test_the_timeline_tells_every_event():
    steps = {"queued": "assigned", "started": "waking", "up": "joined", "busy": "job_started"}
    entries = shown("pool", "timeline", "--since", "2025-06-01T00:00")["entries"]
    stored = released_records("pool", "events")
    assert [entry["event_id"] for entry in entries] == list(stored)
    for entry, event in zip(entries, stored.values(), strict=True):
        kind = event.pop("kind")
        assert entry["step"] == steps.get(kind, kind)
        assert {key: entry[key] for key in event} == event
    assert f"held by alice: {NOTE}" in [entry["text"] for entry in entries]
