"""A job for which condor_rooster would wake a machine gets one, whatever the planner thinks."""

import pytest

from roosterd.control.reports.pool import status_report
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.wakes import Cause
from tests.core.lifecycle.simulated import POWER_DOWN, boots, nodes, policy, reasons, starts
from tests.simulation.controlled_daemon import ControlledDaemon

CYCLE = 60


def daemon(pool, **settings):
    """Starts just after a cycle of a negotiator with HTCondor's own interval."""
    pool.negotiator_interval = CYCLE
    pool.clock.run_to(11)
    sim = ControlledDaemon(pool, policy(pool, tick=2, negotiation_interval=15, **settings))
    sim.run(CYCLE)
    return sim


def lose_ads(pool):
    for node in pool.nodes.values():
        pool.collector.drop(node)


def since_submit(sim, jobs):
    return [at - jobs[0].submitted for at in starts(sim)]


@pytest.mark.parametrize("with_ads", [True, False])
@pytest.mark.parametrize("prefers_sleepers", [True, False])
def test_the_first_wake_goes_at_once_and_the_rest_within_a_cycle(with_ads, prefers_sleepers):
    pool = nodes("n[01-12]", cpus=4, boot=100)
    pool.negotiator.prefers_sleepers = prefers_sleepers
    sim = daemon(pool, timeout=600)
    if not with_ads:
        lose_ads(pool)
    jobs = pool.submit(32)

    sim.run_until(lambda: all(job.started for job in jobs), within=300)

    first, *rest = since_submit(sim, jobs)
    assert first <= 15
    assert len(rest) == 7
    assert max(rest) <= CYCLE + 5


def test_a_burst_that_overflows_a_machine_that_is_up_is_not_slowed_by_hidden_sleepers():
    pool = nodes("n[1-6]", cpus=2, boot=100)
    pool.add("large", cpus=8, up=True)
    pool.negotiator.prefers_sleepers = True
    sim = daemon(pool, timeout=600)
    jobs = pool.submit(16)

    sim.run_until(lambda: all(job.started for job in jobs), within=300)

    assert len(starts(sim)) == 4
    assert max(since_submit(sim, jobs)) <= CYCLE + 5


def test_withheld_jobs_cost_one_boot_among_sleepers_with_no_ad():
    pool = nodes("n[1-6]")
    pool.negotiator.most_running["alice"] = 0
    sim = daemon(pool)
    lose_ads(pool)
    pool.submit(6)

    sim.run(700)

    assert boots(pool) == 1


def test_where_the_negotiator_never_matches_sleepers_the_first_start_releases_the_rest():
    pool = nodes("n[1-6]")
    pool.negotiator.refuses = lambda job, node: not node.up
    sim = daemon(pool)
    jobs = pool.submit(6)

    assert sim.run_until(lambda: all(job.started for job in jobs)) <= 3 * CYCLE


def test_jobs_that_have_lately_started_on_woken_machines_get_a_whole_wave_at_once():
    pool = nodes("n[1-6]", hibernate_after=100)
    sim = daemon(pool)
    pool.submit(2, seconds=30)
    sim.run(10 * CYCLE)
    assert len(sim.names(State.ASLEEP)) == 6

    pool.submit(6)
    sim.run(16)

    assert len(sim.names(State.WAKING)) == 6


@pytest.mark.parametrize("reserved", [1, 7])
@pytest.mark.parametrize("prefers_sleepers", [True, False])
def test_room_that_the_negotiator_does_not_use_is_not_counted_on(reserved, prefers_sleepers):
    pool = nodes("n[1-4]", cpus=2)
    pool.add(f"reserved[1-{reserved}]", cpus=8, up=True)
    pool.negotiator.refuses = lambda job, node: node.name.startswith("reserved")
    pool.negotiator.prefers_sleepers = prefers_sleepers
    sim = daemon(pool)
    jobs = pool.submit(4)

    sim.run_until(lambda: all(job.started for job in jobs))

    assert len(starts(sim)) == 2
    assert max(since_submit(sim, jobs)) <= (1 + 2) * CYCLE + 20


def test_sleepers_that_the_negotiator_will_not_use_cost_one_boot_and_not_the_job():
    pool = nodes("reserved[1-9]")
    pool.add("z", cpus=4, boot=30)
    pool.negotiator.refuses = lambda job, node: node.name.startswith("reserved")
    sim = daemon(pool)
    [job] = pool.submit()

    assert sim.run_until(lambda: job.started) <= 5 * CYCLE
    assert boots(pool) == 2


def test_steady_traffic_is_not_taken_for_unused_room():
    pool = nodes("n[1-4]")
    pool.add("up[1-4]", cpus=4, up=True)
    sim = daemon(pool)

    for _ in range(100):
        pool.submit(seconds=45)
        sim.run(13)
        assert not sim.pool_state.plan.room_unused

    assert boots(pool) == 0


def test_jobs_of_a_schedd_that_roosterd_cannot_read_get_the_machines_that_are_matched():
    pool = nodes("n[1-6]", boot=100)
    pool.unreadable_schedds.add("far")
    sim = daemon(pool, timeout=600)
    jobs = pool.submit(3, schedd="far")

    sim.run_until(lambda: boots(pool))
    [seen] = status_report(sim.engine).disagreements
    sim.run(1000)

    assert (seen.kind, seen.schedd, seen.jobs) == ("unread", "far", 3)
    assert all(job.started for job in jobs)
    assert reasons(sim, EventKind.STARTED) == [Cause.MATCHED] * 3
    assert max(since_submit(sim, jobs)) <= (1 + 1) * CYCLE + 20


def test_a_match_for_jobs_that_have_left_wakes_nothing():
    pool = nodes("n[1-2]")
    pool.unreadable_schedds.add("far")
    sim = daemon(pool)
    pool.submit(2, schedd="far")
    sim.run_until(lambda: pool.negotiator.offline_matches)
    pool.remove_idle_jobs()

    sim.run(5 * CYCLE)

    assert boots(pool) == 0


def test_a_schedd_that_stays_unreadable_does_not_keep_the_pool_awake():
    pool = nodes("n[1-2]", up=True)
    pool.unreadable_schedds.add("far")
    sim = daemon(pool, **POWER_DOWN)

    assert 240 < sim.run_until(lambda: len(sim.names(State.ASLEEP)) == 2) < 400


def test_jobs_that_the_planner_misjudges_get_one_machine_and_then_the_rest():
    pool = nodes("n[1-6]")
    sim = daemon(pool)
    pool.negotiator.match = lambda autocluster, slot: dict(slot.free)
    jobs = pool.submit(4, requirements="TARGET.KnownToTheNegotiatorAlone")

    sim.run_until(lambda: boots(pool))
    assert [each.kind for each in status_report(sim.engine).disagreements] == ["matched"]
    assert boots(pool) == 1
    sim.run_until(lambda: all(job.started for job in jobs), within=6 * CYCLE)

    assert boots(pool) == 4
