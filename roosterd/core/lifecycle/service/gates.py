"""Keeps the gate in each node's START closed while the machine has a hold, and open otherwise.

Jobs that still run at a hold's deadline are evicted from here too. See `is_eviction_due`.
"""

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
    """Asks each node whose gate is not as it should be to close or to open it."""
    for machine, status in pool.pending_or_notable():
        if status is None or not status.live:
            pool.closing_since.pop(machine.name, None)
            continue
        if not machine.holds or status.gate is Gate.CLOSED:
            pool.closing_since.pop(machine.name, None)
        if machine.holds:
            _keep_closed(pool, machine, status)
            _evict_if_due(pool, machine)
        else:
            _keep_open(pool, machine, status)


def _keep_open(pool: PoolState, machine: Machine, status: MachineStatus) -> None:
    """Opens the gate after a hold, and cuts a node's boot delay short."""
    if pool.cut_until.get(machine.name, 0.0) > pool.now:
        return  # The machine has joined just too late, and must not take a job now.
    was_held = machine.gate_stage is not GateStage.UNTOUCHED
    if not was_held:
        is_ours = pool.plan and machine.name not in pool.plan.excluded
        if status.gate is Gate.BOOTING and is_ours:
            _ask(pool, machine, StartdOp.OPEN_GATE, every=_RETRY)
    elif status.gate is Gate.BOOTING or status.gate in SHUT:
        _ask(pool, machine, StartdOp.OPEN_GATE, every=_RETRY)
    elif pool.take_if_due((GateStage.OPENING, machine.name), 2 * _RETRY):
        # The node is asked once more, in case a request to close was still on its way.
        _ask(pool, machine, StartdOp.OPEN_GATE, every=0.0)


def _keep_closed(pool: PoolState, machine: Machine, status: MachineStatus) -> None:
    """Has the gate closed with the note of the holds, and reports when that does not happen."""
    note = note_of(machine.holds)
    # If the node has taken an order to open, a closed gate in its ads may be from before that.
    was_opened = pool.opening_since.pop(machine.name, None) is not None
    is_closed = status.gate is Gate.CLOSED and machine.gate is Gate.CLOSED and not was_opened
    if status.gate is Gate.NONE:
        if not emptiness.has_drain_for_a_gate(pool, machine):
            _report(pool, machine, GateStage.NOT_INSTALLED)
    elif not is_closed or machine.gate_stage is GateStage.REFUSED:
        _ask(pool, machine, StartdOp.CLOSE_GATE, every=_RETRY, note=note)
        ordered_at = pool.closing_since.get(machine.name, pool.now)
        waited = pool.last_polled(machine.name) - ordered_at
        if waited >= _TIME_TO_CLOSE and not machine.gate_failure:
            is_bypassed = status.gate is Gate.BYPASSED
            _report(pool, machine, GateStage.BYPASSED if is_bypassed else GateStage.NOT_CLOSING)
    elif machine.gate_failure:
        _report_closed(pool, machine)
    else:
        has_old_note = status.hold_note != note and not machine.is_going_down
        # The ads may be those of a startd's last run, or lack a second startd.
        was_found_open = emptiness.has_doubt(machine, Doubt.TAKES_JOBS)
        if has_old_note or was_found_open:
            _ask(pool, machine, StartdOp.CLOSE_GATE, every=_RETRY, note=note)


def _evict_if_due(pool: PoolState, machine: Machine) -> None:
    if not (emptiness.has_jobs(machine) and is_eviction_due(pool, machine)):
        return
    deadlines = tuple(hold.evict_at for hold in machine.holds)
    was_asked = _ask(pool, machine, StartdOp.EVICT, every=_EVICT_AGAIN)
    if was_asked and pool.take_if_due((EventKind.EVICTING, machine.name, deadlines), DAY):
        pool.record(EventKind.EVICTING, machine, EventReason.DEADLINE, jobs=machine.jobs_running)


def is_eviction_due(pool: PoolState, machine: Machine) -> bool:
    """Says whether a hold's deadline has passed, and the machine's jobs may be evicted.

    Its gate must be closed, or the next job would take their place. Only an outage evicts without
    that. Nothing evicts where two hosts claim the name.
    """
    due = [hold for hold in machine.holds if 0 < hold.evict_at <= pool.now]
    if not due or emptiness.in_conflict(pool, machine):
        return False
    return machine.gate is Gate.CLOSED or any(hold.source is WindowKind.OUTAGE for hold in due)


def is_still_wanted(pool: PoolState, machine: Machine, op: StartdOp) -> bool:
    """Says whether an order to close, to open or to evict still fits the machine's holds."""
    if op is StartdOp.EVICT:
        return is_eviction_due(pool, machine)
    return bool(machine.holds) == (op is StartdOp.CLOSE_GATE)


def _ask(pool: PoolState, machine: Machine, op: StartdOp, every: float, note: str = "") -> bool:
    """Sends the order unless it has just been sent, and says whether it did."""
    if not pool.take_if_due((op, machine.name), every):
        return False
    pool.request(StartdRequest(machine.name, op, pool.addresses(machine), note))
    return True


def _report(pool: PoolState, machine: Machine, failure: GateStage, message: str = "") -> None:
    if machine.gate_stage is not failure:
        machine = move_gate(pool, machine, failure)
        pool.record(EventKind.GATE_FAILED, machine, failure, message=message)


def _report_closed(pool: PoolState, machine: Machine) -> None:
    machine = clear_gate_failure(pool, machine)
    pool.record(EventKind.GATE_CLOSED, machine)


def on_startd_result(pool: PoolState, machine: Machine, op: StartdOp, error: str) -> None:
    """Takes in a node's answer to an order for its gate, though the holds may have changed."""
    if error and (machine.power_down or machine.state is not State.UP):
        return  # The machine went down in the meantime, and is asked again when it is back.
    if op is StartdOp.CLOSE_GATE and machine.holds:
        _on_close_result(pool, machine, error)
    elif op is StartdOp.OPEN_GATE:
        pool.opening_since.setdefault(machine.name, pool.now)
        if not machine.holds:
            _on_open_result(pool, machine, error)


def _on_close_result(pool: PoolState, machine: Machine, error: str) -> None:
    status = pool.statuses.get(machine.name)
    if error:
        is_bypassed = status and status.gate is Gate.BYPASSED
        _report(pool, machine, GateStage.BYPASSED if is_bypassed else GateStage.REFUSED, error)
        return
    pool.closing_since.setdefault(machine.name, pool.now)
    if status and status.live and status.gate is Gate.CLOSED:
        machine = pool.update(machine, gate=Gate.CLOSED)
    if machine.gate_stage is GateStage.REFUSED:
        _report_closed(pool, machine)


def _on_open_result(pool: PoolState, machine: Machine, error: str) -> None:
    status = pool.statuses.get(machine.name)
    since = pool.opening_since[machine.name]
    if status and status.live and status.gate not in SHUT:
        if status.gate is Gate.NONE or _is_shown_open_since(pool, machine, status, since, error):
            move_gate(pool, machine, GateStage.UNTOUCHED)
    elif error and machine.gate_stage is not GateStage.UNTOUCHED:
        _report(pool, machine, GateStage.NOT_OPENING, error)


def _is_shown_open_since(
    pool: PoolState, machine: Machine, status: MachineStatus, since: float, error: str
) -> bool:
    """Says whether the open gate in the ads is newer than the first order to open.

    An ad from before that order may also be from before the gate was closed. A node that does not
    answer may have saved its hold and crashed, so it must have reported anew.
    """
    shown_at = status.heard if error else pool.last_polled(machine.name)
    return shown_at > since
