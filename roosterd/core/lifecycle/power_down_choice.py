"""Chooses the machines whose power-down begins now, on a plan made just now."""

from collections import Counter

from roosterd.core.enums import Diagnosis, EventReason, Gate, State, WindowKind
from roosterd.core.lifecycle import breaker, limits, observe, over_cap, power_down, windows
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import Machine
from roosterd.core.planner.plan import Plan

_LEAST_IDLE = 60.0  # With no demand expected, a machine still gets a usual negotiator cycle.


def begin_due(pool: PoolState, plan: Plan) -> None:
    for machine in pool.pending():
        if machine.power_down and not machine.is_going_down and machine.jobs_running:
            # A `sleep` command that waited for this job to end could act hours later.
            power_down.abandon(pool, machine, EventReason.NOT_IDLE)
    choice, policy, begun = _Choice(pool, plan), pool.policy, Counter[str]()
    window = abs(policy.interval)
    recent = limits.starts_in_window(pool.global_state.stops, pool.now, window).total()
    for machine in choice.in_turn():
        if not (reason := choice.reason_to_begin(machine)):
            continue
        if why := choice.why_not_now(machine, reason):
            if machine.power_down:
                power_down.abandon(pool, machine, why)
        elif reason == EventReason.OUTAGE:  # The power goes at a fixed time, whatever the limit.
            power_down.begin(pool, machine, reason)
        elif not 0 < policy.max_sleeps <= recent + begun.total():
            begun[pool.rules(machine).group] += 1
            choice.note_begun(machine)
            power_down.begin(pool, machine, reason)
    if begun:
        pool.update_global(
            stops=limits.with_starts_added(pool.global_state.stops, begun, pool.now, window)
        )


class _Choice:
    def __init__(self, pool: PoolState, plan: Plan) -> None:
        self._pool, self._plan = pool, plan
        self._kept_on, self._to_be_off = windows.kept_on(pool), windows.to_be_off(pool)
        self._over_cap = over_cap.shed(pool, self._may_go_down_for_a_cap)
        self._spares, self._spare_sets = windows.spares(pool)
        self._empty = [m for m in pool.in_state(State.UP) if not m.jobs_running]
        free = [m for m in self._empty if not (m.hold or m.name in plan.needed or m.is_going_down)]
        self._idle_in_group = Counter(pool.rules(machine).group for machine in free)
        self._idle_in_set = Counter(map(self._spare_set, free))

    def _spare_set(self, machine: Machine) -> str:
        return self._spare_sets.get(machine.name) or self._pool.rules(machine).group

    def _may_go_down_for_a_cap(self, machine: Machine) -> bool:
        is_left_alone = machine.is_held_by_hand or machine.name in self._kept_on
        is_ours = machine.name not in self._plan.excluded
        return is_ours and not (is_left_alone or power_down.why_impossible(self._pool, machine))

    def in_turn(self) -> list[Machine]:
        def turn(machine: Machine) -> tuple[bool, int, float]:
            is_urgent = machine.power_down or machine.name in self._over_cap
            return not is_urgent, self._pool.rules(machine).priority, machine.idle_since

        return sorted(self._empty, key=turn)

    def note_begun(self, machine: Machine) -> None:
        is_free = not (machine.hold or machine.name in self._plan.needed)
        self._idle_in_group[self._pool.rules(machine).group] -= is_free
        self._idle_in_set[self._spare_set(machine)] -= is_free

    def reason_to_begin(self, machine: Machine) -> str | None:
        pool, policy, now = self._pool, self._pool.policy, self._pool.now
        if machine.is_going_down:
            return None
        if machine.name in self._to_be_off and machine.is_held_for(WindowKind.OUTAGE):
            may_retry = now - machine.stopped_at >= policy.sleep_timeout / 5
            return EventReason.OUTAGE if may_retry else None
        if machine.power_down:
            return machine.power_down.reason
        may_retry = now - machine.stopped_at >= policy.min_awake
        if machine.is_held_by_hand:
            asked_at = [hold.since for hold in machine.holds if hold.then_off]
            wanted = asked_at and machine.gate is Gate.CLOSED
            first_try = any(machine.stopped_at < since for since in asked_at)
            return EventReason.DRAINED if wanted and (may_retry or first_try) else None
        if pool.global_state.paused_by or (machine.hold and machine.gate is not Gate.CLOSED):
            return None
        if machine.name in self._over_cap:
            return EventReason.OVER_CAP if may_retry or machine.stopped_at < machine.since else None
        # While waking is off or fails everywhere, a machine that is up is worth keeping.
        after = pool.rules(machine).sleep_after
        if not after or policy.interval < 0 or breaker.is_open(pool):
            return None
        settled = now - machine.since >= policy.min_awake and not machine.awaiting_job
        is_due = now - machine.idle_since >= (_LEAST_IDLE if after == "auto" else after)
        return EventReason.IDLE if settled and may_retry and is_due else None

    def why_not_now(self, machine: Machine, reason: str) -> EventReason | Diagnosis | None:
        pool, plan, rules = self._pool, self._plan, self._pool.rules(machine)
        why = power_down.why_impossible(pool, machine)
        if why and (why, reason) != (EventReason.CANNOT_BE_WOKEN, EventReason.OUTAGE):
            return why
        if not observe.is_live(pool, machine.name):
            return EventReason.NOT_IDLE
        if machine.name in self._kept_on:
            return EventReason.KEPT_ON
        if machine.is_held_by_hand or reason in (EventReason.OUTAGE, EventReason.OVER_CAP):
            return None
        if machine.name in plan.excluded:
            return EventReason.CANNOT_BE_WOKEN
        if machine.hold:
            return None
        if machine.name in plan.needed or machine.name in plan.kept_awake:
            return EventReason.NEEDED
        if observe.in_collector_warmup(pool) or self._unknown_jobs_may_need(machine):
            return EventReason.POOL_UNKNOWN
        spare_set = self._spare_set(machine)
        if self._idle_in_set[spare_set] <= self._spares.get(spare_set, 0):
            return EventReason.WARM_SPARE
        # An order to sleep beats a forecast.
        is_unasked = rules.sleep_after == "auto" and not machine.power_down
        is_expected = self._idle_in_group[rules.group] <= plan.expected.get(rules.group, 0)
        return EventReason.EXPECTED if is_unasked and is_expected else None

    def _unknown_jobs_may_need(self, machine: Machine) -> bool:
        """Jobs that were not examined do not need a machine that the negotiator leaves idle."""
        pool, plan = self._pool, self._plan
        if plan.complete:
            return False
        if any(map(pool.is_newly_silent, plan.silent_schedds)):
            return True
        patience = 3 * plan.negotiator_period
        return machine.idle_since >= max(plan.negotiated_since, pool.now - patience)


def up_for_expected_demand(pool: PoolState) -> set[str]:
    """Returns the idle machines that the forecast keeps up. Those idle longest go down first."""
    wanted, kept = Counter(pool.plan.expected if pool.plan else {}), set()
    for machine in sorted(pool.in_state(State.UP), key=lambda m: -m.idle_since) if wanted else ():
        rules, is_free = pool.rules(machine), not (machine.jobs_running or machine.power_down)
        if is_free and not machine.hold and rules.sleep_after == "auto" and wanted[rules.group]:
            wanted[rules.group] -= 1
            kept.add(machine.name)
    return kept
