"""One pass over the pool, and the way back in for the results of its actions.

Theory of operation
===================

Three facts
-----------

roosterd knows three things about a machine. Each is decided in one place, and only read elsewhere.

    state       Is it on?                                        the table in `transitions`
    condition   It is up: can it take a job?                     one function in `condition`
    intent      Should it be on or off, why, and until when?     the ordered rules in `intent`

Why does a machine stay on? The first rule of `intent` that applies to it says why. If that rule
wants it off, a step of its power-down has not passed. `service/power_down` lists those steps, and
`emptiness` what must be proven before a machine is stopped in any way.

Observe, decide, commit, act
----------------------------

Nothing in this package does I/O or reads a clock. The engine calls it with a `PoolState`:

1. Observe. `observe` takes in each answer of the collector, and moves machines that have come up
   or gone down.
2. Decide. `reconcile` makes one pass. It changes records and asks for actions, all in memory.
3. Commit. The engine stores the records and events in one transaction. If that fails, they are
   rolled back and the actions are dropped.
4. Act. Only now does the executor get the actions. It asks `confirm_request` just before an order
   leaves, because the order may have waited for its turn, and hands each result to one of the
   `on_...` functions here. Each of those calls is a transaction too.

So nothing is done that is not on record, and losing an action in a crash is safe. A later pass asks
again for what is still lacking. An order to stop is never repeated: its power-down times out.

A pass runs at every tick, and right after each plan. What rests on the demand of jobs begins only
in a pass with a new plan: a wake for jobs that may be gone by now would be wasted, and no machine
is powered down without a fresh look at the jobs that wait.

The order of a pass
-------------------

1. The administrator's orders: windows, holds, the power switch, retirement and maintenance. They
   come first because every later phase reads the holds.
2. The new plan, if there is one. It was made from an earlier view, so it is compared with the
   holds as they are now. Surplus machines are closed and reopened here, before any wake starts.
3. Deadlines. A failed wake is ended here, so that the intent sees the machine's new state, and the
   limits no longer count it as booting.
4. Intents. Wakes are queued and withdrawn, and power-downs are begun and called off. Queued wakes
   start only after that, so one that is no longer wanted never starts.
5. Requests. Whatever the records now call for is asked for. An order to stop is among these, so a
   machine that phase 4 found to be needed again does not get one.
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
    idle_drains,
    keep_on,
    maintenance,
    outages,
    power_caps,
    power_down,
    power_switch,
    retirement,
    surplus,
    window_orders,
    wrong_device,
)
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.stored_state import needs_polling
from roosterd.core.lifecycle.wake import (
    breaker,
    failed_wakes,
    readiness,
    reschedule,
    wake_queue,
    waking,
)
from roosterd.core.model.machine import Machine
from roosterd.core.planner.plan import Plan

_NOT_WANTED = "it is no longer wanted"
_LONGEST_CUT = 60.0  # A cut may reach its machine so long after its last check.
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
        EventKind.POWER_ORDERED,
        EventKind.NOT_SWITCHED,
        EventKind.CALLED_OFF,
        EventKind.DEVICE_TRUSTED,
        EventKind.WINDOW_ADDED,
        EventKind.WINDOW_CANCELLED,
    }
)


def reconcile(pool: PoolState, plan: Plan | None = None) -> None:
    """Makes one pass, which does all that is due. A `plan` is given only if it was just made."""
    just_planned = plan is not None
    _follow_orders(pool)
    if plan:
        _take_in_plan(pool, plan)
    _settle_deadlines(pool)
    _act_on_intents(pool, just_planned)
    _make_requests(pool, just_planned)


def _follow_orders(pool: PoolState) -> None:
    # An outage is ended before its holds are lifted, because they show that it had begun.
    window_orders.follow_the_clock(pool)
    holds.follow_windows(pool)
    # An outage's holds say which machines to restore, and these must be noted while they are up.
    outages.update_restores(pool)
    keep_on.expire(pool)
    power_switch.proceed(pool)
    retirement.proceed(pool)
    maintenance.proceed(pool)


def _take_in_plan(pool: PoolState, plan: Plan) -> None:
    # A hold that only the node remembers is taken over first, so that the plan cannot wake it.
    holds.adopt(pool)
    wake_queue.apply(pool, plan)
    surplus.follow_plan(pool, plan)


def _settle_deadlines(pool: PoolState) -> None:
    failed_wakes.settle_overdue(pool)
    readiness.settle_overdue(pool)
    breaker.close_if_quiet(pool)
    failed_wakes.expire_backoffs(pool)


def _act_on_intents(pool: PoolState, just_planned: bool) -> None:
    follow_intent.follow_intents(pool, just_planned)
    waking.start_queued(pool, just_planned)


def _make_requests(pool: PoolState, just_planned: bool) -> None:
    waking.send_requests(pool)
    # A node may hibernate once its gate opens, so this comes after the orders to stay awake.
    gates.update_gates(pool)
    surplus.finish_reopening(pool)
    if just_planned:
        if not pool.policy.dry_run:
            power_caps.request_readings(pool)
        idle_drains.cancel_strays(pool)
        pool.timers.prune(pool.now)
    power_down.proceed(pool)
    idle_drains.proceed(pool)
    offline_ads.restore(pool, has_seen_all=just_planned)
    inspections.request(pool)
    # Marks are derived from states, holds and findings, so they come after all that changes those.
    marks.update_marks(pool)
    reschedule.request(pool)


def outdates_the_plan(pool: PoolState) -> bool:
    """Says whether the open transaction calls for a plan before the next regular one."""
    for event in pool.transaction.events:
        if event.kind in _OUTDATE_THE_PLAN:
            return True
        came_up_unasked = event.kind is EventKind.UP and event.reason != EventReason.WOKEN
        if came_up_unasked and pool.count(State.QUEUED):
            return True
    for name, before in pool.transaction.machines_before.items():
        after = pool.machines.get(name)
        old_stage = before.power_down_stage if before else None
        new_stage = after.power_down_stage if after else None
        if old_stage is new_stage:
            continue
        # A power-down begins only on a plan, and one that was undone gives jobs their room back.
        if new_stage is PowerDownStage.WAITING or old_stage is PowerDownStage.UNDOING:
            return True
    return Limit.NEXT_PLAN in pool.waits.values()


def machines_to_poll(pool: PoolState) -> frozenset[str]:
    """Returns the machines that cannot wait for the next query of the whole pool."""
    return frozenset(machine.name for machine in pool.pending() if needs_polling(machine))


def needs_inspection(request: PowerRequest | StartdRequest) -> bool:
    """Says whether the request can cost work, so that its machine is inspected before it leaves."""
    if isinstance(request, PowerRequest) and request.force:
        return False
    return request.op in (PowerOp.SHUTDOWN, PowerOp.CUT, StartdOp.IDLE_DRAIN, StartdOp.HIBERNATE)


def is_by_hand(request: PowerRequest | StartdRequest) -> bool:
    """Says whether the request is an order of `roosterd power`. Any other such is a wake's."""
    is_order = request.op in (PowerOp.ON, PowerOp.CUT)
    return isinstance(request, PowerRequest) and is_order and request.wake_id is None


def confirm_request(
    pool: PoolState, request: PowerRequest | StartdRequest, inspection: Inspection | None
) -> str:
    """Makes the last check of a request, and returns why it must not leave, or "".

    The request has waited for its turn, so a later order or the inspection may overrule it. The
    outcome is recorded: a power-down that fails the check is ended, and an order to stop that
    passes is watched by `wrong_device`.
    """
    if not (machine := pool.machines.get(request.machine)):
        return _NOT_WANTED
    if inspection:
        machine = inspections.note(pool, machine, inspection)
        is_cut_unasked = request.op is PowerOp.CUT and not is_by_hand(request)
        if is_cut_unasked and (objection := emptiness.why_not_gone(inspection)):
            return " ".join([objection.doubt.replace("_", " "), objection.detail]).strip()
    if isinstance(request, PowerRequest):
        is_wanted = _confirm_power(pool, machine, request, inspection)
    else:
        is_wanted = _confirm_startd(pool, machine, request, inspection)
    return "" if is_wanted else _NOT_WANTED


def _confirm_startd(
    pool: PoolState, machine: Machine, request: StartdRequest, inspection: Inspection | None
) -> bool:
    match request.op:
        case StartdOp.STAY_AWAKE | StartdOp.UPDATE_ADS:
            return True
        case StartdOp.RESTORE_AD:
            return offline_ads.may_restore(pool, machine)
        case StartdOp.REMOVE_ADS:
            return bool(machine.retired_by)
        case StartdOp.CLOSE_GATE | StartdOp.OPEN_GATE | StartdOp.EVICT:
            return gates.is_still_wanted(pool, machine, request.op)
        case StartdOp.SET_SURPLUS:
            return bool(request.until) == machine.is_surplus
        case StartdOp.CANCEL_DRAIN:
            return not idle_drains.is_relied_on(pool, machine)
        case StartdOp.IDLE_DRAIN if not machine.is_going_down:
            return inspection is not None and idle_drains.confirm(pool, machine, inspection)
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
        is_wanted = inspection is not None and power_down.confirm_stop(pool, machine, inspection)
    elif is_by_hand(request):
        is_wanted = power_switch.confirm_order(pool, machine, request, inspection)
    else:
        is_wanted = waking.is_still_wanted(machine, request)
    if not is_wanted:
        return False
    if device and request.op is not PowerOp.ON:
        wrong_device.note_order(pool, machine, device)
    if request.op is PowerOp.CUT:
        pool.cut_until[machine.name] = pool.now + _LONGEST_CUT
    return True


def on_inspection(pool: PoolState, name: str, inspection: Inspection) -> None:
    if machine := pool.machines.get(name):
        inspections.note(pool, machine, inspection)


def on_power_result(pool: PoolState, request: PowerRequest, result: PowerResult) -> None:
    """Hands a device's answer to the caps, the switch, the power-down or the wake that asked."""
    machine = pool.machines.get(request.machine)
    if result.diagnosis is Diagnosis.SHARED_BMC and machine:
        pool.shared_bmcs[request.machine] = result.detail
    may_yet_arrive = result.diagnosis and not result.not_sent
    if request.op is PowerOp.CUT and not may_yet_arrive:
        pool.cut_until.pop(request.machine, None)
    if request.op is PowerOp.METER:
        power_caps.on_reading(pool, request.machine, result)
    elif request.wake_id is not None:
        waking.on_power_result(pool, request, result)
    elif machine and machine.switch:
        power_switch.on_power_result(pool, machine, request, result)
    elif not is_by_hand(request):
        power_down.on_power_result(pool, request, result)


def on_startd_result(pool: PoolState, request: StartdRequest, result: StartdResult) -> None:
    """Hands the outcome of a request to a startd to the module that asked."""
    if machine := pool.machines.get(request.machine):
        match request.op:
            case StartdOp.CLOSE_GATE | StartdOp.OPEN_GATE:
                gates.on_startd_result(pool, machine, request.op, result.error)
            case StartdOp.IDLE_DRAIN | StartdOp.HIBERNATE | StartdOp.CANCEL_DRAIN if (
                machine.is_going_down
            ):
                power_down.on_startd_result(pool, machine, request.op, result)
            case StartdOp.IDLE_DRAIN | StartdOp.CANCEL_DRAIN:
                idle_drains.on_result(pool, machine, request.op, result)
            case StartdOp.STAY_AWAKE if result.error:
                follow_intent.note_not_kept_awake(pool, machine, result.error)
            case StartdOp.SET_SURPLUS if result.error:
                surplus.on_failure(pool, machine, result.error)
            case StartdOp.REMOVE_ADS:
                retirement.on_result(pool, machine, result.error)


def on_mark_result(pool: PoolState, took: bool) -> None:
    """Notes whether the collector took the marks that were sent."""
    if took:
        pool.timers.reset(MarkRequest)
    elif pool.may_mark:
        # A sleeper that shadows and cannot be hidden has to be woken instead, which takes a plan.
        pool.plan_wanted = True
    pool.may_mark = took
