"""Says what condition a machine that is up is in, by its ads and by its last inspection."""

from roosterd.core.enums.machines import Condition, Doubt, RefusalKind, State
from roosterd.core.enums.service import Gate
from roosterd.core.lifecycle import emptiness
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake.readiness import clauses_of, failed_checks, refusal_text
from roosterd.core.model.machine import Machine, Refusal

# Only in these conditions is a machine powered down without an administrator's order.
STOPPABLE = (Condition.READY, Condition.UNHEALTHY)


def condition(pool: PoolState, machine: Machine) -> Condition | None:
    """Returns the first condition below that applies, or None for a machine that is not up."""
    if machine.state is not State.UP:
        return None
    status = pool.statuses.get(machine.name)
    if emptiness.in_conflict(pool, machine):
        return Condition.CONFLICT
    if emptiness.has_doubt(machine, Doubt.UNREACHABLE):
        return Condition.UNREACHABLE
    if status and status.foreign_drain:
        return Condition.DRAINED
    if machine.warm_up or _is_settling(pool, machine):
        return Condition.STARTING
    if in_use_by(pool, machine):
        return Condition.IN_USE
    refuses_claims = machine.refused_claims and not machine.jobs_running
    if is_refusing(machine) or refuses_claims:
        return Condition.UNHEALTHY
    return Condition.STARTING if machine.gate is Gate.BOOTING else Condition.READY


def cause(pool: PoolState, machine: Machine) -> str:
    """Says what keeps jobs off the machine, or did when it went to sleep, or returns ""."""
    status = pool.statuses.get(machine.name)
    if machine.state is State.UP and status and status.foreign_drain:
        return f"someone else drains it: {status.foreign_drain}"
    if failed := refusals(machine):
        return refusal_text(failed)
    if machine.refused_claims:
        return f"it refuses the claims of {', '.join(machine.refused_claims.users)}"
    return ""


def _is_settling(pool: PoolState, machine: Machine) -> bool:
    """Says whether the plan still waits for a woken machine to show what its jobs ask for."""
    return bool(machine.awaiting_job and pool.plan and machine.name in pool.plan.settling)


def refusals(machine: Machine) -> tuple[Refusal, ...]:
    """Returns the checks in START that the machine fails, by its ads or by its own word."""
    own_word = machine.finding.refusals if machine.finding else ()
    return failed_checks(machine.refusals) or own_word


def is_refusing(machine: Machine) -> bool:
    """Says whether the machine is idle, and fails a check in its START.

    A busy machine's START may refuse further jobs just because it is busy.
    """
    return bool(refusals(machine)) and not machine.jobs_running


def in_use_by(pool: PoolState, machine: Machine) -> str:
    """Says who or what uses the machine outside HTCondor, or returns ""."""
    if machine.state is not State.UP:
        return ""
    if machine.finding and machine.finding.user:
        return machine.finding.user
    status = pool.statuses.get(machine.name)
    if status and status.has_owner:
        return emptiness.OWNER
    activity = [refusal for refusal in machine.refusals if refusal.kind is RefusalKind.ACTIVITY]
    if activity and not machine.jobs_running:
        return f"its START waits for {clauses_of(activity)}"
    return ""


def is_dead(pool: PoolState, machine: Machine) -> bool:
    """Says whether a machine is taken to be up, by the records or its ads, and shows no life.

    A startd that still reports may only be out of roosterd's reach, and within that of the schedds.
    """
    status = pool.statuses.get(machine.name)
    finding = machine.finding
    if status and status.stale:
        return True
    if not (finding and finding.doubt is Doubt.UNREACHABLE):
        return False
    if status is None:
        return True
    has_reported_since = status.heard > finding.since
    return status.live and not has_reported_since
