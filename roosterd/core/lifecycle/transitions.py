"""The states of a machine, a power-down, a gate and the breaker, and the only ways between them.

Theory of operation. A machine has exactly one state. `observe` moves it by what the collector
shows, `wake_queue` by the machine's intent, and `waking` by what becomes of a wake. Each goes
through `move`, which refuses a step that is not in the table and records an event for every other.

A power-down (`power_down`) and the gate behind a hold (`gates`) go on beside the machine's state,
so each has stages of its own. A mark in the collector (`marks`) is derived from all the rest.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import GateStage, PowerDownStage
from roosterd.core.enums.wakes import BreakerState
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine

_S, _E, _P, _G = State, EventKind, PowerDownStage, GateStage
_AT_REST = (_S.ASLEEP, _S.MISSING)
_DOWN = (*_AT_REST, _S.BACKOFF, _S.QUARANTINED)

# Each row leads from any of its first states, by its event, to any of its last states.
MACHINE: tuple[tuple[tuple[State, ...], EventKind, tuple[State, ...]], ...] = (
    ((_S.UP, _S.MISSING), _E.ASLEEP, (_S.ASLEEP,)),
    ((_S.UP,), _E.MISSING, (_S.MISSING,)),
    (_DOWN, _E.QUEUED, (_S.QUEUED,)),
    ((_S.QUEUED, _S.WAKING), _E.WITHDRAWN, _DOWN),
    ((_S.QUEUED,), _E.STARTED, (_S.WAKING,)),
    ((_S.WAKING,), _E.FAILED, (_S.BACKOFF, _S.QUARANTINED, _S.MISSING)),
    ((_S.ASLEEP,), _E.BACKOFF_BEGAN, (_S.BACKOFF,)),
    ((_S.BACKOFF,), _E.QUARANTINED, (_S.QUARANTINED,)),
    ((_S.BACKOFF,), _E.BACKOFF_ENDED, _AT_REST),
    ((_S.QUARANTINED,), _E.PARDONED, (_S.BACKOFF,)),
    ((_S.QUEUED, _S.WAKING, _S.BACKOFF, _S.QUARANTINED), _E.RELEASED, _AT_REST),
    ((*_DOWN, _S.QUEUED, _S.WAKING), _E.UP, (_S.UP,)),
)

# A power-down may also end at any stage, when it is given up or the machine goes away.
POWER_DOWN = {
    _P.WAITING: (_P.DRAINING,),
    _P.DRAINING: (_P.DRAINED, _P.UNDOING),
    _P.DRAINED: (_P.ORDERED, _P.UNDOING),
    _P.ORDERED: (_P.UNDOING,),
    _P.UNDOING: (),
}

_WITH_HOLD = (_G.HOLDING, _G.NOT_INSTALLED, _G.REFUSED, _G.BYPASSED, _G.NOT_CLOSING)
GATE = {
    _G.UNTOUCHED: (_G.HOLDING,),
    **dict.fromkeys(_WITH_HOLD, (*_WITH_HOLD, _G.OPENING)),
    _G.OPENING: (_G.UNTOUCHED, _G.NOT_OPENING, _G.HOLDING),
    _G.NOT_OPENING: (_G.UNTOUCHED, _G.OPENING, _G.HOLDING),
}


# Each row leads from a state, for a reason, to the other state.
BREAKER = {
    (BreakerState.CLOSED, EventReason.MANY_FAILURES): BreakerState.OPEN,
    (BreakerState.OPEN, EventReason.WAKE_SUCCEEDED): BreakerState.CLOSED,
    (BreakerState.OPEN, EventReason.NOTHING_TO_WAKE): BreakerState.CLOSED,
}

_MACHINE_STEPS = {(a, by, b) for sources, by, targets in MACHINE for a in sources for b in targets}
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
    if not machine.gate_failure:
        return machine
    return move_gate(pool, machine, GateStage.HOLDING if machine.hold else GateStage.OPENING)


def move_breaker(pool: PoolState, reason: EventReason, **detail: Any) -> None:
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
