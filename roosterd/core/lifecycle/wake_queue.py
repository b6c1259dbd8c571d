"""Tells the planner what each machine can do for jobs, takes in its plan, and queues wakes."""

from collections.abc import Mapping

from roosterd.core.enums import Cause, CounterName, EventKind, EventReason, Gate, Reason, State
from roosterd.core.lifecycle import like_machines, unused_wakes, windows
from roosterd.core.lifecycle.like_machines import Trait
from roosterd.core.lifecycle.limits import Limits
from roosterd.core.lifecycle.macs import usable_methods
from roosterd.core.lifecycle.power_caps import Headroom
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import move
from roosterd.core.model import JobShare, Machine, Wake
from roosterd.core.planner.plan import MachineInput, Plan, PlannerInput
from roosterd.core.setting_declaration import DAY

SCHEDULED = frozenset({Cause.CALENDAR, Cause.RESTORE})
PLANNED = frozenset(Cause) - {Cause.MANUAL, Cause.TRIAL, Cause.CHECK, *SCHEDULED}
_OUT_OF_USE = {State.BACKOFF: Reason.BACKOFF, State.QUARANTINED: Reason.QUARANTINED}
_MAX_CLASSES_IN_EVENT = 20


def planner_input(pool: PoolState) -> PlannerInput:
    pool.boot_times, recent = like_machines.boot_times(pool), like_machines.recent_wakes(pool)
    (spares, spare_sets), headroom = windows.spares(pool), Headroom(pool)
    sleepers = pool.in_state(State.ASLEEP, State.QUEUED, State.MISSING) if headroom else ()
    return PlannerInput(
        now=pool.now,
        planning=pool.policy.planning,
        machine_inputs=_machine_inputs(pool, like_machines.failure_shares(pool, recent)),
        hedging=like_machines.hedging(pool, recent),
        record=unused_wakes.track_record(pool),
        spares=spares,
        spare_sets=spare_sets,
        over_cap=frozenset(machine.name for machine in sleepers if not headroom.admits(machine)),
        starts_left=Limits(pool).starts_left(),
        dry_run=pool.policy.dry_run,
        may_hide=pool.may_mark,
        hidden=frozenset(machine.name for machine, seen in pool.notable() if seen.mark),
        without_ad=frozenset(
            pool.machines.keys() - (name for name, seen in pool.statuses.items() if seen.version)
        ),
    )


def availability(pool: PoolState, machine: Machine) -> Reason:
    wake, state = machine.wake, machine.state
    if machine.hold or machine.gate_failure or machine.retired_by:
        return Reason.HELD
    if state is State.UP:
        return Reason.BUSY if machine.is_going_down else Reason.ROOM
    if reason := _OUT_OF_USE.get(wake.origin if wake else state):
        return reason
    if wake and (state is State.WAKING or wake.cause is Cause.MANUAL or wake.cause in SCHEDULED):
        return Reason.BACKOFF if wake.overdue or wake.called_off else Reason.WAKING
    if not machine.slept_at and not pool.rules(machine).wake_missing:
        return Reason.MISSING
    return Reason.QUEUED if usable_methods(pool, machine) else Reason.UNWAKEABLE


def _machine_inputs(pool: PoolState, failures: Mapping[Trait, float]) -> dict[str, MachineInput]:
    """Most machines are as they were at the last plan, so their inputs are used again."""
    today = pool.now // DAY  # With time, a machine's last wake is no longer a recent one.
    basis, (old_basis, old) = (
        (pool.policy, pool.macs, pool.boot_times, failures, today),
        pool.input_cache,
    )
    known, inputs = old if basis == old_basis else {}, {}
    for name, machine in pool.machines.items():
        entry = known.get(name)
        if entry is None or entry[0] is not machine or machine.state is State.WAKING:
            entry = machine, _machine_input(pool, machine, failures)
        inputs[name] = entry
    pool.input_cache = basis, inputs
    return {name: entry[1] for name, entry in inputs.items()}


def _machine_input(
    pool: PoolState, machine: Machine, failures: Mapping[Trait, float]
) -> MachineInput:
    wake, seconds = machine.wake, like_machines.expected_boot(pool, machine)
    jobs: tuple[JobShare, ...] = ()
    if machine.state is State.UP:
        seconds, jobs = 0.0, machine.awaiting_job.jobs if machine.awaiting_job else ()
    elif wake and wake.started_at:
        seconds, jobs = max(0.0, wake.started_at + seconds - pool.now), wake.jobs
    group, queued = pool.rules(machine).group, machine.state is State.QUEUED
    return MachineInput(
        availability(pool, machine),
        group,
        seconds,
        machine.unused_count,
        machine.boots,
        queued,
        jobs,
        machine.awaiting_job.at if machine.awaiting_job else 0.0,
        machine.gate is Gate.BOOTING,
        machine.rounding,
        like_machines.risk(pool, machine, failures),
        like_machines.has_woken_lately(pool, machine),
        pool.rules(machine).sleep_after == "auto",
        pool.rules(machine).priority,
    )


def apply(pool: PoolState, plan: Plan) -> None:
    pool.plan, pool.plan_wanted = plan, False
    pool.silent_since = {s: pool.silent_since.get(s, pool.now) for s in plan.silent_schedds}
    unused_wakes.review(pool, plan)
    for assignment in plan.wakes:
        machine = pool.machines.get(assignment.machine)
        # The machine may have come up, failed or been held while the planner was at work.
        if not machine or availability(pool, machine) is not Reason.QUEUED:
            pool.plan_wanted = True
    _hide_shadows(pool, plan)


def _hide_shadows(pool: PoolState, plan: Plan) -> None:
    """A sleeper stays hidden for a while, or a busy pool would rewrite its ads every cycle."""
    span = pool.policy.unused_after
    for hidden in pool.pending() if plan.needs_matches else ():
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
) -> None:
    if machine.wake:
        pool.update_wake(machine, cause=cause, jobs=jobs, is_check=is_check)
        return
    pool.update_global(last_wake_id=pool.global_state.last_wake_id + 1)
    wake = Wake(
        pool.global_state.last_wake_id, cause, machine.state, pool.now, jobs, is_check=is_check
    )
    detail = {"by": by} if by else describe(jobs)
    move(pool, machine, EventKind.QUEUED, State.QUEUED, cause, detail, wake=wake)


def describe(jobs: tuple[JobShare, ...]) -> dict[str, object]:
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
    assert machine.wake
    pool.increment(CounterName.WITHDRAWN)
    changes = {"wake": None, "holds": machine.holds_without_then_off}
    return move(pool, machine, EventKind.WITHDRAWN, machine.wake.origin, reason, None, **changes)


def call_off(
    pool: PoolState, machine: Machine, reason: EventReason | Reason, by: str = ""
) -> Machine:
    """A wake under way stays on record, because the machine may be booting."""
    if machine.wake and not machine.wake.attempt:
        return withdraw(pool, machine, reason)
    if machine.wake and not machine.wake.called_off:
        machine = pool.update_wake(machine, called_off=True)
        pool.record(EventKind.CALLED_OFF, machine, reason, by=by)
    return machine
