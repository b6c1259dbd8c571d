"""New jobs are planned for at once, and a queue that keeps changing no more often than before."""

from functools import partial

import pytest

from roosterd.condor.pool_interface import QueueCounts
from roosterd.core.policy import Policy
from roosterd.engine.new_demand import DemandWatch
from roosterd.telemetry.readings import CycleName
from tests.engine.test_cycles import without_skipping
from tests.simulation.faults import FaultyPool


@pytest.mark.parametrize("submitted_at", [0.1, 16, 21, 29])
def test_a_new_job_wakes_its_machine_within_a_tick(submitted_at):
    pool = FaultyPool()
    pool.add("n1")
    sim = without_skipping(pool, Policy())
    sim.run(submitted_at)
    pool.submit()
    sim.run(2.1)
    assert pool["n1"].power


def test_a_queue_that_keeps_growing_is_read_once_in_an_interval():
    pool = FaultyPool()
    for at in range(1500):
        pool.clock.after(at, partial(pool.submit, 1))
    sim = without_skipping(pool, Policy(negotiation_interval=15))
    sim.run(1500)
    assert sim.cycles.health.cycles[CycleName.NEGOTIATION].passes <= 1500 / 15 + 2


@pytest.mark.parametrize(
    ("counts", "is_new"),
    [
        ({"ap": QueueCounts(idle=2, submitted=9)}, False),
        ({"ap": QueueCounts(idle=1, submitted=9)}, False),
        ({"ap": QueueCounts(idle=0, submitted=10)}, False),
        ({}, False),
        ({"ap": QueueCounts(idle=3, submitted=9)}, True),
        ({"ap": QueueCounts(idle=2, submitted=11)}, True),
        ({"other": QueueCounts(idle=1, submitted=1)}, True),
    ],
)
def test_a_release_or_a_submit_is_new_demand_and_a_start_is_not(counts, is_new):
    watch = DemandWatch()
    watch.note_counts({"ap": QueueCounts(idle=2, submitted=9)})
    watch.note_plan_begun(now=0)
    watch.note_counts(counts)
    assert watch.wants_a_plan(now=15, interval=15) == is_new
