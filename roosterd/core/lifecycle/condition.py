"""Says what condition a machine that is up is in, by its ads and by its last inspection."""

from roosterd.core.enums import Condition, Doubt, Gate, State
from roosterd.core.lifecycle import emptiness
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import Machine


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
    if in_use_by(pool, machine):
        return Condition.IN_USE
    return Condition.STARTING if machine.gate is Gate.BOOTING else Condition.READY


def in_use_by(pool: PoolState, machine: Machine) -> str:
    """Says who or what uses the machine outside HTCondor, or returns ""."""
    if machine.finding and machine.finding.user:
        return machine.finding.user
    seen = pool.statuses.get(machine.name)
    return emptiness.OWNER if machine.state is State.UP and seen and seen.has_owner else ""
