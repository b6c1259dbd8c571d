"""Keeps the marks in the collector equal to what the pool state implies, by reading them back."""

from roosterd.core.actions import Marking, MarkRequest
from roosterd.core.collector_view import MachineStatus
from roosterd.core.enums.machines import MARKS_WITH_REASON, Mark, OnFailure, State
from roosterd.core.hold_notes import MAX_NOTE_LENGTH, note_of
from roosterd.core.lifecycle.condition import cause, is_dead
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine
from roosterd.core.planner.plan import Plan

_NO_MARK = Marking(None)
_BATCH = 250
_RETRY = 5.0
_RETRY_WITHOUT_RIGHTS = 60.0


def _marking_of_offline_ads(pool: PoolState, machine: Machine) -> Marking:
    """Returns the mark that keeps the negotiator from a sleeper that is not to be woken."""
    if machine.state is State.UP:
        return _NO_MARK
    if machine.name in pool.stand_ins and not machine.is_held_by_hand:
        return _NO_MARK
    state = machine.wake.origin if machine.wake else machine.state
    if state is State.QUARANTINED:
        absent = pool.rules(machine).on_failure is OnFailure.ABSENT
        return Marking(Mark.QUARANTINED, _failures_text(machine), absent, machine.failures)
    # A hold outranks a backoff: with the database lost, the mark is all that is left of it.
    if machine.holds:
        return Marking(Mark.HELD, note_of(machine.holds, with_names=False))
    if state is State.BACKOFF:
        return Marking(Mark.BACKOFF, _failures_text(machine), failures=machine.failures)
    if machine.hidden_until > pool.now:
        return Marking(Mark.SHADOWING, "it would win jobs that a machine that is up can run")
    return _NO_MARK


def _failures_text(machine: Machine) -> str:
    return f"{machine.failures} failed wakes; the last: {machine.diagnosis or 'unknown'}"


def _marking_of_live_ads(
    pool: PoolState, machine: Machine, status: MachineStatus, hides_the_dead: bool
) -> Marking:
    """Returns the mark for a machine that is up, and cannot run what its ads accept.

    The negotiator would give the same jobs to such a machine in every cycle. The startd's next
    update removes the mark, so a machine that is wrongly hidden comes back.
    """
    # A claim that a silent startd never answers does not stay in the negotiator's accounts.
    is_in_the_way = hides_the_dead or (machine.finding and machine.finding.was_passed_over)
    if is_dead(pool, machine) and (is_in_the_way or status.mark is Mark.UNUSABLE):
        return Marking(Mark.UNUSABLE, "its startd does not answer")
    if machine.finding and machine.finding.refusals and not machine.jobs_running:
        return Marking(Mark.UNUSABLE, "its startd refuses the jobs that its ads accept")
    if machine.refused_claims and machine.refused_claims.is_hidden:
        reason = cause(pool, machine)[:MAX_NOTE_LENGTH]
        return Marking(Mark.REFUSES_CLAIMS, reason, users=machine.refused_claims.users)
    return _NO_MARK


def update_marks(pool: PoolState) -> None:
    """Asks for a batch of the marks that the collector lacks, or should no longer have."""
    if pool.plan is None:
        return
    wanted = _compare_marks(pool, pool.plan)
    to_unmark = [name for name, is_marked in pool.ignored.items() if is_marked][:_BATCH]
    pause = _RETRY if pool.may_mark else _RETRY_WITHOUT_RIGHTS
    if (wanted or to_unmark) and pool.take_if_due(MarkRequest, pause):
        for name in wanted:
            pool.update(pool.machines[name], marked=True)
        pool.request(MarkRequest(dict.fromkeys(to_unmark, _NO_MARK) | wanted))


def _compare_marks(pool: PoolState, plan: Plan) -> dict[str, Marking]:
    """Returns the markings that the ads do not show yet, and notes the marks that have ended."""
    # Startds that do not answer may only be out of roosterd's reach, unless claims fail there too.
    hides_the_dead = any(
        is_dead(pool, pool.machines[name])
        for name in plan.failed_claims.matched
        if name in pool.machines
    )
    wanted: dict[str, Marking] = {}
    for machine, status in pool.pending_or_notable():
        if 0 < machine.hidden_until <= pool.now:
            machine = pool.update(machine, hidden_until=0.0)
        if status is None or machine.retired_by or _is_another_roosters(machine, plan):
            continue
        if status.offline:
            marking = _marking_of_offline_ads(pool, machine)
        else:
            marking = _marking_of_live_ads(pool, machine, status, hides_the_dead)
        if _shows(status, marking):
            if machine.marked and marking.mark is None:
                pool.update(machine, marked=False)
        elif len(wanted) < _BATCH:
            wanted[machine.name] = marking
    return wanted


def _is_another_roosters(machine: Machine, plan: Plan) -> bool:
    is_ours_all_the_same = machine.marked or machine.holds or machine.state is State.QUARANTINED
    return machine.name in plan.excluded and not is_ours_all_the_same


def _shows(status: MachineStatus, marking: Marking) -> bool:
    """Says whether every ad of the machine is marked like this."""
    if marking.mark in MARKS_WITH_REASON and marking.reason != status.marked_reason:
        return False
    return status.marks_agree and (status.mark, status.marked_absent) == (
        marking.mark,
        marking.absent,
    )
