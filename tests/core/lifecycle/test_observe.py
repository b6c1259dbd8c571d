from dataclasses import replace

import pytest

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.wakes import Limit
from roosterd.core.lifecycle import commands
from roosterd.errors import StoreError
from tests.core.lifecycle.simulated import boots, nodes, start, step_clock, until


def vanished(**settings):
    pool = nodes("n1", up=True)
    sim = start(pool, **settings)
    pool.shut_down(pool["n1"])
    until(sim, EventKind.MISSING)
    return pool, sim


def test_a_machine_that_vanished_is_woken_only_by_command():
    pool, sim = vanished()
    [job] = pool.submit()
    sim.run(120)
    assert not pool.requests

    sim.command(commands.wake, "n1")

    assert sim.run_until(lambda: job.started) <= 40


def test_a_group_may_opt_in_to_waking_missing_machines():
    pool, sim = vanished(wake_missing=True)
    [job] = pool.submit()

    assert sim.run_until(lambda: job.started) <= 70


def test_a_sleeper_whose_offline_ad_was_withdrawn_is_remembered():
    pool = nodes("n1", up=True, loses_ad=True, hibernate_after=12)
    sim = start(pool)
    sim.run(100)
    sim.restart()
    assert sim["n1"].lost_its_ad and pool.collector.statuses()["n1"].offline

    [job] = pool.submit()

    assert sim.run_until(lambda: job.started) <= 40


def test_an_offline_ad_that_turns_up_during_a_wake_makes_a_missing_machine_a_sleeper():
    pool, sim = vanished()
    pool["n1"].dead = True
    sim.command(commands.wake, "n1")
    sim.run(10)

    pool.collector.hear(pool["n1"], offline=True)
    until(sim, EventKind.BACKOFF_ENDED)

    assert sim["n1"].state is State.ASLEEP


def test_a_live_ad_from_a_startd_on_its_way_down_is_no_successful_wake():
    pool = nodes("n1", up=True, shutdown=30)
    sim = start(pool)
    pool.hibernate(pool["n1"])
    pool.submit()
    until(sim, EventKind.STARTED)

    pool.collector.hear(pool["n1"])
    sim.run(10)
    assert sim["n1"].state is State.WAKING

    until(sim, EventKind.UP)
    assert pool["n1"].up


@pytest.mark.parametrize("absent", ["collector", "roosterd"])
def test_no_machine_is_blamed_for_a_time_that_roosterd_did_not_see(absent):
    pool = nodes("n1", dead=True)
    pool.submit()
    sim = start(pool, max_failures=1)
    if absent == "collector":
        pool.collector.down = True
    else:
        sim.stop()
    sim.run(600)
    assert sim["n1"].state is State.WAKING

    pool.collector.down = False
    sim.restart()

    assert not until(sim, EventKind.FAILED).detail["blamed"]
    assert (sim["n1"].state, sim["n1"].failures) == (State.BACKOFF, 0)


def test_a_restarted_collector_with_too_few_ads_loses_and_wakes_no_machine():
    pool = nodes("n[1-4]", up=True)
    pool.add("sleeper")
    sim = start(pool)

    pool.restart_collector()
    pool.submit()
    sim.negotiate()
    assert sim.pool_state.waits == {"sleeper": Limit.POOL_UNKNOWN}

    sim.run(330)
    assert (boots(pool), pool.running, sim.seen(EventKind.MISSING)) == (0, 1, [])


def test_most_machines_vanishing_at_once_is_believed_only_after_the_warmup():
    pool = nodes("n[1-4]", up=True)
    sim = start(pool)
    for node in pool.nodes.values():
        pool.shut_down(node)

    sim.run(300)
    assert not sim.names(State.MISSING)

    sim.run(100)
    assert sim.names(State.MISSING) == list(pool.nodes)


def test_wakes_for_a_silent_schedds_jobs_wait_and_are_not_withdrawn():
    pool = nodes("n[1-2]")
    pool.submit(2)
    sim = start(pool, max_unhibernate=1, interval=60)

    pool.silent_schedds.add("submit")
    sim.run(120)

    assert sim.pool_state.waits == {"n2": Limit.SCHEDD_UNKNOWN}


@pytest.mark.parametrize("step", [3600, -3600])
def test_a_clock_step_leaves_a_wake_the_time_that_it_had(step):
    pool = nodes("n1", dead=True)
    pool.submit()
    sim = start(pool)
    sim.run(50)

    step_clock(sim, step)

    assert sim.run_until(lambda: sim.seen(EventKind.FAILED)) == 120 - 50


def test_a_slow_query_does_not_undo_a_newer_poll():
    pool = nodes("n1")
    pool.submit()
    sim = start(pool)
    slow = pool.collector.view()
    until(sim, EventKind.UP)

    sim.engine.observe(slow)
    sim.engine.observe(replace(slow, machines={}))

    assert sim["n1"].state is State.UP


def test_a_machine_is_not_blamed_because_its_coming_up_could_not_be_stored():
    pool = nodes("n1", boot=118)
    pool.submit()
    sim = start(pool)
    sim.run(120)
    with pytest.raises(StoreError), sim.engine.deciding() as pool_state:
        pool_state.polled_at["n1"] = pool_state.now
        raise StoreError("the disk is full")

    sim.engine.reconcile()
    sim.run(0)

    assert (sim["n1"].state, sim.seen(EventKind.FAILED)) == (State.UP, [])


def test_a_scrapped_machine_is_forgotten_even_in_quarantine():
    pool = nodes("n1", dead=True)
    pool.submit()
    sim = start(pool, max_failures=1, trial_after=200, forget_after=600)
    until(sim, EventKind.QUARANTINED)
    pool.remove_idle_jobs()

    pool.collector.drop(pool["n1"])
    until(sim, EventKind.FORGOTTEN)

    assert not sim.pool_state.machines
    assert not sim.engine.store.cached_ads(["n1"])
