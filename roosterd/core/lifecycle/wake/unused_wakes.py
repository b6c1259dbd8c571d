"""Keeps the track record of each kind of job: which woken machines ran it, and which ran nothing.

The planner's judgement reads these records. A machine that crashed, fell sick or was taken away
before its first job is noted as tried, and counts neither against the jobs nor their submitter.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from roosterd.core.collector_view import MachineStatus
from roosterd.core.enums.events import CounterName, EventKind
from roosterd.core.enums.jobs import WITHHELD, Reason
from roosterd.core.enums.service import Gate
from roosterd.core.enums.wakes import UnusedCause
from roosterd.core.lifecycle import condition, daily_totals
from roosterd.core.lifecycle.state import FirstJob, PoolState
from roosterd.core.lifecycle.wake import like_machines
from roosterd.core.model.machine import Machine
from roosterd.core.model.pool import TrackRecord
from roosterd.core.model.wake import AwaitingJob, JobShare, kind_of
from roosterd.core.planner.plan import Plan
from roosterd.core.setting_declaration import DAY

_TRIES_BEFORE_A_PAUSE = 2  # One unused try may be the machines' fault, but the second is the job's.
_MAX_DOUBLINGS = 5
_MAX_RECORDS = 1000
_MAX_TRIED = 50
_STARTS_COUNT_FOR = 7 * DAY  # A record with no failure is kept so long after its last start.
_UNSURE_FOR = 3600.0  # Plans have so long to show whose job a machine's first one was.
_TIME_TO_REPORT = 10.0  # A startd that was told to report has so long to do so.
_CYCLES = 3  # A woken machine gets the time of so many negotiator cycles, however slow they are.


def by_kind(pool: PoolState) -> dict[str, TrackRecord]:
    return {record.kind: record for record in pool.global_state.track_records}


def _keep(pool: PoolState, records: Iterable[TrackRecord]) -> None:
    pool.update_global(track_records=tuple(records)[-_MAX_RECORDS:])


def _put(pool: PoolState, record: TrackRecord) -> None:
    others = (other for other in pool.global_state.track_records if other.kind != record.kind)
    _keep(pool, [*others, record])


def note_first_job(pool: PoolState, machine: Machine, status: MachineStatus) -> Machine:
    """Notes that an idle machine has started a job.

    The job may be anybody's, so the next plans have to show whose jobs have started.
    """
    since_by_kind = {}
    for record in pool.global_state.track_records:
        may_be_its_job = record.submitter in status.users or machine.name in record.tried
        if _has_failed(record) and may_be_its_job:
            since = pool.now - 2 * pool.policy.negotiation_interval
            since_by_kind[record.kind] = record.submitter, since
    if awaiting := machine.awaiting_job:
        daily_totals.note_waiting(pool, machine, awaiting)
        for share in awaiting.jobs:
            since_by_kind[kind_of(share.job_class)] = share.submitter, awaiting.woken_at
        like_machines.note_fit_for_jobs(pool, machine, pool.ready_at.get(machine.name, 0.0))
    for kind, (submitter, since) in since_by_kind.items():
        pool.first_jobs.append(FirstJob(machine.name, pool.now, kind, submitter, since))
    return pool.update(machine, awaiting_job=None, unused_count=0, refused_claims=None)


def _has_failed(record: TrackRecord) -> bool:
    return bool(record.tries or record.tried)


def _credit_started_jobs(pool: PoolState, plan: Plan) -> None:
    """Credits each first job to the kinds of job of which one has stopped waiting since."""
    if not pool.first_jobs:
        return
    waiting_kinds = {kind_of(key) for key, result in plan.results.items() if result.jobs}
    records = by_kind(pool)
    still_unsure = []
    for first in pool.first_jobs:
        has_progressed = plan.progressed_at.get(first.kind, 0.0) >= first.since
        if first.kind not in waiting_kinds or has_progressed:
            old = records.pop(first.kind, TrackRecord(first.kind, first.submitter))
            records[first.kind] = _credit(pool, old, first)
        elif first.at > plan.negotiated_since and pool.now - first.at < _UNSURE_FOR:
            # The collector hears of a claim before the schedd marks the job as running.
            still_unsure.append(first)
    pool.first_jobs = still_unsure
    _keep(pool, records.values())


def _credit(pool: PoolState, record: TrackRecord, first: FirstJob) -> TrackRecord:
    """Returns the record after a job of its kind has started on an idle machine."""
    if first.machine in record.tried and (machine := pool.machines.get(first.machine)):
        like_machines.note_fit_for_jobs(pool, machine, first.at)
    if not record.applies_to(first.machine):
        # The jobs that failed do not fit this machine, so their own machines are still paused.
        return replace(record, started_at=pool.now, unconfirmed_paused_until=0.0)
    return TrackRecord(record.kind, first.submitter, started_at=pool.now)


def review(pool: PoolState, plan: Plan) -> None:
    """Judges by a new plan which woken machines have run their jobs, and which will not."""
    _credit_started_jobs(pool, plan)
    earlier = pool.ready_at
    pool.ready_at = {}
    for machine in pool.pending():
        awaiting = machine.awaiting_job
        if not awaiting:
            continue
        is_starting = machine.warm_up or machine.gate is Gate.BOOTING
        is_on_its_way = is_starting or machine.name in plan.settling
        if is_on_its_way and not _is_dead_or_drained(pool, machine):
            pool.ready_at[machine.name] = pool.now
            continue
        pool.ready_at[machine.name] = max(earlier.get(machine.name, 0.0), awaiting.at)
        if _is_unused(pool, plan, machine, awaiting):
            note_unused(pool, machine, went_down=False)
    if not (plan.silent_schedds or plan.left_out):
        _forget_old_records(pool, plan)


def _is_unused(pool: PoolState, plan: Plan, machine: Machine, awaiting: AwaitingJob) -> bool:
    """Says whether a woken machine is no longer expected to run the jobs that it awaits."""
    name = machine.name
    if _is_unusable(pool, machine):
        return True
    if _refuses_claims(machine):
        return not _may_report_sick(pool, machine)
    # While the jobs' schedd is silent, nobody can tell whether they still wait.
    if awaiting.jobs and all(pool.is_newly_silent(share.schedd) for share in awaiting.jobs):
        return False
    since = pool.ready_at[name]
    if pool.now - since > max(pool.policy.unused_after, _CYCLES * plan.negotiator_period):
        return True
    kept = pool.inspections.get(name)
    was_inspected = kept is not None and kept.came_at >= since
    if name in plan.room_unused and not was_inspected:
        return False  # The machine is asked first, since it may be to blame.
    had_its_chance = since < plan.negotiated_since and name not in plan.needed
    return had_its_chance and bool(_still_waiting(name, awaiting, plan))


def _is_unusable(pool: PoolState, machine: Machine) -> bool:
    has_failed_a_check = bool(machine.refusals) and condition.is_refusing(machine)
    return has_failed_a_check or _is_dead_or_drained(pool, machine)


def _is_dead_or_drained(pool: PoolState, machine: Machine) -> bool:
    status = pool.statuses.get(machine.name)
    return condition.is_dead(pool, machine) or bool(status and status.foreign_drain)


def _refuses_claims(machine: Machine) -> bool:
    return bool(machine.refused_claims or (machine.finding and machine.finding.refusals))


def _may_report_sick(pool: PoolState, machine: Machine) -> bool:
    """Says whether the machine's next ads may yet show that it has just fallen sick.

    A startd that refuses what its ads accept is told to report.
    """
    status = pool.statuses.get(machine.name)
    finding = machine.finding
    if not (status and finding and finding.refusals):
        return False
    return status.heard <= finding.since and pool.now - finding.since < _TIME_TO_REPORT


def note_unused(pool: PoolState, machine: Machine, went_down: bool) -> Machine:
    """Notes that the machine went down again, or used up its time, without running a job."""
    awaiting = machine.awaiting_job
    assert awaiting
    plan = pool.plan or Plan(0.0)
    waiting = _still_waiting(machine.name, awaiting, plan)
    cause = _cause(pool, machine, plan, went_down) if waiting else UnusedCause.JOBS_GONE
    unused_count = machine.unused_count + 1 if waiting else 0
    machine = pool.update(machine, awaiting_job=None, unused_count=unused_count)
    awake = round(pool.now - awaiting.at, 1)
    pool.record(EventKind.UNUSED, machine, cause, awaiting.wake_id, seconds=awake)
    pool.increment(CounterName.UNUSED, cause)
    daily_totals.note_wasted(pool, machine, awaiting)
    if waiting:
        pool.plan_wanted = True
    had_no_cycle = not went_down and plan.last_cycle < awaiting.at and not _refuses_claims(machine)
    if had_no_cycle:
        return machine  # The negotiator has not run, so this says nothing about the jobs.
    one_of_each_kind = {kind_of(share.job_class): share for share in waiting}
    for kind, share in one_of_each_kind.items():
        is_stuck = plan.progressed_at.get(kind, 0.0) < awaiting.at
        if is_stuck or machine.name in plan.room_unused:
            fits_only = plan.fits_only.get(share.job_class, ())
            _note_try(pool, machine.name, share, awaiting.woken_at, cause, fits_only)
    return machine


def _cause(pool: PoolState, machine: Machine, plan: Plan, went_down: bool) -> UnusedCause:
    status = pool.statuses.get(machine.name)
    was_stopped = machine.power_down or machine.switch or (status and status.offline)
    has_vanished = went_down and not was_stopped
    if has_vanished or _is_unusable(pool, machine) or condition.in_use_by(pool, machine):
        return UnusedCause.BECAME_UNUSABLE
    if went_down:
        return UnusedCause.SLEPT_TOO_SOON
    if _refuses_claims(machine):
        return UnusedCause.CLAIMS_REFUSED
    return UnusedCause.NOT_MATCHED if _had_room(machine.name, plan) else UnusedCause.NO_LONGER_FITS


def _had_room(name: str, plan: Plan) -> bool:
    return name in plan.served or name in plan.room_unused


def _still_waiting(name: str, awaiting: AwaitingJob, plan: Plan) -> list[JobShare]:
    """Returns the shares whose jobs still want a machine."""
    # Jobs with room elsewhere want none. But the room that the plan sees may be this machine's.
    want_none = WITHHELD if _had_room(name, plan) else WITHHELD | {Reason.ROOM}
    waiting = []
    for share in awaiting.jobs:
        result = plan.results.get(share.job_class)
        if not result:
            continue
        was_not_read = not result.jobs
        if was_not_read or any(reason not in want_none for reason in result.jobs):
            waiting.append(share)
    return waiting


def _note_try(
    pool: PoolState,
    machine: str,
    share: JobShare,
    woken_at: float,
    cause: UnusedCause,
    fits_only: tuple[str, ...],
) -> None:
    """Notes that the machine was woken for these jobs and ran none, which may pause their wakes."""
    kind = kind_of(share.job_class)
    records = by_kind(pool)
    old = records.get(kind, TrackRecord(kind, share.submitter))
    others_tried = [name for name in old.tried if name != machine]
    new = replace(
        old,
        submitter=share.submitter,
        tried=(*others_tried, machine)[-_MAX_TRIED:],
        fits_only=_widened(old, fits_only),
    )
    if woken_at < old.tried_at:  # The machine is of a wave that has been counted.
        _put(pool, new)
        return
    if machine in old.tried:
        until = pool.now + _pause(pool, old.repeats)
        new = replace(new, repeats=old.repeats + 1, repeats_paused_until=until)
    if cause is not UnusedCause.BECAME_UNUSABLE:
        new = _with_another_try(pool, new, records)
    _put(pool, replace(new, tried_at=pool.now))
    if _pause_ends(new) != _pause_ends(old):
        seconds = round(max(_pause_ends(new)) - pool.now)
        pool.record(
            EventKind.FUTILE,
            reason=cause,
            job_class=share.job_class,
            user=share.submitter,
            seconds=seconds,
        )


def _widened(record: TrackRecord, fits_only: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the machines that the jobs of this try or an earlier one fit. No name means all."""
    if _has_failed(record):
        if not (record.fits_only and fits_only):
            return ()
        fits_only = tuple(sorted({*record.fits_only, *fits_only}))
    return fits_only if len(fits_only) <= _MAX_TRIED else ()


def _with_another_try(
    pool: PoolState, record: TrackRecord, records: Mapping[str, TrackRecord]
) -> TrackRecord:
    """Returns the record with one more try that ran nothing, and the pauses that follow."""
    earlier = sum(other.tries for other in records.values() if other.submitter == record.submitter)
    is_paused = record.tries + 1 >= _TRIES_BEFORE_A_PAUSE
    return replace(
        record,
        started_at=0.0,
        tries=record.tries + 1,
        paused_until=pool.now + pool.policy.futile_retry if is_paused else 0.0,
        unconfirmed_paused_until=pool.now + _pause(pool, earlier),
    )


def _pause(pool: PoolState, doublings: int) -> float:
    return pool.policy.futile_retry * 2.0 ** min(doublings, _MAX_DOUBLINGS)


def _pause_ends(record: TrackRecord) -> tuple[float, ...]:
    return record.paused_until, record.repeats_paused_until, record.unconfirmed_paused_until


def _forget_old_records(pool: PoolState, plan: Plan) -> None:
    """Drops the records that no longer say anything.

    A failure outlives its jobs by one pause, or submitting them again would escape it.
    """
    records = pool.global_state.track_records
    idle = set(map(kind_of, plan.results)) if any(map(_has_failed, records)) else set()

    def is_worth_keeping(record: TrackRecord) -> bool:
        if not _has_failed(record):
            return pool.now - record.started_at < _STARTS_COUNT_FOR
        ended = max(record.tried_at, *_pause_ends(record))
        return record.kind in idle or pool.now - ended < pool.policy.futile_retry

    _keep(pool, filter(is_worth_keeping, records))


def end_pauses(pool: PoolState, is_meant: Callable[[TrackRecord], bool], by: str) -> bool:
    """Forgets the failed tries of some records, and says whether there were any."""
    records = pool.global_state.track_records
    ended = {
        record.kind: record.submitter
        for record in records
        if _has_failed(record) and is_meant(record)
    }
    for submitter in sorted(set(ended.values())):
        pool.record(EventKind.FUTILE_ENDED, user=submitter, by=by)
    _keep(pool, (record for record in records if record.kind not in ended))
    pool.released_at = pool.now
    pool.plan_wanted = True
    return bool(ended)
