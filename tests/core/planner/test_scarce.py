"""Room on common machines, while small jobs take the machines that larger ones need."""

import pytest

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.wakes import Cause
from roosterd.core.setting_declaration import DAY
from tests.core.lifecycle.simulated import POWER_DOWN, boots, nodes, reasons, start

LONG = 30 * DAY
SCARCE = {
    "cores": ({"cpus": 32}, {"cpus": 24}),
    "memory": ({"cpus": 8, "memory": 500_000}, {"memory": 200_000}),
    "gpus": ({"cpus": 8, "gpus": 2}, {"gpus": 1}),
}


def farm(scarce=SCARCE["cores"][0], count=1, **traits):
    pool = nodes("common[1-9]", cpus=8, **traits)
    pool.add(f"scarce[1-{count}]", **scarce)
    pool.power_on(pool["scarce1"])
    pool.clock.run_to(100)
    return pool


def common_up(sim):
    return [name for name in sim.names(State.UP) if name.startswith("common")]


@pytest.mark.parametrize(("scarce", "large_job"), SCARCE.values(), ids=SCARCE)
@pytest.mark.parametrize("by_roosterd", [False, True], ids=["own HIBERNATE", "sleep_after"])
def test_once_both_sorts_of_job_have_run_there_a_common_machine_stays_up(
    scarce, large_job, by_roosterd
):
    pool = farm(scarce, hibernate_after=0 if by_roosterd else 120)
    pool.submit(1, LONG, **large_job)
    pool.submit(1, LONG)
    sim = start(pool, **POWER_DOWN if by_roosterd else {})
    sim.run(7200)
    assert len(common_up(sim)) == 1
    assert reasons(sim, EventKind.QUEUED) == [Cause.COMMON_ROOM]


def test_a_wide_job_that_is_blocked_and_has_never_run_shows_the_need():
    pool = farm()
    pool.submit(1, LONG)
    sim = start(pool)
    pool.submit(1, cpus=32)
    sim.run(300)
    assert len(common_up(sim)) == 1


@pytest.mark.parametrize(
    ("sizes", "scarce_machines"),
    [((1, 1), 1), ((24,), 1), ((24, 1), 3)],
    ids=["no wide job", "no small job", "most of them are asleep"],
)
def test_without_both_signs_nothing_is_woken(sizes, scarce_machines):
    pool = farm(count=scarce_machines)
    for cpus in sizes:
        pool.submit(1, LONG, cpus=cpus)
    sim = start(pool)
    sim.run(600)
    assert common_up(sim) == []


def test_where_machines_are_alike_nothing_is_woken():
    pool = nodes("n[1-4]", cpus=32)
    pool.add("nearly-the-same[1-9]", cpus=32, memory=65_700)
    pool.submit(1, LONG, cpus=24)
    pool.submit(8, LONG)
    start(pool).run(900)
    assert boots(pool) == 1


def test_gpu_machines_are_never_the_common_ones():
    pool = nodes("gpu[1-9]", cpus=8, gpus=1)
    pool.add("wide", cpus=32, up=True)
    pool.submit(1, LONG, cpus=24)
    pool.submit(1, LONG)
    start(pool).run(600)
    assert boots(pool) == 0


def test_the_room_grows_with_the_load_and_is_made_up_as_jobs_take_it():
    pool = farm({"cpus": 400})
    pool.submit(1, LONG, cpus=300)
    pool.submit(1, LONG)
    sim = start(pool)
    sim.run(300)
    assert len(common_up(sim)) == 2
    jobs = pool.submit(2, LONG, cpus=8)
    sim.run(300)
    assert {job.machine[:6] for job in jobs} == {"common"}
    assert len(common_up(sim)) == 5


def test_the_room_is_given_up_a_day_after_the_last_spill():
    pool = farm(hibernate_after=600)
    pool.submit(1, LONG, cpus=24)
    pool.submit(1, LONG)
    sim = start(pool, negotiation_interval=300, tick=60)
    sim.run(DAY - 3600)
    assert len(common_up(sim)) == 1
    sim.run(7200)
    assert common_up(sim) == []
