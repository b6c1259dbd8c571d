"""Judges whether a wake was worth it, and backs off the demand that the pool does not serve.

After one unused wake, its submitter gets only the wakes that the negotiator confirms, and jobs of
that kind get one machine at a time. If that one is unused too, the kind gets none for a while.
"""

from collections.abc import Iterable
from dataclasses import replace

from roosterd.core.enums import WITHHELD, CounterName, EventKind, Gate, Reason, UnusedCause
from roosterd.core.lifecycle import daily_totals
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import (
    AwaitingJob,
    ClassBackoff,
    JobShare,
    Machine,
    SubmitterBackoff,
    kind_of,
)
from roosterd.core.planner.plan import Plan, TrackRecord
from roosterd.core.setting_declaration import DAY

_UNUSED_LIMIT = 2  # One unused try may be the machines' fault, but the second is the job's.
_MAX_DOUBLINGS = 5
_MAX_RECORDS = 1000
_MAX_KINDS = 50
_PROVEN_FOR = 7 * DAY
_UNSURE_FOR = 3600.0
_CYCLES = 3  # A woken machine gets the time of so many negotiator cycles, however slow they are.


def note_used(pool: PoolState, machine: Machine) -> Machine:
    """The job may be anybody's, so the next plans have to show whose jobs have started."""
    assert machine.awaiting_job
    daily_totals.note_waiting(pool, machine, machine.awaiting_job)
    pool.used.append(replace(machine.awaiting_job, at=pool.now))
    return pool.update(machine, awaiting_job=None, unused_count=0)


def note_unused(pool: PoolState, machine: Machine, went_down: bool) -> Machine:
    """Notes that the machine went down again, or used up its time, without running a job."""
    awaiting, plan = machine.awaiting_job, pool.plan or Plan(0.0)
    assert awaiting
    if not (waiting := _still_waiting(machine.name, awaiting, plan)):
        cause = UnusedCause.JOBS_GONE
    elif went_down:
        cause = UnusedCause.SLEPT_TOO_SOON
    else:
        had_room = _had_room(machine.name, plan)
        cause = UnusedCause.NOT_MATCHED if had_room else UnusedCause.NO_LONGER_FITS
    unused_count = machine.unused_count + 1 if waiting else 0
    machine = pool.update(machine, awaiting_job=None, unused_count=unused_count)
    awake = round(pool.now - awaiting.at, 1)
    pool.record(EventKind.UNUSED, machine, cause, awaiting.wake_id, seconds=awake)
    pool.increment(CounterName.UNUSED, cause)
    daily_totals.note_wasted(pool, machine, awaiting)
    for share in {kind_of(share.job_class): share for share in waiting}.values():
        stuck = plan.results[share.job_class].progressed_at < awaiting.at
        if stuck or machine.name in plan.room_unused:
            pause = _back_off_submitter(pool, share)
            if pause := max(pause, _back_off_kind(pool, share, awaiting) if stuck else 0.0):
                detail = {"job_class": share.job_class, "user": share.submitter, "seconds": pause}
                pool.record(EventKind.FUTILE, None, cause, None, **detail)
    return machine


def _had_room(name: str, plan: Plan) -> bool:
    return name in plan.served or name in plan.room_unused


def _still_waiting(name: str, awaiting: AwaitingJob, plan: Plan) -> list[JobShare]:
    """Returns the shares whose jobs still want a machine. Jobs that were not read have no count."""
    results = ((share, plan.results.get(share.job_class)) for share in awaiting.jobs)
    content = WITHHELD if _had_room(name, plan) else WITHHELD | {Reason.ROOM}
    return [
        s for s, result in results if result and (not result.jobs or result.jobs.keys() - content)
    ]


def _pause(pool: PoolState, blocks: int) -> float:
    return pool.policy.futile_retry * 2.0 ** min(blocks, _MAX_DOUBLINGS)


def _back_off_submitter(pool: PoolState, share: JobShare) -> float:
    """Returns the pause that begins now, or 0."""
    table = {each.submitter: each for each in pool.global_state.submitter_backoffs}
    backoff, pause = table.get(share.submitter, SubmitterBackoff(share.submitter)), 0.0
    kinds = dict.fromkeys([*backoff.kinds, kind_of(share.job_class)])
    backoff = replace(backoff, kinds=tuple(kinds)[-_MAX_KINDS:])
    if backoff.until <= pool.now:
        pause = _pause(pool, backoff.blocks)
        backoff = replace(backoff, blocks=backoff.blocks + 1, until=pool.now + pause)
    pool.update_global(submitter_backoffs=tuple((table | {share.submitter: backoff}).values()))
    pool.proven = {kind: at for kind, at in pool.proven.items() if kind not in backoff.kinds}
    return pause


def _back_off_kind(pool: PoolState, share: JobShare, awaiting: AwaitingJob) -> float:
    """Returns the pause that begins now, or 0."""
    table = {kind_of(each.job_class): each for each in pool.global_state.class_backoffs}
    kind, pause = kind_of(share.job_class), 0.0
    backoff = table.get(kind, ClassBackoff(share.job_class))
    if awaiting.woken_at >= backoff.tried_at:
        backoff = replace(backoff, unused=backoff.unused + 1, tried_at=pool.now)
        if backoff.unused >= _UNUSED_LIMIT and backoff.until <= pool.now:
            pause = _pause(pool, backoff.unused - _UNUSED_LIMIT)
            backoff = replace(backoff, blocks=backoff.blocks + 1, until=pool.now + pause)
    pool.update_global(class_backoffs=tuple((table | {kind: backoff}).values()))
    return pause


def review(pool: PoolState, plan: Plan) -> None:
    _credit_started_jobs(pool, plan)
    ready_at, pool.ready_at = pool.ready_at, {}
    for machine in pool.pending():
        if awaiting := machine.awaiting_job:
            on_its_way = machine.name in plan.settling or machine.gate is Gate.BOOTING
            since = pool.now if on_its_way else ready_at.get(machine.name, awaiting.at)
            pool.ready_at[machine.name] = since
            if _is_unused(pool, plan, machine.name, awaiting):
                note_unused(pool, machine, went_down=False)
    if not (plan.silent_schedds or plan.left_out):
        _forget_backoffs(pool, plan)


def _is_unused(pool: PoolState, plan: Plan, name: str, awaiting: AwaitingJob) -> bool:
    # While the jobs' schedd is silent, nobody can tell whether they still wait.
    if awaiting.jobs and all(pool.is_newly_silent(share.schedd) for share in awaiting.jobs):
        return False
    since = pool.ready_at[name]
    if pool.now - since > max(pool.policy.unused_after, _CYCLES * plan.negotiator_period):
        return True
    had_its_chance = since < plan.negotiated_since and name not in plan.needed
    return had_its_chance and bool(_still_waiting(name, awaiting, plan))


def _credit_started_jobs(pool: PoolState, plan: Plan) -> None:
    used, pool.used, started = pool.used, [], set()
    for each in used:
        for share in each.jobs:
            result = plan.results.get(share.job_class)
            if not (result and result.jobs) or result.progressed_at >= each.woken_at:
                started.add(share.job_class)
        # The collector hears of a claim before the schedd marks the job as running.
        unsure = tuple(share for share in each.jobs if share.job_class not in started)
        if unsure and each.at > plan.negotiated_since and pool.now - each.at < _UNSURE_FOR:
            pool.used.append(replace(each, jobs=unsure))
    latest = sorted(pool.proven.items(), key=lambda pair: pair[1])[-_MAX_RECORDS:]
    recent = {kind: at for kind, at in latest if at > pool.now - _PROVEN_FOR}
    pool.proven = recent | dict.fromkeys(map(kind_of, started), pool.now)
    if kinds := set(map(kind_of, started)):
        state = pool.global_state
        _keep(
            pool,
            (each for each in state.class_backoffs if kind_of(each.job_class) not in kinds),
            (each for each in state.submitter_backoffs if kinds.isdisjoint(each.kinds)),
        )


def _forget_backoffs(pool: PoolState, plan: Plan) -> None:
    """A record outlives its jobs by one pause, or submitting them again would escape it."""
    state, ended = pool.global_state, pool.now - pool.policy.futile_retry
    if state.class_backoffs or state.submitter_backoffs:
        idle = set(map(kind_of, plan.results))
        _keep(
            pool,
            (
                each
                for each in state.class_backoffs
                if kind_of(each.job_class) in idle or max(each.until, each.tried_at) > ended
            ),
            (
                s
                for s in state.submitter_backoffs
                if not idle.isdisjoint(s.kinds) or s.until > ended
            ),
        )


def _keep(
    pool: PoolState, kinds: Iterable[ClassBackoff], submitters: Iterable[SubmitterBackoff]
) -> None:
    pool.update_global(
        class_backoffs=tuple(kinds)[-_MAX_RECORDS:],
        submitter_backoffs=tuple(submitters)[-_MAX_RECORDS:],
    )


def track_record(pool: PoolState) -> TrackRecord:
    kinds, submitters = pool.global_state.class_backoffs, pool.global_state.submitter_backoffs
    return TrackRecord(
        proven=frozenset(pool.proven),
        suspect=frozenset(kind_of(each.job_class) for each in kinds),
        futile=frozenset(kind_of(each.job_class) for each in kinds if each.until > pool.now),
        backed_off=frozenset(each.submitter for each in submitters if each.until > pool.now),
        retry=pool.policy.futile_retry,
    )


def backed_off_until(pool: PoolState, job_class: str, user: str) -> float:
    """Returns when a machine is next tried for the class without confirmation, or 0."""
    state, kind = pool.global_state, kind_of(job_class)
    ends = [each.until for each in state.class_backoffs if kind_of(each.job_class) == kind]
    ends += (each.until for each in state.submitter_backoffs if each.submitter == user)
    return max(ends, default=0.0)
