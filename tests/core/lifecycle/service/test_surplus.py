"""Machines that a breadth-first negotiator would keep on are closed, emptied and reopened."""

from functools import partial

import pytest

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State, Why
from roosterd.core.lifecycle import commands
from roosterd.core.lifecycle.intent import intent_of
from roosterd.core.lifecycle.pool_facts import PoolFacts
from tests.core.lifecycle.simulated import POWER_DOWN, boots, nodes, only, start, step_clock

LONG = 10**6


def farm(names="n[1-3]", cpus=4, **traits):
    pool = nodes(names, cpus=cpus, up=True, **traits)
    pool.negotiator.breadth_first = True
    return pool


def with_a_job_on_each(pool, **settings):
    pool.submit(len(pool.nodes), LONG)
    sim = start(pool, **POWER_DOWN | settings)
    sim.run(60)
    return sim


def closed(pool):
    return sorted(name for name, node in pool.nodes.items() if node.up and node.surplus_until)


def trickle(pool, every, seconds, **job):
    for at in range(0, 7200, every):
        pool.clock.after(at, partial(pool.submit, 1, seconds, **job))


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize(("has_drop_in", "left_on"), [(True, 1), (False, 3)])
def test_a_trickle_that_fits_one_machine_ends_on_one(static, has_drop_in, left_on):
    pool = farm(static=static, gate=has_drop_in)
    trickle(pool, every=30, seconds=100)
    sim = start(pool, **POWER_DOWN)
    sim.run(1800)
    assert (len(sim.names(State.UP)), boots(pool), pool.evictions) == (left_on, 0, [])
    assert max(job.started - job.submitted for job in pool.jobs[:-1]) <= 30


def test_machines_of_other_sizes_and_groups_make_room_for_each_other():
    pool = farm("small", cpus=2)
    pool.add("always-on", cpus=8, up=True)
    trickle(pool, every=30, seconds=100)
    sim = start(pool, **POWER_DOWN, own={"always-on": {"group": "b", "sleep_after": 0}})
    sim.run(1800)
    assert sim.names(State.UP) == ["always-on"]


@pytest.mark.parametrize("job", [{"gpus": 1}, {"memory": 20_000}])
def test_a_machine_whose_resources_the_others_lack_stays_open(job):
    pool = farm("plain", cpus=8)
    pool.add("special", cpus=4, gpus=2, memory=64_000, up=True)
    pool.submit(1, LONG, **job)
    pool.submit(4, LONG, requirements=only("plain"))
    start(pool, **POWER_DOWN).run(600)
    assert closed(pool) == []


def test_the_machine_that_will_be_empty_soonest_is_closed_though_it_has_more_jobs():
    pool = farm("n[1-2]", cpus=8)
    for user, machine, count, seconds in (("ann", "n1", 1, 9000), ("bob", "n2", 3, 900)):
        jobs = pool.submit(count, seconds, user=user, requirements=only(machine))
        pool.add_to_history(jobs[0].autocluster, 5, seconds)
    start(pool, **POWER_DOWN).run(60)
    assert closed(pool) == ["n2"]


def test_it_is_a_rule_of_the_intent_and_no_hold():
    pool = farm("n[1-2]")
    sim = with_a_job_on_each(pool)
    (name,) = closed(pool)
    assert intent_of(PoolFacts(sim.pool_state), sim[name]).why is Why.SURPLUS
    assert (sim[name].holds, pool[name].hold_note) == ((), None)
    sim.run(7200)
    assert [event.machine for event in sim.seen(EventKind.SURPLUS)] == [name]
    assert closed(pool) == [name]


@pytest.mark.parametrize(("jobs", "still_closed", "woken"), [(3, 2, 0), (4, 1, 0), (10, 0, 1)])
def test_as_many_reopen_as_the_jobs_need_and_all_before_a_wake(jobs, still_closed, woken):
    pool = farm()
    sim = with_a_job_on_each(pool)
    pool.add("sleeper", cpus=4, boot=30)
    sim.run(60)
    pool.submit(jobs, LONG)
    sim.run_until(lambda: not pool.idle, within=90 if woken else 30)
    assert (len(closed(pool)), boots(pool)) == (still_closed, woken)
    assert not sim.seen(EventKind.FUTILE)


def test_a_job_that_only_a_closed_machine_suits_reopens_that_one():
    pool = farm()
    sim = with_a_job_on_each(pool)
    first, second = closed(pool)
    pool.submit(1, LONG, requirements=only(second))
    sim.run_until(lambda: not pool.idle, within=30)
    assert first in closed(pool)
    assert second not in closed(pool)


def stop_roosterd(sim):
    sim.stop()


def stop_the_collector(sim):
    sim.pool.collector.down = True


def lose_sight_of_a_schedd(sim):
    sim.pool.unreadable_schedds.add("submit")


def pause(sim):
    sim.command(commands.pause)


@pytest.mark.parametrize(
    "mishap", [stop_roosterd, stop_the_collector, lose_sight_of_a_schedd, pause]
)
def test_no_machine_stays_closed_while_roosterd_would_not_notice_a_job(mishap):
    pool = farm()
    sim = with_a_job_on_each(pool)
    assert closed(pool)
    mishap(sim)
    sim.run(20 * sim.pool_state.policy.negotiation_interval)
    assert closed(pool) == []


@pytest.mark.parametrize("lose_database", [False, True])
def test_after_a_restart_a_closed_machine_still_reopens_for_a_job(lose_database):
    pool = farm("n[1-2]")
    sim = with_a_job_on_each(pool)
    sim.restart(lose_database=lose_database)
    pool.submit(6, LONG)
    sim.run_until(lambda: not pool.idle, within=30)
    assert closed(pool) == []


def test_a_clock_that_is_set_back_keeps_no_job_from_a_closed_machine():
    pool = farm("n[1-2]")
    sim = with_a_job_on_each(pool)
    step_clock(sim, -86400)
    pool.submit(6, LONG)
    sim.run_until(lambda: not pool.idle, within=60)
    assert closed(pool) == []


def test_a_machine_that_does_not_reopen_is_replaced_by_a_sleeper():
    pool = farm("n[1-2]")
    sim = with_a_job_on_each(pool)
    pool.add("sleeper", cpus=4, boot=30)
    (name,) = closed(pool)
    pool[name].link = "loses_requests"
    pool.submit(6, LONG)
    sim.run_until(lambda: not pool.idle, within=120)
    assert boots(pool) == 1
    assert [event.machine for event in sim.seen(EventKind.SURPLUS_FAILED)] == [name]


def test_the_last_machine_that_is_up_is_left_open():
    pool = farm("n[1-2]")
    sim = with_a_job_on_each(pool)
    (other,) = pool.nodes.keys() - closed(pool)
    pool.shut_down(pool[other])
    pool.remove_idle_jobs()
    sim.run(120)
    assert closed(pool) == []


@pytest.mark.parametrize(
    "settings", [{"sleep_after": 0}, {"sleep_method": None}, {"dry_run": True}, {"interval": -1}]
)
def test_a_machine_that_roosterd_would_not_power_down_is_not_closed(settings):
    pool = farm()
    with_a_job_on_each(pool, **settings)
    assert closed(pool) == []


def test_no_machine_is_closed_where_a_rank_could_make_the_next_job_evict():
    pool = farm(attrs={"Rank": 'TARGET.User == "bob"'})
    with_a_job_on_each(pool)
    assert closed(pool) == []
