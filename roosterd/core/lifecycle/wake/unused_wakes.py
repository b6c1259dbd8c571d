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
_STARTS_COUNT_FOR = 7 * DAY
_UNSURE_FOR = 3600.0
_TIME_TO_REPORT = 10.0
_CYCLES = 3  # A woken machine gets the time of so many negotiator cycles, however slow they are.


def by_kind(pool: PoolState) -> dict[str, TrackRecord]:
    return {record.kind: record for record in pool.global_state.track_records}


def _keep(pool: PoolState, records: Iterable[TrackRecord]) -> None:
    pool.update_global(track_records=tuple(records)[-_MAX_RECORDS:])


def _put(pool: PoolState, record: TrackRecord) -> None:
    others = (each for each in pool.global_state.track_records if each.kind != record.kind)
    _keep(pool, [*others, record])


def note_first_job(pool: PoolState, machine: Machine, status: MachineStatus) -> Machine:
    """The job may be anybody's, so the next plans have to show whose jobs have started."""
    since_by_kind = {}
    for record in pool.global_state.track_records:
        if _has_failed(record) and (
            record.submitter in status.users or machine.name in record.tried
        ):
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
    first_jobs, pool.first_jobs = pool.first_jobs, []
    idle = (
        {kind_of(key) for key, result in plan.results.items() if result.jobs} if first_jobs else ()
    )
    records = by_kind(pool)
    for first in first_jobs:
        if first.kind not in idle or plan.progressed_at.get(first.kind, 0.0) >= first.since:
            old = records.pop(first.kind, TrackRecord(first.kind, first.submitter))
            records[first.kind] = _credited(pool, old, first)
        elif first.at > plan.negotiated_since and pool.now - first.at < _UNSURE_FOR:
            # The collector hears of a claim before the schedd marks the job as running.
            pool.first_jobs.append(first)
    if first_jobs:
        _keep(pool, records.values())


def _credited(pool: PoolState, record: TrackRecord, first: FirstJob) -> TrackRecord:
    if first.machine in record.tried and (machine := pool.machines.get(first.machine)):
        like_machines.note_fit_for_jobs(pool, machine, first.at)
    if not record.holds_for(first.machine):
        # The jobs that failed do not fit this machine, so their own machines are still paused.
        return replace(record, started_at=pool.now, unconfirmed_paused_until=0.0)
    return TrackRecord(record.kind, first.submitter, started_at=pool.now)


def review(pool: PoolState, plan: Plan) -> None:
    _credit_started_jobs(pool, plan)
    ready_at, pool.ready_at = pool.ready_at, {}
    for machine in pool.pending():
        if awaiting := machine.awaiting_job:
            is_starting = machine.warm_up or machine.gate is Gate.BOOTING
            is_on_its_way = is_starting or machine.name in plan.settling
            if is_on_its_way and not _is_dead_or_drained(pool, machine):
                pool.ready_at[machine.name] = pool.now
                continue
            pool.ready_at[machine.name] = max(ready_at.get(machine.name, 0.0), awaiting.at)
            if _is_unused(pool, plan, machine, awaiting):
                note_unused(pool, machine, went_down=False)
    if not (plan.silent_schedds or plan.left_out):
        _forget_old_records(pool, plan)


def _is_unused(pool: PoolState, plan: Plan, machine: Machine, awaiting: AwaitingJob) -> bool:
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
    if name in plan.room_unused and pool.inspections.get(name, (0.0,))[0] < since:
        return False  # The machine is asked first, since it may be to blame.
    had_its_chance = since < plan.negotiated_since and name not in plan.needed
    return had_its_chance and bool(_still_waiting(name, awaiting, plan))


def _is_unusable(pool: PoolState, machine: Machine) -> bool:
    has_failed_a_check = bool(machine.refusals) and condition.is_refusing(machine)
    return has_failed_a_check or _is_dead_or_drained(pool, machine)


def _is_dead_or_drained(pool: PoolState, machine: Machine) -> bool:
    seen = pool.statuses.get(machine.name)
    return condition.is_dead(pool, machine) or bool(seen and seen.foreign_drain)


def _refuses_claims(machine: Machine) -> bool:
    return bool(machine.refused_claims or (machine.finding and machine.finding.refusals))


def _may_report_sick(pool: PoolState, machine: Machine) -> bool:
    """A startd that refuses what its ads accept is told to report. It may have just fallen sick."""
    seen, finding = pool.statuses.get(machine.name), machine.finding
    if not (seen and finding and finding.refusals):
        return False
    return seen.heard <= finding.since and pool.now - finding.since < _TIME_TO_REPORT


def note_unused(pool: PoolState, machine: Machine, went_down: bool) -> Machine:
    """Notes that the machine went down again, or used up its time, without running a job."""
    awaiting, plan = machine.awaiting_job, pool.plan or Plan(0.0)
    assert awaiting
    waiting = _still_waiting(machine.name, awaiting, plan)
    cause = _cause(pool, machine, plan, went_down) if waiting else UnusedCause.JOBS_GONE
    unused_count = machine.unused_count + 1 if waiting else 0
    machine = pool.update(machine, awaiting_job=None, unused_count=unused_count)
    awake = round(pool.now - awaiting.at, 1)
    pool.record(EventKind.UNUSED, machine, cause, awaiting.wake_id, seconds=awake)
    pool.increment(CounterName.UNUSED, cause)
    daily_totals.note_wasted(pool, machine, awaiting)
    had_no_cycle = not went_down and plan.last_cycle < awaiting.at and not _refuses_claims(machine)
    for share in {kind_of(share.job_class): share for share in waiting}.values():
        is_stuck = plan.progressed_at.get(kind_of(share.job_class), 0.0) < awaiting.at
        if (is_stuck or machine.name in plan.room_unused) and not had_no_cycle:
            fits_only = plan.fits_only.get(share.job_class, ())
            _note_try(pool, machine.name, share, awaiting.woken_at, cause, fits_only)
    pool.plan_wanted |= bool(waiting)
    return machine


def _cause(pool: PoolState, machine: Machine, plan: Plan, went_down: bool) -> UnusedCause:
    seen = pool.statuses.get(machine.name)
    has_vanished = went_down and not (machine.power_down or (seen and seen.offline))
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
    """Returns the shares whose jobs still want a machine. Jobs that were not read have no count."""
    results = ((share, plan.results.get(share.job_class)) for share in awaiting.jobs)
    content = WITHHELD if _had_room(name, plan) else WITHHELD | {Reason.ROOM}
    return [
        s for s, result in results if result and (not result.jobs or result.jobs.keys() - content)
    ]


def _note_try(
    pool: PoolState,
    machine: str,
    share: JobShare,
    woken_at: float,
    cause: UnusedCause,
    fits_only: tuple[str, ...],
) -> None:
    kind, records = kind_of(share.job_class), by_kind(pool)
    old = records.get(kind, TrackRecord(kind, share.submitter))
    if _has_failed(old):
        fits_only = (
            tuple(sorted({*old.fits_only, *fits_only})) if old.fits_only and fits_only else ()
        )
    tried = (*(name for name in old.tried if name != machine), machine)[-_MAX_TRIED:]
    fits_only = () if len(fits_only) > _MAX_TRIED else fits_only
    new = replace(old, submitter=share.submitter, tried=tried, fits_only=fits_only)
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
        detail = {"job_class": share.job_class, "user": share.submitter, "seconds": seconds}
        pool.record(EventKind.FUTILE, None, cause, None, **detail)


def _with_another_try(
    pool: PoolState, record: TrackRecord, records: Mapping[str, TrackRecord]
) -> TrackRecord:
    earlier = sum(each.tries for each in records.values() if each.submitter == record.submitter)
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
    """A failure outlives its jobs by one pause, or submitting them again would escape it."""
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
    ended = {each.kind: each.submitter for each in records if _has_failed(each) and is_meant(each)}
    for submitter in sorted(set(ended.values())):
        pool.record(EventKind.FUTILE_ENDED, user=submitter, by=by)
    _keep(pool, (record for record in records if record.kind not in ended))
    pool.released_at, pool.plan_wanted = pool.now, True
    return bool(ended)
