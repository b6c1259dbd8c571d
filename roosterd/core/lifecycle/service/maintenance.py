"""Keeps the record of `roosterd maintain`, and checks each step that the command asks to take.

The command runs the administrator's programs and decides whose turn it is. The daemon holds the
machine, wakes it and keeps it awake, and says when it is safe to go on.

    waiting -> emptying -> running -> rebooting -> checking -> done

A machine may leave out `running` and `rebooting`. It is `skipped` if its turn cannot begin, and
keeps its hold if it has `failed`. Before each of running, rebooting and checking:

1. The machine still has the hold of this maintenance, is up, is not going down, and has no job.
2. It has a live ad, and its gate is closed. Without the drop-in, it has the idle drain instead
   (`idle_drains`).
3. Before its first command, nothing has come up to skip it for, and its warm-up is over.
4. An inspection has just shown that it is empty (`emptiness`), and that its drop-in, if it has
   one, will keep it awake.
5. Before checking, its START passes the health checks that it passed before the work.

For the reboot after `running`, 1 and a new inspection that finds it empty or gone are enough.
"""

from dataclasses import replace

from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import (
    AT_WORK,
    MAX_HOLDS,
    OUT_OF_SERVICE,
    UNDER_WAY,
    CommandResult,
    Gate,
    WindowKind,
)
from roosterd.core.enums.service import MaintenanceStage as Stage
from roosterd.core.enums.wakes import Cause, Limit
from roosterd.core.hold_notes import is_for, is_same_reason
from roosterd.core.inspection import Inspection
from roosterd.core.lifecycle import emptiness, inspections, observe
from roosterd.core.lifecycle.service import holds, windows
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake.limits import Limits
from roosterd.core.lifecycle.wake.macs import usable_methods
from roosterd.core.lifecycle.wake.wake_queue import call_off, enqueue
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import Hold, Maintenance
from roosterd.core.setting_declaration import DAY, HOUR

MAX_OUTPUT = 2000
RETIRED = "it was retired"
_KEPT = 7 * DAY  # A record with no hold is kept so long, and an order to stay awake lasts so long.
_PROOF_LASTS = 15.0  # A step may rest on an inspection that came in so long ago.
# Once a machine is released, `roosterd maintain` must say so often that its command still runs.
_STILL_RUNS = 30.0
_CHECK_TAKES = 5.0  # A health check's result is in so long after the check was due.
# A health check that still fails so long after that was broken by the work.
_TIME_TO_RECOVER = 30.0
_TIME_TO_DRAIN = 15.0  # A drain that fails sooner may have met a startd on its way up or down.


def record_for(machine: Machine, reason: str) -> Maintenance | None:
    for record in machine.maintenance:
        if is_same_reason(record.reason, reason):
            return record
    return None


def advance(
    pool: PoolState,
    machine: Machine,
    reason: str,
    by: str,
    stage: Stage | None,
    output: str = "",
    timeout: float = 0.0,
) -> CommandResult:
    """Takes the machine to a stage, whose command may take `timeout` seconds, if that is safe.

    With no stage, drops the record unless the machine is held for this maintenance.
    """
    record = record_for(machine, reason)
    if stage is None:
        if record and record.stage not in OUT_OF_SERVICE:
            _put(pool, machine, record, None)
        return CommandResult.ACCEPTED
    if record and record.stage in AT_WORK and not _own_holds(machine, record):
        # The machine was released under a command. Asking for the same stage says that it runs on.
        pool.command_ran_at[machine.name] = pool.now if stage is record.stage else 0.0
        return CommandResult.NOT_READY
    if record is None and len(machine.maintenance) >= MAX_HOLDS:
        return CommandResult.TOO_MANY_HOLDS
    new = record or Maintenance(reason, by, stage, since=0.0)
    new = replace(new, stage=stage, output="", by=by)
    if stage is Stage.EMPTYING:
        new = _take_out_of_service(pool, machine, new)
    elif stage is Stage.WAITING:
        if record and record.stage is not Stage.SKIPPED:
            return CommandResult.ACCEPTED
    elif not (record and _confirm_step(pool, machine, record, stage)):
        return CommandResult.NOT_READY
    elif stage is Stage.RUNNING and record.stage is Stage.EMPTYING and not record.was_begun:
        new = replace(new, refused_before=_failed_checks(pool, machine))
    elif stage is Stage.REBOOTING:
        new = replace(new, startd=machine.startd)
    elif stage is Stage.FAILED:
        new = replace(new, output=output[-MAX_OUTPUT:])
    elif stage is Stage.DONE:
        _return_to_service(pool, machine, new)
    new = replace(new, until=pool.now + timeout if timeout else 0.0)
    _enter(pool, machine, record_for(pool.machines[machine.name], reason), new)
    return CommandResult.ACCEPTED


def _enter(pool: PoolState, machine: Machine, old: Maintenance | None, new: Maintenance) -> None:
    machine = _put(pool, machine, old, replace(new, since=pool.now, worked_until=0.0))
    pool.command_ran_at.pop(machine.name, None)
    if new.stage is not Stage.WAITING:
        pool.record(
            EventKind.MAINTENANCE,
            machine,
            new.stage,
            by=new.by,
            note=new.reason,
            message=new.output,
        )


def _put(
    pool: PoolState, machine: Machine, old: Maintenance | None, new: Maintenance | None
) -> Machine:
    """Takes the old record off the machine, and adds the new one. Either may be None."""
    records = [record for record in pool.machines[machine.name].maintenance if record != old]
    if new:
        records.append(new)
    return pool.update(machine, maintenance=tuple(records))


def _own_holds(machine: Machine, record: Maintenance) -> list[Hold]:
    return [hold for hold in machine.holds if not hold.is_declared and is_for(hold, record.reason)]


def _take_out_of_service(pool: PoolState, machine: Machine, record: Maintenance) -> Maintenance:
    """Holds and wakes the machine, or skips it, and returns the record that says which."""
    if why := why_skipped(pool, machine, record.reason):
        stage = Stage.FAILED if _own_holds(machine, record) else Stage.SKIPPED
        return replace(record, stage=stage, output=why)
    if _own_holds(machine, record):
        record = replace(record, was_begun=True)
    else:
        record = replace(record, was_asleep=machine.state is not State.UP, was_begun=False)
        machine = holds.place(pool, machine, Hold(record.reason, record.by, pool.now))
    if machine.state is State.WAKING:
        pool.update_wake(machine, called_off=False, cause=Cause.MANUAL, unseen=True, is_check=False)
    elif machine.state is not State.UP:
        enqueue(pool, machine, Cause.MANUAL, by=record.by)
    return record


def why_skipped(pool: PoolState, machine: Machine, reason: str) -> str:
    """Says why the machine cannot have its turn, or returns "".

    A window's hold is no obstacle, since a time with no jobs is a good one for maintenance.
    """
    by_hand = [hold for hold in machine.holds if hold.source is None]
    others = [hold for hold in by_hand if hold.file or not is_for(hold, reason)]
    if others:
        return f"it is held for another reason: {others[0].reason}"
    if machine.retired_by:
        return RETIRED
    if machine.is_held_for(WindowKind.OUTAGE) and machine.name in windows.to_be_off(pool):
        return "it is off for an outage"
    if machine.state in (State.MISSING, State.QUARANTINED) and not by_hand:
        return f"it is {machine.state}"
    if emptiness.in_conflict(pool, machine):
        return "two hosts claim its name"
    if machine.state is not State.UP and not usable_methods(pool, machine):
        return "it is asleep, and has no usable MAC and no other method"
    return ""


def _confirm_step(pool: PoolState, machine: Machine, record: Maintenance, to: Stage) -> bool:
    """Says whether the machine may enter this stage now.

    Once only the machine's own word is lacking, this asks for an inspection, which a later call
    finds. Before `checking`, it also notes when the work was over.
    """
    if not (record.stage in UNDER_WAY and _own_holds(machine, record)):
        return False
    if to is Stage.FAILED:
        return True
    if to is Stage.DONE:
        return record.stage is Stage.CHECKING
    if not _looks_ready_for(pool, machine, record, to):
        return False
    pool.inspection_wanted.add(machine.name)
    inspection = _new_inspection(pool, machine, record)
    if inspection is None or not _is_proven_safe(pool, machine, record, to, inspection):
        return False
    if to is not Stage.CHECKING:
        return True
    if not record.worked_until:
        noted = replace(record, worked_until=pool.now)
        machine = _put(pool, machine, record, noted)
        record = noted
    return _is_as_ready_as_before(pool, machine, record)


def _is_reboot_after_work(record: Maintenance, to: Stage) -> bool:
    """An update may have stopped HTCondor, so for this step a machine with no startd will do."""
    return record.stage is Stage.RUNNING and to is Stage.REBOOTING


def _looks_ready_for(pool: PoolState, machine: Machine, record: Maintenance, to: Stage) -> bool:
    """Says whether the records and the ads allow the step, so that it is worth an inspection."""
    if machine.state is not State.UP or machine.is_going_down or machine.jobs_running:
        return False
    if _is_reboot_after_work(record, to):
        return True
    if to not in _next_stages(machine, record):
        return False
    is_closed = machine.gate is Gate.CLOSED or emptiness.has_drain_for_a_gate(pool, machine)
    if not (observe.is_live(pool, machine.name) and is_closed):
        return False
    if record.stage is not Stage.EMPTYING:
        return True
    # In a warm-up, how ready the machine is before the work has yet to show.
    return not machine.warm_up and not why_skipped(pool, machine, record.reason)


def _is_proven_safe(
    pool: PoolState, machine: Machine, record: Maintenance, to: Stage, inspection: Inspection
) -> bool:
    if _is_reboot_after_work(record, to):
        is_gone = not emptiness.why_not_gone(inspection)
        return is_gone or emptiness.is_proven_empty(pool, machine)
    if emptiness.has_drain_for_a_gate(pool, machine):
        return emptiness.is_proven_empty(pool, machine)
    stays_awake = all((answer.awake_until or 0) > pool.now for answer in inspection.answers)
    return stays_awake and emptiness.is_proven_empty(pool, machine)


def _failed_checks(pool: PoolState, machine: Machine) -> tuple[str, ...]:
    """Returns the clauses of START that refuse jobs, by the machine's last inspection."""
    inspection = pool.inspections[machine.name].inspection
    refusals = inspections.refusals_by_own_word(machine, inspection)
    return tuple(refusal.clause for refusal in refusals)


def _newly_failed_checks(pool: PoolState, machine: Machine, record: Maintenance) -> list[str]:
    failed = _failed_checks(pool, machine)
    return [clause for clause in failed if clause not in record.refused_before]


def _is_as_ready_as_before(pool: PoolState, machine: Machine, record: Maintenance) -> bool:
    """Says whether the site's health checks have run once more since the work, and have passed."""
    inspection = pool.inspections[machine.name].inspection
    if inspection.at < _checked_again_by(pool, machine, record):
        return False
    awaits_a_check = machine.warm_up is not None and not record.refused_before
    return not awaits_a_check and not _newly_failed_checks(pool, machine, record)


def _checked_again_by(pool: PoolState, machine: Machine, record: Maintenance) -> float:
    """Returns when every health check will have run once more since the work.

    A startd that has just started runs its checks at once, and its warm-up waits for those.
    """
    if record.stage is Stage.REBOOTING or not machine.checks:
        return 0.0
    inspection = pool.inspections[machine.name].inspection
    timeout = pool.rules(machine).timeout
    periods = (period for answer in inspection.answers for period in answer.check_periods)
    longest = max((period for period in periods if period <= timeout), default=0.0)
    return record.worked_until + longest + _CHECK_TAKES


def _why_broken(pool: PoolState, machine: Machine, record: Maintenance) -> str:
    """Says which checks the work has broken, once the machine has had its time to recover."""
    if not record.worked_until or machine.warm_up or machine.name not in pool.inspections:
        return ""
    inspection = pool.inspections[machine.name].inspection
    due = max(record.worked_until, _checked_again_by(pool, machine, record)) + _TIME_TO_RECOVER
    if inspection.at < due:
        return ""
    failed = _newly_failed_checks(pool, machine, record)
    return f"its START now refuses jobs, with {' and '.join(failed)}" if failed else ""


def _next_stages(machine: Machine, record: Maintenance) -> tuple[Stage, ...]:
    """Returns the stages with a command that may follow the record's.

    A stage is repeated if `roosterd maintain` was killed in it, unless its reboot has acted.
    """
    if record.stage is not Stage.REBOOTING:
        return Stage.RUNNING, Stage.CHECKING
    return (Stage.REBOOTING,) if machine.startd == record.startd else (Stage.CHECKING,)


def _new_inspection(pool: PoolState, machine: Machine, record: Maintenance) -> Inspection | None:
    """Returns the machine's inspection, if it began in this stage and has just come in."""
    kept = pool.inspections.get(machine.name)
    if kept and kept.inspection.at >= record.since and pool.now - kept.came_at < _PROOF_LASTS:
        return kept.inspection
    return None


def _return_to_service(pool: PoolState, machine: Machine, record: Maintenance) -> None:
    for hold in _own_holds(machine, record):
        machine = holds.lift(pool, machine, hold, EventReason.HOLD, record.by)
    if record.was_asleep and machine.state is State.UP and not machine.is_held_by_hand:
        observe.sleep_again(pool, machine, EventReason.MAINTAINED)


def awake_until(pool: PoolState, machine: Machine, record: Maintenance) -> int:
    """Returns until when the node is to stay awake: days ahead, and changed only every few days."""
    since = min((hold.since for hold in _own_holds(machine, record)), default=record.since)
    renewals = (pool.now - since) // (_KEPT - DAY)
    return int(since + _KEPT * (1 + renewals))


def proceed(pool: PoolState) -> None:
    """Ends the records that are old or were released, and the turns that cannot go on."""
    for machine in pool.pending():
        for record in machine.maintenance:
            _review(pool, machine, record)


def _review(pool: PoolState, machine: Machine, record: Maintenance) -> None:
    if record.stage not in OUT_OF_SERVICE:
        if pool.now > record.since + _KEPT:
            _put(pool, machine, record, None)
    elif not _own_holds(machine, record):
        _end_released(pool, machine, record)
    elif record.stage is Stage.EMPTYING and (why := _why_stuck(pool, machine, record)):
        _end_turn(pool, machine, record, why)
    elif record.stage in AT_WORK and (why := _why_broken(pool, machine, record)):
        _enter(pool, machine, record, replace(record, stage=Stage.FAILED, output=why))


def _end_released(pool: PoolState, machine: Machine, record: Maintenance) -> None:
    """Drops the record of a machine whose hold was lifted, and calls off its wake.

    Lifting the hold does not end a command, so the record stays while one is known to run.
    """
    ran_at = pool.command_ran_at.setdefault(machine.name, pool.now)
    if record.stage not in AT_WORK or pool.now - ran_at > _STILL_RUNS:
        del pool.command_ran_at[machine.name]
        _put(pool, machine, record, None)
    if record.stage is Stage.EMPTYING and machine.wake and machine.wake.cause is Cause.MANUAL:
        call_off(pool, machine, EventReason.RELEASED)


def note_drain_failed(pool: PoolState, machine: Machine, error: str) -> None:
    """Ends the turn of a node that has no gate, and cannot be drained either.

    Once its commands have begun, the startd may only be restarting, so it is asked again.
    """
    record = machine.maintenance_in((Stage.EMPTYING,))
    if record and pool.now - max(record.since, machine.since) >= _TIME_TO_DRAIN:
        _end_turn(pool, machine, record, f"it lacks the drop-in, and took no drain: {error}")


def _why_stuck(pool: PoolState, machine: Machine, record: Maintenance) -> str:
    if _waits_for_a_cap(pool, machine):
        room_is_coming = any(_will_make_room(pool, other) for other in pool.pending())
        if not room_is_coming:
            return "it is asleep, and a power cap has no room for it"
    return why_skipped(pool, machine, record.reason)


def _waits_for_a_cap(pool: PoolState, machine: Machine) -> bool:
    if not (machine.state is State.QUEUED and machine.wake):
        return False
    return Limits(pool).blocking(machine, machine.wake) in (Limit.MAX_WATTS, Limit.MAX_POWERED)


def _will_make_room(pool: PoolState, machine: Machine) -> bool:
    """Says whether the machine is likely to go off soon, and so leave room under a cap.

    One that was woken for its maintenance is likely to sleep again soon after it.
    """
    if not machine.is_up_or_waking or machine.jobs_running:
        return False
    if machine.is_going_down:
        return True
    for record in machine.maintenance:
        is_just_done = record.stage is Stage.DONE and pool.now - record.since < HOUR
        if record.was_asleep and (record.stage in UNDER_WAY or is_just_done):
            return True
    return False


def _end_turn(pool: PoolState, machine: Machine, record: Maintenance, why: str) -> None:
    """Gives up a turn before its first command.

    A machine that an earlier run has begun on may be half updated, so it keeps its hold.
    """
    machine = call_off(pool, machine, EventReason.NOT_DONE)
    if not record.was_begun:
        _return_to_service(pool, machine, record)
    stage = Stage.FAILED if record.was_begun else Stage.SKIPPED
    _enter(pool, machine, record, replace(record, stage=stage, output=why))
