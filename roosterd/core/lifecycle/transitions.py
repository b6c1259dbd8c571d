"""The states of a machine, a power-down, a gate and the breaker, and the only ways between them.

A machine has exactly one state. `observe` moves it by what the collector shows, `wake_queue` by the
machine's intent, and `waking` and `failed_wakes` by what becomes of a wake. Each goes through
`move`, which refuses a step that is not in the table and records an event for every other.

A power-down (`power_down`) and the gate behind a hold (`gates`) go on beside the machine's state,
so each has stages of its own. A mark in the collector (`marks`) is derived from all the rest.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any, TypeVar

from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import GateStage, PowerDownStage
from roosterd.core.enums.wakes import BreakerState
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine

_AT_REST = (State.ASLEEP, State.MISSING)
_DOWN = (*_AT_REST, State.BACKOFF, State.QUARANTINED)

# Each row leads from any of its first states, by its event, to any of its last states.
MACHINE: tuple[tuple[tuple[State, ...], EventKind, tuple[State, ...]], ...] = (
    ((State.UP, State.MISSING), EventKind.ASLEEP, (State.ASLEEP,)),
    ((State.UP,), EventKind.MISSING, (State.MISSING,)),
    (_DOWN, EventKind.QUEUED, (State.QUEUED,)),
    ((State.QUEUED, State.WAKING), EventKind.WITHDRAWN, _DOWN),
    ((State.QUEUED,), EventKind.STARTED, (State.WAKING,)),
    ((State.WAKING,), EventKind.FAILED, (State.BACKOFF, State.QUARANTINED, State.MISSING)),
    ((State.ASLEEP,), EventKind.BACKOFF_BEGAN, (State.BACKOFF,)),
    ((State.BACKOFF,), EventKind.QUARANTINED, (State.QUARANTINED,)),
    ((State.BACKOFF,), EventKind.BACKOFF_ENDED, _AT_REST),
    ((State.QUARANTINED,), EventKind.PARDONED, (State.BACKOFF,)),
    ((State.QUEUED, State.WAKING, State.BACKOFF, State.QUARANTINED), EventKind.RELEASED, _AT_REST),
    ((*_DOWN, State.QUEUED, State.WAKING), EventKind.UP, (State.UP,)),
)

# A power-down may also end at any stage, when it is given up or the machine goes away.
POWER_DOWN = {
    PowerDownStage.WAITING: (PowerDownStage.DRAINING,),
    PowerDownStage.DRAINING: (PowerDownStage.DRAINED, PowerDownStage.UNDOING),
    PowerDownStage.DRAINED: (PowerDownStage.ORDERED, PowerDownStage.UNDOING),
    PowerDownStage.ORDERED: (PowerDownStage.UNDOING,),
    PowerDownStage.UNDOING: (),
}

_WITH_HOLD = (
    GateStage.HOLDING,
    GateStage.NOT_INSTALLED,
    GateStage.REFUSED,
    GateStage.BYPASSED,
    GateStage.NOT_CLOSING,
)
GATE = {
    GateStage.UNTOUCHED: (GateStage.HOLDING,),
    **dict.fromkeys(_WITH_HOLD, (*_WITH_HOLD, GateStage.OPENING)),
    GateStage.OPENING: (GateStage.UNTOUCHED, GateStage.NOT_OPENING, GateStage.HOLDING),
    GateStage.NOT_OPENING: (GateStage.UNTOUCHED, GateStage.OPENING, GateStage.HOLDING),
}


# Each row leads from a state, for a reason, to the other state.
BREAKER = {
    (BreakerState.CLOSED, EventReason.MANY_FAILURES): BreakerState.OPEN,
    (BreakerState.OPEN, EventReason.WAKE_SUCCEEDED): BreakerState.CLOSED,
    (BreakerState.OPEN, EventReason.NOTHING_TO_WAKE): BreakerState.CLOSED,
}

_MACHINE_STEPS = {
    step for sources, by, targets in MACHINE for step in product(sources, [by], targets)
}
_Stage = TypeVar("_Stage", PowerDownStage, GateStage)


def move(
    pool: PoolState,
    machine: Machine,
    by: EventKind,
    to: State,
    reason: str = "",
    detail: dict[str, Any] | None = None,
    **changes: Any,
) -> Machine:
    """Takes the machine to a state, makes the other `changes` to it, and records the event."""
    machine = pool.machines[machine.name]
    if (machine.state, by, to) not in _MACHINE_STEPS:
        raise AssertionError(f"{machine.name}: {by} cannot lead from {machine.state} to {to}")
    moved = pool.update(machine, state=to, since=pool.now, **changes)
    wake = moved.wake or machine.wake
    pool.record(by, moved, reason, wake.id if wake else None, **(detail or {}))
    pool.waits.pop(machine.name, None)
    return moved


def move_power_down(pool: PoolState, machine: Machine, to: PowerDownStage) -> Machine:
    power_down = pool.machines[machine.name].power_down
    assert power_down
    _check(POWER_DOWN, power_down.stage, to)
    return pool.update(machine, power_down=replace(power_down, stage=to))


def move_gate(pool: PoolState, machine: Machine, to: GateStage) -> Machine:
    _check(GATE, pool.machines[machine.name].gate_stage, to)
    return pool.update(machine, gate_stage=to)


def clear_gate_failure(pool: PoolState, machine: Machine) -> Machine:
    """Returns the gate to the stage that it has while nothing has failed."""
    if not machine.gate_failure:
        return machine
    return move_gate(pool, machine, GateStage.HOLDING if machine.hold else GateStage.OPENING)


def move_breaker(pool: PoolState, reason: EventReason, **detail: Any) -> None:
    """Opens or closes the breaker, which then counts its results afresh."""
    to = BREAKER[pool.global_state.breaker, reason]
    pool.update_global(breaker=to, breaker_since=pool.now, results=())
    kind = EventKind.BREAKER_OPENED if to is BreakerState.OPEN else EventKind.BREAKER_CLOSED
    pool.record(kind, reason=reason, **detail)


def _check(table: Mapping[_Stage, tuple[_Stage, ...]], stage: _Stage, to: _Stage) -> None:
    if to is not stage and to not in table[stage]:
        raise AssertionError(f"{stage!r} cannot lead to {to}")


def at_rest(machine: Machine) -> State:
    """Returns the state of a machine that is down, when nothing else is going on."""
    return State.ASLEEP if machine.slept_at else State.MISSING
