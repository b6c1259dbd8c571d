import asyncio
import subprocess
from collections import Counter

import pytest

from roosterd.core.enums.events import CounterName
from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import Method
from roosterd.core.enums.wakes import Diagnosis
from roosterd.errors import StoreError
from roosterd.telemetry import reference
from roosterd.telemetry.readings import CycleName, Peer
from tests.peer_helpers import need
from tests.telemetry.watching import PROJECT

ODD_GROUP = 'gpu "é" \\ {x}\nroosterd_paused 1'


async def test_a_scrape_tells_the_state_of_pool_and_process(daemon):
    daemon.set_readings(
        machines={(State.ASLEEP, "gpu"): 3, (State.UP, "cpu"): 2},
        diagnoses={Diagnosis.STILL_OFF: 4},
        idle_jobs={Reason.QUEUED: 40},
        held=5,
        gates_failing=6,
        breaker_open=True,
        counters={
            (CounterName.WAKES, ("wol", "up")): 7,
            (CounterName.FAILURES, ("no_startd",)): 8,
            (CounterName.WITHDRAWN, ()): 9,
            (CounterName.UNUSED, ("jobs_gone",)): 10,
            (CounterName.SECONDS_ASLEEP, ("gpu",)): 3600,
            (CounterName.JOULES_SAVED, ("renamed",)): 72e4,
        },
    )
    daemon.health.errors = Counter({Peer.SCHEDD: 11, Method.IPMI: 12})
    daemon.health.reload_failed = True
    cycle = daemon.health.cycles[CycleName.ROOSTER]
    cycle.succeeded_at, cycle.seconds, cycle.total_seconds, cycle.passes = 1e9, 0.5, 13, 14
    found = await daemon.scrape()
    assert {
        key: value
        for key, value in found.items()
        if value and not key[0].startswith(("process_", "build_info"))
    } == {
        ("machines", "gpu", "asleep"): 3,
        ("machines", "cpu", "up"): 2,
        ("machines_diagnosed", "still_off"): 4,
        ("idle_jobs", "queued"): 40,
        ("machines_held",): 5,
        ("gates_failing",): 6,
        ("breaker_open",): 1,
        ("may_mark",): 1,
        ("wakes_total", "wol", "up"): 7,
        ("wake_failures_total", "no_startd"): 8,
        ("wakes_withdrawn_total",): 9,
        ("wakes_unused_total", "jobs_gone"): 10,
        ("asleep_seconds_total", "gpu"): 3600,
        ("energy_saved_joules_total", "renamed"): 72e4,
        ("errors_total", "schedd"): 11,
        ("errors_total", "ipmi"): 12,
        ("reload_failed",): 1,
        ("cycle_last_success_timestamp_seconds", "rooster"): 1e9,
        ("cycle_last_duration_seconds", "rooster"): 0.5,
        ("cycle_duration_seconds_sum", "rooster"): 13,
        ("cycle_duration_seconds_count", "rooster"): 14,
    }


async def test_series_exist_before_anything_has_happened(daemon):
    found = await daemon.scrape()
    assert found["machines", "default", "quarantined"] == 0
    assert found["wakes_total", "redfish", "failed"] == 0
    assert found["wakes_unused_total", "slept_too_soon"] == 0
    assert found["errors_total", "collector"] == 0


@pytest.mark.parametrize("name", CounterName)
async def test_every_stored_counter_is_served(daemon, name):
    special = {CounterName.BOOTS: ("30",), CounterName.BOOT_SECONDS: ()}
    special |= {CounterName.WAITS: ("a", "30"), CounterName.WAIT_SECONDS: ("default",)}
    labels = special.get(name, ("a", "b"))
    daemon.set_readings(counters={(name, labels): 1234.5})
    assert 1234.5 in (await daemon.scrape()).values()


async def test_boots_are_added_up_into_a_histogram(daemon):
    boots = {
        (CounterName.BOOTS, ("30",)): 2,
        (CounterName.BOOTS, ("120",)): 3,
        (CounterName.BOOTS, ("+Inf",)): 1,
    }
    daemon.set_readings(counters={**boots, (CounterName.BOOT_SECONDS, ()): 2400})
    found = await daemon.scrape()
    bounds = ("15", "30", "60", "120", "1800", "+Inf")
    assert [found["boot_duration_seconds_bucket", le] for le in bounds] == [0, 2, 2, 5, 5, 6]
    assert found["boot_duration_seconds_count",] == 6
    assert found["boot_duration_seconds_sum",] == 2400


async def test_a_group_name_stays_text(daemon):
    daemon.set_readings(machines={(State.UP, ODD_GROUP): 1})
    found = await daemon.scrape()
    assert found["machines", ODD_GROUP, "up"] == 1
    assert found["paused",] == 0


@pytest.mark.peer
async def test_promtool_finds_nothing_to_say(daemon):
    need("promtool")
    daemon.set_readings(machines={(State.UP, ODD_GROUP): 1})
    _, text = await daemon.get("/metrics")
    check = ["promtool", "check", "metrics"]
    done = await asyncio.to_thread(subprocess.run, check, input=text.encode(), capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")


async def test_scrapers_share_one_reading(daemon):
    daemon.before_reading = lambda: asyncio.sleep(0.05)
    answers = await asyncio.gather(*(daemon.get("/metrics") for _ in range(30)))
    assert {status for status, _ in answers} == {200}
    assert daemon.reads < 5


async def broken():
    raise StoreError("disk I/O error")


@pytest.mark.parametrize(
    "engine", [broken, pytest.param(lambda: asyncio.sleep(3600), marks=pytest.mark.slow)]
)
async def test_a_stall_is_reported_though_the_engine_cannot_be_read(daemon, engine):
    daemon.before_reading = engine
    daemon.health.cycles[CycleName.ROOSTER].stalled = True
    found = await daemon.scrape()
    assert found["readings_failed",] == found["cycle_stalled", "rooster"] == 1
    assert ("machines_held",) not in found


async def test_health_is_about_roosterd_and_not_the_collector(daemon):
    daemon.health.errors[Peer.COLLECTOR] = 100
    assert await daemon.get("/healthz") == (200, "ok\n")
    daemon.health.store_failed = True
    assert await daemon.get("/healthz") == (503, "the database cannot be written\n")
    daemon.health.store_failed, daemon.health.cycles[CycleName.ROOSTER].stalled = False, True
    assert await daemon.get("/healthz") == (503, "the rooster cycle has stalled\n")
    assert daemon.reads == 0


def test_the_reference_is_current():
    assert (PROJECT / "docs/reference/metrics.md").read_text() == reference.markdown()
