"""Random histories of a small pool, its administrator and its faults. `checker` judges them."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import ClassVar

import hypothesis
from hypothesis import HealthCheck, Phase
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from roosterd.core.enums import Method, OnFailure, SleepMethod
from roosterd.core.lifecycle import commands
from roosterd.core.model import Hold
from roosterd.core.policy import MachineRules, Policy
from roosterd.simulation.clock import EPOCH
from roosterd.simulation.pool_adapter import Delays
from tests.invariants.checker import InvariantChecker
from tests.invariants.harness import CheckedPool, Harness

# The timers are short, so that a few dozen ticks hold quarantines, trials and power-downs.
PLAIN = MachineRules(
    timeout=70, repeat=10, max_failures=2, backoff=20, trial_after=300, sleep_after=40
)
RACK = replace(
    PLAIN,
    group="rack",
    methods=(Method.WOL, Method.IPMI),
    status_method=Method.IPMI,
    sleep_method=SleepMethod.IPMI,
    power_cycle=True,
    off_on_quarantine=True,
)
MAINTENANCE = Hold("new disks", "admin", EPOCH + 100, EPOCH + 300, file="roosterd.toml")
RULES = {
    "n1": replace(RACK, max_failures=1),
    "n2": replace(RACK, methods=(Method.IPMI,), on_failure=OnFailure.ABSENT),
    "n3": replace(PLAIN, sleep_method=SleepMethod.HIBERNATE, max_failures=1),
    "n4": replace(PLAIN, holds=(MAINTENANCE,)),
}
# Each row has the window, its starts and the boots at once, and then the rack's two limits.
LIMITS = (
    (60, 1, 0, 0, 0),
    (60, 2, 2, 0, 1),
    (200, 2, 0, 1, 0),
    (30, 0, 1, 0, 0),
    (60, 0, 0, 0, 0),
)
HEALTHY = {"dead": False, "hung": False, "deaf": False, "stubborn": False, "bmc": "ok", "boot": 15}
AILMENTS = (
    {},
    {"hung": True},
    {"dead": True},
    {"deaf": True},
    {"stubborn": True},
    {"boot": 85},
    {"bmc": "unreachable"},
    {"bmc": "refusing"},
)
# Each row has the seconds that a query, a device, a startd and the collector take.
DELAYS = ((0, 1, 2, 0.2), (1, 4, 8, 2), (0, 0, 0, 0))
EVENTUALLY = 2000

names = st.sampled_from(list(RULES))
limits = st.sampled_from(LIMITS)
ailments = st.sampled_from(AILMENTS)
seconds = st.sampled_from([10, 0, 30, 90])
spells = st.sampled_from([60, 20, 150])


@cache
def policy(interval, rate, booting, rack_rate, rack_booting, declared=True):
    racked = {"max_unhibernate": rack_rate, "max_booting": rack_booting}
    rules = {n: replace(r, **racked) if r.group == "rack" else r for n, r in RULES.items()}
    return Policy(
        tick=10,
        negotiation_interval=30,
        interval=interval,
        max_unhibernate=rate,
        max_booting=booting,
        breaker_failures=3,
        breaker_probe=40,
        unused_after=60,
        futile_retry=60,
        settle=40,
        min_awake=30,
        sleep_timeout=50,
        rules=rules if declared else rules | {"n4": PLAIN},
    )


class History(RuleBasedStateMachine):
    totals: ClassVar = Counter()  # The totals are over all histories of this process.

    @initialize(
        delays=st.sampled_from(DELAYS),
        chosen=limits,
        faults=st.tuples(*[ailments] * 4),
        jobs=st.sampled_from([4, 2, 0]),
    )
    def a_pool(self, delays, chosen, faults, jobs):
        pool = self.pool = CheckedPool(negotiator_interval=20)
        pool.query_time, pool.delays = delays[0], Delays(*delays[1:])
        for name, fault in zip(RULES, faults, strict=True):
            pool.add(name, shutdown=15, **HEALTHY | fault)
        pool["n4"].hibernate_after, pool["n4"].loses_ad = 50, True
        pool.collector.started -= 1000
        self.checker = InvariantChecker(pool, policy(*chosen))
        self.sim = Harness(pool, policy(*chosen), self.checker)
        pool.submit(jobs, 60)
        self.sim.run(0)

    def teardown(self):
        if hasattr(self, "sim"):
            self.sim.close()
            self.totals.update(self.checker.met, histories=1, seconds=round(self.checker.now))

    def then(self, wait):
        self.totals["steps"] += 1
        self.checker.set_visible(not self.pool.collector.down)
        self.sim.run(wait)
        self.checker.check_no_job_was_lost()

    def start_again(self):
        self.sim.restart()
        self.checker.check_remembered(self.sim.pool_state.machines)

    def reload(self, chosen):
        self.checker.policies.append(chosen)
        self.sim.reload(chosen)

    def let_go(self, name):
        if self.sim.command(commands.release, name) != "not_stored":
            self.checker.release(name)

    def end_outages(self):
        self.pool.collector.down, self.sim.bad_commits = False, []
        self.pool.silent_schedds.clear()
        self.pool.remove_idle_jobs()
        self.checker.set_visible(True)

    # These rules change the pool.

    @rule(wait=spells)
    def time_passes(self, wait):
        self.then(wait)

    @rule(count=st.sampled_from([1, 4]), length=st.sampled_from([25, 400]), wait=seconds)
    def jobs_arrive(self, count, length, wait):
        self.pool.submit(count, length)
        self.then(wait)

    @rule(wait=seconds)
    def jobs_are_removed(self, wait):
        self.pool.remove_idle_jobs()
        self.then(wait)

    @rule(name=names, fault=ailments, wait=seconds)
    def a_machine_breaks_or_is_mended(self, name, fault, wait):
        vars(self.pool[name]).update(HEALTHY | fault)
        self.then(wait)

    @rule(name=names, rank=st.sampled_from([1, 2]), wait=seconds)
    def a_machine_is_reconfigured(self, name, rank, wait):
        self.pool.reconfigure(self.pool[name], Rank=rank)
        self.then(wait)

    @rule(name=names, wait=seconds)
    def someone_presses_a_power_button(self, name, wait):
        if (node := self.pool[name]).power:
            self.pool.evict(node, "crash")
            self.pool.cut(node)
        else:
            self.pool.power_on(node)
        self.then(wait)

    # These rules are the administrator's commands.

    @rule(name=st.sampled_from(["n1", "n2", "n3"]), then_off=st.booleans(), wait=seconds)
    def drain(self, name, then_off, wait):
        hold = Hold("repair", "admin", self.pool.clock.now(), then_off=then_off)
        if self.sim.command(commands.drain, name, hold).startswith("held"):
            self.checker.held.add(name)
        self.then(wait)

    @rule(name=names, wait=seconds)
    def release(self, name, wait):
        self.let_go(name)
        self.then(wait)

    @rule(name=names, wait=seconds)
    def wake(self, name, wait):
        if self.sim.command(commands.wake, name) == "queued":
            self.checker.manual.add(name)
        self.then(wait)

    @rule(name=names, wait=seconds)
    def sleep(self, name, wait):
        self.sim.command(commands.sleep, name)
        self.then(wait)

    @rule(wait=seconds)
    def pause_or_resume(self, wait):
        if self.sim.command(commands.pause) == "already_paused":
            self.sim.command(commands.resume)
        self.then(wait)

    @rule(chosen=limits, wait=seconds)
    def other_limits(self, chosen, wait):
        self.reload(policy(*chosen))
        self.then(wait)

    # These rules are faults.

    @rule(before_acting=st.booleans(), down=seconds, wait=seconds)
    def roosterd_is_killed(self, before_acting, down, wait):
        self.sim.kill(losing_requests_for=10 if before_acting else 0)
        self.sim.run(down)
        self.start_again()
        self.then(wait)

    @rule(wait=seconds)
    def the_database_is_lost(self, wait):
        self.pool.collector.down, self.sim.bad_commits = False, []
        self.sim.restart(lose_database=True)
        self.checker.lose_database()
        self.checker.set_visible(True)
        self.sim.run(self.pool.query_time)  # The first query reads the marks back.
        self.then(wait)

    @rule(after=st.integers(0, 3), count=st.sampled_from([1, 2, 20]), wait=seconds)
    def commits_fail(self, after, count, wait):
        self.sim.bad_commits = [False] * after + [True] * count
        self.then(wait)

    @rule(spell=spells, lasts=st.booleans())
    def the_collector_is_silent(self, spell, lasts):
        self.pool.collector.down = True
        self.then(spell)
        self.pool.collector.down = lasts
        self.checker.set_visible(not lasts)

    @rule(down=st.sampled_from([90, 0]), keeps_offline_ads=st.booleans(), wait=seconds)
    def the_collector_restarts(self, down, keeps_offline_ads, wait):
        self.pool.collector.down = True
        self.checker.set_visible(False)
        self.sim.run(down)
        self.pool.collector.down = False
        self.pool.restart_collector(keeps_offline_ads)
        self.checker.collector_restarts.append(self.checker.now)
        self.then(wait)

    @rule(wait=seconds)
    def the_schedd_falls_silent_or_answers(self, wait):
        self.pool.silent_schedds ^= {"submit"}
        self.then(wait)

    @rule(step=st.sampled_from([3600, -3600, 45, -45]), wait=seconds)
    def the_clock_steps(self, step, wait):
        self.pool.clock.start += step
        self.then(wait)

    # These rules say what must come about once the outages are over. Broken machines stay broken.

    @rule()
    def a_job_gets_its_sleeper(self):
        self.end_outages()
        self.sim.command(commands.resume)
        self.then(0)
        sleepers = list(filter(self.checker.is_healthy_sleeper, self.pool.nodes.values()))
        if not sleepers:
            return
        dead = [n for n in self.pool.nodes.values() if (n.dead or n.hung) and not n.up]
        fitting = " || ".join(f'TARGET.Machine == "{n.name}"' for n in (*dead, sleepers[-1]))
        [job] = self.pool.submit(
            1, 25, requirements=fitting, user=f"u{len(self.pool.autoclusters)}"
        )
        self.checker.met["4: jobs for one healthy sleeper among dead ones"] += bool(dead)
        with suppress(TimeoutError):
            self.sim.run_until(lambda: job.started is not None, EVENTUALLY)
        assert job.started is not None, f"invariant 4: {sleepers[-1].name} never ran the job"

    @precondition(lambda self: self.checker.traces())
    @rule()
    def every_mark_is_undone(self):
        self.end_outages()
        self.reload(policy(*LIMITS[0], declared=False))
        self.then(0)
        self.checker.met["6: marks, gates and drains to undo"] += 1
        self.sim.command(commands.pause)
        for _ in range(10):  # A wake under way may yet fail, and be marked.
            self.sim.run(10)
            for name in RULES:
                self.let_go(name)
            self.sim.run(10)
            if not self.checker.traces():
                self.sim.command(commands.resume)
                return
            self.sim.run(30)
        raise AssertionError(f"invariant 6: {self.checker.traces()} stay marked")


def explore(histories, steps, seed, shrink):
    limits = hypothesis.settings(
        max_examples=histories,
        stateful_step_count=steps,
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(hypothesis.seed(seed)(lambda: History()), settings=limits)
