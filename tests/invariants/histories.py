"""Random histories of a small pool, its administrator and its faults. `checker` judges them."""

import random
from contextlib import closing, suppress

from roosterd.core.lifecycle import commands
from tests.invariants.checker import InvariantChecker
from tests.invariants.harness import CheckedPool, Harness
from tests.invariants.knowledge import MAINTAINED
from tests.invariants.site import AILMENTS, DELAYS, HEALTHY, LIMITS, RULES, policy
from tests.invariants.steps.declaration import steps_of
from tests.invariants.steps.faults import FaultSteps
from tests.invariants.steps.orders import OrderSteps
from tests.invariants.steps.pool import PoolSteps
from tests.invariants.steps.promises import PromiseSteps
from tests.invariants.wiring import RIGHT

EVENTUALLY = 2000
LENGTH = 50
PAUSES = (0, 0, 3, 10, 30, 90)
STEPS = steps_of(PoolSteps, OrderSteps, FaultSteps, PromiseSteps)


class History(PoolSteps, OrderSteps, FaultSteps, PromiseSteps):
    def __init__(self, delays, limits, faults, jobs, bmcs_have_ids=True):
        pool = self.pool = CheckedPool(negotiator_interval=20)
        pool.bmcs_have_ids = bmcs_have_ids
        self.answers_take(delays)
        for name, fault in zip(RULES, faults, strict=True):
            slots = {"cpus": 2, "static": True} if name == "n1" else {}
            pool.add(name, attrs={"Release": "0"}, **slots, **HEALTHY | fault)
        pool["n1"].gate_delay = pool["n2"].gate_delay = 30
        self.nodes = list(pool.nodes.values())  # No namesake is among these.
        self.rollout = self.clone = None
        self.without_mains, self.has_lost_database = set(), False
        pool["n4"].hibernate_after, pool["n4"].loses_ad = 50, True
        pool.collector.started -= 1000
        self.checker = InvariantChecker(pool, policy(*limits))
        self.sim = Harness(pool, policy(*limits), self.checker)
        self.releases = dict.fromkeys(RULES, 0)
        pool.submit(jobs, 60)
        self.sim.run(0)

    def close(self):
        self.maintain_is_killed()
        self.sim.close()

    def then(self, wait):
        self.checker.set_visible(not self.pool.collector.down)
        self.sim.run(wait)
        self.checker.check_no_job_was_lost()
        if self.rollout and self.rollout.done():
            self.rollout.result()

    def comes_true(self, condition):
        with suppress(TimeoutError):
            self.sim.run_until(condition, EVENTUALLY)
        self.checker.check_no_job_was_lost()
        return condition()

    def end_all_trouble(self, chosen):
        self.pool.collector.down, self.sim.bad_commits = False, []
        self.pool.silent_schedds.clear()
        self.pool.remove_idle_jobs()
        for node in self.nodes:
            node.link, node.has_owner = "ok", False
        self.checker.set_visible(True)
        self.the_namesake_goes()
        self.maintain_is_killed()
        for name in sorted(self.checker.in_maintenance):
            self.release_one_hold(name, MAINTAINED)
        self.windows_are_cancelled()
        self.sim.reload(chosen, RIGHT)
        self.sim.command(commands.resume)
        self.then(0)

    def trust_the_barred(self):
        for name in sorted(self.checker.barred):
            self.trust_a_device(name)

    def job_for(self, requirements):
        user = f"u{len(self.pool.autoclusters)}"
        return self.pool.submit(1, 25, requirements=requirements, user=user)[0]


def random_history(seed):
    """Returns the arguments of a History, and its steps, each with the pause after it."""
    choose = random.Random(seed).choice
    faults = [choose(AILMENTS) for _ in RULES]
    setup = (choose(DELAYS), choose(LIMITS), faults, choose((4, 2, 0)), choose((True, True, False)))
    steps, last = [], None
    for name, choices in (choose(STEPS) for _ in range(LENGTH)):
        arguments = {key: choose(values) for key, values in choices.items()}
        # Steps collide most when they are about the same machine.
        if last in choices.get("name", ()) and choose((True, False)):
            arguments["name"] = last
        last = arguments.get("name", last)
        steps.append((name, arguments, choose(PAUSES)))
    return setup, steps


def play(setup, steps):
    """Raises at the first broken invariant. Returns how often each was put to the test."""
    with closing(History(*setup)) as history:
        for name, arguments, pause in steps:
            getattr(history, name)(**arguments)
            history.then(pause)
        history.the_faults_stop()
        history.checker.met["seconds"] = round(history.checker.now)
        return history.checker.met


def breach(setup, steps):
    try:
        play(setup, steps)
    except AssertionError as error:
        return str(error)
    return ""


def shortest(setup, steps):
    """Leaves out every step without which the history still breaks the same invariant."""
    invariant = breach(setup, steps).partition(":")[0]
    for position in reversed(range(len(steps))):
        without = steps[:position] + steps[position + 1 :]
        if breach(setup, without).partition(":")[0] == invariant:
            steps = without
    return steps
