"""Keeps the marks in the collector equal to what the pool state implies, by reading them back."""

from roosterd.core.actions import Marking, MarkRequest
from roosterd.core.collector_view import MachineStatus
from roosterd.core.enums.machines import MARKS_WITH_REASON, Mark, OnFailure, State
from roosterd.core.hold_notes import MAX_NOTE_LENGTH, note_of
from roosterd.core.lifecycle.condition import cause, is_dead
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine

_NO_MARK = Marking(None)
_BATCH = 250
_RETRY = 5.0
_RETRY_WITHOUT_RIGHTS = 60.0


def marking(pool: PoolState, machine: Machine) -> Marking:
    state = machine.wake.origin if machine.wake else machine.state
    if machine.state is State.UP or (
        machine.name in pool.stand_ins and not machine.is_held_by_hand
    ):
        return _NO_MARK
    # A hold outranks a backoff: with the database lost, the mark is all that is left of it.
    if state is State.QUARANTINED or (state is State.BACKOFF and not machine.hold):
        quarantined = state is State.QUARANTINED
        absent = quarantined and pool.rules(machine).on_failure is OnFailure.ABSENT
        reason = f"{machine.failures} failed wakes; the last: {machine.diagnosis or 'unknown'}"
        return Marking(Mark(state), reason, absent, machine.failures)
    if machine.hold:
        return Marking(Mark.HELD, note_of(machine.holds, with_names=False))
    if machine.hidden_until > pool.now:
        return Marking(Mark.SHADOWING, "it would win jobs that a machine that is up can run")
    return _NO_MARK


def _marking_of_live_ads(
    pool: PoolState, machine: Machine, seen: MachineStatus, hides_the_dead: bool
) -> Marking:
    """The negotiator would give the same jobs to such a machine in every cycle.

    The startd's next update removes the mark, so a machine that is wrongly hidden comes back.
    """
    # A claim that a silent startd never answers does not stay in the negotiator's accounts.
    is_in_the_way = hides_the_dead or (machine.finding and machine.finding.was_passed_over)
    if is_dead(pool, machine) and (is_in_the_way or seen.mark is Mark.UNUSABLE):
        return Marking(Mark.UNUSABLE, "its startd does not answer")
    if machine.finding and machine.finding.refusals and not machine.jobs_running:
        return Marking(Mark.UNUSABLE, "its startd refuses the jobs that its ads accept")
    if machine.refused_claims and machine.refused_claims.is_hidden:
        reason = cause(pool, machine)[:MAX_NOTE_LENGTH]
        return Marking(Mark.REFUSES_CLAIMS, reason, users=machine.refused_claims.users)
    return _NO_MARK


def update_marks(pool: PoolState) -> None:
    if pool.plan is None:
        return
    # Startds that do not answer may only be out of roosterd's reach, unless claims fail there too.
    matched = filter(None, map(pool.machines.get, pool.plan.failed_claims.matched))
    hides_the_dead = any(is_dead(pool, machine) for machine in matched)
    wanted: dict[str, Marking] = {}
    for machine, seen in pool.pending_or_notable():
        if 0 < machine.hidden_until <= pool.now:
            machine = pool.update(machine, hidden_until=0.0)
        ours = machine.marked or machine.hold or machine.state is State.QUARANTINED
        if seen is None or machine.retired_by or (machine.name in pool.plan.excluded and not ours):
            continue  # The machine has no ad to mark, or belongs to another rooster.
        if seen.offline:
            due = marking(pool, machine)
        else:
            due = _marking_of_live_ads(pool, machine, seen, hides_the_dead)
        outdated = due.mark in MARKS_WITH_REASON and due.reason != seen.marked_reason
        if (
            seen.marks_agree
            and not outdated
            and (seen.mark, seen.marked_absent) == (due.mark, due.absent)
        ):
            if machine.marked and due.mark is None:
                pool.update(machine, marked=False)
        elif len(wanted) < _BATCH:
            wanted[machine.name] = due
    ignored = [name for name, is_marked in pool.ignored.items() if is_marked][:_BATCH]
    if (wanted or ignored) and pool.due(
        MarkRequest, _RETRY if pool.may_mark else _RETRY_WITHOUT_RIGHTS
    ):
        for name in wanted:
            pool.update(pool.machines[name], marked=True)
        pool.request(MarkRequest(dict.fromkeys(ignored, _NO_MARK) | wanted))
