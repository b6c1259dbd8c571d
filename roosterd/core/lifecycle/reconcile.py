"""One pass of the rooster cycle, and the way back in for the results of its actions.

A pass first brings the records up to the present: windows, holds, maintenance and the newest plan.
It then settles the wakes that are overdue, so that the intent sees their failures. Next it acts on
each machine's intent. Last, it sends what all that has made due: orders to devices, gates,
offline ads, inspections and marks.
"""

from roosterd.core.actions import (
    MarkRequest,
    PowerRequest,
    PowerResult,
    StartdOp,
    StartdRequest,
    StartdResult,
)
from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import PowerOp
from roosterd.core.enums.service import PowerDownStage
from roosterd.core.enums.wakes import Diagnosis, Limit
from roosterd.core.inspection import Inspection
from roosterd.core.lifecycle import emptiness, follow_intent, inspections, marks, offline_ads
from roosterd.core.lifecycle.service import (
    gates,
    holds,
    maintenance,
    outages,
    power_caps,
    power_down,
    retirement,
    window_orders,
    wrong_device,
)
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.stored_state import needs_polling
from roosterd.core.lifecycle.wake import breaker, failed_wakes, readiness, wake_queue, waking
from roosterd.core.model.machine import Machine
from roosterd.core.planner.plan import Plan

_NOT_WANTED = "it is no longer wanted"
_LONGEST_CUT = 60.0
# Each of these events changes what some machine can do for idle jobs.
_OUTDATE_THE_PLAN = frozenset(
    {
        EventKind.READY,
        EventKind.UNHEALTHY,
        EventKind.UNREACHABLE,
        EventKind.OVERDUE,
        EventKind.FAILED,
        EventKind.BACKOFF_ENDED,
        EventKind.HELD,
        EventKind.RELEASED,
        EventKind.RESUMED,
        EventKind.BREAKER_CLOSED,
        EventKind.POWER_CUT,
        EventKind.CALLED_OFF,
        EventKind.DEVICE_TRUSTED,
        EventKind.WINDOW_ADDED,
        EventKind.WINDOW_CANCELLED,
    }
)


def reconcile(pool: PoolState, plan: Plan | None = None) -> None:
    """Does all that is due. Planned wakes and power-downs begin only on a `plan` made just now."""
    window_orders.follow_the_clock(pool)
    holds.follow_windows(pool)
    outages.update_restores(pool)
    retirement.proceed(pool)
    maintenance.proceed(pool)
    if plan:
        holds.adopt(pool)
        wake_queue.apply(pool, plan)

    failed_wakes.settle_overdue(pool)
    readiness.settle_overdue(pool)
    breaker.close_if_quiet(pool)
    failed_wakes.expire_backoffs(pool)

    # An order to stay awake must leave before the gate opens, when the node may hibernate.
    follow_intent.follow_intents(pool, just_planned=plan is not None)
    waking.start_queued(pool, just_planned=plan is not None)

    waking.send_requests(pool)
    gates.update_gates(pool)
    if plan:
        if not pool.policy.dry_run:
            power_caps.request_readings(pool)
        power_down.cancel_stray_drains(pool)
        pool.timers.prune(pool.now)
    power_down.proceed(pool)
    offline_ads.restore(pool, has_seen_all=plan is not None)
    inspections.request(pool)
    marks.update_marks(pool)


def outdates_the_plan(pool: PoolState) -> bool:
    """Says whether the open transaction calls for a plan before the next regular one."""
    for event in pool.transaction.events:
        unasked = event.kind is EventKind.UP and event.reason != EventReason.WOKEN
        if event.kind in _OUTDATE_THE_PLAN or (unasked and pool.count(State.QUEUED)):
            return True
    for name, before in pool.transaction.machines_before.items():
        was, now = _power_down_stage(before), _power_down_stage(pool.machines.get(name))
        if was is not now and (now is PowerDownStage.WAITING or was is PowerDownStage.UNDOING):
            return True
    return Limit.NEXT_PLAN in pool.waits.values()


def _power_down_stage(machine: Machine | None) -> PowerDownStage | None:
    return machine.power_down.stage if machine and machine.power_down else None


def machines_to_poll(pool: PoolState) -> frozenset[str]:
    """Returns the machines that cannot wait for the next query of the whole pool."""
    return frozenset(machine.name for machine in pool.pending() if needs_polling(machine))


def needs_inspection(request: PowerRequest | StartdRequest) -> bool:
    """Says whether the request can cost work, so that its machine is inspected before it leaves."""
    return request.op in (PowerOp.SHUTDOWN, PowerOp.CUT, StartdOp.IDLE_DRAIN, StartdOp.HIBERNATE)


def why_not_send(
    pool: PoolState, request: PowerRequest | StartdRequest, inspection: Inspection | None
) -> str:
    """Returns "" if a request that has waited for its turn may still leave. A later order wins."""
    if not (machine := pool.machines.get(request.machine)):
        return _NOT_WANTED
    if inspection:
        machine = inspections.note(pool, machine, inspection)
        if request.op is PowerOp.CUT and (objection := emptiness.why_not_gone(inspection)):
            return " ".join([objection.doubt.replace("_", " "), objection.detail]).strip()
    if isinstance(request, PowerRequest):
        is_wanted = _confirm_power(pool, machine, request, inspection)
    else:
        is_wanted = _confirm_startd(pool, machine, request.op, inspection)
    return "" if is_wanted else _NOT_WANTED


def _confirm_startd(
    pool: PoolState, machine: Machine, op: StartdOp, inspection: Inspection | None
) -> bool:
    match op:
        case StartdOp.STAY_AWAKE | StartdOp.UPDATE_ADS:
            return True
        case StartdOp.RESTORE_AD:
            return offline_ads.may_restore(pool, machine)
        case StartdOp.REMOVE_ADS:
            return bool(machine.retired_by)
        case StartdOp.CLOSE_GATE | StartdOp.OPEN_GATE | StartdOp.EVICT:
            return gates.is_still_wanted(pool, machine, op)
        case StartdOp.CANCEL_DRAIN:
            return power_down.may_cancel_drain(machine)
        case StartdOp.IDLE_DRAIN:
            return inspection is not None and power_down.confirm_drain(pool, machine, inspection)
        case StartdOp.HIBERNATE:
            return inspection is not None and power_down.confirm_stop(pool, machine, inspection)


def _confirm_power(
    pool: PoolState, machine: Machine, request: PowerRequest, inspection: Inspection | None
) -> bool:
    if request.op is PowerOp.STATUS:
        return True
    device = pool.policy.capabilities[request.method].device
    if device and device is machine.wrong_device:
        return False
    if request.op is PowerOp.SHUTDOWN:
        wanted = inspection is not None and power_down.confirm_stop(pool, machine, inspection)
    else:
        wanted = waking.is_still_wanted(machine, request)
    if wanted and device and request.op is not PowerOp.ON:
        wrong_device.note_order(pool, machine, device)
    if wanted and request.op is PowerOp.CUT:
        pool.cut_until[machine.name] = pool.now + _LONGEST_CUT
    return wanted


def on_inspection(pool: PoolState, name: str, inspection: Inspection) -> None:
    if machine := pool.machines.get(name):
        inspections.note(pool, machine, inspection)


def on_power_result(pool: PoolState, request: PowerRequest, result: PowerResult) -> None:
    if result.diagnosis is Diagnosis.SHARED_BMC and request.machine in pool.machines:
        pool.shared_bmcs[request.machine] = result.detail
    if request.op is PowerOp.CUT and (result.not_sent or not result.diagnosis):
        pool.cut_until.pop(request.machine, None)
    if request.op is PowerOp.METER:
        power_caps.on_reading(pool, request.machine, result)
    elif request.wake_id is None:
        power_down.on_power_result(pool, request, result)
    else:
        waking.on_power_result(pool, request, result)


def on_startd_result(pool: PoolState, request: StartdRequest, result: StartdResult) -> None:
    if machine := pool.machines.get(request.machine):
        match request.op:
            case StartdOp.CLOSE_GATE | StartdOp.OPEN_GATE:
                gates.on_startd_result(pool, machine, request.op, result.error)
            case StartdOp.IDLE_DRAIN | StartdOp.HIBERNATE | StartdOp.CANCEL_DRAIN:
                power_down.on_startd_result(pool, machine, request.op, result)
            case StartdOp.STAY_AWAKE if result.error:
                follow_intent.note_not_kept_awake(pool, machine, result.error)
            case StartdOp.REMOVE_ADS:
                retirement.on_result(pool, machine, result.error)


def on_mark_result(pool: PoolState, took: bool) -> None:
    # A sleeper that shadows and cannot be hidden has to be woken instead, which takes a plan.
    pool.plan_wanted |= pool.may_mark and not took
    pool.may_mark = took
    if took:
        pool.timers.reset(MarkRequest)
