"""Runs cases one after another on the same pools, and compares each with its plan."""

import textwrap
from dataclasses import dataclass

from tests.differential.case import Case
from tests.differential.compare import Comparison, Plan, compare
from tests.differential.pools import AwakePool, SleepingPool
from tests.realpool.daemon import PROGRAM

QUIET_CYCLES = 2
# A slow pool must not pass for a wrong plan, so a disagreement has to outlast more cycles.
QUIET_CYCLES_TO_DISAGREE = 6


@dataclass(frozen=True)
class Result:
    case: Case
    plan: Plan
    started: dict
    comparison: Comparison

    def __str__(self):
        lines = [f"{kind}: {detail}" for kind, detail in self.comparison.disagreements]
        details = [
            str(self.case),
            f"planned: {_by_machine(self.plan.jobs)}",
            f"started: {_by_machine(self.started)}",
            f"the plan's reasons: {self.plan.idle_jobs}",
            *self.plan.notes,
        ]
        return "\n".join([*lines, textwrap.indent("\n".join(details), "    ")])


def _by_machine(jobs):
    places = (
        f"{name} has " + " + ".join(f"{count} of {each}" for each, count in sorted(counts.items()))
        for name, counts in sorted(jobs.items())
    )
    return "; ".join(places) or "none"


class Runner:
    def __init__(self, make_pool, executable=PROGRAM):
        """`make_pool` takes the manager's configuration. Its caller closes the pools."""
        self.awake = AwakePool(make_pool)
        self.sleeping = SleepingPool(make_pool, executable)

    def run(self, case):
        slot_ads = self.awake.prepare(case)
        self.sleeping.submit(case, slot_ads)
        self.awake.submit(case)
        plan = self.sleeping.plan()
        self.sleeping.remove_jobs()
        for quiet_cycles in (QUIET_CYCLES, QUIET_CYCLES_TO_DISAGREE):
            started = self.awake.started(quiet_cycles)
            comparison = compare(case, plan, started)
            if not comparison.disagreements:
                break
        self.awake.remove_jobs()
        return Result(case, plan, started, comparison)
