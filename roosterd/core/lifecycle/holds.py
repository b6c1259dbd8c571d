"""No job may start on a machine that has a hold. On the node, the gate in START enforces that."""

from roosterd.core.actions import StartdOp, StartdRequest
from roosterd.core.collector_view import MachineStatus
from roosterd.core.enums import Cause, EventKind, EventReason, Gate, GateStage, Mark, State
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import clear_gate_failure, move_gate
from roosterd.core.lifecycle.wake_queue import withdraw
from roosterd.core.model import Hold, Machine

_SHUT = (Gate.CLOSED, Gate.BYPASSED)
_RETRY = 10.0
_TIME_TO_CLOSE = 40.0  # A node takes some seconds to obey, and its slots report one by one.
_EVICT_AGAIN = 30.0


def declared(pool: PoolState, machine: Machine) -> Hold | None:
    now, holds = pool.now, pool.rules(machine).holds
    return next((h for h in holds if h.since <= now and not 0 < h.until <= now), None)


def place(pool: PoolState, machine: Machine, hold: Hold) -> Machine:
    if machine.state is State.QUEUED and machine.wake and machine.wake.cause is not Cause.MANUAL:
        machine = withdraw(pool, machine, EventReason.HELD)
    if not machine.hold:
        move_gate(pool, machine, GateStage.HOLDING)
    machine = pool.update(machine, hold=hold, awaiting_job=None)
    ordered = EventReason.COMMAND if hold.by else EventReason.FOUND_ON_NODE
    source = EventReason.DECLARED if hold.file else ordered
    pool.record(EventKind.HELD, machine, source, by=hold.by, note=hold.reason)
    pool.timers.reset((StartdOp.CLOSE_GATE, machine.name))
    return machine


def lift(pool: PoolState, machine: Machine, why: EventReason, by: str = "") -> Machine:
    move_gate(pool, machine, GateStage.OPENING)
    power_down = machine.power_down if machine.is_going_down else None
    machine = pool.update(machine, hold=None, power_down=power_down)
    pool.record(EventKind.RELEASED, machine, why, by=by)
    pool.timers.reset((StartdOp.OPEN_GATE, machine.name))
    return machine


def follow_configuration(pool: PoolState) -> None:
    named = [name for name, rules in pool.policy.rules.items() if rules.holds]
    held = [machine.name for machine in pool.pending() if machine.hold and machine.hold.file]
    for name in dict.fromkeys([*named, *held]):
        machine = pool.machines.get(name)
        if machine is None or (machine.hold and machine.hold.by and not machine.hold.file):
            continue  # A hold made by command stands until it is released.
        hold = declared(pool, machine)
        if hold and hold != machine.hold:
            place(pool, machine, hold)
        elif not hold and machine.hold and machine.hold.file:
            lift(pool, machine, EventReason.HOLD_ENDED)


def adopt(pool: PoolState) -> None:
    """A node that was drained stays drained, even if the database no longer says so."""
    for machine, seen in pool.notable():
        held = seen.gate in _SHUT or seen.mark is Mark.HELD
        if held and machine.gate_stage is GateStage.UNTOUCHED:
            place(pool, machine, Hold(seen.hold_note or "unknown", by="", since=pool.now))


def update_gates(pool: PoolState) -> None:
    for machine, seen in pool.pending_or_notable():
        if seen is None or not seen.live:
            continue
        reopening = machine.gate_stage is not GateStage.UNTOUCHED
        if machine.hold:
            _keep_closed(pool, machine, machine.hold, seen)
        elif seen.gate is Gate.BOOTING or (reopening and seen.gate in _SHUT):
            if reopening or (pool.plan and machine.name not in pool.plan.excluded):
                _ask(pool, machine, StartdOp.OPEN_GATE, seen, _RETRY)
        elif reopening and pool.due((GateStage.OPENING, machine.name), 2 * _RETRY):
            # The node is asked once more, in case a request to close was still on its way.
            _ask(pool, machine, StartdOp.OPEN_GATE, seen, 0.0)


def _keep_closed(pool: PoolState, machine: Machine, hold: Hold, seen: MachineStatus) -> None:
    if seen.gate is Gate.NONE:
        _report(pool, machine, GateStage.NOT_INSTALLED)
    elif seen.gate is not Gate.CLOSED or machine.gate_stage is GateStage.REFUSED:
        note = f"{hold.by}: {hold.reason}" if hold.by else hold.reason
        _ask(pool, machine, StartdOp.CLOSE_GATE, seen, _RETRY, note)
        late = pool.timers.has_lasted((Gate.OPEN, machine.name), pool.now, _TIME_TO_CLOSE)
        if late and not machine.gate_failure:
            bypassed = seen.gate is Gate.BYPASSED
            _report(pool, machine, GateStage.BYPASSED if bypassed else GateStage.NOT_CLOSING)
    elif machine.gate_failure:
        pool.record(EventKind.GATE_CLOSED, clear_gate_failure(pool, machine))
    overdue = seen.gate is Gate.CLOSED and seen.jobs_running and 0 < hold.evict_at <= pool.now
    if overdue and _ask(pool, machine, StartdOp.EVICT, seen, _EVICT_AGAIN):
        pool.record(EventKind.EVICTING, machine, EventReason.DEADLINE, jobs=seen.jobs_running)


def _ask(
    pool: PoolState,
    machine: Machine,
    op: StartdOp,
    seen: MachineStatus,
    every: float,
    note: str = "",
) -> bool:
    if due := pool.due((op, machine.name), every):
        pool.request(StartdRequest(machine.name, op, seen.address, note))
    return due


def _report(pool: PoolState, machine: Machine, failure: GateStage, message: str = "") -> None:
    if machine.gate_stage is not failure:
        machine = move_gate(pool, machine, failure)
        pool.record(EventKind.GATE_FAILED, machine, failure, message=message)


def on_startd_result(pool: PoolState, machine: Machine, op: StartdOp, error: str) -> None:
    seen = pool.statuses.get(machine.name)
    if error and (machine.power_down or machine.state is not State.UP):
        return  # The machine went down in the meantime, and is asked again when it is back.
    if op is StartdOp.CLOSE_GATE and machine.hold:
        if error:
            bypassed = seen and seen.gate is Gate.BYPASSED
            _report(pool, machine, GateStage.BYPASSED if bypassed else GateStage.REFUSED, error)
        elif machine.gate_stage is GateStage.REFUSED:
            pool.record(EventKind.GATE_CLOSED, clear_gate_failure(pool, machine))
    elif op is StartdOp.OPEN_GATE and not machine.hold:
        if seen and seen.gate not in _SHUT:
            move_gate(pool, machine, GateStage.UNTOUCHED)
        elif error and machine.gate_stage is not GateStage.UNTOUCHED:
            _report(pool, machine, GateStage.NOT_OPENING, error)
