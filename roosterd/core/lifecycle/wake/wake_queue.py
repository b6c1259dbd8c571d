"""Takes in a plan, and puts wakes in the queue or takes them out."""

from typing import Any

from roosterd.core.enums.events import CounterName, EventKind, EventReason
from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import State
from roosterd.core.enums.wakes import Cause, Limit
from roosterd.core.lifecycle import inspections
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import move
from roosterd.core.lifecycle.wake import unused_wakes
from roosterd.core.lifecycle.wake.planner_input import availability
from roosterd.core.model.machine import Machine
from roosterd.core.model.wake import JobShare, Wake
from roosterd.core.planner.plan import Plan

_MAX_CLASSES_IN_EVENT = 20


def apply(pool: PoolState, plan: Plan) -> None:
    """Takes in a new plan and its evidence.

    Its wakes are queued later, by each machine's intent.
    """
    pool.plan = plan
    pool.plan_wanted = False
    pool.silent_since = {
        schedd: pool.silent_since.get(schedd, pool.now) for schedd in plan.silent_schedds
    }
    for name, group in plan.groups_by_cached_ads.items():
        if name in pool.machines and pool.machines[name].state is not State.UP:
            pool.update(pool.machines[name], group_by_ad=group)
    inspections.follow_plan(pool, plan)
    unused_wakes.review(pool, plan)
    for assignment in plan.wakes:
        machine = pool.machines.get(assignment.machine)
        # The machine may have come up, failed or been held while the planner was at work.
        if not machine or availability(pool, machine) is not Reason.QUEUED:
            pool.plan_wanted = True
    _hide_shadows(pool, plan)


def _hide_shadows(pool: PoolState, plan: Plan) -> None:
    """Hides the sleepers that the negotiator would prefer to machines that are up.

    A sleeper stays hidden for a while, or a busy pool would rewrite its ads every cycle.
    """
    span = pool.policy.unused_after
    if plan.needs_matches:
        for hidden in pool.pending():
            if hidden.hidden_until and hidden.name not in plan.shadowing:
                pool.update(hidden, hidden_until=0.0)
    for name in plan.shadowing:
        machine = pool.machines.get(name)
        if machine and machine.state is not State.UP and machine.hidden_until < pool.now + span:
            pool.update(machine, hidden_until=pool.now + 2 * span)


def enqueue(
    pool: PoolState,
    machine: Machine,
    cause: Cause,
    jobs: tuple[JobShare, ...] = (),
    by: str = "",
    is_check: bool = False,
    awaits: Limit | None = None,
) -> None:
    """Queues a wake, or gives the machine's present wake this cause and these jobs."""
    if machine.wake:
        pool.update_wake(machine, cause=cause, jobs=jobs, is_check=is_check, awaits=awaits)
        return
    wake = Wake(
        id=pool.global_state.last_wake_id + 1,
        cause=cause,
        origin=machine.state,
        queued_at=pool.now,
        jobs=jobs,
        is_check=is_check,
        awaits=awaits,
    )
    pool.update_global(last_wake_id=wake.id)
    detail = {"by": by} if by else describe(jobs)
    move(pool, machine, EventKind.QUEUED, State.QUEUED, cause, detail, wake=wake)


def describe(jobs: tuple[JobShare, ...]) -> dict[str, Any]:
    """Returns the jobs behind a wake, as the detail of an event."""
    if not jobs:
        return {}
    classes = list({share.job_class: share for share in jobs}.values())[:_MAX_CLASSES_IN_EVENT]
    return {
        "jobs": sum(share.count for share in jobs),
        "job_classes": [share.job_class for share in classes],
        "users": [share.user for share in classes],
        "job_ids": [f"{share.schedd}#{share.job_ids}" for share in classes],
    }


def withdraw(pool: PoolState, machine: Machine, reason: EventReason | Reason) -> Machine:
    """Drops the machine's wake, and returns the machine to the state that it had before."""
    assert machine.wake
    pool.increment(CounterName.WITHDRAWN)
    return move(
        pool,
        machine,
        EventKind.WITHDRAWN,
        machine.wake.origin,
        reason,
        wake=None,
        holds=machine.holds_without_then_off,
    )


def call_off(
    pool: PoolState, machine: Machine, reason: EventReason | Reason, by: str = ""
) -> Machine:
    """Ends the machine's wake, if it has one.

    A wake that has sent a request stays on record and sends no more, because the machine may be
    booting.
    """
    if machine.wake and not machine.wake.attempt:
        return withdraw(pool, machine, reason)
    if machine.wake and not machine.wake.called_off:
        machine = pool.update_wake(machine, called_off=True)
        pool.record(EventKind.CALLED_OFF, machine, reason, by=by)
    return machine
