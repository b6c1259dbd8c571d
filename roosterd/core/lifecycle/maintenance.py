"""Keeps the record of `roosterd maintain`, and checks each step that the command asks to take.

The command runs the administrator's programs and decides whose turn it is. The daemon holds the
machine, wakes it and keeps it awake, and says when it is safe to go on.
"""

from dataclasses import replace

from roosterd.core.enums import (
    UNDER_WAY,
    Cause,
    CommandResult,
    EventKind,
    EventReason,
    Gate,
    State,
    WindowKind,
)
from roosterd.core.enums import MaintenanceStage as Stage
from roosterd.core.hold_notes import MAX_HOLDS, is_for, plain
from roosterd.core.lifecycle import holds, windows
from roosterd.core.lifecycle.macs import usable_methods
from roosterd.core.lifecycle.observe import is_live
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake_queue import enqueue
from roosterd.core.model import Hold, Machine, Maintenance
from roosterd.core.setting_declaration import DAY

MAX_OUTPUT = 2000
_HELD = (*UNDER_WAY, Stage.FAILED)
_KEPT = 7 * DAY


def record_for(machine: Machine, reason: str) -> Maintenance | None:
    wanted = plain(reason).casefold()
    return next((r for r in machine.maintenance if plain(r.reason).casefold() == wanted), None)


def advance(
    pool: PoolState, machine: Machine, reason: str, by: str, stage: Stage | None, output: str
) -> CommandResult:
    """With no stage, drops the record unless the machine is held for this maintenance."""
    record = record_for(machine, reason)
    if stage is None:
        if record and record.stage not in _HELD:
            _put(pool, machine, record, None)
        return CommandResult.ACCEPTED
    if record is None and machine.maintenance[MAX_HOLDS - 1 :]:
        return CommandResult.TOO_MANY_HOLDS
    new = replace(record or Maintenance(reason, by, stage, 0.0), stage=stage, output="", by=by)
    if stage is Stage.DRAINING:
        new = _take_out_of_service(pool, machine, new)
    elif stage is Stage.WAITING:
        if record and record.stage is not Stage.SKIPPED:
            return CommandResult.ACCEPTED
    elif not _may_go_on(pool, machine, record, stage):
        return CommandResult.NOT_READY
    elif stage is Stage.REBOOTING:
        new = replace(new, startd=machine.startd)
    elif stage is Stage.FAILED:
        new = replace(new, output=output[-MAX_OUTPUT:])
    elif stage is Stage.DONE:
        _return_to_service(pool, machine, new)
    machine = _put(pool, machine, record, replace(new, since=pool.now))
    if stage is not Stage.WAITING:
        pool.record(
            EventKind.MAINTENANCE, machine, new.stage, by=by, note=reason, message=new.output
        )
    return CommandResult.ACCEPTED


def _put(
    pool: PoolState, machine: Machine, old: Maintenance | None, new: Maintenance | None
) -> Machine:
    others = (each for each in pool.machines[machine.name].maintenance if each != old)
    return pool.update(machine, maintenance=(*others, *filter(None, [new])))


def _own_holds(machine: Machine, record: Maintenance) -> list[Hold]:
    return [h for h in machine.holds if not h.is_declared and is_for(h, record.reason)]


def _take_out_of_service(pool: PoolState, machine: Machine, record: Maintenance) -> Maintenance:
    if why := _why_skipped(pool, machine, record):
        stage = Stage.FAILED if _own_holds(machine, record) else Stage.SKIPPED
        return replace(record, stage=stage, output=why)
    if not _own_holds(machine, record):
        record = replace(record, was_asleep=machine.state is not State.UP)
        machine = holds.place(pool, machine, Hold(record.reason, record.by, pool.now))
    _wake(pool, machine, record)
    return record


def _why_skipped(pool: PoolState, machine: Machine, record: Maintenance) -> str:
    """A window's hold is no obstacle, since a time with no jobs is a good one for maintenance."""
    own = _own_holds(machine, record)
    if other := next((h for h in machine.holds if h.source is None and h not in own), None):
        return f"it is held for another reason: {other.reason}"
    if machine.is_held_for(WindowKind.OUTAGE) and machine.name in windows.to_be_off(pool):
        return "it is off for an outage"
    if machine.state in (State.MISSING, State.QUARANTINED) and not own:
        return f"it is {machine.state}"
    if machine.gate is Gate.NONE:
        return "it lacks the drop-in, so jobs cannot be kept off it"
    if machine.state is not State.UP and not usable_methods(pool, machine):
        return "it is asleep, and has no usable MAC and no other method"
    return ""


def _wake(pool: PoolState, machine: Machine, record: Maintenance) -> None:
    if machine.state is State.WAKING:
        pool.update_wake(machine, called_off=False, cause=Cause.MANUAL, unseen=True, is_check=False)
    elif machine.state is not State.UP and usable_methods(pool, machine):
        enqueue(pool, machine, Cause.MANUAL, by=record.by)


def _may_go_on(pool: PoolState, machine: Machine, record: Maintenance | None, to: Stage) -> bool:
    if not (record and record.stage in UNDER_WAY and _own_holds(machine, record)):
        return False
    if to is Stage.FAILED or (to is Stage.DONE and record.stage is Stage.CHECKING):
        return True
    if to is Stage.REBOOTING:
        return record.stage is Stage.RUNNING and not machine.jobs_running
    if to not in (Stage.RUNNING, Stage.CHECKING) or not is_live(pool, machine.name):
        return False
    seen = pool.statuses[machine.name]
    is_empty = machine.state is State.UP and seen.gate is Gate.CLOSED and not seen.jobs_running
    stays_awake = seen.awake_until is None or seen.awake_until > pool.now
    has_rebooted = record.stage is not Stage.REBOOTING or machine.startd != record.startd
    return is_empty and stays_awake and has_rebooted and not machine.power_down


def _return_to_service(pool: PoolState, machine: Machine, record: Maintenance) -> None:
    for hold in _own_holds(machine, record):
        machine = holds.lift(pool, machine, hold, EventReason.HOLD, record.by)
    if record.was_asleep and not machine.is_held_by_hand:
        pool.may_sleep_again[machine.name] = EventReason.MAINTAINED


def awake_until(pool: PoolState) -> dict[str, int]:
    """A machine that failed stays awake too, because its update may be half done."""
    return {
        machine.name: int(hold.since + _KEPT * (1 + (pool.now - hold.since) // (_KEPT - DAY)))
        for machine in pool.pending()
        for record in machine.maintenance
        if record.stage in _HELD
        for hold in _own_holds(machine, record)
    }


def proceed(pool: PoolState) -> None:
    """Ends the records that are old or were released, and wakes machines that fell asleep."""
    for machine in pool.pending():
        for record in machine.maintenance:
            is_held = record.stage in _HELD
            if not _own_holds(machine, record) if is_held else pool.now > record.since + _KEPT:
                _put(pool, machine, record, None)
            elif record.stage in UNDER_WAY and record.stage is not Stage.REBOOTING:
                is_asleep = machine.state is State.ASLEEP and not machine.diagnosis
                if is_asleep and not _why_skipped(pool, machine, record):
                    _wake(pool, machine, record)
