"""Holds: no job may start on the machine. On the node, the gate enforces it."""

from roosterd.core.actions import StartdOp, StartdRequest
from roosterd.core.collector_view import MachineStatus
from roosterd.core.enums import Cause, EventKind, Gate, Mark, State
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake_queue import withdraw
from roosterd.core.model import Hold, Machine

_SHUT = (Gate.CLOSED, Gate.BYPASSED)
_RETRY = 10.0
_SETTLE = 40.0  # a node takes some seconds to obey, and its slots report one by one
_EVICT_AGAIN = 30.0


def declared(pool: PoolState, machine: Machine) -> Hold | None:
    now = pool.now
    holds = pool.rules(machine).holds
    return next((h for h in holds if h.since <= now and not 0 < h.until <= now), None)


def place(pool: PoolState, machine: Machine, hold: Hold) -> Machine:
    if machine.state is State.QUEUED and machine.wake and machine.wake.cause is not Cause.MANUAL:
        machine = withdraw(pool, machine, "held")
    machine = pool.update(machine, hold=hold, gated=True, arrival=None)
    source = "declared" if hold.file else "command" if hold.by else "found_on_node"
    pool.record(EventKind.HELD, machine, source, by=hold.by, note=hold.reason)
    pool.forget_pace((StartdOp.CLOSE_GATE, machine.name))
    pool.wants_plan = True
    return machine


def lift(pool: PoolState, machine: Machine, why: str, by: str = "") -> Machine:
    stop = machine.stop if machine.stop and machine.stop.deadline else None
    machine = pool.update(machine, hold=None, gate_failure="", stop=stop)
    pool.record(EventKind.RELEASED, machine, why, by=by)
    pool.forget_pace((StartdOp.OPEN_GATE, machine.name))
    pool.wants_plan = True
    return machine


def follow_configuration(pool: PoolState) -> None:
    named = [name for name, rules in pool.policy.rules.items() if rules.holds]
    held = [machine.name for machine in pool.pending() if machine.hold and machine.hold.file]
    for name in dict.fromkeys([*named, *held]):
        machine = pool.machines.get(name)
        if machine is None or (machine.hold and machine.hold.by and not machine.hold.file):
            continue  # a hold made by command stands until it is released
        hold = declared(pool, machine)
        if hold and hold != machine.hold:
            place(pool, machine, hold)
        elif not hold and machine.hold and machine.hold.file:
            lift(pool, machine, "hold_ended")


def adopt(pool: PoolState) -> None:
    """A node that was drained stays drained, even if the database no longer says so."""
    for name, seen in pool.statuses.items():
        if seen.gate in _SHUT or seen.mark is Mark.HELD:
            machine = pool.machines[name]
            if not machine.hold and not machine.gated:
                place(pool, machine, Hold(seen.hold_note or "unknown", by="", since=pool.now))


def tend_gates(pool: PoolState) -> None:
    booting = [pool.machines[n] for n, s in pool.statuses.items() if s.gate is Gate.BOOTING]
    for machine in {m.name: m for m in (*pool.pending(), *booting)}.values():
        seen = pool.statuses.get(machine.name)
        if seen is None or not seen.live:
            continue
        if machine.hold:
            _keep_closed(pool, machine, machine.hold, seen)
        elif seen.gate is Gate.BOOTING or (machine.gated and seen.gate in _SHUT):
            if machine.gated or (pool.plan and machine.name not in pool.plan.excluded):
                _ask(pool, machine, StartdOp.OPEN_GATE, seen, _RETRY)
        elif machine.gated and pool.due(("ungate", machine.name), 2 * _RETRY):
            # Asked once more, in case an order to close was still on its way at the release.
            _ask(pool, machine, StartdOp.OPEN_GATE, seen, 0.0)


def _keep_closed(pool: PoolState, machine: Machine, hold: Hold, seen: MachineStatus) -> None:
    if seen.gate is Gate.NONE:
        _report(pool, machine, "not_installed")
    elif seen.gate is not Gate.CLOSED or machine.gate_failure == "refused":
        note = f"{hold.by}: {hold.reason}" if hold.by else hold.reason
        _ask(pool, machine, StartdOp.CLOSE_GATE, seen, _RETRY, note)
        if pool.lasting(("ajar", machine.name), _SETTLE) and not machine.gate_failure:
            _report(pool, machine, "bypassed" if seen.gate is Gate.BYPASSED else "not_closing")
    elif machine.gate_failure:
        pool.record(EventKind.GATE_CLOSED, pool.update(machine, gate_failure=""))
    overdue = seen.gate is Gate.CLOSED and seen.jobs_running and 0 < hold.evict_at <= pool.now
    if overdue and _ask(pool, machine, StartdOp.EVICT, seen, _EVICT_AGAIN):
        pool.record(EventKind.EVICTING, machine, "deadline", jobs=seen.jobs_running)


def _ask(
    pool: PoolState,
    machine: Machine,
    op: StartdOp,
    seen: MachineStatus,
    every: float,
    note: str = "",
) -> bool:
    if due := pool.due((op, machine.name), every):
        pool.actions.append(StartdRequest(machine.name, op, seen.address, note))
    return due


def _report(pool: PoolState, machine: Machine, failure: str, message: str = "") -> None:
    if machine.gate_failure != failure:
        machine = pool.update(machine, gate_failure=failure)
        pool.record(EventKind.GATE_FAILED, machine, failure, message=message)


def on_result(pool: PoolState, machine: Machine, op: StartdOp, error: str) -> None:
    seen = pool.statuses.get(machine.name)
    if error and (machine.stop or machine.state is not State.UP):
        return  # it went down in the meantime, and is asked again when it is back
    if op is StartdOp.CLOSE_GATE and machine.hold:
        if error:
            bypassed = seen and seen.gate is Gate.BYPASSED
            _report(pool, machine, "bypassed" if bypassed else "refused", error)
        elif machine.gate_failure == "refused":
            pool.record(EventKind.GATE_CLOSED, pool.update(machine, gate_failure=""))
    elif op is StartdOp.OPEN_GATE and not machine.hold and seen and seen.gate not in _SHUT:
        pool.update(machine, gated=False, gate_failure="")
    elif op is StartdOp.OPEN_GATE and error and machine.gated and not machine.hold:
        _report(pool, machine, "not_opening", error)
