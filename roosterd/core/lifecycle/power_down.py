"""Power-down: fence an idle machine, shut it down softly, confirm, and undo it all on failure."""

from collections import Counter
from dataclasses import replace
from typing import Any

from roosterd.core.actions import PowerRequest, StartdOp, StartdRequest
from roosterd.core.enums import (
    Diagnosis,
    EventKind,
    Gate,
    Method,
    PowerOp,
    PowerState,
    SleepMethod,
    State,
)
from roosterd.core.lifecycle import breaker, limits
from roosterd.core.lifecycle.macs import usable_methods
from roosterd.core.lifecycle.observe import (
    SHUTDOWN_AD_GRACE,
    WITH_BMC,
    fall_asleep,
    go_missing,
    in_collector_warmup,
    is_awaited,
    is_live,
)
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import Machine, PowerDown, PowerResult
from roosterd.core.planner.plan import Plan

_PACE = 5.0


def standing_refusal(pool: PoolState, machine: Machine) -> str | None:
    """What rules out a power-down whatever the machine is doing."""
    if pool.rules(machine).sleep_method is None:
        return "no_sleep_method"
    return None if usable_methods(pool, machine) else "cannot_be_woken"


def refusal(pool: PoolState, machine: Machine, plan: Plan, idle: Counter[str]) -> str | None:
    """`idle` counts, by group, the machines that could serve as warm spares."""
    rules = pool.rules(machine)
    if why := standing_refusal(pool, machine):
        return why
    if machine.jobs_running or not is_live(pool, machine.name):
        return "not_idle"
    if machine.hold:
        return None
    if machine.name in plan.excluded:
        return "cannot_be_woken"
    if machine.name in plan.served or machine.name in plan.kept_awake:
        return "needed"
    if not plan.complete or in_collector_warmup(pool):
        return "pool_unknown"
    return "warm_spare" if idle[rules.group] <= rules.spares else None


def begin(pool: PoolState, plan: Plan) -> None:
    """Called only with a plan made just now, which says what waiting jobs need."""
    up = [m for m in pool.in_state(State.UP) if not m.jobs_running]
    free = [m for m in up if not (m.hold or m.name in plan.served or (m.stop and m.stop.deadline))]
    idle = Counter(pool.rules(machine).group for machine in free)
    policy, begun = pool.policy, Counter[str]()
    recent = limits.within(pool.global_state.stops, pool.now, abs(policy.interval)).total()
    for machine in pool.pending():
        if machine.stop and not machine.stop.deadline and machine.jobs_running:
            _abandon(pool, machine, "not_idle")  # or the order would strike hours later
    for machine in sorted(up, key=lambda m: (m.stop is None, m.idle_since)):
        if not (reason := _reason_to_stop(pool, machine)):
            continue
        if why := refusal(pool, machine, plan, idle):
            if machine.stop:
                _abandon(pool, machine, why)
        elif not 0 < policy.max_sleeps <= recent + begun.total():
            group = pool.rules(machine).group
            begun[group] += 1
            idle[group] -= not machine.hold
            _fence(pool, machine, reason)
    if begun:
        stops = limits.extended(pool.global_state.stops, begun, pool.now, abs(policy.interval))
        pool.update_global(stops=stops)


def _reason_to_stop(pool: PoolState, machine: Machine) -> str | None:
    policy, now, after = pool.policy, pool.now, pool.rules(machine).sleep_after
    if machine.stop:
        return None if machine.stop.deadline else machine.stop.reason
    rested = now - machine.stopped_at >= policy.min_awake
    if machine.hold:
        wanted = machine.hold.then_off and machine.gate is Gate.CLOSED
        return "drained" if wanted and (rested or machine.stopped_at < machine.hold.since) else None
    # With waking off or failing everywhere, a machine that is up is worth keeping.
    if not after or pool.global_state.paused_by or policy.interval < 0 or breaker.is_open(pool):
        return None
    settled = now - machine.since >= policy.min_awake and not machine.arrival
    return "idle" if settled and rested and now - machine.idle_since >= after else None


def _fence(pool: PoolState, machine: Machine, reason: str) -> None:
    hibernate = pool.rules(machine).sleep_method is SleepMethod.HIBERNATE
    stop = PowerDown(reason, deadline=pool.now + pool.policy.sleep_timeout, ordered=hibernate)
    machine = pool.update(machine, stop=stop, stopped_at=pool.now)
    pool.record(EventKind.STOPPING, machine, reason)
    op = StartdOp.DRAIN_AND_HIBERNATE if hibernate else StartdOp.IDLE_DRAIN
    pool.actions.append(StartdRequest(machine.name, op, pool.statuses[machine.name].address))


def proceed(pool: PoolState) -> None:
    for machine in pool.pending():
        if machine.stop and machine.stop.deadline:
            _step(pool, machine, machine.stop)
        elif machine.restore_ad:
            _restore_ad(pool, machine)


def remove_stray_fences(pool: PoolState) -> None:
    """A fence outlives a suspend, and a lost database."""
    for name, seen in pool.statuses.items():
        if seen.fenced and seen.live:
            machine = pool.machines[name]
            if machine.state is State.UP and not machine.stop:
                _unfence(pool, machine)


def _step(pool: PoolState, machine: Machine, stop: PowerDown) -> None:
    seen, method = pool.statuses.get(machine.name), pool.rules(machine).sleep_method
    needed = not machine.hold and pool.plan and machine.name in pool.plan.served
    if stop.undoing:
        _unfence(pool, machine)
    elif _is_past(pool, machine, stop) and is_live(pool, machine.name):
        _undo(pool, machine, "did_not_go_down")
    elif stop.ordered:  # with its ad gone, the BMC is asked even late: roosterd may have been away
        if method and method in WITH_BMC and pool.due(("confirm", machine.name), _PACE):
            pool.actions.append(PowerRequest(machine.name, PowerOp.STATUS, Method(method)))
    elif needed or method in (None, SleepMethod.HIBERNATE):
        _undo(pool, machine, "needed" if needed else "no_sleep_method")
    elif method and stop.fenced and seen and seen.live and seen.fenced and not seen.jobs_running:
        # Sent once: a second press of the power button could catch the machine booting.
        _change(pool, machine, ordered=True)
        pool.actions.append(
            PowerRequest(machine.name, PowerOp.SHUTDOWN, Method(method), nic=machine.nic)
        )


def _is_past(pool: PoolState, machine: Machine, stop: PowerDown) -> bool:
    return pool.polled_at.get(machine.name, 0.0) >= stop.deadline


def _change(pool: PoolState, machine: Machine, **changes: Any) -> Machine:
    assert machine.stop
    return pool.update(machine, stop=replace(machine.stop, **changes))


def _undo(pool: PoolState, machine: Machine, why: str, message: str = "") -> None:
    machine = _change(pool, machine, undoing=True, ordered=False)
    pool.record(EventKind.STOP_UNDONE, machine, why, message=message)
    _unfence(pool, machine)


def _abandon(pool: PoolState, machine: Machine, why: str) -> None:
    pool.record(EventKind.STOP_UNDONE, pool.update(machine, stop=None), why)


def _unfence(pool: PoolState, machine: Machine) -> None:
    seen = pool.statuses.get(machine.name)
    if seen and seen.live and pool.due((StartdOp.CANCEL_DRAIN, machine.name), _PACE):
        pool.actions.append(StartdRequest(machine.name, StartdOp.CANCEL_DRAIN, seen.address))


def _restore_ad(pool: PoolState, machine: Machine) -> None:
    """A clean shutdown withdraws the ads, perhaps a while after the offline one was seen."""
    seen = pool.statuses.get(machine.name)
    if seen and seen.offline and not seen.fenced:
        if pool.now - machine.slept_at > 2 * SHUTDOWN_AD_GRACE:
            pool.update(machine, restore_ad=False)
    elif machine.state is not State.WAKING and machine.name in pool.polled_at:
        pace = _PACE if pool.now - machine.slept_at < 2 * SHUTDOWN_AD_GRACE else 60 * _PACE
        if pool.due((StartdOp.RESTORE_AD, machine.name), pace):
            pool.actions.append(StartdRequest(machine.name, StartdOp.RESTORE_AD))


def on_startd_result(pool: PoolState, machine: Machine, op: StartdOp, error: str) -> None:
    if not machine.stop or not machine.stop.deadline:
        return
    if op is StartdOp.CANCEL_DRAIN:
        if machine.stop.undoing and not error:
            pool.update(machine, stop=None)
            pool.wants_plan = True
    elif machine.stop.undoing:
        return
    elif error == "not_idle":
        _abandon(pool, machine, error)
    elif error:
        _undo(pool, machine, "fence_failed", error)
    else:
        _change(pool, machine, fenced=True)


def on_result(pool: PoolState, action: PowerRequest, outcome: PowerResult) -> None:
    machine = pool.machines.get(action.machine)
    if not machine or not machine.stop or not machine.stop.ordered:
        return
    if action.op is PowerOp.STATUS and outcome.power is PowerState.OFF:
        fall_asleep(pool, machine, "powered_down")
    elif action.op is PowerOp.STATUS:
        gone = not (is_live(pool, machine.name) or is_awaited(pool, machine.name))
        if gone and _is_past(pool, machine, machine.stop):
            conclude = go_missing if outcome.power is PowerState.ON else fall_asleep
            conclude(pool, machine, "shutdown_unconfirmed")
    # An order to a BMC that fell silent may have arrived all the same: only the deadline tells.
    elif action.op is PowerOp.SHUTDOWN and outcome.diagnosis not in (
        None,
        Diagnosis.BMC_UNREACHABLE,
    ):
        _undo(pool, machine, str(outcome.diagnosis), outcome.detail)
