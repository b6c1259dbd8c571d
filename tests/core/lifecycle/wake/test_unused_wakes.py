"""Demand that the pool will not serve, for causes of which the planner knows nothing."""

from itertools import pairwise

import pytest

from roosterd.control.reports.pool import status_report
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import State
from roosterd.core.enums.wakes import Limit
from roosterd.daemon.readings import readings
from tests.core.lifecycle.simulated import (
    POWER_DOWN,
    boots,
    nodes,
    only,
    policy,
    reasons,
    start,
    starts,
    until,
)
from tests.simulation.controlled_daemon import ControlledDaemon

QUICK = {"tick": 10, "unused_after": 60, "futile_retry": 300}


def withheld(pool):
    pool.negotiator.most_running["mallory"] = 0


def rejected(pool):
    pool.negotiator.refuses = lambda job, node: job.user == "mallory"


def matched_only_to_sleepers(pool):
    pool.negotiator.refuses = lambda job, node: job.user == "mallory" and node.up


def disagreements(sim):
    return [(d.kind, d.user, d.jobs) for d in status_report(sim.engine).disagreements]


@pytest.mark.parametrize("cause", [withheld, rejected])
def test_jobs_that_never_start_cost_one_boot_however_they_differ(cause):
    pool = nodes("n[01-20]")
    cause(pool)
    for number in range(30):
        pool.submit(2, user="mallory", memory=100 + number, attrs={f"Tag{number % 7}": "1"})
    sim = start(pool, **QUICK)

    futile = until(sim, EventKind.FUTILE)
    sim.run(3000)

    assert boots(pool) == 1
    assert (futile.reason, futile.detail["user"]) == ("not_matched", "mallory")
    assert sim.pool_state.plan.idle_jobs() == {Reason.ROOM_UNUSED: 60}
    assert disagreements(sim) == [("room_unused", "mallory", 60)]


@pytest.mark.parametrize(
    ("cause", "names"),
    [(withheld, "n[01-20]"), (rejected, "n[01-20]"), (matched_only_to_sleepers, "n1")],
)
def test_they_are_tried_again_on_one_machine_after_ever_longer_pauses(cause, names):
    pool = nodes(names, hibernate_after=100)
    cause(pool)
    pool.submit(user="mallory")
    sim = start(pool, **QUICK)

    until(sim, EventKind.STARTED, 5, within=9000)

    pauses = [later - earlier for earlier, later in pairwise(starts(sim))][-3:]
    assert [int(pause // 300) for pause in pauses] in ([1, 2, 4], [2, 4, 8])


def test_each_sleeper_that_the_negotiator_matches_is_tried_after_one_pause_at_most():
    pool = nodes("n[1-6]", hibernate_after=100)
    pool.negotiator.refuses = lambda job, node: node.up and node.name != "n6"
    [job] = pool.submit()
    sim = start(pool, **QUICK)

    sim.run_until(lambda: job.started)

    assert [event.machine for event in sim.seen(EventKind.STARTED)] == list(pool.nodes)
    assert max(later - earlier for earlier, later in pairwise(starts(sim))) < 300 + 120


def test_matches_that_never_lead_to_a_start_buy_one_wave_and_then_one_machine():
    pool = nodes("n[01-20]")
    matched_only_to_sleepers(pool)
    for number in range(60):
        pool.submit(user="mallory", memory=128 + number)
    sim = start(pool, **QUICK, max_booting=3)

    sim.run(400)

    assert boots(pool) == 3 + 1
    assert sim.pool_state.plan.idle_jobs() == {Reason.FUTILE: 60}


def test_a_limit_that_the_planner_does_not_know_wastes_one_boot():
    pool = nodes("n[01-20]")
    pool.negotiator.most_running["alice"] = 3
    pool.submit(20)
    sim = ControlledDaemon(pool, policy(pool, **QUICK))

    sim.run(2000)

    assert (pool.running, boots(pool)) == (3, 3 + 1)


def test_the_wakes_that_wait_and_the_disagreement_are_shown():
    pool = nodes("n[1-4]", boot=100)
    withheld(pool)
    pool.submit(4, user="mallory")
    sim = start(pool, **QUICK)

    sim.run(70)

    assert list(sim.pool_state.waits.values()) == [Limit.NEGOTIATOR] * 3
    assert disagreements(sim) == [("not_matched", "mallory", 4)]
    assert readings(sim.engine).disagreements == {"not_matched": 4}


@pytest.mark.parametrize("user", ["alice", "mallory"])
def test_other_jobs_are_still_woken_for_even_those_of_the_same_user(user):
    pool = nodes("n[1-6]")
    pool.negotiator.refuses = lambda job, node: "bad" in job.ad.attrs
    pool.submit(100, user="mallory", attrs={"Bad": "1"})
    sim = start(pool, **QUICK)
    until(sim, EventKind.FUTILE)

    jobs = pool.submit(3, user=user, requirements=only("n4", "n5", "n6"))

    assert sim.run_until(lambda: all(job.started for job in jobs)) <= 80
    sim.run(200)
    assert boots(pool) == 1 + 3


def test_good_jobs_do_not_carry_bad_ones_onto_more_machines():
    pool = nodes("n[01-20]", cpus=8)
    withheld(pool)
    pool.submit(100, user="mallory")
    jobs = pool.submit(16)
    sim = start(pool, **QUICK)

    sim.run(1000)

    assert all(job.started for job in jobs)
    assert boots(pool) == 2 + 1


def test_jobs_that_never_start_keep_no_machine_awake():
    pool = nodes("n[1-3]", up=True)
    rejected(pool)
    pool.submit(3, user="mallory")
    sim = start(pool, **QUICK, **POWER_DOWN)

    for number in range(10):  # A trickle of new classes must not renew the claim to the room.
        pool.submit(user="mallory", memory=200 + number)
        sim.run(40)

    assert sim.names(State.ASLEEP) == ["n1", "n2", "n3"]
    assert boots(pool) <= 1


def test_a_wake_and_sleep_loop_is_broken_and_its_cause_named():
    pool = nodes("n1", hibernate_after=15)
    matched_only_to_sleepers(pool)
    pool.submit(user="mallory")
    sim = start(pool, **QUICK, negotiation_interval=60)

    until(sim, EventKind.STARTED, 4)

    assert set(reasons(sim, EventKind.FUTILE)) == {"slept_too_soon"}
    _, second, third = (later - earlier for earlier, later in pairwise(starts(sim)))
    assert second > 300
    assert third > 600


def test_the_backoff_outlives_a_restart_and_a_new_submission(tmp_path):
    pool = nodes("n[1-4]", hibernate_after=100)
    withheld(pool)
    pool.submit(4, user="mallory")
    sim = ControlledDaemon(pool, policy(pool, **QUICK | {"futile_retry": 900}), tmp_path)
    until(sim, EventKind.FUTILE)

    pool.remove_idle_jobs()
    sim.run(200)
    sim.restart()
    pool.submit(4, user="mallory", cpus=1, attrs={"Other": "1"})
    sim.run(500)

    assert boots(pool) == 1


def test_jobs_that_went_elsewhere_count_against_nobody():
    pool = nodes("n[1-3]")
    pool.submit(3)
    sim = start(pool, **QUICK)
    pool.remove_idle_jobs()

    until(sim, EventKind.UNUSED, 3)

    assert reasons(sim, EventKind.UNUSED) == ["jobs_gone"] * 3
    assert not sim.pool_state.global_state.track_records


def test_a_slow_negotiator_is_waited_for_before_a_wake_is_called_unused():
    pool = nodes("n[1-3]")
    pool.negotiator_interval = 400
    pool.clock.run_to(10)
    jobs = pool.submit(3)
    sim = ControlledDaemon(pool, policy(pool, **QUICK))

    sim.run_until(lambda: all(job.started for job in jobs), within=810)

    assert (boots(pool), sim.seen(EventKind.UNUSED)) == (3, [])


def test_unused_room_is_noticed_however_quick_the_negotiator_is():
    pool = nodes("up", up=True)
    pool.add("sleeper", boot=10)
    pool.negotiator_interval = 1
    pool.negotiator.refuses = lambda job, node: node.name == "up"
    [job] = pool.submit()
    sim = start(pool, tick=1, negotiation_interval=2)

    assert sim.run_until(lambda: job.started) < 45


def test_another_schedds_silence_does_not_put_the_verdict_off():
    pool = nodes("n[1-2]")
    pool.silent_schedds.add("other")
    withheld(pool)
    pool.submit(2, user="mallory")
    sim = ControlledDaemon(pool, policy(pool, **QUICK))

    assert sim.run_until(lambda: sim.seen(EventKind.UNUSED)) <= 100
