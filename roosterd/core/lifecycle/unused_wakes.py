"""Whether a wake was worth it. Job classes whose machines come up and run nothing stop waking."""

from dataclasses import replace

from roosterd.core.enums import EventKind, Reason
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import ClassBackoff, Machine
from roosterd.core.planner.plan import Plan

_STRIKES = 2  # one unused machine may be the machine's fault; the second is the job's
_MOST_DOUBLINGS = 5
_MOST_CLASSES = 1000


def used(pool: PoolState, machine: Machine) -> Machine:
    classes = {share.job_class for share in machine.arrival.jobs} if machine.arrival else set()
    pool.wants_plan |= not classes <= pool.proven and bool(pool.waits)
    pool.proven |= classes
    _keep_strikes(pool, [s for s in pool.global_state.strikes if s.job_class not in classes])
    return pool.update(machine, arrival=None, misses=0)


def unused(pool: PoolState, machine: Machine, left: bool) -> Machine:
    """`left` says that the machine is gone again; otherwise its time has run out."""
    arrival, plan = machine.arrival, pool.plan
    assert arrival
    verdicts = plan.verdicts if plan else {}
    had_room = bool(plan and machine.name in plan.served)
    waiting = {
        share.job_class: share.user
        for share in arrival.jobs
        if share.job_class in verdicts
        and (had_room or verdicts[share.job_class].jobs.keys() - {Reason.ROOM})
    }
    if not waiting:
        cause = "jobs_gone"
    elif left:
        cause = "slept_too_soon"
    else:
        cause = "not_matched" if had_room else "no_longer_fits"
    machine = pool.update(machine, arrival=None, misses=machine.misses + 1 if waiting else 0)
    awake = round(pool.now - arrival.at, 1)
    pool.record(EventKind.UNUSED, machine, cause, arrival.wake_id, seconds=awake)
    pool.counters["unused", cause] += 1
    for job_class, user in waiting.items():
        _strike(pool, job_class, user, cause)
    return machine


def _strike(pool: PoolState, job_class: str, user: str, cause: str) -> None:
    table = {strikes.job_class: strikes for strikes in pool.global_state.strikes}
    strikes = table.get(job_class, ClassBackoff(job_class))
    strikes = replace(strikes, unused=strikes.unused + 1)
    if strikes.unused >= _STRIKES and strikes.until <= pool.now:
        pause = pool.policy.futile_retry * 2 ** min(strikes.blocks, _MOST_DOUBLINGS)
        strikes = replace(strikes, blocks=strikes.blocks + 1, until=pool.now + pause)
        pool.record(EventKind.FUTILE, None, cause, job_class=job_class, user=user, seconds=pause)
    pool.proven.discard(job_class)
    _keep_strikes(pool, list((table | {job_class: strikes}).values()))


def _keep_strikes(pool: PoolState, strikes: list[ClassBackoff]) -> None:
    if tuple(strikes) != pool.global_state.strikes:
        pool.update_global(strikes=tuple(strikes))


def review(pool: PoolState, plan: Plan) -> None:
    for machine in pool.pending():
        arrival = machine.arrival
        if not arrival or pool.now - arrival.at <= pool.policy.unused_after:
            continue
        # With their schedd silent, it cannot be told whether its jobs still wait.
        if not arrival.jobs or any(s.schedd not in plan.silent_schedds for s in arrival.jobs):
            unused(pool, machine, left=False)
    pool.proven.intersection_update(plan.verdicts)
    strikes = list(pool.global_state.strikes)
    if not (plan.silent_schedds or plan.left_out):
        # A class that is resubmitted at once must not escape its pause.
        strikes = [s for s in strikes if s.job_class in plan.verdicts or s.until > pool.now]
    _keep_strikes(pool, strikes[-_MOST_CLASSES:])


def futile(pool: PoolState) -> frozenset[str]:
    return frozenset(s.job_class for s in pool.global_state.strikes if s.until > pool.now)
