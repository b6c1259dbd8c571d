"""Drains an idle machine, shuts it down softly, confirms that, and undoes it all on failure."""

from collections import Counter
from dataclasses import replace

from roosterd.core.actions import PowerRequest, PowerResult, StartdOp, StartdRequest, StartdResult
from roosterd.core.enums import (
    Diagnosis,
    EventKind,
    EventReason,
    Gate,
    Method,
    PowerOp,
    PowerState,
    SleepMethod,
    State,
)
from roosterd.core.enums import PowerDownStage as Stage
from roosterd.core.lifecycle import breaker, limits, observe, wrong_device
from roosterd.core.lifecycle.macs import usable_methods
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import move_power_down
from roosterd.core.model import Machine, PowerDown
from roosterd.core.planner.plan import Plan
from roosterd.core.setting_declaration import HOUR

_RETRY = 5.0
_LEAST_IDLE = 60.0  # With no demand expected, a machine still gets a usual negotiator cycle.


def why_impossible(pool: PoolState, machine: Machine) -> EventReason | Diagnosis | None:
    """Says what rules out a power-down, whatever the machine is doing."""
    if pool.rules(machine).sleep_method is None:
        return Diagnosis.WRONG_DEVICE if machine.wrong_device else EventReason.NO_SLEEP_METHOD
    if machine.name in pool.shared_bmcs:
        return Diagnosis.SHARED_BMC
    return None if usable_methods(pool, machine) else EventReason.CANNOT_BE_WOKEN


def _why_not_now(
    pool: PoolState, machine: Machine, plan: Plan, idle: Counter[str]
) -> EventReason | Diagnosis | None:
    """`idle` counts, by group, the machines that could serve as spares."""
    rules = pool.rules(machine)
    if why := why_impossible(pool, machine):
        return why
    if machine.jobs_running or not observe.is_live(pool, machine.name):
        return EventReason.NOT_IDLE
    if machine.hold:
        return None
    if machine.name in plan.excluded:
        return EventReason.CANNOT_BE_WOKEN
    if machine.name in plan.needed or machine.name in plan.kept_awake:
        return EventReason.NEEDED
    if observe.in_collector_warmup(pool) or _unknown_jobs_may_need(pool, plan, machine):
        return EventReason.POOL_UNKNOWN
    if idle[rules.group] <= rules.spares:
        return EventReason.WARM_SPARE
    # An order to sleep beats a forecast.
    is_unasked = rules.sleep_after == "auto" and not machine.power_down
    is_expected = is_unasked and idle[rules.group] <= plan.expected.get(rules.group, 0)
    return EventReason.EXPECTED if is_expected else None


def _unknown_jobs_may_need(pool: PoolState, plan: Plan, machine: Machine) -> bool:
    """Jobs that were not examined do not need a machine that the negotiator leaves idle."""
    if plan.complete:
        return False
    if any(map(pool.is_newly_silent, plan.silent_schedds)):
        return True
    patience = 3 * plan.negotiator_period
    return machine.idle_since >= max(plan.negotiated_since, pool.now - patience)


def begin(pool: PoolState, plan: Plan) -> None:
    """Begins the power-downs that are due. Only a plan made just now says what jobs need."""
    up = [m for m in pool.in_state(State.UP) if not m.jobs_running]
    free = [m for m in up if not (m.hold or m.name in plan.needed or m.is_going_down)]
    idle = Counter(pool.rules(machine).group for machine in free)
    policy, begun, window = pool.policy, Counter[str](), abs(pool.policy.interval)
    recent = limits.starts_in_window(pool.global_state.stops, pool.now, window).total()
    for machine in pool.pending():
        if machine.power_down and not machine.is_going_down and machine.jobs_running:
            # A `sleep` command that waited for this job to end could act hours later.
            _abandon(pool, machine, EventReason.NOT_IDLE)
    for machine in sorted(up, key=lambda m: (m.power_down is None, m.idle_since)):
        if not (reason := _reason_to_begin(pool, machine)):
            continue
        if why := _why_not_now(pool, machine, plan, idle):
            if machine.power_down:
                _abandon(pool, machine, why)
        elif not 0 < policy.max_sleeps <= recent + begun.total():
            group = pool.rules(machine).group
            begun[group] += 1
            idle[group] -= not machine.hold
            _drain(pool, machine, reason)
    if begun:
        pool.update_global(
            stops=limits.with_starts_added(pool.global_state.stops, begun, pool.now, window)
        )


def _reason_to_begin(pool: PoolState, machine: Machine) -> str | None:
    policy, now = pool.policy, pool.now
    if machine.power_down:
        return None if machine.is_going_down else machine.power_down.reason
    may_retry = now - machine.stopped_at >= policy.min_awake
    if machine.hold:
        asked_at = [hold.since for hold in machine.holds if hold.then_off]
        wanted = asked_at and machine.gate is Gate.CLOSED
        first_try = any(machine.stopped_at < since for since in asked_at)
        return EventReason.DRAINED if wanted and (may_retry or first_try) else None
    # While waking is off or fails everywhere, a machine that is up is worth keeping.
    after = pool.rules(machine).sleep_after
    if not after or pool.global_state.paused_by or policy.interval < 0 or breaker.is_open(pool):
        return None
    settled = now - machine.since >= policy.min_awake and not machine.awaiting_job
    is_due = now - machine.idle_since >= (_LEAST_IDLE if after == "auto" else after)
    return EventReason.IDLE if settled and may_retry and is_due else None


def up_for_expected_demand(pool: PoolState) -> set[str]:
    """Returns the idle machines that the forecast keeps up. Those idle longest go down first."""
    wanted, kept = Counter(pool.plan.expected if pool.plan else {}), set()
    for machine in sorted(pool.in_state(State.UP), key=lambda m: -m.idle_since) if wanted else ():
        rules, is_free = pool.rules(machine), not (machine.jobs_running or machine.power_down)
        if is_free and not machine.hold and rules.sleep_after == "auto" and wanted[rules.group]:
            wanted[rules.group] -= 1
            kept.add(machine.name)
    return kept


def _drain(pool: PoolState, machine: Machine, reason: str) -> None:
    hibernate = pool.rules(machine).sleep_method is SleepMethod.HIBERNATE
    power_down = PowerDown(reason, deadline=pool.now + pool.policy.sleep_timeout)
    pool.update(machine, power_down=power_down, stopped_at=pool.now)
    machine = move_power_down(pool, machine, Stage.ORDERED if hibernate else Stage.DRAINING)
    pool.record(EventKind.STOPPING, machine, reason)
    op = StartdOp.DRAIN_AND_HIBERNATE if hibernate else StartdOp.IDLE_DRAIN
    pool.request(StartdRequest(machine.name, op, pool.statuses[machine.name].address))


def proceed(pool: PoolState) -> None:
    for machine in pool.pending():
        if machine.power_down and machine.is_going_down:
            _step(pool, machine, machine.power_down)
        elif machine.shutting_down:
            _ask_whether_off(pool, machine, min(HOUR, max(60.0, (pool.now - machine.since) / 4)))
        elif machine.restore_ad:
            _restore_ad(pool, machine)


def cancel_stray_drains(pool: PoolState) -> None:
    """A drain outlives a suspend, and a lost database. With the latter, a shutdown may follow."""
    for machine, seen in pool.notable():
        known = machine.stopped_at or pool.now - machine.since >= pool.policy.sleep_timeout
        if known and seen.drained and machine.state is State.UP and not machine.is_going_down:
            _cancel_drain(pool, machine)


def _step(pool: PoolState, machine: Machine, power_down: PowerDown) -> None:
    seen, method = pool.statuses.get(machine.name), pool.rules(machine).sleep_method
    drained = seen and seen.live and seen.drained and not seen.jobs_running
    if power_down.stage is Stage.UNDOING:
        _cancel_drain(pool, machine)
    elif _is_past_deadline(pool, machine, power_down) and seen and seen.live:
        _undo(pool, machine, EventReason.DID_NOT_GO_DOWN)
        wrong_device.note_ignored(pool, machine)
    elif power_down.stage is Stage.ORDERED:
        # The BMC is asked even after the deadline, because roosterd may have been away.
        _ask_whether_off(pool, machine, _RETRY)
    elif not machine.hold and pool.plan and machine.name in pool.plan.needed:
        _undo(pool, machine, EventReason.NEEDED)
    elif method is None or method is SleepMethod.HIBERNATE:  # A reload has changed the method.
        _undo(pool, machine, EventReason.NO_SLEEP_METHOD)
    elif power_down.stage is Stage.DRAINED and drained:
        # The shutdown is sent once, because a second one could catch the machine booting.
        move_power_down(pool, machine, Stage.ORDERED)
        pool.request(PowerRequest(machine.name, PowerOp.SHUTDOWN, Method(method), nic=machine.nic))


def _ask_whether_off(pool: PoolState, machine: Machine, every: float) -> None:
    bmc = observe.shutdown_confirmed_by(pool, machine)
    if bmc and pool.due((PowerOp.STATUS, machine.name), every):
        pool.request(PowerRequest(machine.name, PowerOp.STATUS, bmc))


def _is_past_deadline(pool: PoolState, machine: Machine, power_down: PowerDown) -> bool:
    return pool.polled_at.get(machine.name, 0.0) >= power_down.deadline


def _undo(
    pool: PoolState, machine: Machine, why: EventReason | Diagnosis, message: str = ""
) -> None:
    machine = move_power_down(pool, machine, Stage.UNDOING)
    pool.record(EventKind.STOP_UNDONE, machine, why, message=message)
    _cancel_drain(pool, machine)


def _abandon(pool: PoolState, machine: Machine, why: EventReason | Diagnosis) -> None:
    pool.record(EventKind.STOP_UNDONE, pool.update(machine, power_down=None), why)


def _cancel_drain(pool: PoolState, machine: Machine) -> None:
    seen = pool.statuses.get(machine.name)
    if seen and seen.live and pool.due((StartdOp.CANCEL_DRAIN, machine.name), _RETRY):
        pool.request(StartdRequest(machine.name, StartdOp.CANCEL_DRAIN, seen.address))


def _restore_ad(pool: PoolState, machine: Machine) -> None:
    """A clean shutdown withdraws the ads, perhaps a while after the offline one was seen."""
    seen = pool.statuses.get(machine.name)
    just_slept = pool.now - machine.slept_at <= 2 * observe.SHUTDOWN_AD_GRACE
    if seen and seen.offline and not seen.drained:
        if not just_slept:
            pool.update(machine, restore_ad=False)
    elif machine.state is not State.WAKING and machine.name in pool.polled_at:
        every = _RETRY if just_slept else 60 * _RETRY
        if pool.due((StartdOp.RESTORE_AD, machine.name), every):
            pool.request(StartdRequest(machine.name, StartdOp.RESTORE_AD))


def on_startd_result(pool: PoolState, machine: Machine, op: StartdOp, result: StartdResult) -> None:
    if not (machine.power_down and machine.is_going_down):
        return
    stage = machine.power_down.stage
    if op is StartdOp.CANCEL_DRAIN or stage is Stage.UNDOING:
        if op is StartdOp.CANCEL_DRAIN and stage is Stage.UNDOING and not result.error:
            pool.update(machine, power_down=None)
    elif result.not_idle:
        _abandon(pool, machine, EventReason.NOT_IDLE)
    elif result.error:
        _undo(pool, machine, EventReason.DRAIN_FAILED, result.error)
    elif stage is Stage.DRAINING:
        move_power_down(pool, machine, Stage.DRAINED)


def is_still_wanted(machine: Machine, op: StartdOp) -> bool:
    stage = machine.power_down.stage if machine.power_down else Stage.WAITING
    return (stage in (Stage.WAITING, Stage.UNDOING)) == (op is StartdOp.CANCEL_DRAIN)


def confirm_shutdown(pool: PoolState, machine: Machine) -> bool:
    """The machine gets its whole time from the moment at which the order leaves."""
    if not (machine.power_down and machine.power_down.stage is Stage.ORDERED):
        return False
    deadline = pool.now + pool.policy.sleep_timeout
    pool.update(machine, power_down=replace(machine.power_down, deadline=deadline))
    return True


def on_power_result(pool: PoolState, request: PowerRequest, result: PowerResult) -> None:
    machine = pool.machines.get(request.machine)
    is_off = result.power is PowerState.OFF and not result.diagnosis
    if machine and machine.shutting_down and machine.state is State.MISSING and is_off:
        observe.fall_asleep(pool, machine, EventReason.POWERED_DOWN)
    if not machine or not machine.power_down or machine.power_down.stage is not Stage.ORDERED:
        return
    if result.diagnosis is Diagnosis.WRONG_DEVICE:
        machine = wrong_device.note_says_off(pool, machine)
    if request.op is PowerOp.SHUTDOWN:
        _on_shutdown_result(pool, machine, request, result)
    elif is_off:
        observe.fall_asleep(pool, machine, EventReason.POWERED_DOWN)
    elif machine.power_down and _is_past_deadline(pool, machine, machine.power_down):
        conclude = observe.go_missing if result.power is PowerState.ON else observe.fall_asleep
        if not (observe.is_live(pool, machine.name) or observe.is_awaited(pool, machine.name)):
            conclude(pool, machine, EventReason.SHUTDOWN_UNCONFIRMED)


def _on_shutdown_result(
    pool: PoolState, machine: Machine, request: PowerRequest, result: PowerResult
) -> None:
    if not result.diagnosis:
        return
    if result.not_sent:
        _undo(pool, machine, result.diagnosis, result.detail)
        if result.diagnosis is Diagnosis.WRONG_DEVICE:
            wrong_device.note_ignored(pool, machine)
        else:
            pool.update(machine, stop_order=None)
    else:  # The order may have arrived, so the machine stays drained until the deadline.
        detail = {"method": request.method, "order": request.op, "message": result.detail}
        pool.record(EventKind.METHOD_FAILED, machine, result.diagnosis, None, **detail)
