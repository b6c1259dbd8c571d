"""Places and lifts holds. No job may start on a machine until the last of its holds is lifted."""

from dataclasses import replace

from roosterd.core.actions import StartdOp
from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import Mark, State
from roosterd.core.enums.service import Gate, GateStage, WindowKind
from roosterd.core.enums.wakes import Cause
from roosterd.core.hold_notes import holds_in_note, is_for
from roosterd.core.lifecycle import emptiness
from roosterd.core.lifecycle.service import windows
from roosterd.core.lifecycle.service.gates import SHUT
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import move_gate
from roosterd.core.lifecycle.wake.wake_queue import call_off
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import Hold


def declared(pool: PoolState, machine: Machine) -> list[Hold]:
    """Returns the holds that the windows call for on this machine now."""
    due = (hold for window, hold in windows.holds_due(pool) if window.covers(machine.name))
    return list(dict.fromkeys(due))


def place(pool: PoolState, machine: Machine, hold: Hold) -> Machine:
    """Holds the machine, and calls off its wake.

    A hold made by command takes the place of an earlier one with the same reason.
    """
    machine = _adopt(pool, machine)
    # A wake by command or for a window is not for jobs, so a window's hold lets it go on.
    is_not_for_jobs = machine.wake and machine.wake.cause in (Cause.MANUAL, Cause.CALENDAR)
    if not (hold.source and is_not_for_jobs):
        machine = call_off(pool, machine, EventReason.HELD)
    if not machine.is_up_or_waking:
        hold = replace(hold, then_off=False)
    if hold.is_declared:
        return _add(pool, machine, hold, EventReason.DECLARED)
    others = tuple(old for old in machine.holds if old.is_declared or not is_for(old, hold.reason))
    machine = pool.update(machine, holds=others)
    return _add(pool, machine, hold, EventReason.COMMAND)


def _add(pool: PoolState, machine: Machine, hold: Hold, why: EventReason) -> Machine:
    is_opening = machine.gate_stage is GateStage.OPENING and machine.state is State.UP
    if is_opening and machine.gate is Gate.CLOSED:
        # The ads may be from before the gate opened, so it counts as open until the node answers.
        machine = pool.update(machine, gate=Gate.OPEN)
    if machine.gate_stage in (GateStage.UNTOUCHED, GateStage.OPENING, GateStage.NOT_OPENING):
        move_gate(pool, machine, GateStage.HOLDING)
    holds = sorted((*machine.holds, hold), key=lambda held: not held.is_declared)
    machine = pool.update(machine, holds=tuple(holds), awaiting_job=None)
    pool.record(EventKind.HELD, machine, why, by=hold.by, note=hold.reason)
    emptiness.forget_inspection(pool, machine)
    pool.timers.reset((StartdOp.CLOSE_GATE, machine.name))
    return machine


def lift(pool: PoolState, machine: Machine, hold: Hold, why: EventReason, by: str = "") -> Machine:
    """Lifts one hold. After the last, the gate is opened, and a wake that it called off goes on."""
    machine = pool.update(machine, holds=tuple(other for other in machine.holds if other != hold))
    if not machine.holds:
        move_gate(pool, machine, GateStage.OPENING)
        pool.timers.reset((StartdOp.OPEN_GATE, machine.name))
        wake = machine.wake
        if wake and wake.called_off and wake.cause is not Cause.MANUAL:
            machine = pool.update_wake(machine, called_off=False, unseen=True)
    pool.record(EventKind.RELEASED, machine, why, by=by, note=hold.reason)
    return machine


def lift_switched_off(pool: PoolState, machine: Machine, by: str = "") -> Machine:
    """Lifts the hold of `roosterd power off` from a machine that is to be on, or is."""
    hold = machine.switched_off_hold
    return lift(pool, machine, hold, EventReason.HOLD, by) if hold else machine


def follow_windows(pool: PoolState) -> None:
    """Places and lifts the declared holds, as the windows call for. A cap's are `over_cap`'s."""
    windows.update_leads(pool)
    due: dict[str, list[Hold]] = {}
    for window, hold in windows.holds_due(pool):
        for machine in windows.machines_of(pool, window):
            due.setdefault(machine.name, []).append(hold)
    for machine in pool.pending():
        if any(hold.is_declared for hold in machine.holds):
            due.setdefault(machine.name, [])
    for name, own in due.items():
        machine = pool.machines[name]
        # A new hold is placed before an old one is lifted, so that the gate never opens between.
        for hold in own:
            if hold not in machine.holds:
                machine = place(pool, machine, hold)
        for hold in machine.holds:
            if hold.is_declared and hold.source is not WindowKind.CAP and hold not in own:
                machine = lift(pool, machine, hold, EventReason.HOLD_ENDED)


def adopt(pool: PoolState) -> None:
    """Takes over the holds that a node or a mark shows, and that the database has lost."""
    for machine, _ in pool.notable():
        _adopt(pool, machine)


def _adopt(pool: PoolState, machine: Machine) -> Machine:
    if machine.gate_stage is not GateStage.UNTOUCHED or not is_held_in_the_pool(pool, machine):
        return machine
    if machine.wake and machine.wake.cause is not Cause.MANUAL:
        machine = call_off(pool, machine, EventReason.HELD)
    declared_reasons = [hold.reason for hold in declared(pool, machine)]
    for hold in holds_in_note(pool.statuses[machine.name].hold_note, pool.now):
        if not any(is_for(hold, reason) for reason in declared_reasons):
            machine = _add(pool, machine, hold, EventReason.FOUND_ON_NODE)
    return machine


def is_held_in_the_pool(pool: PoolState, machine: Machine) -> bool:
    """Says whether the machine's ads show a hold.

    An offline ad may be an old copy, so its gate counts only if the machine was not seen up.
    """
    status = pool.statuses.get(machine.name)
    if not status:
        return False
    gate_counts = status.live or not machine.joined
    return status.mark is Mark.HELD or (status.gate in SHUT and gate_counts)
