"""Places and cancels the idle drain wherever no power-down is at work.

The idle drain is one that a startd takes only while no slot has a claim, so it evicts nothing. It
keeps jobs off a machine whose power is about to be cut (`power_switch`), and stands in for the gate
on a node that is maintained without the drop-in (`maintenance`).
"""

from roosterd.core.actions import StartdOp, StartdRequest, StartdResult
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import PowerDownStage, SwitchStage
from roosterd.core.inspection import Inspection
from roosterd.core.lifecycle import emptiness, observe
from roosterd.core.lifecycle.service import gates, maintenance, power_switch
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine

_RETRY = 5.0


def is_relied_on(pool: PoolState, machine: Machine) -> bool:
    """Says whether something counts on the machine's idle drain, so that it must stay."""
    if machine.is_switching_off or emptiness.has_drain_for_a_gate(pool, machine):
        return True
    return machine.is_going_down and machine.power_down_stage is not PowerDownStage.UNDOING


def proceed(pool: PoolState) -> None:
    """Asks for the drains that are lacking, and has those cancelled that have done their work."""
    for machine in pool.pending():
        is_within_reach = machine.state is State.UP and observe.is_live(pool, machine.name)
        if machine.is_going_down or not is_within_reach:
            continue
        if _awaits_a_cut(machine) or _is_open_under_maintenance(pool, machine):
            if _ask(pool, machine, StartdOp.IDLE_DRAIN):
                pool.update(machine, has_idle_drain=True)
        elif machine.has_idle_drain and not is_relied_on(pool, machine):
            _ask(pool, machine, StartdOp.CANCEL_DRAIN)


def _awaits_a_cut(machine: Machine) -> bool:
    return machine.switch is not None and machine.switch.stage is SwitchStage.DRAINING


def _is_open_under_maintenance(pool: PoolState, machine: Machine) -> bool:
    """Says whether the machine looks idle, and lacks its drain. A new startd has lost it."""
    if not emptiness.has_drain_for_a_gate(pool, machine):
        return False
    if machine.jobs_running or machine.warm_up:  # A drain would hide the end of a warm-up.
        return False
    inspection = pool.last_inspection(machine.name)
    was_found_open = inspection and not all(answer.is_drained for answer in inspection.answers)
    return bool(was_found_open) or not pool.statuses[machine.name].drained


def _ask(pool: PoolState, machine: Machine, op: StartdOp) -> bool:
    if not pool.take_if_due((op, machine.name), _RETRY):
        return False
    pool.request(StartdRequest(machine.name, op, pool.addresses(machine)))
    return True


def confirm(pool: PoolState, machine: Machine, inspection: Inspection) -> bool:
    """Says whether the request for the drain may leave."""
    if _awaits_a_cut(machine):
        return power_switch.confirm_drain(pool, machine, inspection)
    is_idle = bool(inspection.answers) and not any(answer.claims for answer in inspection.answers)
    return is_idle and emptiness.has_drain_for_a_gate(pool, machine)


def on_result(pool: PoolState, machine: Machine, op: StartdOp, result: StartdResult) -> None:
    """Takes in the startds' answer to the drain, or to its cancelling."""
    if op is StartdOp.CANCEL_DRAIN:
        if not result.error and not is_relied_on(pool, machine):
            pool.update(machine, has_idle_drain=False)
    elif _awaits_a_cut(machine):
        power_switch.on_drain_result(pool, machine, result)
    elif result.error:
        maintenance.note_drain_failed(pool, machine, result.error)
    elif not result.not_idle:
        emptiness.forget_inspection(pool, machine)


def cancel_strays(pool: PoolState) -> None:
    """Cancels each drain of roosterd's that nothing on record accounts for.

    A drain outlives a suspend, and a lost database. With the latter, a shutdown may be on its way,
    so the machine first gets its time to go down.
    """
    for machine, status in pool.notable():
        if not status.drained or machine.state is not State.UP or machine.is_going_down:
            continue
        is_meant = is_relied_on(pool, machine) or gates.is_eviction_due(pool, machine)
        had_its_time = pool.now - machine.since >= pool.policy.sleep_timeout
        if not is_meant and (machine.stopped_at or had_its_time):
            _ask(pool, machine, StartdOp.CANCEL_DRAIN)
