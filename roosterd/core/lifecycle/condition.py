"""Says what condition a machine that is up is in, by its ads and by its last inspection."""

from roosterd.core.enums.machines import Condition, Doubt, State
from roosterd.core.enums.service import Gate
from roosterd.core.lifecycle import emptiness
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake.readiness import clauses_of, failed_checks, refusal_text
from roosterd.core.model.machine import Machine, Refusal


def condition(pool: PoolState, machine: Machine) -> Condition | None:
    """Returns None for a machine that is not up."""
    if machine.state is not State.UP:
        return None
    seen = pool.statuses.get(machine.name)
    if emptiness.in_conflict(pool, machine):
        return Condition.CONFLICT
    if emptiness.has_doubt(machine, Doubt.UNREACHABLE):
        return Condition.UNREACHABLE
    if seen and seen.foreign_drain:
        return Condition.DRAINED
    if machine.warm_up or _is_settling(pool, machine):
        return Condition.STARTING
    if in_use_by(pool, machine):
        return Condition.IN_USE
    if is_refusing(machine) or (machine.refused_claims and not machine.jobs_running):
        return Condition.UNHEALTHY
    return Condition.STARTING if machine.gate is Gate.BOOTING else Condition.READY


def cause(pool: PoolState, machine: Machine) -> str:
    """Says what keeps jobs off the machine, or did when it went to sleep, or returns ""."""
    seen = pool.statuses.get(machine.name)
    if machine.state is State.UP and seen and seen.foreign_drain:
        return f"someone else drains it: {seen.foreign_drain}"
    if failed := refusals(machine):
        return refusal_text(failed)
    if machine.refused_claims:
        return f"it refuses the claims of {', '.join(machine.refused_claims.users)}"
    return ""


def _is_settling(pool: PoolState, machine: Machine) -> bool:
    return bool(machine.awaiting_job and pool.plan and machine.name in pool.plan.settling)


def refusals(machine: Machine) -> tuple[Refusal, ...]:
    """Returns the checks in START that the machine fails, by its ads or by its own word."""
    own_word = machine.finding.refusals if machine.finding else ()
    return failed_checks(machine.refusals) or own_word


def is_refusing(machine: Machine) -> bool:
    """A busy machine's START may refuse further jobs just because it is busy."""
    return bool(refusals(machine)) and not machine.jobs_running


def in_use_by(pool: PoolState, machine: Machine) -> str:
    """Says who or what uses the machine outside HTCondor, or returns ""."""
    if machine.state is not State.UP:
        return ""
    if machine.finding and machine.finding.user:
        return machine.finding.user
    if (seen := pool.statuses.get(machine.name)) and seen.has_owner:
        return emptiness.OWNER
    failed = failed_checks(machine.refusals)
    activity = [each for each in machine.refusals if each not in failed]
    if activity and not machine.jobs_running:
        return f"its START waits for {clauses_of(activity)}"
    return ""


def is_dead(pool: PoolState, machine: Machine) -> bool:
    """Says whether a machine is taken to be up, by the records or its ads, and shows no life.

    A startd that still reports may only be out of roosterd's reach, and within that of the schedds.
    """
    seen, finding = pool.statuses.get(machine.name), machine.finding
    if seen and seen.stale:
        return True
    if not (finding and finding.doubt is Doubt.UNREACHABLE):
        return False
    return seen is None or (seen.live and seen.heard <= finding.since)
