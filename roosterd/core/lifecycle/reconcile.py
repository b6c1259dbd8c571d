"""One pass of the rooster cycle, and the way back in for the results of its actions."""

from roosterd.core.actions import (
    MarkRequest,
    PowerRequest,
    PowerResult,
    StartdOp,
    StartdRequest,
    StartdResult,
)
from roosterd.core.enums import (
    Diagnosis,
    EventKind,
    EventReason,
    Limit,
    PowerDownStage,
    PowerOp,
    State,
)
from roosterd.core.lifecycle import (
    breaker,
    checks,
    failed_wakes,
    gates,
    holds,
    maintenance,
    marks,
    power_caps,
    power_down,
    power_down_choice,
    retirement,
    scheduled_wakes,
    stay_awake,
    wake_queue,
    waking,
    window_orders,
    wrong_device,
)
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.stored_state import needs_polling
from roosterd.core.model import Machine
from roosterd.core.planner.plan import Plan

# Each of these events changes what some machine can do for idle jobs.
_OUTDATE_THE_PLAN = frozenset(
    {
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
    window_orders.drop_ended(pool)
    holds.follow_windows(pool)
    retirement.proceed(pool)
    maintenance.proceed(pool)
    if plan:
        holds.adopt(pool)
        wake_queue.apply(pool, plan)
        scheduled_wakes.queue_due(pool, plan)
        checks.queue_due(pool, plan)

    failed_wakes.settle_overdue(pool)
    breaker.close_if_quiet(pool)
    failed_wakes.expire_backoffs(pool)
    waking.start_queued(pool, just_planned=plan is not None)
    waking.send_requests(pool)

    stay_awake.update_orders(pool)  # A node may hibernate as soon as its gate is open.
    gates.update_gates(pool)
    checks.let_sleep(pool)
    if plan:
        if not pool.policy.dry_run:
            power_down_choice.begin_due(pool, plan)
            power_caps.request_readings(pool)
        power_down.cancel_stray_drains(pool)
        pool.timers.prune(pool.now)
    power_down.proceed(pool)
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


def confirm(pool: PoolState, request: PowerRequest | StartdRequest) -> bool:
    """Says whether a request that has waited for its turn may still leave. A later order wins."""
    if not (machine := pool.machines.get(request.machine)):
        return False
    match request:
        case StartdRequest(op=StartdOp.STAY_AWAKE) | PowerRequest(op=PowerOp.STATUS):
            return True
        case StartdRequest(op=StartdOp.RESTORE_AD | StartdOp.REMOVE_ADS):
            return bool(machine.retired_by) == (request.op is StartdOp.REMOVE_ADS)
        case StartdRequest(op=StartdOp.CLOSE_GATE | StartdOp.OPEN_GATE | StartdOp.EVICT):
            return gates.is_still_wanted(pool, machine, request.op)
        case StartdRequest():
            return power_down.is_still_wanted(machine, request.op)
    device = pool.policy.capabilities[request.method].device
    if device and device is machine.wrong_device:
        return False
    if request.op is PowerOp.SHUTDOWN:
        wanted = power_down.confirm_shutdown(pool, machine)
    else:
        wanted = waking.is_still_wanted(machine, request)
    if wanted and device and request.op is not PowerOp.ON:
        wrong_device.note_order(pool, machine, device)
    return wanted


def on_power_result(pool: PoolState, request: PowerRequest, result: PowerResult) -> None:
    if result.diagnosis is Diagnosis.SHARED_BMC and request.machine in pool.machines:
        pool.shared_bmcs[request.machine] = result.detail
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
            case StartdOp.IDLE_DRAIN | StartdOp.DRAIN_AND_HIBERNATE | StartdOp.CANCEL_DRAIN:
                power_down.on_startd_result(pool, machine, request.op, result)
            case StartdOp.STAY_AWAKE:
                stay_awake.on_startd_result(pool, machine, result.error)
            case StartdOp.REMOVE_ADS:
                retirement.on_result(pool, machine, result.error)


def on_mark_result(pool: PoolState, took: bool) -> None:
    # A sleeper that shadows and cannot be hidden has to be woken instead, which takes a plan.
    pool.plan_wanted |= pool.may_mark and not took
    pool.may_mark = took
    if took:
        pool.timers.reset(MarkRequest)
