"""A machine's states, and the only ways between them.

Theory of operation. A machine has exactly one state. `observing` moves it by what the collector
shows, `queueing` by what the planner asks for, and `waking` by what becomes of a wake. Each goes
through `move`, which refuses a step that is not in the table and records an event for every other.

Three things are not states, because they can be true beside any: a hold (`holds`), a power-down
under way (`sleeping`), and a mark in the collector (`marks`), which is derived from the rest.
"""

from typing import Any

from roosterd.core.enums import EventKind, State
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import Machine

_S, _E = State, EventKind
_AT_REST = (_S.ASLEEP, _S.MISSING)
_DOWN = (*_AT_REST, _S.BACKOFF, _S.QUARANTINED)

# (from any of, by, to any of)
TRANSITIONS: tuple[tuple[tuple[State, ...], EventKind, tuple[State, ...]], ...] = (
    ((_S.UP, _S.MISSING), _E.ASLEEP, (_S.ASLEEP,)),
    ((_S.UP,), _E.MISSING, (_S.MISSING,)),
    (_DOWN, _E.QUEUED, (_S.QUEUED,)),
    ((_S.QUEUED,), _E.WITHDRAWN, _DOWN),
    ((_S.QUEUED,), _E.STARTED, (_S.WAKING,)),
    ((_S.WAKING,), _E.FAILED, (_S.BACKOFF, _S.QUARANTINED, _S.MISSING)),
    ((_S.BACKOFF,), _E.QUARANTINED, (_S.QUARANTINED,)),
    ((_S.BACKOFF,), _E.BACKOFF_ENDED, _AT_REST),
    ((_S.QUARANTINED,), _E.PARDONED, (_S.BACKOFF,)),
    ((_S.BACKOFF, _S.QUARANTINED), _E.RELEASED, _AT_REST),
    ((*_DOWN, _S.QUEUED, _S.WAKING), _E.UP, (_S.UP,)),
)
_ALLOWED = {(a, by, b) for sources, by, targets in TRANSITIONS for a in sources for b in targets}


def move(
    pool: PoolState,
    machine: Machine,
    by: EventKind,
    to: State,
    reason: str = "",
    detail: dict[str, Any] | None = None,
    **changes: Any,
) -> Machine:
    machine = pool.machines[machine.name]
    if (machine.state, by, to) not in _ALLOWED:
        raise AssertionError(f"{machine.name}: {by} cannot lead from {machine.state} to {to}")
    moved = pool.update(machine, state=to, since=pool.now, **changes)
    wake = moved.wake or machine.wake
    pool.record(by, moved, reason, wake.id if wake else None, **(detail or {}))
    pool.waits.pop(machine.name, None)
    return moved


def at_rest(machine: Machine) -> State:
    """Where a machine that is down belongs when nothing else is going on."""
    return State.ASLEEP if machine.slept_at else State.MISSING
