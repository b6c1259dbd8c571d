from collections import Counter

import pytest

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import Method, PowerOp, SleepMethod
from roosterd.core.lifecycle import commands
from roosterd.core.model.machine import Nic
from roosterd.core.planner.plan import Plan
from tests.core.lifecycle.simulated import (
    POWER_DOWN,
    boots,
    nodes,
    only,
    reasons,
    requests,
    start,
    until,
)


def stops(sim):
    return [event.at - sim.clock.start for event in sim.seen(EventKind.STOPPING)]


@pytest.mark.parametrize("method", [SleepMethod.IPMI, SleepMethod.HIBERNATE, SleepMethod.COMMAND])
def test_idle_off_job_on_run(method):
    pool = nodes("n1", up=True, loses_ad=True)
    sim = start(pool, **POWER_DOWN | {"sleep_method": method})

    assert until(sim, EventKind.ASLEEP).reason == "powered_down"
    sim.run(60)
    assert not pool["n1"].power
    assert pool.collector.statuses()["n1"].offline

    [job] = pool.submit()
    assert sim.run_until(lambda: job.started) <= 70
    assert not requests(pool, PowerOp.CUT)


def test_nothing_is_powered_down_unless_the_group_opts_in():
    pool = nodes("n1", up=True)
    sim = start(pool)

    sim.run(900)

    assert sim.command(commands.sleep, "n1") == "no_sleep_method"
    assert not stops(sim)


def test_warm_spares_stay_up_and_are_replaced_when_used():
    pool = nodes("n[1-3]", up=True)
    sim = start(pool, **POWER_DOWN, spares=1)
    sim.run(200)
    assert len(sim.names(State.UP)) == 1

    pool.submit()
    sim.run(300)

    assert (len(sim.names(State.UP)), boots(pool)) == (2, 1)


def test_a_machine_that_a_waiting_job_needs_stays_up():
    pool = nodes("n[1-2]", up=True)
    pool.negotiator_interval = 3600
    sim = start(pool, **POWER_DOWN)
    sim.run(20)

    pool.submit(requirements=only("n2"))
    sim.run(200)

    assert sim.names(State.UP) == ["n2"]


def test_nothing_is_powered_down_while_a_schedd_is_silent():
    pool = nodes("n1", up=True)
    pool.silent_schedds.add("submit")
    sim = start(pool, **POWER_DOWN)

    sim.run(200)

    assert not stops(sim)


def test_the_jobs_of_a_plan_are_not_counted_again_for_each_idle_machine(monkeypatch):
    counted, count = [], Plan.idle_jobs
    monkeypatch.setattr(Plan, "idle_jobs", lambda plan: counted.append(plan) or count(plan))
    sim = start(nodes("n[1-40]", up=True), **POWER_DOWN, max_sleeps=1)
    until(sim, EventKind.ASLEEP)

    assert 0 < max(Counter(map(id, counted)).values()) < 5


def test_a_machine_that_could_not_be_woken_stays_up():
    pool = nodes("n1", up=True, nic=Nic())
    sim = start(pool, **POWER_DOWN | {"methods": (Method.WOL,)})

    sim.run(200)

    assert sim.command(commands.sleep, "n1") == "cannot_be_woken"
    assert not stops(sim)


def test_power_downs_keep_to_their_rate():
    pool = nodes("n[1-5]", up=True)
    sim = start(pool, **POWER_DOWN, max_sleeps=2, interval=90)

    until(sim, EventKind.ASLEEP, 5)

    assert stops(sim) == [60, 60, 150, 150, 240]


def test_a_machine_that_has_just_booted_is_not_stopped_again_at_once():
    pool = nodes("n1")
    pool.submit(seconds=10)
    sim = start(pool, **POWER_DOWN | {"min_awake": 300})

    until(sim, EventKind.ASLEEP)

    [up], [stop] = sim.seen(EventKind.UP), sim.seen(EventKind.STOPPING)
    assert 300 <= stop.at - up.at < 300 + 30  # A plan is made every 30 s.


@pytest.mark.parametrize(
    ("trait", "reason"),
    [({"stubborn": True}, "did_not_go_down"), ({"bmc": "refusing"}, "credentials_refused")],
)
def test_a_power_down_that_fails_is_undone(trait, reason):
    pool = nodes("n1", up=True, **trait)
    sim = start(pool, **POWER_DOWN | {"min_awake": 200}, sleep_timeout=60)

    assert until(sim, EventKind.STOP_UNDONE).reason == reason
    sim.run(60)

    assert pool["n1"].takes_jobs
    assert (sim["n1"].power_down, len(requests(pool, PowerOp.SHUTDOWN))) == (None, 1)


def test_a_job_that_wins_the_race_is_left_alone():
    pool = nodes("n1", up=True)
    sim = start(pool, **POWER_DOWN)
    sim.command(commands.sleep, "n1")
    pool.delays.startd = 30  # The negotiator is quicker than the request to drain.
    sim.negotiate()
    pool.submit()
    sim.run(60)

    assert reasons(sim, EventKind.STOP_UNDONE) == ["not_idle"]
    assert (pool.running, pool.evictions, pool.requests) == (1, [], [])


def test_a_sleep_command_that_waits_its_turn_is_dropped_if_a_job_comes():
    pool = nodes("n[1-2]", up=True)
    sim = start(pool, **POWER_DOWN | {"sleep_after": 0}, max_sleeps=1)
    for name in pool.nodes:
        sim.command(commands.sleep, name)
    sim.run(5)

    pool.submit(seconds=100)
    sim.run(400)

    assert sim.names(State.UP) == ["n2"]


def test_a_machine_that_went_down_while_roosterd_was_away_is_a_sleeper():
    pool = nodes("n1", up=True)
    sim = start(pool, **POWER_DOWN)
    sim.run_until(lambda: requests(pool, PowerOp.SHUTDOWN))
    sim.stop()
    sim.run(1000)

    sim.restart()
    [job] = pool.submit()

    assert sim.run_until(lambda: job.started) <= 90


def test_a_machine_that_hangs_on_its_way_down_is_not_called_asleep():
    pool = nodes("n1", up=True, shutdown=9999)
    sim = start(pool, **POWER_DOWN, sleep_timeout=60)

    assert until(sim, EventKind.MISSING).reason == "shutdown_unconfirmed"


@pytest.mark.parametrize("method", [SleepMethod.IPMI, SleepMethod.COMMAND])
def test_an_ad_lost_in_a_collectors_restart_is_no_proof_of_a_shutdown(method):
    pool = nodes("n1", up=True, bmc="unreachable")
    sim = start(pool, **POWER_DOWN | {"sleep_method": method}, sleep_timeout=20)
    sim.run_until(lambda: requests(pool, PowerOp.SHUTDOWN))

    pool.restart_collector()

    assert until(sim, EventKind.STOP_UNDONE).reason == "did_not_go_down"
    assert not sim.seen(EventKind.ASLEEP)


def test_hours_asleep_and_energy_saved_are_counted_and_kept():
    pool = nodes("n[1-2]")
    pool.add("n3", up=True)
    sim = start(pool, watts=250)
    sim.run(3600)
    sim.negotiate()

    sim.restart()

    counters = sim.engine.store.counters()
    assert counters["seconds_asleep", ("default",)] == 2 * sim.clock.elapsed
    assert counters["joules_saved", ("default",)] == 2 * sim.clock.elapsed * 250
