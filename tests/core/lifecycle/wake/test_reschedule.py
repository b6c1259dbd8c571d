"""When roosterd asks the negotiator for a cycle."""

from dataclasses import replace
from itertools import pairwise

import pytest

from roosterd.core.enums.events import EventKind
from roosterd.core.lifecycle import commands
from roosterd.core.model.service import Hold
from tests.core.lifecycle.simulated import start, until
from tests.simulation.faults import FaultyPool


class CountingPool(FaultyPool):
    """Its negotiator runs a regular cycle only every ten minutes."""

    def __init__(self, cycle_takes=0):
        super().__init__(negotiator_interval=600)
        self.asked_at = []
        self.cycle_takes = cycle_takes

    def hasten_cycle(self):
        self.asked_at.append(self.clock.elapsed)
        super().hasten_cycle()

    def _negotiator_activity(self):
        return replace(super()._negotiator_activity(), duration=self.cycle_takes)


def wake_for_jobs(pool, boots, **traits):
    for number, boot in enumerate(boots):
        pool.add(f"n{number}", boot=boot, **traits)
    pool.submit(len(boots))
    sim = start(pool, tick=2, timeout=900)
    sim.run(590)
    return [job.started for job in pool.jobs]


@pytest.mark.parametrize("traits", [{}, {"gate_delay": 60}, {"warm_up": 40}], ids=str)
def test_machines_that_come_up_together_share_one_cycle(traits):
    pool = CountingPool()
    started = wake_for_jobs(pool, [100, 103, 106], **traits)
    assert len(pool.asked_at) == 1
    assert max(started) <= 106 + traits.get("warm_up", 0) + 6


def test_a_machine_that_is_late_delays_the_others_by_seconds_and_gets_its_own_cycle():
    pool = CountingPool()
    first, second = wake_for_jobs(pool, [100, 140])
    assert first <= 114
    assert 140 <= second <= 144
    assert len(pool.asked_at) == 2


@pytest.mark.parametrize(
    ("ready", "to_come", "due_in", "cycles"), [(1, 4, 14, 1), (4, 1, 14, 2), (1, 4, 25, 2)]
)
def test_many_machines_are_waited_for_longer_than_few(ready, to_come, due_in, cycles):
    pool = CountingPool()
    pool.add(f"early[1-{ready}]", boot=100)
    pool.submit(ready)
    sim = start(pool, tick=1, timeout=900)
    sim.run(due_in - 1)
    pool.add(f"late[1-{to_come}]", boot=100)
    pool.submit(to_come)
    pool.negotiate()
    sim.negotiate()
    sim.run(200)
    assert (len(pool.asked_at), pool.idle) == (cycles, 0)


@pytest.mark.parametrize(("cycle_takes", "least_pause"), [(0, 10), (25, 100)])
def test_requests_leave_the_negotiator_idle_for_most_of_the_time(cycle_takes, least_pause):
    pool = CountingPool(cycle_takes)
    wake_for_jobs(pool, range(100, 400, 8))
    pauses = [later - earlier for earlier, later in pairwise(pool.asked_at)]
    assert min(pauses) >= least_pause


def test_a_machine_that_no_job_waits_for_gets_no_cycle():
    pool = CountingPool()
    pool.add("n1", boot=30)
    sim = start(pool)
    sim.command(commands.wake, "n1")
    until(sim, EventKind.UP)
    sim.run(120)
    assert pool.asked_at == []


def test_a_machine_whose_hold_is_lifted_gets_a_cycle_for_the_jobs_that_wait():
    pool = CountingPool()
    pool.add("n1", up=True)
    sim = start(pool)
    sim.command(commands.drain, "n1", Hold("fans", "admin"))
    sim.run(30)
    pool.submit()
    sim.run(60)
    sim.command(commands.release, "n1")
    sim.run_until(lambda: not pool.idle, within=20)
    assert len(pool.asked_at) == 1
