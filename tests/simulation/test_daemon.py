"""The simulated pool behaves like a pool, and the daemon's own cycles run on it."""

import pytest

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import Mark, State
from roosterd.core.enums.power import Method, PowerOp, SleepMethod
from roosterd.core.lifecycle import commands
from roosterd.core.model.service import Hold
from roosterd.core.policy import MachineRules, Policy
from roosterd.simulation.results import results
from tests.simulation.controlled_daemon import ControlledDaemon
from tests.simulation.faults import FaultyPool

WITH_BMC = {"methods": (Method.IPMI,), "status_method": Method.IPMI}


@pytest.fixture
def world():
    return FaultyPool(negotiator_interval=10)


def booted(world):
    return [name for name, node in world.nodes.items() if node.boots]


@pytest.mark.parametrize("static", [False, True])
def test_jobs_fill_the_machines_that_are_woken_for_them(world, static):
    world.add("n[1-4]", cpus=4, static=static, boot=55)
    jobs = world.submit(8, seconds=600)
    world.negotiate()
    ControlledDaemon(world).run(700)
    assert len(booted(world)) == 2
    assert {(job.started, job.finished) for job in jobs} == {(60, 660)}


def test_the_negotiator_matches_both_ways(world):
    world.add("bobs", cpus=4, up=True, attrs={"Start": 'TARGET.User == "bob"'})
    world.add("gpu", cpus=4, gpus=1, up=True)
    picky = world.submit(user="bob", requirements='Machine == "bobs"')
    wanting_gpus = world.submit(2, gpus=1)
    too_large = world.submit(memory=100_000)
    world.clock.run_to(10)
    assert [job.machine for job in picky + wanting_gpus + too_large] == ["bobs", "gpu", "", ""]


def test_a_claim_runs_the_next_job_with_no_negotiation(world):
    world.add("n1", up=True)
    jobs = world.submit(3, seconds=3)
    world.clock.run_to(30)
    assert [job.started for job in jobs] == [10, 13, 16]


def test_a_concurrency_limit_binds_the_negotiator_and_the_planner(world):
    world.add("n[1-4]", cpus=2)
    world.negotiator.limits["license"] = 2
    world.submit(8, attrs={"ConcurrencyLimits": '"license"'})
    ControlledDaemon(world).run(300)
    assert (world.running, len(booted(world))) == (2, 1)


def test_a_smaller_sleeper_wins_the_job_until_roosterd_hides_it(world):
    world.add("large", cpus=8, up=True)
    world.add("small", dead=True)
    world.negotiator.prefers_sleepers = True
    world.submit()
    world.clock.run_to(100)
    assert world.idle == 1
    ControlledDaemon(world).run_until(lambda: world.running, within=60)
    assert world["small"].marking.mark is Mark.SHADOWING


def test_a_deaf_machine_needs_its_bmc_and_a_hung_one_never_joins(world):
    world.add("deaf", deaf=True)
    world.add("hung", hung=True)
    world.submit(2)
    rules = MachineRules(methods=(Method.WOL, Method.IPMI), status_method=Method.IPMI, timeout=120)
    sim = ControlledDaemon(world, Policy(default_rules=rules))
    sim.run(130)
    assert (sim["deaf"].state, sim["deaf"].method) == (State.UP, Method.IPMI)
    assert (sim["hung"].state, sim["hung"].diagnosis) == (State.BACKOFF, "no_startd")


def test_a_machine_whose_ad_vanished_at_shutdown_is_woken_again(world):
    world.add("n1", up=True, hibernate_after=60, loses_ad=True)
    sim = ControlledDaemon(world)
    sim.run(200)
    assert sim["n1"].lost_its_ad
    world.submit()
    sim.run_until(lambda: world.running, within=120)


def test_a_restart_in_mid_wake_wakes_nothing_more(world, tmp_path):
    world.add("n[1-3]")
    world.submit()
    sim = ControlledDaemon(world, state_dir=tmp_path)
    sim.run(20)
    sim.restart()
    sim.run(100)
    sim.close()
    assert (booted(world), world.running) == (["n1"], 1)


def test_nothing_is_woken_while_the_collector_or_the_schedd_is_down(world):
    world.add("n1")
    world.submit()
    sim = ControlledDaemon(world)
    world.collector.down = True
    sim.run(60)
    world.collector.down, world.silent_schedds = False, {"submit"}
    sim.run(60)
    assert not world.requests
    world.silent_schedds.clear()
    sim.run_until(lambda: world.running, within=120)


def test_a_hold_with_a_deadline_evicts_and_powers_down(world):
    world.add("n1", up=True)
    (job,) = world.submit()
    sim = ControlledDaemon(
        world, Policy(default_rules=MachineRules(**WITH_BMC, sleep_method=SleepMethod.IPMI))
    )
    sim.run(30)
    hold = Hold("new disk", "admin", then_off=True, evict_at=world.clock.now() + 60)
    sim.command(commands.drain, "n1", hold)
    sim.run_until(lambda: sim["n1"].state is State.ASLEEP, within=200)
    assert [(each.job, each.cause) for each in world.evictions] == [(job, "evicted")]
    assert [sent.jobs_running for sent in world.requests if sent.op is PowerOp.SHUTDOWN] == [0]


def test_the_last_look_keeps_the_power_on_while_a_schedd_is_silent(world):
    world.add("n1", hung=True)
    world.submit()
    sim = ControlledDaemon(
        world, Policy(default_rules=MachineRules(**WITH_BMC, timeout=60, power_cycle=True))
    )
    sim.run(30)
    world.silent_schedds.add("submit")
    sim.run(40)
    assert [event.reason for event in sim.seen(EventKind.POWER_CUT)] == ["not_done"]
    assert PowerOp.CUT not in {sent.op for sent in world.requests}


def test_a_changed_ad_is_planned_with_and_replaces_the_cached_one(world):
    [node] = world.add("n1", up=True, hibernate_after=60, loses_ad=True)
    sim = ControlledDaemon(world)
    sim.run(20)
    world.reconfigure(node, Start='TARGET.User == "bob"')
    sim.run(200)
    assert sim["n1"].lost_its_ad
    world.submit(user="alice")
    sim.run(100)
    assert sim.pool_state.plan.idle_jobs() == {Reason.NO_FIT: 1}
    world.submit(user="bob")
    sim.run_until(lambda: world.running, within=120)


@pytest.mark.parametrize("broken", ["plan", "request"])
def test_a_bug_in_a_cycle_or_an_action_ends_the_simulation(world, broken):
    world.add("n1")
    world.submit()
    setattr(world, broken, lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ControlledDaemon(world).run(60)


def test_results_count_what_the_pool_did(world):
    world.add("used", boot=55, hibernate_after=120, shutdown=20)
    world.add("wasted", boot=100, hibernate_after=120, shutdown=20)
    world.submit(2, seconds=20)
    sim = ControlledDaemon(world, Policy(default_rules=MachineRules(watts=1000)))
    sim.run(600)
    r = results(world, sim.events, sim.pool_state.policy)
    assert (r.boots, r.wasted_boots, r.last_job_finished) == (2, 1, 100)
    assert (r.wait.mean, r.wait.longest) == (70, 80)
    assert r.machine_hours == r.kwh == round(2 * 240 / 3600, 3)


@pytest.mark.parametrize(
    ("watts", "busy_watts", "kwh"), [(100, 400, 0.5), (100, 0, 0.2), (100, 50, 0.2), (0, 400, 0)]
)
@pytest.mark.parametrize("hours_before_the_jobs", [0, 1])
def test_a_machine_draws_busy_watts_while_it_has_any_job(
    world, watts, busy_watts, kwh, hours_before_the_jobs
):
    world.add("n1", cpus=2, up=True)
    policy = Policy(default_rules=MachineRules(watts=watts, busy_watts=busy_watts))
    sim = ControlledDaemon(world, policy)
    sim.run(hours_before_the_jobs * 3600)
    world.submit(seconds=1800)
    world.submit(seconds=3600)
    sim.run((2 - hours_before_the_jobs) * 3600)

    assert world.running == hours_before_the_jobs
    assert results(world, sim.events, policy).kwh == pytest.approx(kwh, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_skipping_quiet_cycles_changes_no_boot_and_no_job(seed):
    def history(skip_quiet):
        world = FaultyPool(seed)
        world.add("n[1-6]", cpus=2, boot=(60, 200), hibernate_after=300)
        world["n2"].dead = True
        for at in (0, 2000, 5000):
            world.clock.after(at + 1, lambda: world.submit(9, seconds=(300, 900)))
        daemon = ControlledDaemon(world, 'wake.timeout = "5m"')
        if not skip_quiet:
            daemon.cycles.has_work = lambda cycle: True
        daemon.run(7200)
        assert all(job.finished for job in world.jobs)
        boots = [boot for node in world.nodes.values() for boot in node.boots]
        return [at for b in boots for at in (b.on, b.up, b.off)] + [j.started for j in world.jobs]

    # Two timers that are due at one instant may fire in either order, which can shift a plan.
    assert history(True) == pytest.approx(history(False), abs=1)
