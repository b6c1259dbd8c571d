"""Judges whether a wake was worth it. A job class whose machines run nothing is backed off."""

from dataclasses import replace

from roosterd.core.enums import CounterName, EventKind, Reason, UnusedCause
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import ClassBackoff, Machine
from roosterd.core.planner.plan import Plan

_UNUSED_LIMIT = 2  # One unused machine may be the machine's fault, but the second is the job's.
_MAX_DOUBLINGS = 5
_MAX_CLASSES = 1000


def note_used(pool: PoolState, machine: Machine) -> Machine:
    assert machine.awaiting_job
    classes = {share.job_class for share in machine.awaiting_job.jobs}
    pool.proven |= classes
    others = (each for each in pool.global_state.class_backoffs if each.job_class not in classes)
    pool.update_global(class_backoffs=tuple(others))
    return pool.update(machine, awaiting_job=None, unused_count=0)


def note_unused(pool: PoolState, machine: Machine, went_down: bool) -> Machine:
    """Notes that the machine went down again, or used up its time, without running a job."""
    awaiting, plan = machine.awaiting_job, pool.plan
    assert awaiting
    results = plan.results if plan else {}
    had_room = bool(plan and machine.name in plan.served)
    waiting = {
        share.job_class: share.user
        for share in awaiting.jobs
        if share.job_class in results
        and (had_room or results[share.job_class].jobs.keys() - {Reason.ROOM})
    }
    if not waiting:
        cause = UnusedCause.JOBS_GONE
    elif went_down:
        cause = UnusedCause.SLEPT_TOO_SOON
    else:
        cause = UnusedCause.NOT_MATCHED if had_room else UnusedCause.NO_LONGER_FITS
    unused_count = machine.unused_count + 1 if waiting else 0
    machine = pool.update(machine, awaiting_job=None, unused_count=unused_count)
    awake = round(pool.now - awaiting.at, 1)
    pool.record(EventKind.UNUSED, machine, cause, awaiting.wake_id, seconds=awake)
    pool.increment(CounterName.UNUSED, cause)
    for job_class, user in waiting.items():
        _count_against_class(pool, job_class, user, cause)
    return machine


def _count_against_class(pool: PoolState, job_class: str, user: str, cause: UnusedCause) -> None:
    table = {backoff.job_class: backoff for backoff in pool.global_state.class_backoffs}
    backoff = table.get(job_class, ClassBackoff(job_class))
    backoff = replace(backoff, unused=backoff.unused + 1)
    if backoff.unused >= _UNUSED_LIMIT and backoff.until <= pool.now:
        pause = pool.policy.futile_retry * 2 ** min(backoff.blocks, _MAX_DOUBLINGS)
        backoff = replace(backoff, blocks=backoff.blocks + 1, until=pool.now + pause)
        pool.record(EventKind.FUTILE, None, cause, job_class=job_class, user=user, seconds=pause)
    pool.proven.discard(job_class)
    pool.update_global(class_backoffs=tuple((table | {job_class: backoff}).values()))


def review(pool: PoolState, plan: Plan) -> None:
    for machine in pool.pending():
        awaiting = machine.awaiting_job
        if not awaiting or pool.now - awaiting.at <= pool.policy.unused_after:
            continue
        # While the jobs' schedd is silent, nobody can tell whether they still wait.
        if not awaiting.jobs or any(s.schedd not in plan.silent_schedds for s in awaiting.jobs):
            note_unused(pool, machine, went_down=False)
    pool.proven.intersection_update(plan.results)
    if backoffs := list(pool.global_state.class_backoffs):
        if not (plan.silent_schedds or plan.left_out):
            # A class that is resubmitted at once must not escape its backoff.
            backoffs = [b for b in backoffs if b.job_class in plan.results or b.until > pool.now]
        pool.update_global(class_backoffs=tuple(backoffs[-_MAX_CLASSES:]))


def futile_classes(pool: PoolState) -> frozenset[str]:
    backoffs = pool.global_state.class_backoffs
    return frozenset(backoff.job_class for backoff in backoffs if backoff.until > pool.now)
