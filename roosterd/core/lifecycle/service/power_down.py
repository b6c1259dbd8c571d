"""Drains an idle machine, shuts it down softly, confirms that, and undoes it all on failure.

roosterd shuts a machine down in no other way, whether it is idle, over a cap, done with a check, or
ordered off by `sleep`, `drain --then off` or an outage. All of this must be true, in this order,
which docs/reference/intent.md follows too:

1. The machine's intent is OFF (`intent`). Every rule that says so has made sure that a power-down
   is possible (`why_impossible`): no second host claims the name, the machine has a sleep method,
   its device is not in doubt, and something can wake it again. An outage does without the last,
   and finds a sleep method where none is set.
2. Its turn has come (`follow_intent`). A plan was made just now, and this is no dry run. The
   machine has a live ad and no claim, and the `stop_from` of its intent has passed. Fewer than
   sleep.max_sleeps have begun in this interval, which an outage does not heed.
3. A first inspection finds that its startds answer and have no claim, and that it has no owner and
   no command of `maintain` (`confirm_drain`). So a machine with an owner is never even drained.
4. Its startds take the drain, which they refuse if a job has just arrived (`on_startd_result`).
5. In the next pass its intent is still OFF, its ad is live, and sleep.timeout has not passed.
6. As the order is about to leave, a second inspection gives the whole proof that it may be stopped
   (`emptiness`, `confirm_stop`). Its device has not been barred meanwhile
   (`reconcile.confirm_request`).

The stage is DRAINING in 3 and 4, DRAINED in 5, and ORDERED from 6 on. If one of these four fails
and the machine is still up, the event `stop_undone` says why, and any drain is cancelled. The same
happens if it is still up sleep.timeout after the order: a power-down never cuts the power.

The machine is asleep once its device says "off" or it sends an offline ad. Where no device can
tell, it is enough that its live ad has gone (`observe`). For the other ways of stopping a machine,
see `emptiness`.
"""

from dataclasses import replace

from roosterd.core.actions import PowerRequest, PowerResult, StartdOp, StartdRequest, StartdResult
from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import Doubt, State, Why
from roosterd.core.enums.power import Method, PowerOp, PowerState, SleepMethod
from roosterd.core.enums.service import PowerDownStage as Stage
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.inspection import Inspection
from roosterd.core.lifecycle import collector_gaps, emptiness, observe
from roosterd.core.lifecycle.service import wrong_device
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import move_power_down
from roosterd.core.lifecycle.wake.macs import usable_methods
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import PowerDown
from roosterd.core.setting_declaration import HOUR

_RETRY = 5.0
_RETRY_WHEN_MISSING = 60.0


def why_impossible(pool: PoolState, machine: Machine) -> Why | Diagnosis | None:
    """Says what rules out a power-down, whatever the machine is doing."""
    if emptiness.in_conflict(pool, machine):
        return Why.CONFLICT
    if pool.rules(machine).sleep_method is None:
        return Diagnosis.WRONG_DEVICE if machine.wrong_device else Why.NO_SLEEP_METHOD
    if machine.name in pool.shared_bmcs:
        return Diagnosis.SHARED_BMC
    return None if usable_methods(pool, machine) else Why.CANNOT_BE_WOKEN


def begin(pool: PoolState, machine: Machine, reason: str) -> None:
    """Begins a power-down, by asking for the idle drain."""
    power_down = PowerDown(reason, deadline=pool.now + pool.policy.sleep_timeout)
    pool.update(machine, power_down=power_down, stopped_at=pool.now)
    machine = move_power_down(pool, machine, Stage.DRAINING)
    pool.record(EventKind.STOPPING, machine, reason)
    pool.request(StartdRequest(machine.name, StartdOp.IDLE_DRAIN, pool.addresses(machine)))


def call_off(pool: PoolState, machine: Machine, why: str, message: str = "") -> None:
    """Ends a power-down whose order to stop has not left."""
    if machine.is_going_down:
        _undo(pool, machine, why, message)
    else:
        abandon(pool, machine, why, message)


def proceed(pool: PoolState) -> None:
    """Takes the next step of each power-down that has begun."""
    for machine in pool.pending():
        if machine.power_down and machine.is_going_down:
            _step(pool, machine, machine.power_down)
        elif machine.shutting_down:
            # The longer a shutdown has hung, the less often its device is asked.
            pause = (pool.now - machine.since) / 4
            _ask_whether_off(pool, machine, every=min(HOUR, max(_RETRY_WHEN_MISSING, pause)))


def _step(pool: PoolState, machine: Machine, power_down: PowerDown) -> None:
    is_live = observe.is_live(pool, machine.name)
    if power_down.stage is Stage.UNDOING:
        _cancel_drain(pool, machine)
    elif _is_past_deadline(pool, machine, power_down) and is_live:
        _undo(pool, machine, EventReason.DID_NOT_GO_DOWN)
        wrong_device.note_ignored(pool, machine)
    elif power_down.stage is Stage.ORDERED:
        # The BMC is asked even after the deadline, because roosterd may have been away.
        _ask_whether_off(pool, machine, _RETRY)
    elif power_down.stage is Stage.DRAINED and is_live:
        _order_to_stop(pool, machine)


def _order_to_stop(pool: PoolState, machine: Machine) -> None:
    """Sends the order to stop, and only once, because a second could catch the machine booting."""
    method = pool.rules(machine).sleep_method
    if not method:  # A reload has removed it.
        _undo(pool, machine, Why.NO_SLEEP_METHOD)
        return
    move_power_down(pool, machine, Stage.ORDERED)
    if method is SleepMethod.HIBERNATE:  # One startd takes the whole host to sleep.
        pool.request(StartdRequest(machine.name, StartdOp.HIBERNATE, pool.addresses(machine)[:1]))
    else:
        pool.request(PowerRequest(machine.name, PowerOp.SHUTDOWN, Method(method), nic=machine.nic))


def _ask_whether_off(pool: PoolState, machine: Machine, every: float) -> None:
    bmc = observe.shutdown_confirmed_by(pool, machine)
    if bmc and pool.take_if_due((PowerOp.STATUS, machine.name), every):
        pool.request(PowerRequest(machine.name, PowerOp.STATUS, bmc))


def _is_past_deadline(pool: PoolState, machine: Machine, power_down: PowerDown) -> bool:
    return pool.last_polled(machine.name) >= power_down.deadline


def _undo(pool: PoolState, machine: Machine, why: str, message: str = "") -> None:
    """Ends a power-down that may have drained the machine, by having the drain cancelled."""
    machine = move_power_down(pool, machine, Stage.UNDOING)
    pool.record(EventKind.STOP_UNDONE, machine, why, message=message)
    _cancel_drain(pool, machine)


def abandon(pool: PoolState, machine: Machine, why: str, message: str = "") -> None:
    """Ends a power-down that has drained nothing."""
    machine = pool.update(machine, power_down=None)
    pool.record(EventKind.STOP_UNDONE, machine, why, message=message)


def _cancel_drain(pool: PoolState, machine: Machine) -> None:
    is_live = observe.is_live(pool, machine.name)
    if is_live and pool.take_if_due((StartdOp.CANCEL_DRAIN, machine.name), _RETRY):
        pool.request(StartdRequest(machine.name, StartdOp.CANCEL_DRAIN, pool.addresses(machine)))


def on_startd_result(pool: PoolState, machine: Machine, op: StartdOp, result: StartdResult) -> None:
    """Takes in the startds' answer to a drain, to its cancelling, or to an order to hibernate."""
    stage = machine.power_down_stage
    if stage is Stage.UNDOING:
        if op is StartdOp.CANCEL_DRAIN and not result.error:
            pool.update(machine, power_down=None)
    elif op is StartdOp.CANCEL_DRAIN:
        return  # The answer is about an earlier drain.
    elif result.not_idle:
        abandon(pool, machine, Why.NOT_IDLE)
    elif result.error:
        _undo(pool, machine, EventReason.DRAIN_FAILED, result.error)
    elif stage is Stage.DRAINING:
        move_power_down(pool, machine, Stage.DRAINED)


def confirm_drain(pool: PoolState, machine: Machine, inspection: Inspection) -> bool:
    """Says whether the machine may be drained, and ends the power-down if not."""
    if machine.power_down_stage is not Stage.DRAINING:
        return False
    objection = emptiness.why_not_stop(pool, machine, inspection)
    if objection and objection.doubt is not Doubt.TAKES_JOBS:
        abandon(pool, machine, objection.doubt, objection.detail)
        return False
    return True


def confirm_stop(pool: PoolState, machine: Machine, inspection: Inspection) -> bool:
    """Says whether the order to stop may leave, and undoes the power-down if not.

    The machine gets its whole sleep.timeout from then on.
    """
    if not (machine.power_down and machine.power_down.stage is Stage.ORDERED):
        return False
    if objection := emptiness.why_not_stop(pool, machine, inspection):
        _undo(pool, machine, objection.doubt, objection.detail)
        return False
    if machine.finding and machine.finding.user:
        pool.record(EventKind.IN_USE, machine, message=machine.finding.user)
    deadline = pool.now + pool.policy.sleep_timeout
    pool.update(machine, power_down=replace(machine.power_down, deadline=deadline))
    return True


def on_power_result(pool: PoolState, request: PowerRequest, result: PowerResult) -> None:
    """Takes in a device's answer to an order to stop, or to the question whether it is off."""
    machine = pool.machines.get(request.machine)
    if not machine:
        return
    is_off = result.power is PowerState.OFF and not result.diagnosis
    if machine.shutting_down and machine.state is State.MISSING and is_off:
        observe.fall_asleep(pool, machine, EventReason.POWERED_DOWN)
    power_down = machine.power_down
    if not power_down or power_down.stage is not Stage.ORDERED:
        return
    if result.diagnosis is Diagnosis.WRONG_DEVICE:
        machine = wrong_device.note_says_off(pool, machine)
    if request.op is PowerOp.SHUTDOWN:
        _on_shutdown_result(pool, machine, request, result)
    elif is_off:
        observe.fall_asleep(pool, machine, EventReason.POWERED_DOWN)
    elif _is_past_deadline(pool, machine, power_down):
        _end_unconfirmed(pool, machine, result.power)


def _end_unconfirmed(pool: PoolState, machine: Machine, power: PowerState | None) -> None:
    """Ends the power-down of a machine that has left the pool, and was not found off in time."""
    if observe.is_live(pool, machine.name) or collector_gaps.is_awaited(pool, machine.name):
        return
    if power is PowerState.ON:
        observe.go_missing(pool, machine, EventReason.SHUTDOWN_UNCONFIRMED)
    else:
        observe.fall_asleep(pool, machine, EventReason.SHUTDOWN_UNCONFIRMED)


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
        pool.record(
            EventKind.METHOD_FAILED,
            machine,
            result.diagnosis,
            method=request.method,
            order=request.op,
            message=result.detail,
        )
