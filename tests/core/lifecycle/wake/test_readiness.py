"""Machines that warm up, fall sick or crash, in the simulator at real timings."""

from statistics import median

import pytest

from roosterd.control.requests import (
    StatusRequest,
)
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import Condition, Mark, State
from roosterd.core.enums.wakes import Cause, Diagnosis
from roosterd.core.lifecycle import commands
from roosterd.core.lifecycle.condition import condition
from roosterd.daemon.readings import readings
from tests.core.lifecycle.simulated import POWER_DOWN, boots, nodes, only, reasons, start, until
from tests.simulation.controlled_daemon import ControlledDaemon
from tests.simulation.faults import FaultyPool
from tests.simulation.simulated_site import SimulatedSite


def condition_of(sim, name):
    return condition(sim.pool_state, sim[name])


@pytest.mark.slow
def test_jobs_wait_only_for_the_boot_and_the_warm_up():
    pool = FaultyPool()
    pool.add("n[01-40]", cpus=8, boot=120, warm_up=300, hibernate_after=600)
    sim = ControlledDaemon(pool)

    for _ in range(18):
        pool.submit(8, 86400)
        sim.run(600)

    assert median(job.started - job.submitted for job in pool.jobs) <= 8 * 60
    assert (boots(pool), sim.seen(EventKind.FUTILE)) == (18, [])


def test_a_wake_succeeds_with_the_warm_up_whose_time_is_learned():
    pool = nodes("n[1-2]", warm_up=60)
    pool.submit()
    sim = start(pool)

    until(sim, EventKind.UP)
    assert condition_of(sim, "n1") is Condition.STARTING
    assert readings(sim.engine).conditions == {"starting": 1}
    until(sim, EventKind.READY)

    assert condition_of(sim, "n1") is Condition.READY
    assert sim["n1"].warm_up_time == pytest.approx(60, abs=5)
    assert boots(pool) == 1


def test_a_warm_up_outlasts_the_nodes_own_idle_time_and_a_restart():
    pool = nodes("n1", warm_up=90, hibernate_after=20)
    [job] = pool.submit()
    sim = start(pool)
    until(sim, EventKind.UP)
    sim.run(10)

    sim.restart()
    sim.run_until(lambda: job.started)

    assert (boots(pool), sim.seen(EventKind.UNUSED)) == (1, [])


def test_a_machine_that_is_slower_than_its_like_gets_a_replacement():
    pool = nodes("n[1-3]", warm_up=20)
    pool.submit()
    sim = start(pool, timeout=900)
    until(sim, EventKind.BUSY)

    pool["n2"].warm_up = 800
    [job] = pool.submit()

    assert sim.run_until(lambda: job.started) < 250
    assert (job.machine, sim.seen(EventKind.FAILED)) == ("n3", [])


@pytest.mark.parametrize(("closed", "expected"), [("n1", (2, "n2")), ("n1 n2 n3", (2, None))])
def test_a_machine_that_boots_closed_is_soon_replaced_unless_all_do(closed, expected):
    pool = nodes("n[1-3]")
    [job] = pool.submit()
    sim = start(pool, timeout=900)
    for name in closed.split():
        pool.reconfigure(pool[name], Start="false")

    sim.run(240)

    assert (boots(pool), job.machine or None) == expected


def test_a_machine_that_never_gets_ready_rests_and_is_quarantined_and_no_job_is_blamed():
    pool = nodes("n1", sick=True)
    pool.submit()
    sim = start(pool, **POWER_DOWN)

    until(sim, EventKind.QUARANTINED)

    assert reasons(sim, EventKind.FAILED) == [Diagnosis.NEVER_READY] * 3
    assert (len(sim.seen(EventKind.BACKOFF_ENDED)), sim.seen(EventKind.FUTILE)) == (2, [])


def test_a_machine_that_gets_ready_after_its_deadline_is_forgiven():
    pool = nodes("n1", warm_up=200)
    [job] = pool.submit()
    sim = start(pool)

    until(sim, EventKind.BUSY)

    assert (job.machine, reasons(sim, EventKind.FAILED)) == ("n1", [Diagnosis.NEVER_READY])
    assert (sim["n1"].failures, sim["n1"].diagnosis) == (0, None)


@pytest.mark.parametrize("loses_database", [False, True])
def test_a_machine_that_slept_unhealthy_is_woken_after_the_others(loses_database):
    pool = nodes("n[1-2]", up=True, hibernate_after=100)
    sim = start(pool)
    pool.set_sick(pool["n1"], True)
    until(sim, EventKind.ASLEEP, 2)
    pool.set_sick(pool["n1"], False)
    sim.restart(lose_database=loses_database)

    for expected in ("n2", "n1"):
        [job] = pool.submit()
        sim.run_until(lambda job=job: job.started, within=120)
        assert job.machine == expected


@pytest.mark.parametrize("needs", ["Release == 1", "Release == 2"])
def test_a_machine_that_changed_while_it_was_sick_is_woken_for_what_either_ad_has(needs):
    pool = nodes("n1", up=True, hibernate_after=100, attrs={"Release": "1"})
    sim = start(pool)
    pool.set_sick(pool["n1"], True)
    sim.run(40)
    pool.reconfigure(pool["n1"], Release=2)
    until(sim, EventKind.ASLEEP)
    sim.run(40)
    pool.restart_collector(keeps_offline_ads=False)
    sim.restart()

    pool.submit(requirements=needs)

    assert until(sim, EventKind.STARTED, within=60).machine == "n1"


def asleep_with_a_lost_flag(names):
    pool = nodes(names, up=True, hibernate_after=100, attrs={"HasScratch": "true"})
    sim = start(pool)
    pool.reconfigure(pool["n1"], HasScratch="false")
    until(sim, EventKind.ASLEEP, len(pool.nodes))
    sim.run(40)
    return pool, sim


def test_a_sleeper_whose_flag_has_turned_false_is_woken_for_it_after_the_others():
    pool, sim = asleep_with_a_lost_flag("n[1-2]")
    sim.restart()

    pool.submit(2, requirements="HasScratch")

    assert [until(sim, EventKind.STARTED, n, 300).machine for n in (1, 2)] == ["n2", "n1"]


def test_a_sleeper_is_still_woken_for_jobs_that_want_its_flag_false():
    pool, sim = asleep_with_a_lost_flag("n1")

    [job] = pool.submit(requirements="!HasScratch")
    sim.run_until(lambda: job.started, within=120)

    assert job.machine == "n1"


def test_a_flag_that_stays_false_for_days_is_believed():
    pool, sim = asleep_with_a_lost_flag("n1")
    with sim.engine.deciding() as state:
        state.update(sim["n1"], flags_lost_at=sim["n1"].flags_lost_at - 4 * 86400)
    pool.submit(seconds=10)
    until(sim, EventKind.ASLEEP, 2)
    sim.run(40)

    pool.submit(requirements="HasScratch")
    sim.run(120)

    assert (len(sim.seen(EventKind.STARTED)), sim.pool_state.plan.idle_jobs()) == (1, {"no_fit": 1})


def test_a_machine_that_a_restarted_collector_lacks_is_no_reason_to_blame_the_job():
    pool = nodes("n1", up=True)
    sim = start(pool)
    pool.restart_collector()
    pool["n1"].link = "loses_requests"

    pool.submit()
    sim.run(35)

    assert sim.pool_state.plan.idle_jobs() == {"not_ready": 1}


def test_an_unhealthy_machine_is_no_room_and_is_selected_by_its_condition():
    pool = nodes("n[1-2]", up=True)
    pool.add("n3", boot=30)
    site = SimulatedSite(pool)
    pool.set_sick(pool["n1"], True)
    jobs = pool.submit(2)

    site.run_until(lambda: all(job.started for job in jobs), within=120)

    [machine] = site.client.ask(StatusRequest(["@state:unhealthy"])).machines
    assert machine.name == "n1"
    assert machine.refusal == "its START refuses jobs with Healthy is true"


def test_a_check_that_fails_before_the_first_job_counts_against_the_machine_alone():
    pool = nodes("n[1-2]")
    [job] = pool.submit()
    pool.negotiator.most_running["alice"] = 0
    sim = start(pool, negotiation_interval=2, tick=1)
    until(sim, EventKind.UP)

    pool.collector.lag = 6  # The startd tells roosterd before the collector has heard.
    pool.set_sick(pool["n1"], True)
    sim.pool_state.inspection_wanted.add("n1")
    pool.negotiator.most_running.clear()
    sim.run_until(lambda: job.started, within=120)

    assert reasons(sim, EventKind.UNUSED) == ["became_unusable"]
    assert not sim.seen(EventKind.FUTILE)


def test_a_spare_that_falls_sick_is_replaced():
    pool = nodes("n[1-2]")
    sim = start(pool, **POWER_DOWN, spares=1)
    until(sim, EventKind.UP)

    pool.set_sick(pool["n1"], True)
    sim.run(600)

    assert (sim.names(State.UP), sim.names(State.ASLEEP)) == (["n2"], ["n1"])
    assert reasons(sim, EventKind.STARTED) == [Cause.SPARE] * 2


def test_the_ad_of_a_crashed_machine_is_hidden_and_a_sleeper_runs_the_job():
    pool = nodes("n1", up=True)
    pool.add("n2", cpus=2, boot=30)
    sim = start(pool, negotiation_interval=15)
    pool.crash(pool["n1"])
    [job] = pool.submit()

    assert sim.run_until(lambda: job.started) < 120

    assert (condition_of(sim, "n1"), pool["n1"].marking.mark) == ("unreachable", Mark.UNUSABLE)
    assert not sim.seen(EventKind.FUTILE)


@pytest.mark.parametrize("collector_restarts", [False, True])
def test_a_machine_that_crashes_in_its_warm_up_holds_up_no_other(collector_restarts):
    pool = nodes("n1", refuses_claims=True)
    pool.add("n[2-3]", boot=30, warm_up=60)
    [job] = pool.submit()
    sim = start(pool, timeout=900, negotiation_interval=15)
    until(sim, EventKind.UP, 2)

    pool.crash(pool["n2"])
    if collector_restarts:
        pool.restart_collector()

    assert sim.run_until(lambda: job.started) < 30 + 60 + 60


def test_a_machine_that_only_roosterd_cannot_reach_keeps_its_jobs():
    pool = nodes("n1", up=True, cpus=2, link="loses_everything")
    pool.add("n2", cpus=4)
    sim = start(pool)
    sim.pool_state.inspection_wanted.add("n1")
    until(sim, EventKind.UNREACHABLE)
    [job] = pool.submit()

    sim.run_until(lambda: job.started, within=30)

    assert (job.machine, pool["n1"].marking) == ("n1", None)


@pytest.mark.slow
def test_a_job_for_a_machine_that_refuses_claims_never_holds_up_its_users_others():
    pool = FaultyPool()
    pool.add("large", cpus=8, refuses_claims=True, hibernate_after=600)
    pool.add("n[1-4]", hibernate_after=600)
    pool.submit(cpus=8)
    sim = ControlledDaemon(pool)
    sim.run(6 * 3600)

    jobs = pool.submit(4)

    assert sim.run_until(lambda: all(job.started for job in jobs)) <= 4 * 60


@pytest.mark.parametrize("interval", [5, 10, 15, 30])
def test_refused_claims_are_seen_even_if_every_plan_comes_just_after_a_cycle(interval):
    pool = nodes("n1", up=True, refuses_claims=True)
    pool.add("n2", boot=30)
    sim = start(pool, negotiation_interval=interval)

    [job] = pool.submit()

    assert sim.run_until(lambda: job.started) < 240
    assert condition_of(sim, "n1") is Condition.UNHEALTHY


def slept_while_refusing_claims():
    """Returns a pool of two sleepers. The smaller refused alice's claims while it was up."""
    pool = nodes("n1", up=True, refuses_claims=True, hibernate_after=150)
    pool.add("n2", memory=65536, boot=30, hibernate_after=30)
    sim = start(pool, negotiation_interval=5)
    pool.submit(1, 5)
    until(sim, EventKind.ASLEEP, 2)
    sim.run(60)
    return pool, sim


@pytest.mark.parametrize("user", ["alice", "bob"])
def test_a_machine_that_slept_while_refusing_claims_is_woken_after_the_others(user):
    pool, sim = slept_while_refusing_claims()

    [job] = pool.submit(user=user)
    sim.run_until(lambda: job.started)

    assert (job.machine, boots(pool)) == ("n2", 2)


def test_a_machine_that_slept_while_refusing_claims_gets_another_chance_with_its_boot():
    pool, sim = slept_while_refusing_claims()
    pool["n1"].refuses_claims = False

    jobs = pool.submit(2)

    assert sim.run_until(lambda: all(job.started for job in jobs)) < 120


def test_the_negotiators_match_sends_no_job_back_to_a_machine_that_refused_it():
    pool = nodes("n1", up=True, refuses_claims=True, hibernate_after=80)
    pool.add("n2", boot=60, refuses_claims=True)
    pool.add("n3", memory=65536, boot=30)
    sim = start(pool, negotiation_interval=5)

    [job] = pool.submit()

    assert sim.run_until(lambda: job.started) < 300
    assert [event.machine for event in sim.seen(EventKind.STARTED)] == ["n2", "n3"]


def test_a_start_is_credited_on_a_machine_that_somebody_else_has_woken():
    pool = nodes("n[1-3]", hibernate_after=100)
    pool.negotiator.most_running["alice"] = 0
    jobs = pool.submit(3)
    sim = start(pool, futile_retry=7200)
    until(sim, EventKind.ASLEEP)

    pool.negotiator.most_running.clear()
    pool.negotiator.refuses = lambda job, node: not node.up  # No match speaks for the jobs.
    pool.power_on(pool["n3"])

    assert sim.run_until(lambda: all(job.started for job in jobs)) < 300


@pytest.mark.parametrize("command", [(commands.release, "n1"), (commands.release_user, "")])
def test_release_ends_a_pause(command):
    pool = nodes("n1", hibernate_after=100)
    pool.negotiator.most_running["alice"] = 0
    pool.submit(requirements=only("n1"))
    sim = start(pool, futile_retry=7200)
    until(sim, EventKind.ASLEEP)
    sim.run(300)
    assert boots(pool) == 1

    arguments = () if command[1] else ("Alice", "admin")
    assert sim.command(*command, *arguments) == "released"

    assert sim.run_until(lambda: boots(pool) == 2) < 60


def test_release_ends_a_wake_and_frees_its_place_under_a_cap():
    pool = nodes("n1", hung=True)
    pool.add("n2", cpus=2, boot=30)
    [job] = pool.submit()
    sim = start(pool, timeout=3600, max_powered=1)
    sim.run(300)

    assert sim.command(commands.release, "n1") == "released"

    assert sim.run_until(lambda: job.started) < 60
