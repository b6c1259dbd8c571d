"""The facts about several machines at once that the rules of the intent ask for.

Each is worked out when it is first asked for, and holds for one pass over the pool.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property

from roosterd.core.enums.jobs import WITHHELD, Reason
from roosterd.core.enums.machines import Condition, State
from roosterd.core.lifecycle.condition import STOPPABLE, condition
from roosterd.core.lifecycle.service import over_cap, power_down, windows
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake import breaker
from roosterd.core.lifecycle.wake.planner_input import availability
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import Window
from roosterd.core.planner.plan import Assignment, Plan

_NEEDS_NO_MACHINE = WITHHELD | {Reason.ROOM, Reason.WAKING, Reason.QUEUED, Reason.SHORT_JOBS}


class PoolFacts:
    """The pool, its last plan or an empty one, and what follows from them for this pass."""

    def __init__(self, pool: PoolState) -> None:
        self.pool = pool
        self.plan = pool.plan or Plan(0.0)

    @cached_property
    def kept_on(self) -> dict[str, Window]:
        """Returns the machines that a window keeps on."""
        return windows.kept_on(self.pool)

    @cached_property
    def to_be_off(self) -> dict[str, Window]:
        """Returns the machines that an outage wants off."""
        return windows.to_be_off(self.pool)

    @cached_property
    def planned(self) -> dict[str, Assignment]:
        """Returns the machines that the plan wants woken."""
        return {assignment.machine: assignment for assignment in self.plan.wakes}

    @cached_property
    def over_cap(self) -> over_cap.Relief:
        return over_cap.choose(self.pool, self.may_go_down_for_a_cap)

    def may_go_down_for_a_cap(self, machine: Machine) -> bool:
        """Says whether a power cap may have the machine powered down, once that has no jobs."""
        if machine.is_held_by_hand or machine.name in self.kept_on:
            return False
        if machine.name in self.plan.excluded or power_down.why_impossible(self.pool, machine):
            return False
        return machine.state is not State.UP or condition(self.pool, machine) in STOPPABLE

    @cached_property
    def spares(self) -> set[str]:
        """Returns the idle machines that stay up as warm spares."""
        counts, sets = windows.spares(self.pool)
        return self._last_to_go(
            counts, lambda machine: sets.get(machine.name) or self._group(machine)
        )

    @cached_property
    def expected(self) -> set[str]:
        """Returns the idle machines that are worth keeping up for jobs to come."""
        return self._last_to_go(self.plan.expected, self._group)

    def _group(self, machine: Machine) -> str:
        return self.pool.rules(machine).group

    def _last_to_go(self, counts: Mapping[str, int], set_of: Callable[[Machine], str]) -> set[str]:
        """Returns so many idle machines of each set: those that would be stopped last."""
        if not any(counts.values()):
            return set()
        members = defaultdict(list)
        for machine in reversed(self._idle_in_turn):
            members[set_of(machine)].append(machine.name)
        chosen: set[str] = set()
        for key, count in counts.items():
            chosen.update(members[key][:count])
        return chosen

    @cached_property
    def _idle_in_turn(self) -> list[Machine]:
        """Returns the machines that could take the next job. Those that stay anyway come last."""
        pool = self.pool

        def is_free(machine: Machine) -> bool:
            if machine.jobs_running or machine.holds or machine.is_going_down:
                return False
            if machine.name in self.plan.needed or machine.name in self.over_cap.to_power_down:
                return False
            status = pool.statuses.get(machine.name)
            if status and status.idle_claims:
                return False
            return condition(pool, machine) is Condition.READY

        def turn(machine: Machine) -> tuple[bool, bool, int, float]:
            rules = pool.rules(machine)
            is_kept = machine.name in self.kept_on or machine.name in self.plan.kept_awake
            stays = is_kept or not (rules.sleep_method and rules.sleep_after)
            return not machine.power_down, stays, rules.priority, machine.idle_since

        return sorted(filter(is_free, pool.in_state(State.UP)), key=turn)

    @cached_property
    def to_check(self) -> list[str]:
        """Returns the sleepers whose check is due, but only as many as may start."""
        pool = self.pool
        if breaker.is_open(pool) or pool.global_state.paused_by or pool.policy.dry_run:
            return []
        due = [
            machine
            for machine in pool.in_state(State.ASLEEP)
            if self.is_check_due(machine) and self._may_be_checked(machine)
        ]
        # Machines that have failed come last, or a few dead ones would keep all others waiting.
        due.sort(key=lambda machine: (machine.failures, machine.slept_at))
        under_way = sum(1 for machine in pool.pending() if machine.wake and machine.wake.is_check)
        room = max(0, pool.policy.max_checks - under_way)
        return [machine.name for machine in due[:room]]

    def _may_be_checked(self, machine: Machine) -> bool:
        if machine.name in self.plan.excluded or machine.name in self.planned:
            return False
        return availability(self.pool, machine) is Reason.QUEUED

    def is_check_due(self, machine: Machine) -> bool:
        """Says whether a sleeper has slept for `check_after`, or is unknown while jobs lack a
        machine.

        Only a boot tells what a sleeper can run whose ads were lost before roosterd had them.
        """
        if machine.name in self.plan.unknown and self._has_unserved_jobs:
            return True
        return 0 < self.pool.rules(machine).check_after <= self.pool.now - machine.slept_at

    @cached_property
    def _has_unserved_jobs(self) -> bool:
        return any(reason not in _NEEDS_NO_MACHINE for reason in self.plan.idle_jobs())
