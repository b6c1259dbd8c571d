"""Tells the planner what each machine can do for jobs."""

from collections.abc import Mapping

from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import Condition, State
from roosterd.core.enums.service import Gate
from roosterd.core.enums.wakes import SCHEDULED, Cause, Limit
from roosterd.core.lifecycle import collector_gaps
from roosterd.core.lifecycle.condition import condition, is_dead, is_refusing, refusals
from roosterd.core.lifecycle.service import surplus, windows
from roosterd.core.lifecycle.service.power_caps import Headroom
from roosterd.core.lifecycle.state import KnownInput, PoolState
from roosterd.core.lifecycle.wake import like_machines, unused_wakes
from roosterd.core.lifecycle.wake.like_machines import Trait
from roosterd.core.lifecycle.wake.limits import Limits
from roosterd.core.lifecycle.wake.macs import usable_methods
from roosterd.core.model.machine import Machine
from roosterd.core.model.wake import Wake
from roosterd.core.planner.plan import MachineInput, PlannerInput
from roosterd.core.setting_declaration import DAY

_OUT_OF_USE = {State.BACKOFF: Reason.BACKOFF, State.QUARANTINED: Reason.QUARANTINED}
# While one of these delays a wake, other machines may well start.
_LASTING_LIMITS = (Limit.MAX_WATTS, Limit.GROUP_MAX_UNHIBERNATE, Limit.GROUP_MAX_BOOTING)


def planner_input(pool: PoolState) -> PlannerInput:
    """Works out the usual times afresh, and returns all that the planner needs of the records."""
    pool.boot_times = like_machines.usual_times(pool, lambda machine: machine.boot_time or None)
    pool.warm_up_times = like_machines.usual_times(pool, lambda machine: machine.warm_up_time)
    recent = like_machines.recent_wakes(pool)
    spares, spare_sets = windows.spares(pool)
    with_ad = (name for name, status in pool.statuses.items() if status.version)
    return PlannerInput(
        now=pool.now,
        planning=pool.policy.planning,
        machine_inputs=_machine_inputs(pool, like_machines.failure_shares(pool, recent)),
        hedging=like_machines.hedging(pool, recent),
        track_records=unused_wakes.by_kind(pool),
        retry=pool.policy.futile_retry,
        released_at=pool.released_at,
        spares=spares,
        spare_sets=spare_sets,
        over_cap=_sleepers_over_a_cap(pool),
        starts_left=Limits(pool).starts_left(),
        dry_run=pool.policy.dry_run,
        may_hide=pool.may_mark,
        hidden=frozenset(machine.name for machine, status in pool.notable() if status.mark),
        without_ad=frozenset(pool.machines.keys() - with_ad),
        misleading=frozenset(
            machine.name
            for machine, status in pool.pending_or_notable()
            if status and not status.mark and is_dead(pool, machine)
        ),
        closed=surplus.closed(pool),
        closable=surplus.closable(pool),
    )


def _sleepers_over_a_cap(pool: PoolState) -> frozenset[str]:
    headroom = Headroom(pool)
    if not headroom.has_caps:
        return frozenset()
    sleepers = pool.in_state(State.ASLEEP, State.QUEUED, State.MISSING)
    return frozenset(machine.name for machine in sleepers if not headroom.admits(machine))


def availability(pool: PoolState, machine: Machine) -> Reason:
    """Says what the machine can do for jobs, as the reason that jobs which fit it would get.

    ROOM is a machine that takes jobs, WAKING one that soon will, and QUEUED a sleeper that may be
    woken. Any other reason says why the machine is of no use just now.
    """
    if machine.holds or machine.gate_failure or machine.retired_by or machine.is_switching_off:
        return Reason.HELD
    if machine.state is State.UP:
        return Reason.BUSY if machine.is_going_down else _availability_when_up(pool, machine)
    wake = machine.wake
    state_without_wake = wake.origin if wake else machine.state
    if state_without_wake in _OUT_OF_USE:
        return _OUT_OF_USE[state_without_wake]
    if wake and _is_on_its_way(pool, machine, wake):
        return Reason.BACKOFF if wake.overdue or wake.called_off else Reason.WAKING
    if not machine.slept_at and not pool.rules(machine).wake_missing:
        return Reason.MISSING
    return Reason.QUEUED if usable_methods(pool, machine) else Reason.UNWAKEABLE


def _is_on_its_way(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    """Says whether the wake has started, or soon will whatever the planner decides."""
    if machine.state is State.WAKING:
        return True
    is_ordered = wake.cause is Cause.MANUAL or wake.cause in SCHEDULED
    return is_ordered and pool.waits.get(machine.name) not in _LASTING_LIMITS


def _availability_when_up(pool: PoolState, machine: Machine) -> Reason:
    """Returns ROOM, WAKING or NOT_READY.

    A machine that is in use takes the jobs that its START lets in, so its ads decide.
    """
    status = pool.statuses.get(machine.name)
    if is_dead(pool, machine) or (status and status.foreign_drain and not status.start):
        return Reason.NOT_READY
    if machine.surplus and machine.surplus.has_failed:  # It stays closed until its order lapses.
        return Reason.NOT_READY
    if machine.warm_up:
        is_for_its_owner = not machine.warm_up.wake and status and status.has_owner
        return Reason.NOT_READY if machine.warm_up.overdue or is_for_its_owner else Reason.WAKING
    lacks_its_ad = not status and collector_gaps.is_awaited(pool, machine.name)
    return Reason.NOT_READY if lacks_its_ad or is_refusing(machine) else Reason.ROOM


def is_unready(pool: PoolState, machine: Machine) -> bool:
    """Says whether the machine's ads fail to show what it can run when it is well."""
    if machine.warm_up or is_refusing(machine):
        return True
    return machine.state is State.UP and _availability_when_up(pool, machine) is Reason.NOT_READY


def _machine_inputs(pool: PoolState, failures: Mapping[Trait, float]) -> dict[str, MachineInput]:
    """Returns each machine's input. Most are as at the last plan, and are not made again."""
    today = pool.now // DAY  # With time, a machine's last wake is no longer a recent one.
    basis = pool.policy, pool.macs, pool.boot_times, pool.warm_up_times, failures, today
    earlier = pool.known_inputs if basis == pool.basis_of_inputs else {}
    inputs = {}
    for name, machine in pool.machines.items():
        known = earlier.get(name)
        status = pool.statuses.get(name)
        is_same = known and known.machine is machine and known.status is status
        changes_with_time = machine.wake or machine.warm_up or machine.awaiting_job
        if known and is_same and not changes_with_time:
            inputs[name] = known
        else:
            inputs[name] = KnownInput(machine, status, _machine_input(pool, machine, failures))
    pool.known_inputs = inputs
    pool.basis_of_inputs = basis
    return {name: known.input for name, known in inputs.items()}


def _machine_input(
    pool: PoolState, machine: Machine, failures: Mapping[Trait, float]
) -> MachineInput:
    rules = pool.rules(machine)
    wake = machine.wake
    common = MachineInput(
        availability(pool, machine),
        rules.group,
        unused_count=machine.unused_count,
        boots=machine.boots,
        queued=machine.state is State.QUEUED,
        is_unready=is_unready(pool, machine),
        refusals=refusals(machine),
        refused_users=machine.refused_claims.users if machine.refused_claims else (),
        lost_flags=machine.lost_flags,
        rounding=machine.rounding,
        risk=like_machines.risk(pool, machine, failures),
        woken_lately=like_machines.has_woken_lately(pool, machine),
        sleeps_by_forecast=rules.sleep_after == "auto",
        priority=rules.priority,
    )
    if machine.state is State.UP:
        return _input_when_up(pool, machine, common)
    seconds = like_machines.time_to_ready(pool, machine)
    if wake and wake.started_at:
        left = max(0.0, wake.started_at + seconds - pool.now)
        return common._replace(seconds=left, jobs=wake.jobs, refused_users=())
    return common._replace(seconds=seconds)


def _input_when_up(pool: PoolState, machine: Machine, common: MachineInput) -> MachineInput:
    awaiting = machine.awaiting_job
    warm_up = machine.warm_up
    is_overdue = bool(warm_up and warm_up.overdue)
    is_usable = condition(pool, machine) in (
        Condition.READY,
        Condition.STARTING,
        Condition.CONFLICT,
    )
    up = common._replace(
        is_starting=machine.gate is Gate.BOOTING,
        is_in_doubt=is_overdue or not is_usable,
    )
    if not (awaiting or warm_up):
        return up
    usual = like_machines.usual_warm_up(pool, machine) or 0.0
    if warm_up:
        up = up._replace(seconds=max(0.0, warm_up.since + usual - pool.now))
    if awaiting and not is_overdue:
        ready_by = machine.since + like_machines.late_after(usual)
        up = up._replace(jobs=awaiting.jobs, up_since=machine.since, ready_by=ready_by)
    return up
