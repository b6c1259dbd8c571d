"""Keeps the gate in each node's START closed while the machine has a hold, and open otherwise."""

from roosterd.core.actions import StartdOp, StartdRequest
from roosterd.core.collector_view import MachineStatus
from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import Doubt, State
from roosterd.core.enums.service import Gate, GateStage, WindowKind
from roosterd.core.hold_notes import note_of
from roosterd.core.lifecycle import emptiness
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import clear_gate_failure, move_gate
from roosterd.core.model.machine import Machine
from roosterd.core.setting_declaration import DAY

SHUT = (Gate.CLOSED, Gate.BYPASSED)
_RETRY = 10.0
_TIME_TO_CLOSE = 40.0  # After a node has taken the order, its slots report one by one.
_EVICT_AGAIN = 30.0


def update_gates(pool: PoolState) -> None:
    for machine, seen in pool.pending_or_notable():
        if not (seen and seen.live and machine.holds) or seen.gate is Gate.CLOSED:
            pool.closing_since.pop(machine.name, None)
        if seen is None or not seen.live:
            continue
        reopening = machine.gate_stage is not GateStage.UNTOUCHED
        if machine.holds:
            _keep_closed(pool, machine, seen)
            _evict_if_due(pool, machine)
        elif pool.cut_until.get(machine.name, 0.0) > pool.now:
            continue  # The machine has joined just too late, and must not take a job now.
        elif seen.gate is Gate.BOOTING or (reopening and seen.gate in SHUT):
            if reopening or (pool.plan and machine.name not in pool.plan.excluded):
                _ask(pool, machine, StartdOp.OPEN_GATE, _RETRY)
        elif reopening and pool.due((GateStage.OPENING, machine.name), 2 * _RETRY):
            # The node is asked once more, in case a request to close was still on its way.
            _ask(pool, machine, StartdOp.OPEN_GATE, 0.0)


def _keep_closed(pool: PoolState, machine: Machine, seen: MachineStatus) -> None:
    note = note_of(machine.holds)
    pool.opening_since.pop(machine.name, None)
    if seen.gate is Gate.NONE:
        _report(pool, machine, GateStage.NOT_INSTALLED)
    elif seen.gate is not Gate.CLOSED or machine.gate_stage is GateStage.REFUSED:
        _ask(pool, machine, StartdOp.CLOSE_GATE, _RETRY, note)
        waited = pool.polled_at.get(machine.name, 0) - pool.closing_since.get(
            machine.name, pool.now
        )
        if waited >= _TIME_TO_CLOSE and not machine.gate_failure:
            bypassed = seen.gate is Gate.BYPASSED
            _report(pool, machine, GateStage.BYPASSED if bypassed else GateStage.NOT_CLOSING)
    elif machine.gate_failure:
        pool.record(EventKind.GATE_CLOSED, clear_gate_failure(pool, machine))
    elif (seen.hold_note != note and not machine.is_going_down) or _was_found_open(machine):
        _ask(pool, machine, StartdOp.CLOSE_GATE, _RETRY, note)


def _was_found_open(machine: Machine) -> bool:
    """The ads may be those of a startd's last run, or lack a second startd."""
    return emptiness.has_doubt(machine, Doubt.TAKES_JOBS)


def _evict_if_due(pool: PoolState, machine: Machine) -> None:
    if not (emptiness.has_jobs(machine) and is_eviction_due(pool, machine)):
        return
    deadlines = tuple(hold.evict_at for hold in machine.holds)
    was_asked = _ask(pool, machine, StartdOp.EVICT, _EVICT_AGAIN)
    if was_asked and pool.due((EventKind.EVICTING, machine.name, deadlines), DAY):
        pool.record(EventKind.EVICTING, machine, EventReason.DEADLINE, jobs=machine.jobs_running)


def is_eviction_due(pool: PoolState, machine: Machine) -> bool:
    """Only an outage evicts where no gate keeps the next job away. A namesake is not meant."""
    due = [hold for hold in machine.holds if 0 < hold.evict_at <= pool.now]
    if not due or emptiness.in_conflict(pool, machine):
        return False
    return machine.gate is Gate.CLOSED or any(hold.source is WindowKind.OUTAGE for hold in due)


def is_still_wanted(pool: PoolState, machine: Machine, op: StartdOp) -> bool:
    if op is StartdOp.EVICT:
        return is_eviction_due(pool, machine)
    return bool(machine.holds) == (op is StartdOp.CLOSE_GATE)


def _ask(pool: PoolState, machine: Machine, op: StartdOp, every: float, note: str = "") -> bool:
    if due := pool.due((op, machine.name), every):
        pool.request(StartdRequest(machine.name, op, pool.addresses(machine), note))
    return due


def _report(pool: PoolState, machine: Machine, failure: GateStage, message: str = "") -> None:
    if machine.gate_stage is not failure:
        machine = move_gate(pool, machine, failure)
        pool.record(EventKind.GATE_FAILED, machine, failure, message=message)


def on_startd_result(pool: PoolState, machine: Machine, op: StartdOp, error: str) -> None:
    seen = pool.statuses.get(machine.name)
    if error and (machine.power_down or machine.state is not State.UP):
        return  # The machine went down in the meantime, and is asked again when it is back.
    if op is StartdOp.CLOSE_GATE and machine.holds:
        if error:
            bypassed = seen and seen.gate is Gate.BYPASSED
            _report(pool, machine, GateStage.BYPASSED if bypassed else GateStage.REFUSED, error)
            return
        pool.closing_since.setdefault(machine.name, pool.now)
        if machine.gate_stage is GateStage.REFUSED:
            pool.record(EventKind.GATE_CLOSED, clear_gate_failure(pool, machine))
    elif op is StartdOp.OPEN_GATE and not machine.holds:
        since = pool.opening_since.setdefault(machine.name, pool.now)
        if seen and seen.live and seen.gate not in SHUT:
            if seen.gate is Gate.NONE or _is_shown_open_since(pool, machine, seen, since, error):
                move_gate(pool, machine, GateStage.UNTOUCHED)
        elif error and machine.gate_stage is not GateStage.UNTOUCHED:
            _report(pool, machine, GateStage.NOT_OPENING, error)


def _is_shown_open_since(
    pool: PoolState, machine: Machine, seen: MachineStatus, since: float, error: str
) -> bool:
    """An ad from before the first order to open may also be from before the gate was closed.

    A node that does not answer may have saved its hold and crashed, so it must have reported anew.
    """
    return (seen.heard if error else pool.polled_at.get(machine.name, 0.0)) > since
