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

_KEPT = 3600.0  # Entries are kept past their interval, because a reload may lengthen it.
_MAX_KEPT = 2000


def is_reached(limit: int, count: int) -> bool:
    """Says whether the count leaves no room under the limit. A limit of 0 is none."""
    return 0 < limit <= count


def count_recent(entries: Iterable[StaggerEntry], now: float, interval: float) -> Counter[str]:
    """Returns how many machines of each group were started, or stopped, in the last interval."""
    counts: Counter[str] = Counter()
    for entry in entries:
        if entry.at > now - interval:
            counts[entry.group] += entry.count
    return counts


def with_added(
    entries: tuple[StaggerEntry, ...], groups: Counter[str], now: float, interval: float
) -> tuple[StaggerEntry, ...]:
    """Returns the entries with those of this moment added, and the oldest dropped."""
    older = [entry for entry in entries if now - _KEPT < entry.at <= now - interval]
    recent = [entry for entry in entries if entry.at > now - interval]
    new = [StaggerEntry(now, group, count) for group, count in groups.items()]
    return (*older[-_MAX_KEPT:], *recent, *new)


class Limits:
    """Says which limit a wake waits for.

    Each wake that is counted leaves less room for the next.
    """

    def __init__(self, pool: PoolState, plan: Plan | None = None) -> None:
        self._pool = pool
        self._policy = pool.policy
        self._plan = plan or pool.plan or Plan(0.0)
        self.started: Counter[str] = Counter()  # `count` was given so many of each group.

        starts = pool.global_state.starts
        self._recent = count_recent(starts, pool.now, pool.policy.interval)
        self._recent_total = self._recent.total()
        # An open breaker lets one wake start in each breaker.probe.
        self._has_probed = bool(count_recent(starts, pool.now, pool.policy.breaker_probe))

        self._headroom = Headroom(pool)
        self._powered = pool.count(State.UP)
        self._booting: Counter[str] = Counter()
        self._booting_total = 0
        self._checks = 0
        for machine in pool.in_state(State.WAKING):
            self._count_waking(machine, machine.wake)
        for machine in pool.pending():
            # Otherwise a fault that every machine shares would have the whole pool switched on.
            if machine.warm_up and machine.warm_up.overdue:
                self._count_booting(machine)

    def _count_booting(self, machine: Machine) -> None:
        self._booting[self._pool.rules(machine).group] += 1
        self._booting_total += 1

    def _count_waking(self, machine: Machine, wake: Wake | None) -> None:
        self._count_booting(machine)
        self._powered += 1
        if wake and wake.is_check:
            self._checks += 1

    def count(self, machine: Machine, wake: Wake) -> None:
        """Counts a wake that starts now against every limit."""
        group = self._pool.rules(machine).group
        self._count_waking(machine, wake)
        self._headroom.take(machine)
        self._recent[group] += 1
        self._recent_total += 1
        self._has_probed = True
        self.started[group] += 1

    def blocking(self, machine: Machine, wake: Wake) -> Limit | None:
        """Returns the first limit that keeps the wake from starting now, if any."""
        return Limit.DRY_RUN if self._policy.dry_run else self.blocking_in_earnest(machine, wake)

    def blocking_in_earnest(self, machine: Machine, wake: Wake) -> Limit | None:
        """Works like `blocking`, but as if this were no dry run."""
        if wake.cause is not Cause.MANUAL and (limit := self._blocking_automatic(wake)):
            return limit
        policy = self._policy
        if is_reached(policy.max_unhibernate, self._recent_total):
            return Limit.MAX_UNHIBERNATE
        if is_reached(policy.max_booting, self._booting_total):
            return Limit.MAX_BOOTING
        rules = self._pool.rules(machine)
        if is_reached(rules.max_unhibernate, self._recent[rules.group]):
            return Limit.GROUP_MAX_UNHIBERNATE
        if is_reached(rules.max_booting, self._booting[rules.group]):
            return Limit.GROUP_MAX_BOOTING
        if wake.is_check and self._checks >= policy.max_checks:
            return Limit.MAX_CHECKS
        if is_reached(policy.max_powered, self._powered):
            return Limit.MAX_POWERED
        if self._headroom.has_caps and not self._headroom.admits(machine):
            return Limit.MAX_WATTS
        return wake.awaits

    def _blocking_automatic(self, wake: Wake) -> Limit | None:
        """Returns the first of the limits that a wake by command does not heed."""
        pool = self._pool
        if pool.global_state.paused_by:
            return Limit.PAUSED
        if self._policy.interval < 0:
            return Limit.DISABLED
        if pool.now < collector_gaps.wake_waits_until(pool, wake):
            return Limit.POOL_UNKNOWN
        silent = self._plan.silent_schedds
        is_for_jobs = wake.cause is Cause.DEMAND and wake.jobs
        if silent and is_for_jobs and all(share.schedd in silent for share in wake.jobs):
            return Limit.SCHEDD_UNKNOWN
        return Limit.BREAKER if self._has_probed and breaker.is_open(pool) else None

    def starts_left(self) -> dict[str, int]:
        """Returns how many machines each group with limits of its own could start now."""
        # Many machines share one object of rules, which is quicker to tell by its id than by hash.
        distinct_rules = {id(rules): rules for rules in self._policy.rules.values()}
        left = {}
        for rules in distinct_rules.values():
            room = []
            if rules.max_unhibernate:
                room.append(rules.max_unhibernate - self._recent[rules.group])
            if rules.max_booting:
                room.append(rules.max_booting - self._booting[rules.group])
            if room:
                left[rules.group] = min(room)
        return left
