"""Carries out `roosterd power on`, `off` and `cycle`, by the device that reports a machine's power.

    off      draining -> cutting -> the machine is held, so that nothing automatic wakes it
    cycle    draining -> cutting -> resting -> the machine gets a wake
    on       a wake, which begins with the device. One that seems to have power: powering_on

All of this must be true before the power is cut. `--force` does without 2 and 3:

1. No second host claims the name, and the device can cut and is not in doubt (`_why_no_cut`).
   As the order leaves, the dispatcher makes sure that a BMC is this machine's own.
2. A startd that answers has no claim and no owner, and takes the idle drain (`confirm_drain`).
3. As the order leaves, an inspection finds that the machine may be stopped, or that it is dead
   (`emptiness`, `confirm_order`).

An order that has not succeeded within sleep.timeout is given up, so none is carried out late.
"""

from dataclasses import replace
from typing import Any

from roosterd.core.actions import PowerRequest, PowerResult, StartdResult
from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import Doubt, State
from roosterd.core.enums.power import PowerCommand, PowerOp, PowerState
from roosterd.core.enums.service import CommandResult
from roosterd.core.enums.service import SwitchStage as Stage
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.inspection import Inspection
from roosterd.core.lifecycle import commands, emptiness, observe
from roosterd.core.lifecycle.condition import in_use_by, is_dead
from roosterd.core.lifecycle.emptiness import Objection
from roosterd.core.lifecycle.service import holds, keep_on, power_down, wrong_device
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake.failed_wakes import STAY_OFF
from roosterd.core.lifecycle.wake.wake_queue import call_off, withdraw
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import SWITCHED_OFF, Hold, Switch

_RETRY = 2.0
_REFUSALS = {
    Doubt.NOT_IDLE: CommandResult.MAY_HAVE_JOBS,
    Doubt.IN_USE: CommandResult.IN_USE,
    Doubt.MAINTENANCE_COMMAND: CommandResult.UNDER_MAINTENANCE,
}


def switch_on(pool: PoolState, machine: Machine, by: str) -> CommandResult:
    """Has the device switch the machine on. One that has no device gets an ordinary wake."""
    method = pool.rules(machine).status_method
    if machine.is_going_down or machine.is_switching_off:
        return CommandResult.STOPPING
    if machine.name in pool.shared_bmcs:
        return CommandResult.SHARED_BMC
    pool.record(EventKind.POWER_ORDERED, machine, PowerCommand.ON, by=by)
    if method is None:
        return commands.wake(pool, machine, by)
    if machine.is_up_or_waking:  # Its ad may have outlived it, or its magic packets be ignored.
        deadline = pool.now + pool.policy.sleep_timeout
        machine = pool.update(
            machine, switch=Switch(PowerCommand.ON, by, Stage.POWERING_ON, deadline)
        )
    elif pool.policy.capabilities[method].confirms_shutdown:
        # Only a BMC is sure to start a sleeper. Its plug, for one, has been on all along.
        machine = pool.update(machine, wake_by_device=True)
    commands.wake(pool, machine, by)
    return CommandResult.SWITCHING


def switch_off(
    pool: PoolState, machine: Machine, by: str, command: PowerCommand, force: bool
) -> CommandResult:
    """Begins an `off` or a `cycle`, unless the records already speak against it."""
    if refusal := _why_no_cut(pool, machine):
        return refusal
    if not force:
        if machine.is_going_down:
            return CommandResult.STOPPING
        if objection := _objection_of_the_records(pool, machine):
            return _REFUSALS[objection.doubt]
    pool.record(
        EventKind.POWER_ORDERED, machine, command, by=by, force=force, jobs=machine.jobs_running
    )
    if machine.power_down:
        pool.update(machine, has_idle_drain=machine.has_idle_drain or machine.is_going_down)
        power_down.abandon(pool, machine, EventReason.COMMAND)
    machine = call_off(pool, pool.machines[machine.name], EventReason.COMMAND, by)
    may_take_jobs = observe.is_live(pool, machine.name) and not is_dead(pool, machine)
    needs_drain = machine.state is State.UP and may_take_jobs and not force
    stage = Stage.DRAINING if needs_drain else Stage.CUTTING
    deadline = pool.now + pool.policy.sleep_timeout
    pool.update(machine, switch=Switch(command, by, stage, deadline, force=force))
    return CommandResult.SWITCHING


def _why_no_cut(pool: PoolState, machine: Machine) -> CommandResult | None:
    """Returns the refusal that not even `--force` gets past, if there is one."""
    rules = pool.rules(machine)
    if emptiness.in_conflict(pool, machine):
        return CommandResult.CONFLICT
    if machine.wrong_device and not rules.status_method:
        return CommandResult.WRONG_DEVICE
    if machine.name in pool.shared_bmcs:
        return CommandResult.SHARED_BMC
    if not (rules.status_method and rules.can_cut):
        return CommandResult.NO_SWITCH
    return None


def _objection_of_the_records(pool: PoolState, machine: Machine) -> Objection | None:
    """Goes by what was last heard of the machine, which is all there is of one that hangs."""
    if emptiness.has_jobs(machine):
        return Objection(Doubt.NOT_IDLE)
    if emptiness.runs_command(pool, machine):
        return Objection(Doubt.MAINTENANCE_COMMAND)
    if user := in_use_by(pool, machine):
        return Objection(Doubt.IN_USE, user)
    return None


def proceed(pool: PoolState) -> None:
    """Takes the next step of each order. `idle_drains` asks for the drain."""
    for machine in pool.pending():
        if machine.switch:
            _step(pool, machine, machine.switch)
        elif machine.state is State.UP:  # Someone has pressed its button.
            holds.lift_switched_off(pool, machine)


def _step(pool: PoolState, machine: Machine, switch: Switch) -> None:
    method = pool.rules(machine).status_method
    if switch.stage is Stage.RESTING:
        if pool.now >= switch.deadline:
            commands.wake(pool, pool.update(machine, switch=None), switch.by)
    elif method is None:  # A reload has taken the device away, or it was barred.
        _give_up(pool, machine, EventReason.NO_DEVICE)
    elif switch.is_sent:
        # The device is asked even after the deadline, because roosterd may have been away.
        _ask(pool, PowerRequest(machine.name, PowerOp.STATUS, method))
    elif pool.now >= switch.deadline:
        _give_up(pool, machine, EventReason.TOO_LATE)
    elif switch.stage is Stage.POWERING_ON:
        _ask(pool, PowerRequest(machine.name, PowerOp.ON, method, nic=machine.nic))
    elif switch.stage is Stage.CUTTING:
        _ask(pool, PowerRequest(machine.name, PowerOp.CUT, method, force=switch.force))
    elif machine.state is not State.UP or not observe.is_live(pool, machine.name):
        _change(pool, machine, stage=Stage.CUTTING)  # There is no startd left to drain.


def _ask(pool: PoolState, request: PowerRequest) -> None:
    if pool.take_if_due((Switch, request.machine, request.op), _RETRY):
        pool.request(request)


def _change(pool: PoolState, machine: Machine, **changes: Any) -> None:
    assert machine.switch
    pool.update(machine, switch=replace(machine.switch, **changes))


def _give_up(pool: PoolState, machine: Machine, why: str, message: str = "") -> None:
    """Ends the order. `idle_drains` then cancels any drain."""
    assert machine.switch
    by = machine.switch.by
    machine = pool.update(machine, switch=None)
    pool.record(EventKind.NOT_SWITCHED, machine, why, by=by, message=message)


def confirm_drain(pool: PoolState, machine: Machine, inspection: Inspection) -> bool:
    """Says whether the machine may be drained, so that one with an owner never is."""
    if not inspection.answers:
        _change(pool, machine, stage=Stage.CUTTING)
        return False
    objection = emptiness.why_not_stop(pool, machine, inspection)
    if objection and objection.doubt is not Doubt.TAKES_JOBS:
        _give_up(pool, machine, objection.doubt, objection.detail)
        return False
    return True


def on_drain_result(pool: PoolState, machine: Machine, result: StartdResult) -> None:
    if result.not_idle:
        _give_up(pool, machine, Doubt.NOT_IDLE)
    elif result.error:
        _give_up(pool, machine, EventReason.DRAIN_FAILED, result.error)
    else:
        _change(pool, machine, stage=Stage.CUTTING)


def confirm_order(
    pool: PoolState, machine: Machine, request: PowerRequest, inspection: Inspection | None
) -> bool:
    """Says whether the order to the device may leave, and ends the switch if not."""
    switch = machine.switch
    if not switch or not _is_for_this_stage(switch, request.op):
        return False
    if switch.stage is Stage.CUTTING and (objection := _last_objection(pool, machine, inspection)):
        _give_up(pool, machine, objection.doubt, objection.detail)
        return False
    _change(pool, machine, is_sent=True, deadline=pool.now + pool.policy.sleep_timeout)
    return True


def _is_for_this_stage(switch: Switch, op: PowerOp) -> bool:
    return (switch.stage, op) in ((Stage.CUTTING, PowerOp.CUT), (Stage.POWERING_ON, PowerOp.ON))


def _last_objection(
    pool: PoolState, machine: Machine, inspection: Inspection | None
) -> Objection | None:
    """Says why the power must not be cut after all. A forced order has had no inspection."""
    assert machine.switch
    if emptiness.in_conflict(pool, machine):
        return Objection(Doubt.CONFLICT)
    if machine.switch.force:
        return None
    if inspection is None:  # An order without force has taken the place of a forced one.
        return Objection(Doubt.UNREACHABLE, "it was not asked; give the order again")
    if inspection.answers:
        return emptiness.why_not_stop(pool, machine, inspection)
    return _objection_of_the_records(pool, machine) or emptiness.why_not_dead(inspection)


def on_power_result(
    pool: PoolState, machine: Machine, request: PowerRequest, result: PowerResult
) -> None:
    """Takes in the device's answer to the order, or to the question whether it has acted."""
    switch = machine.switch
    assert switch
    is_order = _is_for_this_stage(switch, request.op)
    if not (is_order or (switch.is_sent and request.op is PowerOp.STATUS)):
        return
    wanted = PowerState.ON if switch.stage is Stage.POWERING_ON else PowerState.OFF
    if result.diagnosis is Diagnosis.WRONG_DEVICE:
        _give_up(pool, machine, result.diagnosis, result.detail)
        wrong_device.note_ignored(pool, wrong_device.note_says_off(pool, machine))
    elif result.power is wanted and not result.diagnosis:
        _note_obeyed(pool, machine, switch, request)
    elif result.diagnosis and is_order and (result.not_sent or not switch.is_sent):
        _give_up(pool, machine, result.diagnosis, result.detail)
        pool.update(machine, stop_order=None)
    elif pool.now >= switch.deadline:
        _end_unconfirmed(pool, machine, switch, result)


def _note_obeyed(pool: PoolState, machine: Machine, switch: Switch, request: PowerRequest) -> None:
    if switch.stage is Stage.POWERING_ON:
        pool.record(EventKind.POWERED, pool.update(machine, switch=None), request.method)
        return
    pool.record(EventKind.POWER_CUT, machine, EventReason.COMMAND, by=switch.by)
    machine = _note_off(pool, machine)
    if switch.command is PowerCommand.CYCLE:
        _change(pool, machine, stage=Stage.RESTING, is_sent=False, deadline=pool.now + STAY_OFF)
        return
    machine = keep_on.end(pool, pool.update(machine, switch=None), switch.by)
    holds.place(pool, machine, Hold(SWITCHED_OFF, switch.by, pool.now))


def _note_off(pool: PoolState, machine: Machine) -> Machine:
    """Brings the record of a machine in line with its device, which says that it is off."""
    was_up = machine.state is State.UP
    if machine.wake:
        machine = withdraw(pool, machine, EventReason.COMMAND)
    if machine.state in (State.UP, State.MISSING) and machine.was_ever_seen:
        observe.fall_asleep(pool, machine, EventReason.SWITCHED_OFF)
    if was_up:  # Its startd has fallen silent, so the device is its own.
        pool.update(machine, stop_order=None)
    return pool.update(machine, power_cut=True, wake_by_device=True)


def _end_unconfirmed(
    pool: PoolState, machine: Machine, switch: Switch, result: PowerResult
) -> None:
    """Ends an order that has left, and that the device has not confirmed in time."""
    _give_up(pool, machine, result.diagnosis or EventReason.NOT_OBEYED, result.detail)
    machine = wrong_device.note_ignored(pool, machine)
    if switch.command is PowerCommand.CYCLE and result.power is None:
        # The cut may have acted, and a cycle must not leave its machine off.
        switch_on(pool, machine, switch.by)
