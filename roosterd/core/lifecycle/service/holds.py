"""Places and lifts holds. No job may start on a machine until the last of its holds is lifted."""

from dataclasses import replace

from roosterd.core.actions import StartdOp
from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import Mark, State
from roosterd.core.enums.service import GateStage, WindowKind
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
    due = (hold for window, hold in windows.holds_due(pool) if window.covers(machine.name))
    return list(dict.fromkeys(due))


def place(pool: PoolState, machine: Machine, hold: Hold) -> Machine:
    """A hold made by command takes the place of an earlier one with the same reason."""
    machine = _adopt(pool, machine)
    # A wake by command or for a window is not for jobs, so a window's hold lets it go on.
    if not (hold.source and machine.wake and machine.wake.cause in (Cause.MANUAL, Cause.CALENDAR)):
        machine = call_off(pool, machine, EventReason.HELD)
    if machine.state not in (State.UP, State.WAKING):
        hold = replace(hold, then_off=False)
    if not hold.is_declared:
        others = tuple(h for h in machine.holds if h.is_declared or not is_for(h, hold.reason))
        machine = pool.update(machine, holds=others)
    source = EventReason.DECLARED if hold.is_declared else EventReason.COMMAND
    return _add(pool, machine, hold, source)


def _add(pool: PoolState, machine: Machine, hold: Hold, source: EventReason) -> Machine:
    if machine.gate_stage in (GateStage.UNTOUCHED, GateStage.OPENING, GateStage.NOT_OPENING):
        move_gate(pool, machine, GateStage.HOLDING)
    holds = sorted((*machine.holds, hold), key=lambda each: not each.is_declared)
    machine = pool.update(machine, holds=tuple(holds), awaiting_job=None)
    pool.record(EventKind.HELD, machine, source, by=hold.by, note=hold.reason)
    emptiness.forget(pool, machine)
    pool.timers.reset((StartdOp.CLOSE_GATE, machine.name))
    return machine


def lift(pool: PoolState, machine: Machine, hold: Hold, why: EventReason, by: str = "") -> Machine:
    machine = pool.update(machine, holds=tuple(h for h in machine.holds if h != hold))
    if not machine.holds:
        move_gate(pool, machine, GateStage.OPENING)
        pool.timers.reset((StartdOp.OPEN_GATE, machine.name))
        if (wake := machine.wake) and wake.called_off and wake.cause is not Cause.MANUAL:
            machine = pool.update_wake(machine, called_off=False, unseen=True)
    pool.record(EventKind.RELEASED, machine, why, by=by, note=hold.reason)
    return machine


def follow_windows(pool: PoolState) -> None:
    """A new hold is placed before an old one is lifted, so that the gate never opens between."""
    due: dict[str, list[Hold]] = {}
    for window, hold in windows.holds_due(pool):
        for machine in windows.machines_of(pool, window):
            due.setdefault(machine.name, []).append(hold)
    held = [m.name for m in pool.pending() if any(hold.is_declared for hold in m.holds)]
    for name in dict.fromkeys([*due, *held]):
        machine, own = pool.machines[name], due.get(name, ())
        for hold in own:
            if hold not in machine.holds:
                machine = place(pool, machine, hold)
        for hold in machine.holds:
            if hold.is_declared and hold.source is not WindowKind.CAP and hold not in own:
                machine = lift(pool, machine, hold, EventReason.HOLD_ENDED)


def adopt(pool: PoolState) -> None:
    """A node that was drained stays drained, even if the database no longer says so."""
    for machine, _ in pool.notable():
        _adopt(pool, machine)


def _adopt(pool: PoolState, machine: Machine) -> Machine:
    if machine.gate_stage is GateStage.UNTOUCHED and is_held_in_the_pool(pool, machine):
        if machine.wake and machine.wake.cause is not Cause.MANUAL:
            machine = call_off(pool, machine, EventReason.HELD)
        due = declared(pool, machine)
        for hold in holds_in_note(pool.statuses[machine.name].hold_note, pool.now):
            if not any(is_for(hold, each.reason) for each in due):
                machine = _add(pool, machine, hold, EventReason.FOUND_ON_NODE)
    return machine


def is_held_in_the_pool(pool: PoolState, machine: Machine) -> bool:
    """An offline ad may be an old copy, so its gate counts only if the machine was not seen up."""
    if not (seen := pool.statuses.get(machine.name)):
        return False
    return seen.mark is Mark.HELD or (seen.gate in SHUT and (seen.live or not machine.joined))
