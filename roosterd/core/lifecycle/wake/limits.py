"""The stagger limits and caps that a queued wake must pass."""

from collections import Counter
from collections.abc import Iterable

from roosterd.core.enums.machines import State
from roosterd.core.enums.wakes import Cause, Limit
from roosterd.core.lifecycle import collector_gaps
from roosterd.core.lifecycle.service.power_caps import Headroom
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake import breaker
from roosterd.core.model.machine import Machine
from roosterd.core.model.pool import StaggerEntry
from roosterd.core.model.wake import Wake
from roosterd.core.planner.plan import Plan

_KEPT = 3600.0  # Starts are kept past their window, because a reload may widen it.
_MAX_KEPT = 2000


def starts_in_window(entries: Iterable[StaggerEntry], now: float, window: float) -> Counter[str]:
    counts: Counter[str] = Counter()
    for entry in entries:
        if entry.at > now - window:
            counts[entry.group] += entry.count
    return counts


def with_starts_added(
    entries: tuple[StaggerEntry, ...], groups: Counter[str], now: float, window: float
) -> tuple[StaggerEntry, ...]:
    older = [entry for entry in entries if now - _KEPT < entry.at <= now - window]
    recent = [entry for entry in entries if entry.at > now - window]
    return (*older[-_MAX_KEPT:], *recent, *(StaggerEntry(now, g, n) for g, n in groups.items()))


class Limits:
    def __init__(self, pool: PoolState, plan: Plan | None = None) -> None:
        self._pool, self._policy = pool, pool.policy
        self._plan = plan or pool.plan or Plan(0.0)
        self._recent = starts_in_window(pool.global_state.starts, pool.now, pool.policy.interval)
        self._recent_total = self._recent.total()
        self._probed = bool(
            starts_in_window(pool.global_state.starts, pool.now, pool.policy.breaker_probe)
        )
        self._booting: Counter[str] = Counter()
        self._booting_total = self._checks = 0
        self._powered, self._headroom = pool.count(State.UP), Headroom(pool)
        for machine in pool.in_state(State.WAKING):
            self._count_booting(machine, machine.wake)
        for machine in pool.pending():
            # Otherwise a fault that every machine shares would have the whole pool switched on.
            if machine.warm_up and machine.warm_up.overdue:
                self._booting[pool.rules(machine).group] += 1
                self._booting_total += 1
        self.started: Counter[str] = Counter()

    def _count_booting(self, machine: Machine, wake: Wake | None) -> None:
        rules = self._pool.rules(machine)
        self._booting[rules.group] += 1
        self._booting_total += 1
        self._checks += bool(wake and wake.is_check)
        self._powered += 1

    def count(self, machine: Machine, wake: Wake) -> None:
        group = self._pool.rules(machine).group
        self._count_booting(machine, wake)
        self._headroom.take(machine)
        self._recent[group] += 1
        self._recent_total += 1
        self._probed = True
        self.started[group] += 1

    def blocking(self, machine: Machine, wake: Wake) -> Limit | None:
        return Limit.DRY_RUN if self._policy.dry_run else self.blocking_in_earnest(machine, wake)

    def blocking_in_earnest(self, machine: Machine, wake: Wake) -> Limit | None:
        if wake.cause is not Cause.MANUAL and (limit := self._stops_automation(wake)):
            return limit
        policy = self._policy
        if self._recent_total >= policy.max_unhibernate > 0:
            return Limit.MAX_UNHIBERNATE
        if self._booting_total >= policy.max_booting > 0:
            return Limit.MAX_BOOTING
        rules = self._pool.rules(machine)
        if self._recent[rules.group] >= rules.max_unhibernate > 0:
            return Limit.GROUP_MAX_UNHIBERNATE
        if self._booting[rules.group] >= rules.max_booting > 0:
            return Limit.GROUP_MAX_BOOTING
        if wake.is_check and self._checks >= policy.max_checks:
            return Limit.MAX_CHECKS
        if self._powered >= policy.max_powered > 0:
            return Limit.MAX_POWERED
        if self._headroom and not self._headroom.admits(machine):
            return Limit.MAX_WATTS
        return wake.awaits

    def _stops_automation(self, wake: Wake) -> Limit | None:
        pool = self._pool
        if pool.global_state.paused_by:
            return Limit.PAUSED
        if self._policy.interval < 0:
            return Limit.DISABLED
        if pool.now < collector_gaps.wake_waits_until(pool, wake):
            return Limit.POOL_UNKNOWN
        silent = self._plan.silent_schedds if wake.cause is Cause.DEMAND else ()
        if silent and wake.jobs and all(share.schedd in silent for share in wake.jobs):
            return Limit.SCHEDD_UNKNOWN
        return Limit.BREAKER if self._probed and breaker.is_open(pool) else None

    def starts_left(self) -> dict[str, int]:
        """Returns how many machines each group with limits of its own could start now."""
        left = {}
        for rules in {id(rules): rules for rules in self._policy.rules.values()}.values():
            limits = ((rules.max_unhibernate, self._recent), (rules.max_booting, self._booting))
            if room := [most - used[rules.group] for most, used in limits if most]:
                left[rules.group] = min(room)
        return left
