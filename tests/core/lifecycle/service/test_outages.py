"""Outages that go wrong: late mains, a late manager, and a wrong clock."""

import pytest

from roosterd.control.requests import (
    OutageRequest,
    StatusRequest,
)
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import Device
from roosterd.core.enums.service import WindowKind
from roosterd.core.lifecycle.service import window_orders
from roosterd.core.model.service import StopOrder
from roosterd.core.setting_declaration import DAY, HOUR
from roosterd.simulation.clock import EPOCH
from tests.core.lifecycle.service.test_windows import group, switched_on
from tests.core.lifecycle.simulated import only, step_clock
from tests.simulation.simulated_site import SimulatedSite

START, END = EPOCH + 2 * HOUR, EPOCH + 3 * HOUR


def with_outage(pool, toml="", **more):
    site = SimulatedSite(pool, toml)
    times = {"start": START, "end": END, "drain_before": 600, "evict": True}
    site.added = site.client.ask(OutageRequest(**times | more)).added
    return site


def mains_go(pool):
    for node in pool.nodes.values():
        pool.cut(node)
        node.dead = True


def mains_return(pool):
    for node in pool.nodes.values():
        node.dead = False


@pytest.mark.parametrize("has_gate", [True, False])
def test_a_busy_machine_is_vacated_in_time_to_checkpoint_and_is_off_before_the_cut(has_gate):
    pool = switched_on("a")
    pool["a"].gate = has_gate
    pool.submit(2, 10**6)
    site = with_outage(pool, group("g", "*"))
    site.run_to(START)
    [eviction] = pool.evictions
    assert 0 <= EPOCH + eviction.at - (START - 600 - 300) < 30
    assert site.added.evicts_from == START - 600 - 300
    assert site.powered() == []


def test_on_short_notice_a_job_first_gets_time_to_end():
    pool = switched_on("a")
    pool.submit(1, 200)
    site = with_outage(pool, '[sleep]\ntimeout = "1m"\n' + group("g", "*"), start=EPOCH + 600)
    site.run_to(EPOCH + 600)
    assert (pool.evictions, site.powered()) == ([], [])


@pytest.mark.parametrize("away_from", [START - HOUR, START], ids=["before the holds", "at the cut"])
def test_machines_are_brought_back_however_late_the_manager_returns(away_from):
    pool = switched_on("a,b")
    pool.add("sleeper")
    site = with_outage(pool, group("g", "*"))
    site.run_to(away_from)
    site.stop()
    site.run_to(START)
    mains_go(pool)
    site.run_to(END + 25 * HOUR)
    mains_return(pool)
    site.restart()
    site.run(HOUR)
    assert site.powered() == ["a", "b"]


def test_an_ad_from_the_second_of_the_cancelling_does_not_show_that_a_machine_has_power():
    pool = switched_on("a")
    pool.submit(1, 10**6)
    site = with_outage(pool, group("g", "*"), evict=False)
    site.run_to(START - 1)
    pool.collector.hear(pool["a"])
    mains_go(pool)
    site.command(window_orders.cancel, "", WindowKind.OUTAGE, None, "", "admin")
    site.run(60)
    mains_return(pool)
    pool.remove_idle_jobs()
    site.run(HOUR)
    assert site.powered() == ["a"]


def test_a_machine_that_joins_just_before_a_power_cycle_cuts_it_is_still_brought_back():
    pool = switched_on("a")
    site = with_outage(pool, group("g", "*"))
    site.run_to(END)
    site.run_until(lambda: pool["a"].power)
    with site.engine.deciding() as state:
        order = StopOrder(Device.BMC, state.now + pool["a"].boot - 1)
        state.update(site["a"], stop_order=order)
    site.run_until(lambda: site["a"].state is State.UP)
    site.run(10)

    pool.cut(pool["a"])
    site.run(HOUR)

    assert site.powered() == ["a"]


@pytest.mark.slow
def test_late_mains_are_held_against_no_machine():
    pool = switched_on("clean,unclean")
    pool["unclean"].gate = False
    pool.add("sleeper")
    site = with_outage(pool, group("g", "clean"))
    site.run_to(START)
    mains_go(pool)
    site.run_to(END)
    [job] = pool.submit(requirements=only("sleeper"))
    site.run(2 * HOUR)
    assert len(site.seen(EventKind.FAILED)) >= 3 * 3
    mains_return(pool)
    site.run(HOUR / 2)
    assert (site.names(State.UP), bool(job.started)) == (["clean", "sleeper", "unclean"], True)
    assert not site.seen(EventKind.QUARANTINED)


@pytest.mark.slow
def test_a_machine_that_the_outage_has_killed_is_given_up_aloud():
    pool = switched_on("a")
    site = with_outage(pool, group("g", "*"))
    site.run_to(START)
    mains_go(pool)
    site.run_to(END + DAY + 3 * HOUR)
    assert (site["a"].state, len(site.seen(EventKind.NOT_RESTORED))) == (State.QUARANTINED, 1)


@pytest.mark.parametrize("reboots", [False, True])
def test_a_clock_that_is_days_ahead_for_a_while_deletes_no_outage(reboots):
    site = with_outage(switched_on("a"), group("g", "*"))
    step_clock(site, 3 * DAY)
    if reboots:
        site.clock.boot = "another"
        site.restart()
    site.run(120)
    assert site.client.ask(StatusRequest()).windows == []
    step_clock(site, -3 * DAY)
    site.run_to(START)
    assert site.powered() == []
    site.run_to(END + 600)
    assert site.powered() == ["a"]


def test_a_clock_that_is_stepped_back_does_not_repeat_an_outage():
    site = with_outage(switched_on("a"), group("g", "*"))
    site.run_to(END + 600)
    step_clock(site, -2 * HOUR)
    site.run(2 * HOUR)
    assert len(site.seen(EventKind.STOPPING)) == 1


def step_only_roosterd_s_clock(site, pool, seconds):
    """The collector is on another host, so its ads keep their age, and get a later time."""
    statuses, stepped_at = pool.collector.statuses, site.clock.now()
    pool.collector.statuses = lambda: {
        name: seen._replace(heard=seen.heard + seconds) if seen.heard < stepped_at else seen
        for name, seen in statuses().items()
    }
    step_clock(site, seconds)


@pytest.mark.parametrize("ending", ["its time", "cancelled", "the step"])
def test_a_step_of_the_clock_makes_no_old_ad_a_proof_that_a_machine_is_back(ending):
    pool = switched_on("a")
    pool["a"].gate = False
    pool.submit(1, 10**6)
    site = with_outage(pool, group("g", "*"), end=START + 60, evict=False)
    site.run_to(START - 5)
    pool.collector.hear(pool["a"])
    mains_go(pool)
    site.run(20)
    if ending == "cancelled":
        site.command(window_orders.cancel, "", WindowKind.OUTAGE, None, "", "admin")
    site.run(60 if ending == "its time" else 10)

    step_only_roosterd_s_clock(site, pool, 120)
    site.run(60)
    mains_return(pool)
    pool.remove_idle_jobs()
    site.run(HOUR)

    assert site.powered() == ["a"]
