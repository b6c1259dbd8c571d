"""Follows whether a machine's START is willing, and ends each wake by that.

A wake has succeeded when its machine is ready, which may be minutes after its first ad: a health
check has to pass first. In that warm-up the machine is on its way, and is kept awake. Once it is
slower than usual, another is woken for its jobs. At the deadline its wake has failed. The machine
is then up and unhealthy, and its backoff or its quarantine begins when it goes to sleep.
"""

from collections.abc import Collection
from dataclasses import replace

from roosterd.core.collector_view import FlagChanges, MachineStatus
from roosterd.core.enums.events import CounterName, EventKind, EventReason
from roosterd.core.enums.machines import Doubt, RefusalKind, State
from roosterd.core.enums.service import UNDER_WAY
from roosterd.core.enums.wakes import Diagnosis, WakeOutcome
from roosterd.core.lifecycle import daily_totals
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import move
from roosterd.core.lifecycle.wake import blame, breaker, like_machines
from roosterd.core.model.machine import Machine, Refusal, StartVerdict
from roosterd.core.model.wake import Wake, WarmUp
from roosterd.core.setting_declaration import DAY

_MAX_CHECKS = 20
_FLAGS_RETURN_WITHIN = 3 * DAY  # A flag that is still false after so long is the site's choice.


def refusals_in(verdict: StartVerdict | None, checks: Collection[str]) -> tuple[Refusal, ...]:
    """Returns the refusals of the most willing slot. An unsure one counts if it is a check."""
    if not verdict or not verdict.refusals:
        return ()

    def counts(refusal: Refusal) -> bool:
        return refusal.kind is not RefusalKind.UNSURE or refusal.clause in checks

    by_slot = (tuple(filter(counts, refusals)) for refusals in verdict.refusals)
    return min(by_slot, key=lambda refusals: (len(failed_checks(refusals)), len(refusals)))


def failed_checks(refusals: Collection[Refusal]) -> tuple[Refusal, ...]:
    """Returns the refusals without those that only show somebody at work on the machine."""
    return tuple(refusal for refusal in refusals if refusal.kind is not RefusalKind.ACTIVITY)


def clauses_of(refusals: Collection[Refusal]) -> str:
    return " and ".join(refusal.clause for refusal in refusals)


def refusal_text(refusals: Collection[Refusal]) -> str:
    return f"its START refuses jobs with {clauses_of(refusals)}"


def begin_warm_up(pool: PoolState, machine: Machine, wake: Wake | None) -> Machine:
    """Begins the warm-up of a machine that has just joined.

    A machine that nobody waits for gets only the time that it usually takes.
    """
    patience = pool.rules(machine).timeout
    if not (wake or machine.maintenance_in(UNDER_WAY)):
        usual = like_machines.usual_warm_up(pool, machine) or 0.0
        patience = min(patience, like_machines.late_after(usual))
    return pool.update(machine, warm_up=WarmUp(pool.now, pool.now + patience, wake))


def note_ads(pool: PoolState, machine: Machine, status: MachineStatus) -> Machine:
    """Takes in what START says in the machine's ads. A sleeper keeps its last refusals."""
    before = failed_checks(machine.refusals)
    if status.start:
        checks = _checks(machine, status, status.start)
        refusals = refusals_in(status.start, checks)
        if status.offline:
            refusals = failed_checks(refusals) or before
        machine = pool.update(machine, checks=checks, refusals=refusals)
    if not (status.live and machine.state is State.UP):
        return machine
    failed = failed_checks(machine.refusals)
    if machine.warm_up:
        if not _is_warming_up(machine, machine.warm_up, status):
            machine = _succeed(pool, machine, machine.warm_up)
    elif failed and not before:
        pool.record(EventKind.UNHEALTHY, machine, message=refusal_text(failed))
    elif before and not failed:
        _clear_failures(pool, machine)
        machine = pool.update(machine, idle_since=0.0 if status.jobs_running else pool.now)
        pool.record(EventKind.READY, machine)
    return machine


def note_flags(pool: PoolState, machine: Machine, flags: FlagChanges) -> Machine:
    """Keeps the flags that the machine has lost, for as long as they may come back.

    A health check may publish a flag that only the jobs read, such as `HasScratch`.
    """
    is_new = not flags.turned_false.issubset(machine.lost_flags)
    lost_at = pool.now if is_new else machine.flags_lost_at
    lost = flags.turned_false.union(machine.lost_flags) - flags.are_true
    if not lost or pool.now - lost_at > _FLAGS_RETURN_WITHIN:
        return pool.update(machine, lost_flags=(), flags_lost_at=0.0)
    return pool.update(machine, lost_flags=tuple(sorted(lost))[:_MAX_CHECKS], flags_lost_at=lost_at)


def _checks(machine: Machine, status: MachineStatus, verdict: StartVerdict) -> tuple[str, ...]:
    """Returns the clauses of START that count as health checks, with what these ads teach.

    A busy machine teaches no checks, because its START may depend on what is left of it.
    """
    if not status.jobs_running:
        return tuple(dict.fromkeys([*machine.checks, *verdict.checks]))[-_MAX_CHECKS:]
    if status.jobs_running <= machine.jobs_running:
        return machine.checks
    # A job has got past these clauses, so they only choose between jobs.
    still = set(refusals_in(verdict, machine.checks)).intersection(machine.refusals)
    passed = {refusal.clause for refusal in still if refusal.kind is RefusalKind.UNSURE}
    return tuple(clause for clause in machine.checks if clause not in passed)


def _is_warming_up(machine: Machine, warm_up: WarmUp, status: MachineStatus) -> bool:
    """Says whether the machine's START has yet to become willing."""
    if status.jobs_running:
        return False
    failed = failed_checks(machine.refusals)
    if any(refusal.kind is RefusalKind.CONSTANT for refusal in failed):
        return bool(warm_up.wake and warm_up.wake.jobs)  # Else the site may want it closed.
    # A clause such as `Healthy =!= false` is true only because its check has yet to run.
    has_yet_to_report = status.start and not set(status.start.unreported).isdisjoint(machine.checks)
    return bool(failed or has_yet_to_report)


def _succeed(pool: PoolState, machine: Machine, warm_up: WarmUp) -> Machine:
    """Ends the warm-up of a machine that is ready, and with it its wake."""
    wake = warm_up.wake
    seconds = pool.now - warm_up.since
    if wake:
        pool.increment(CounterName.WAKES, machine.method or "none", WakeOutcome.UP)
        breaker.note_success(pool, machine)
        if not wake.unseen:
            pool.update(machine, warm_up_time=like_machines.estimate(machine.warm_up_time, seconds))
    had_failed = machine.diagnosis is Diagnosis.NEVER_READY
    _clear_failures(pool, machine)
    machine = pool.update(machine, warm_up=None)
    if not (seconds or had_failed):
        return machine  # It was ready as it joined, which the event of its coming up says already.
    if awaiting := machine.awaiting_job:
        until = awake_until(pool, replace(machine, warm_up=warm_up))
        pool.update(machine, awaiting_job=replace(awaiting, at=pool.now, awake_until=until))
    wake_id = wake.id if wake else None
    pool.record(EventKind.READY, machine, wake_id=wake_id, seconds=round(seconds, 1))
    # The warm-up does not count as idle time.
    return pool.update(machine, idle_since=pool.now if machine.idle_since else 0.0)


def _clear_failures(pool: PoolState, machine: Machine) -> None:
    pool.update(machine, failures=0, seen_failing=False, diagnosis=None)


def awake_until(pool: PoolState, machine: Machine) -> int:
    """Returns the time until which a woken machine must not hibernate, or 0.

    Its own HIBERNATE counts the warm-up as idle time, and would act before its first job.
    """
    if machine.warm_up and machine.warm_up.wake:
        return int(machine.warm_up.deadline + pool.policy.unused_after)
    return int(machine.awaiting_job.awake_until) if machine.awaiting_job else 0


def settle_overdue(pool: PoolState) -> None:
    """Ends the warm-ups that are past their deadline, and notes those that are late.

    Only a query that began after the deadline, and found the machine, can end a warm-up.
    """
    for machine in pool.pending():
        warm_up = machine.warm_up
        status = pool.statuses.get(machine.name)
        if not (warm_up and status and status.live):
            continue
        polled_at = pool.last_polled(machine.name)
        if polled_at >= warm_up.deadline:
            _end_at_deadline(pool, machine, warm_up)
        elif warm_up.wake and not warm_up.overdue and polled_at > _due_by(pool, machine, warm_up):
            machine = pool.update(machine, warm_up=replace(warm_up, overdue=True))
            usual = round(like_machines.expected_warm_up(pool, machine), 1)
            why = EventReason.SLOWER_THAN_USUAL
            pool.record(EventKind.OVERDUE, machine, why, warm_up.wake.id, usual=usual)
            daily_totals.note_lateness(pool, warm_up.wake)


def _due_by(pool: PoolState, machine: Machine, warm_up: WarmUp) -> float:
    return warm_up.since + like_machines.late_after(like_machines.expected_warm_up(pool, machine))


def _end_at_deadline(pool: PoolState, machine: Machine, warm_up: WarmUp) -> None:
    failed = failed_checks(machine.refusals)
    if not failed:  # A check has merely never reported.
        _succeed(pool, machine, replace(warm_up, since=pool.now))
    elif warm_up.wake:
        _fail(pool, machine, warm_up.wake)
    else:
        machine = pool.update(machine, warm_up=None)
        pool.record(EventKind.UNHEALTHY, machine, message=refusal_text(failed))


def cut_short(pool: PoolState, machine: Machine) -> Machine:
    """Ends the warm-up of a machine that goes down, which fails its wake unless it was told to."""
    wake = machine.warm_up.wake if machine.warm_up else None
    was_stopped = machine.is_going_down or machine.is_switching_off
    if wake and failed_checks(machine.refusals) and not was_stopped:
        return _fail(pool, machine, wake)
    return pool.update(machine, warm_up=None)


def _fail(pool: PoolState, machine: Machine, wake: Wake) -> Machine:
    """Fails the wake of a machine that never got ready. The machine's state does not change."""
    is_conclusive = not _is_excused(pool, machine, wake)
    detail = blame.count_failure(
        pool, machine, wake, Diagnosis.NEVER_READY, is_conclusive=is_conclusive
    )
    machine = pool.update(machine, warm_up=None, awaiting_job=None)
    message = refusal_text(failed_checks(machine.refusals))
    if machine.finding and machine.finding.doubt is Doubt.UNREACHABLE:
        message = machine.finding.detail
    pool.record(
        EventKind.FAILED, machine, Diagnosis.NEVER_READY, wake.id, message=message, **detail
    )
    return machine


def _is_excused(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    """Says whether something else than a fault may be why the machine's ads refuse jobs."""
    status = pool.statuses.get(machine.name)
    was_taken = status and (status.has_owner or status.foreign_drain)
    if machine.holds or wake.called_off or was_taken:
        return True
    # The startd itself may say that it is ready, while its ads lag behind.
    inspection = pool.last_inspection(machine.name)
    answers = inspection.answers if inspection else ()
    return any(answer.start and not refusals_in(answer.start, machine.checks) for answer in answers)


def rest_if_never_ready(pool: PoolState, machine: Machine) -> None:
    """Begins the backoff of a machine that never got ready, and has just gone to sleep."""
    if machine.diagnosis is not Diagnosis.NEVER_READY:
        return
    machine = move(
        pool,
        machine,
        EventKind.BACKOFF_BEGAN,
        State.BACKOFF,
        Diagnosis.NEVER_READY,
        retry_at=blame.end_of_backoff(pool, machine),
    )
    blame.quarantine_if_due(pool, machine)
