"""The commands that an administrator can give. Each returns what it did, or why it did not."""

from typing import Any

from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import MAX_HOLDS, CommandResult, Gate, PowerDownStage
from roosterd.core.enums.wakes import Cause
from roosterd.core.hold_notes import is_for
from roosterd.core.lifecycle import emptiness, forgetting
from roosterd.core.lifecycle.service import holds, keep_on, power_down, retirement
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import at_rest, move
from roosterd.core.lifecycle.wake import unused_wakes
from roosterd.core.lifecycle.wake.macs import usable_methods, why_unwakeable
from roosterd.core.lifecycle.wake.wake_queue import call_off, enqueue, withdraw
from roosterd.core.model.machine import Machine
from roosterd.core.model.pool import TrackRecord
from roosterd.core.model.service import BY_COMMAND, Hold, PowerDown

_AFTER_FAILURES = (State.BACKOFF, State.QUARANTINED)
_NO_FAILURES: dict[str, Any] = {
    "failures": 0,
    "unused_count": 0,
    "seen_failing": False,
    "diagnosis": None,
    "retry_at": 0.0,
}


def get_or_create(pool: PoolState, name: str) -> Machine:
    """Returns the machine's record, and makes one if only the inventory names it so far."""
    if name not in pool.machines:
        machine = pool.put(Machine(name, State.MISSING, pool.now))
        pool.record(EventKind.DISCOVERED, machine, EventReason.INVENTORY)
    return pool.machines[name]


def wake(pool: PoolState, machine: Machine, by: str, is_check: bool = False) -> CommandResult:
    """Queues a wake. With `is_check`, the machine may sleep again as soon as it is up."""
    if machine.is_going_down or machine.is_switching_off:
        return CommandResult.STOPPING
    if machine.state is State.UP:
        if not is_check:
            _drop_waiting_power_down(pool, machine)
        return CommandResult.ALREADY_UP
    if machine.state is State.WAKING:
        if machine.wake and machine.wake.called_off:
            pool.update_wake(machine, called_off=False, cause=Cause.MANUAL, unseen=True)
        if machine.wake and not is_check:
            pool.update_wake(machine, is_check=False)
        pool.update(machine, holds=machine.holds_without_then_off)
        return CommandResult.ALREADY_WAKING
    if not usable_methods(pool, machine):
        return CommandResult(why_unwakeable(machine))
    machine = pool.update(machine, retired_by="")  # A later order wins over a retirement.
    machine = holds.lift_switched_off(pool, machine, by)
    enqueue(pool, machine, Cause.MANUAL, by=by, is_check=is_check)
    return CommandResult.QUEUED


def wake_for(pool: PoolState, machine: Machine, by: str, seconds: float) -> CommandResult:
    """Wakes the machine, and keeps it on. That also ends a power-down whose order has not left."""
    is_only_drained = (
        machine.is_going_down and machine.power_down_stage is not PowerDownStage.ORDERED
    )
    result = CommandResult.ALREADY_UP if is_only_drained else wake(pool, machine, by)
    if result in (CommandResult.QUEUED, CommandResult.ALREADY_WAKING, CommandResult.ALREADY_UP):
        keep_on.begin(pool, machine, by, seconds)
    return result


def _drop_waiting_power_down(pool: PoolState, machine: Machine) -> None:
    """Lets a later order win over a `sleep` that has not had its turn."""
    if machine.power_down and not machine.is_going_down:
        power_down.abandon(pool, machine, EventReason.COMMAND)


def check(pool: PoolState, machine: Machine, by: str) -> CommandResult:
    """Wakes a machine only to see that it comes up.

    A hold may mean that someone works in the machine, so it takes a plain `wake`.
    """
    if machine.holds and not machine.is_up_or_waking:
        return CommandResult.HELD_UNCHECKED
    return wake(pool, machine, by, is_check=True)


def cancel_wake(pool: PoolState, machine: Machine, by: str) -> CommandResult:
    """Ends a wake that was asked for by command, and the order to stay on."""
    was_kept_on = machine.keep_on is not None
    machine = keep_on.end(pool, machine, by)
    if not (machine.wake and machine.wake.cause is Cause.MANUAL):
        return CommandResult.CANCELLED if was_kept_on else CommandResult.NOT_WAKING
    machine = call_off(pool, machine, EventReason.COMMAND, by)
    return CommandResult.CALLED_OFF if machine.wake else CommandResult.CANCELLED


def _lift(pool: PoolState, machine: Machine, hold: Hold, by: str) -> Machine:
    machine = holds.lift(pool, machine, hold, EventReason.HOLD, by)
    if not machine.holds:
        _drop_waiting_power_down(pool, machine)
    return pool.machines[machine.name]


def release(pool: PoolState, machine: Machine, by: str) -> CommandResult:
    """Lifts whatever keeps jobs from the machine: pauses, holds, refusals, a wake and failures.

    A wake that is on time is ended only if the machine has neither holds nor failures to lift.
    """
    is_overdue = machine.wake and machine.wake.overdue
    may_end_wake = is_overdue or not (machine.holds or machine.failures)
    released = unused_wakes.end_pauses(pool, lambda record: _was_tried(record, machine), by)
    for hold in machine.holds:
        if not hold.is_declared:
            machine = _lift(pool, machine, hold, by)
            released = True
    if machine.refused_claims:
        machine = pool.update(machine, refused_claims=None)
        released = True
    if may_end_wake and (machine.wake or machine.warm_up):
        machine = _end_wake(pool, machine, by)
        released = True
    machine = _part_wake_from_failures(pool, machine)
    if machine.state in _AFTER_FAILURES or machine.failures:
        machine = _forgive_failures(pool, machine, by)
        released = True
    if machine.holds or holds.declared(pool, machine):
        return CommandResult.DECLARED
    return CommandResult.RELEASED if released else CommandResult.NOTHING_TO_RELEASE


def _part_wake_from_failures(pool: PoolState, machine: Machine) -> Machine:
    """Keeps a wake from leading back to a backoff or a quarantine. A queued trial is withdrawn."""
    if not machine.wake or machine.wake.origin not in _AFTER_FAILURES:
        return machine
    if machine.state is State.QUEUED and machine.wake.cause is Cause.TRIAL:
        return withdraw(pool, machine, EventReason.RELEASED)
    return pool.update_wake(machine, origin=at_rest(machine))


def _forgive_failures(pool: PoolState, machine: Machine, by: str) -> Machine:
    if machine.state in _AFTER_FAILURES:
        return move(
            pool,
            machine,
            EventKind.RELEASED,
            at_rest(machine),
            reason=machine.state,
            detail={"by": by},
            **_NO_FAILURES,
        )
    machine = pool.update(machine, **_NO_FAILURES)
    pool.record(EventKind.RELEASED, machine, EventReason.FAILURES, by=by)
    return machine


def _was_tried(record: TrackRecord, machine: Machine) -> bool:
    """Says whether the record is about this machine. Those of an earlier release name none."""
    return machine.name in record.tried or not record.tried


def _end_wake(pool: PoolState, machine: Machine, by: str) -> Machine:
    """Ends a wake or its warm-up, without blame."""
    why = EventReason.WAKE_ENDED
    # A wake that had started counts as unused, so the next plan prefers another machine.
    unused_count = 0 if machine.state is State.QUEUED else 1
    changes = {**_NO_FAILURES, "unused_count": unused_count}
    if machine.wake:
        changes |= {"wake": None, "holds": machine.holds_without_then_off}
        return move(pool, machine, EventKind.RELEASED, at_rest(machine), why, {"by": by}, **changes)
    machine = pool.update(machine, warm_up=None, awaiting_job=None, **changes)
    pool.record(EventKind.RELEASED, machine, why, by=by)
    return machine


def release_user(pool: PoolState, user: str, by: str) -> CommandResult:
    """Ends the pauses of a user's jobs. The user's name may lack its domain."""

    def is_meant(submitter: str) -> bool:
        return user.casefold() in (submitter.casefold(), submitter.casefold().partition("@")[0])

    released = unused_wakes.end_pauses(pool, lambda record: is_meant(record.submitter), by)
    for machine in pool.pending():
        if machine.refused_claims and any(map(is_meant, machine.refused_claims.users)):
            pool.update(machine, refused_claims=None)
            released = True
    return CommandResult.RELEASED if released else CommandResult.NOTHING_TO_RELEASE


def release_hold(pool: PoolState, machine: Machine, by: str, reason: str) -> CommandResult:
    """Lifts the hold that has this reason, and leaves the others, and any quarantine."""
    meant = [hold for hold in machine.holds if is_for(hold, reason)]
    if not meant:
        return CommandResult.NO_SUCH_HOLD
    for hold in meant:
        if not hold.is_declared:
            machine = _lift(pool, machine, hold, by)
    if any(hold.is_declared for hold in meant):
        return CommandResult.DECLARED
    return CommandResult.STILL_HELD if machine.holds else CommandResult.RELEASED


def trust_device(pool: PoolState, machine: Machine, by: str) -> CommandResult:
    """Lets orders go to a device again that was barred, or taken to be shared."""
    was_shared = pool.shared_bmcs.pop(machine.name, None)
    if not (was_shared or machine.wrong_device):
        return CommandResult.NOT_IN_DOUBT
    machine = pool.update(machine, wrong_device=None, stop_order=None)
    pool.record(EventKind.DEVICE_TRUSTED, machine, by=by)
    return CommandResult.TRUSTED


def forget(pool: PoolState, machine: Machine, by: str) -> CommandResult:
    """Deletes the record of a machine that has no ad of its own."""
    if machine.name in pool.statuses:
        # roosterd's own copy of a lost ad has to go first, and is no sign of the machine.
        if machine.lost_its_ad and retirement.retire(pool, machine, by) is CommandResult.RETIRING:
            return CommandResult.FORGOTTEN
        return CommandResult.STILL_ADVERTISED
    forgetting.forget(pool, machine, EventReason.COMMAND, by=by)
    return CommandResult.FORGOTTEN


def drain(pool: PoolState, machine: Machine, hold: Hold) -> CommandResult:
    """Places a hold, as `roosterd drain` asks."""
    must_go_off = hold.then_off and machine.is_up_or_waking
    if must_go_off and (why := power_down.why_impossible(pool, machine)):
        return CommandResult(why)
    other_holds = [other for other in machine.holds if not is_for(other, hold.reason)]
    if len(other_holds) >= MAX_HOLDS:
        return CommandResult.TOO_MANY_HOLDS
    machine = pool.update(machine, retired_by="")  # A later order wins over a retirement.
    if hold.then_off:
        machine = keep_on.end(pool, machine, hold.by)
    holds.place(pool, machine, hold)
    lacks_gate = machine.was_ever_seen and machine.gate is Gate.NONE
    return CommandResult.HELD_WITHOUT_GATE if lacks_gate else CommandResult.HELD


def sleep(pool: PoolState, machine: Machine, by: str) -> CommandResult:
    """Asks for a power-down, which begins once the machine's intent lets it."""
    if machine.state is not State.UP:
        return CommandResult.ALREADY_ASLEEP if machine.is_off else CommandResult.NOT_UP
    if machine.is_going_down or machine.is_switching_off:
        return CommandResult.STOPPING
    if why := power_down.why_impossible(pool, machine):
        return CommandResult(why)
    if emptiness.has_jobs(machine):
        return CommandResult.NOT_IDLE
    keep_on.end(pool, machine, by)
    pool.update(machine, power_down=PowerDown(BY_COMMAND + by))
    return CommandResult.STOPPING


def pause(pool: PoolState, by: str) -> CommandResult:
    """Stops the wakes that are not by command, and the power-downs for idleness or a cap."""
    if pool.global_state.paused_by:
        return CommandResult.ALREADY_PAUSED
    pool.update_global(paused_by=by, paused_at=pool.now)
    pool.record(EventKind.PAUSED, by=by)
    return CommandResult.PAUSED


def resume(pool: PoolState, by: str) -> CommandResult:
    if not pool.global_state.paused_by:
        return CommandResult.NOT_PAUSED
    pool.update_global(paused_by="", paused_at=0.0)
    pool.record(EventKind.RESUMED, by=by)
    return CommandResult.RESUMED
