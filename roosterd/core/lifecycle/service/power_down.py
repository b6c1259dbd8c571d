"""Drains an idle machine, shuts it down softly, confirms that, and undoes it all on failure.

The machine is inspected twice: before the drain, so that one with an owner is left untouched, and
again just before the order to stop, when it must prove to be empty.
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
from roosterd.core.lifecycle.service import gates, wrong_device
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import move_power_down
from roosterd.core.lifecycle.wake.macs import usable_methods
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import PowerDown
from roosterd.core.setting_declaration import HOUR

_RETRY = 5.0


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
    for machine in pool.pending():
        if machine.power_down and machine.is_going_down:
            _step(pool, machine, machine.power_down)
        elif machine.shutting_down:
            _ask_whether_off(pool, machine, min(HOUR, max(60.0, (pool.now - machine.since) / 4)))


def cancel_stray_drains(pool: PoolState) -> None:
    """A drain outlives a suspend, and a lost database. With the latter, a shutdown may follow."""
    for machine, seen in pool.notable():
        known = machine.stopped_at or pool.now - machine.since >= pool.policy.sleep_timeout
        is_meant = machine.is_going_down or gates.is_eviction_due(pool, machine)
        if known and seen.drained and machine.state is State.UP and not is_meant:
            _cancel_drain(pool, machine)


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
    """The order is sent once, because a second one could catch the machine booting."""
    if not (method := pool.rules(machine).sleep_method):  # A reload has removed it.
        _undo(pool, machine, Why.NO_SLEEP_METHOD)
        return
    move_power_down(pool, machine, Stage.ORDERED)
    if method is SleepMethod.HIBERNATE:  # One startd takes the whole host to sleep.
        pool.request(StartdRequest(machine.name, StartdOp.HIBERNATE, pool.addresses(machine)[:1]))
    else:
        pool.request(PowerRequest(machine.name, PowerOp.SHUTDOWN, Method(method), nic=machine.nic))


def _ask_whether_off(pool: PoolState, machine: Machine, every: float) -> None:
    bmc = observe.shutdown_confirmed_by(pool, machine)
    if bmc and pool.due((PowerOp.STATUS, machine.name), every):
        pool.request(PowerRequest(machine.name, PowerOp.STATUS, bmc))


def _is_past_deadline(pool: PoolState, machine: Machine, power_down: PowerDown) -> bool:
    return pool.polled_at.get(machine.name, 0.0) >= power_down.deadline


def _undo(pool: PoolState, machine: Machine, why: str, message: str = "") -> None:
    machine = move_power_down(pool, machine, Stage.UNDOING)
    pool.record(EventKind.STOP_UNDONE, machine, why, message=message)
    _cancel_drain(pool, machine)


def abandon(pool: PoolState, machine: Machine, why: str, message: str = "") -> None:
    """Ends a power-down that has drained nothing."""
    pool.record(EventKind.STOP_UNDONE, pool.update(machine, power_down=None), why, message=message)


def _cancel_drain(pool: PoolState, machine: Machine) -> None:
    is_live = observe.is_live(pool, machine.name)
    if is_live and pool.due((StartdOp.CANCEL_DRAIN, machine.name), _RETRY):
        pool.request(StartdRequest(machine.name, StartdOp.CANCEL_DRAIN, pool.addresses(machine)))


def on_startd_result(pool: PoolState, machine: Machine, op: StartdOp, result: StartdResult) -> None:
    if not (machine.power_down and machine.is_going_down):
        return
    stage = machine.power_down.stage
    if op is StartdOp.CANCEL_DRAIN or stage is Stage.UNDOING:
        if op is StartdOp.CANCEL_DRAIN and stage is Stage.UNDOING and not result.error:
            pool.update(machine, power_down=None)
    elif result.not_idle:
        abandon(pool, machine, Why.NOT_IDLE)
    elif result.error:
        _undo(pool, machine, EventReason.DRAIN_FAILED, result.error)
    elif stage is Stage.DRAINING:
        move_power_down(pool, machine, Stage.DRAINED)


def may_cancel_drain(machine: Machine) -> bool:
    return not machine.power_down or machine.power_down.stage in (Stage.WAITING, Stage.UNDOING)


def confirm_drain(pool: PoolState, machine: Machine, inspection: Inspection) -> bool:
    """Says whether the machine may be drained. Until it is, it may of course take jobs."""
    if not (machine.power_down and machine.power_down.stage is Stage.DRAINING):
        return False
    objection = emptiness.why_not_stop(pool, machine, inspection)
    if objection and objection.doubt is not Doubt.TAKES_JOBS:
        abandon(pool, machine, objection.doubt, objection.detail)
        return False
    return True


def confirm_stop(pool: PoolState, machine: Machine, inspection: Inspection) -> bool:
    """Says whether the order to stop may leave. The machine gets its whole time from then on."""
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
        if not (
            observe.is_live(pool, machine.name) or collector_gaps.is_awaited(pool, machine.name)
        ):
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
