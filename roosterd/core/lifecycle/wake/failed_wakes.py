"""Ends the wakes that do not succeed: the timeout, a power cycle, backoff and quarantine."""

import math

from roosterd.core.actions import PowerRequest
from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import PowerOp, PowerState
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.lifecycle import collector_gaps, daily_totals
from roosterd.core.lifecycle.observe import is_live
from roosterd.core.lifecycle.service import outages, wrong_device
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import at_rest, move
from roosterd.core.lifecycle.wake import blame, breaker, like_machines
from roosterd.core.model.machine import Machine
from roosterd.core.model.wake import Wake

_TIME_TO_POWER_ON, _ORDERS_TO_POWER_ON = 60.0, 3
_STAY_OFF = 10.0  # The power stays off for this long in a power cycle.


def settle_overdue(pool: PoolState) -> None:
    """Only a query that began after a wake's deadline can end the wake."""
    for machine in pool.in_state(State.WAKING):
        wake = machine.wake
        assert wake
        if pool.polled_at.get(machine.name, 0.0) >= wake.deadline:
            if _may_cycle(pool, machine, wake):
                _cycle(pool, machine, wake)
            else:
                fail(pool, machine, _diagnose(wake))
        elif _stays_off(pool, machine, wake):
            fail(pool, machine, Diagnosis.STILL_OFF)
        elif not wake.overdue and is_late(pool, machine, wake):
            machine = pool.update_wake(machine, overdue=True)
            off = wake.power is PowerState.OFF
            why = Diagnosis.STILL_OFF if off else EventReason.SLOWER_THAN_USUAL
            usual = round(like_machines.usual_boot(pool, machine), 1)
            pool.record(EventKind.OVERDUE, machine, why, usual=usual)
            daily_totals.note_lateness(pool, wake)


def _stays_off(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    """Says whether the device has said "off" for so long that waiting on would be of no use."""
    was_repeated = wake.attempt >= _ORDERS_TO_POWER_ON and not is_live(pool, machine.name)
    return was_repeated and _is_off_for_long(pool, machine, wake)


def _is_off_for_long(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    waited = pool.polled_at.get(machine.name, 0.0) - wake.method_since
    return wake.power is PowerState.OFF and len(wake.methods) == 1 and waited > _TIME_TO_POWER_ON


def is_late(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    waited = pool.polled_at.get(machine.name, 0.0) - wake.method_since
    if wake.unseen or is_live(pool, machine.name):
        return False
    return _is_off_for_long(pool, machine, wake) or waited > late_after(pool, machine)


def late_after(pool: PoolState, machine: Machine) -> float:
    return like_machines.late_after(like_machines.usual_boot(pool, machine) or math.inf)


def _diagnose(wake: Wake) -> Diagnosis:
    if wake.power is PowerState.ON:
        return Diagnosis.NO_STARTD
    return wake.diagnosis or (Diagnosis.STILL_OFF if wake.power else Diagnosis.NO_ANSWER)


def fail(pool: PoolState, machine: Machine, diagnosis: Diagnosis) -> None:
    wake, rules, now = machine.wake, pool.rules(machine), pool.now
    assert wake
    unseen = wake.unseen or collector_gaps.had_gap(pool, now)
    is_excused = unseen or wake.called_off or outages.may_lack_power(pool, machine)
    is_conclusive = not (is_excused or is_live(pool, machine.name))
    if is_conclusive:
        like_machines.note_wake(pool, machine, failed=True)
    detail = blame.count_failure(pool, machine, wake, diagnosis, is_conclusive)
    machine = pool.machines[machine.name]
    to, retry_at = State.BACKOFF, blame.end_of_backoff(pool, machine)
    if wake.origin is State.QUARANTINED:
        to, retry_at = State.QUARANTINED, blame.next_trial(pool, machine)
    elif not machine.slept_at and not rules.wake_missing:
        to, retry_at = State.MISSING, 0.0
    changes = {"wake": None, "retry_at": retry_at, "holds": machine.holds_without_then_off}
    machine = move(pool, machine, EventKind.FAILED, to, diagnosis, detail, **changes)
    machine = wrong_device.note_ignored(pool, machine)
    if detail["blamed"]:
        machine = blame.quarantine_if_due(pool, machine)
    is_hung = machine.state is State.QUARANTINED and wake.power is PowerState.ON
    if is_hung and rules.off_on_quarantine and _may_cut(pool, machine, wake):
        _cut(pool, machine, wake)


def _may_cut(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    """Power may be cut only if the machine slept empty and the pool was watched all along."""
    watched = (
        not wake.unseen
        and not collector_gaps.awaits_reports(pool)
        and not is_live(pool, machine.name)
    )
    # A young collector may lack the ad of a machine that was switched on by hand, or its schedd's.
    started = pool.global_state.collector_started
    informed = not pool.is_collector_young() or 0 < started < machine.slept_at
    usable = pool.rules(machine).status_method and machine.name not in pool.shared_bmcs
    left_alone = machine.holds or pool.global_state.paused_by or breaker.is_open(pool)
    return (
        watched
        and informed
        and bool(machine.slept_at and usable)
        and not (left_alone or wake.called_off)
    )


def _may_cycle(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    stuck = wake.power is PowerState.ON and not wake.cycled
    return pool.rules(machine).power_cycle and stuck and _may_cut(pool, machine, wake)


def _cycle(pool: PoolState, machine: Machine, wake: Wake) -> None:
    """Cuts the power. The wake's next repeat restores it, so a crash in between is harmless."""
    rules, now = pool.rules(machine), pool.now
    machine = pool.update_wake(
        machine,
        cycled=True,
        overdue=True,
        deadline=now + _STAY_OFF + rules.timeout,
        methods=(rules.status_method,),
        method_since=now,
        next_at=now + _STAY_OFF,
        sent_at=0.0,
        probe_next=False,
        power=None,
    )
    _cut(pool, machine, wake)


def _cut(pool: PoolState, machine: Machine, wake: Wake) -> None:
    if status_method := pool.rules(machine).status_method:
        pool.request(PowerRequest(machine.name, PowerOp.CUT, status_method, wake.id))


def expire_backoffs(pool: PoolState) -> None:
    for machine in pool.in_state(State.BACKOFF):
        if machine.retry_at <= pool.now:
            move(pool, machine, EventKind.BACKOFF_ENDED, at_rest(machine), retry_at=0.0)
