"""Ends the wakes that do not succeed: the timeout, a power cycle, backoff and quarantine.

Only this module cuts a machine's power unasked. All of this must be true first:

1. The settings ask for it: `power_cycle` at a wake's deadline, once, or `off_on_quarantine` when a
   failed wake leaves the machine in quarantine.
2. The device has said that the machine has power, yet it has not joined the pool.
3. Nothing in `_may_cut` speaks against it.
4. As the order is about to leave, an inspection finds the machine gone (`emptiness.why_not_gone`),
   it has no hold, and the wake or the quarantine still stands (`reconcile.confirm_request`).
"""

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

# A wake fails early if its device still says "off" after this time, and so many orders.
_TIME_TO_POWER_ON = 60.0
_ORDERS_TO_POWER_ON = 3
STAY_OFF = 10.0  # The power stays off for this long in a power cycle.


def settle_overdue(pool: PoolState) -> None:
    """Fails or cycles the wakes that are past their deadline, and notes those that are late.

    Only a query that began after a wake's deadline can end the wake.
    """
    for machine in pool.in_state(State.WAKING):
        wake = machine.wake
        assert wake
        if pool.last_polled(machine.name) >= wake.deadline:
            if _may_cycle(pool, machine, wake):
                _cycle(pool, machine, wake)
            else:
                fail(pool, machine, _diagnose(wake))
        elif _stays_off(pool, machine, wake):
            fail(pool, machine, Diagnosis.STILL_OFF)
        elif not wake.overdue and is_late(pool, machine, wake):
            _note_overdue(pool, machine, wake)


def _note_overdue(pool: PoolState, machine: Machine, wake: Wake) -> None:
    machine = pool.update_wake(machine, overdue=True)
    why = Diagnosis.STILL_OFF if wake.power is PowerState.OFF else EventReason.SLOWER_THAN_USUAL
    usual = round(like_machines.usual_boot(pool, machine), 1)
    pool.record(EventKind.OVERDUE, machine, why, usual=usual)
    daily_totals.note_lateness(pool, wake)


def _stays_off(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    """Says whether the device has said "off" for so long that waiting on would be of no use."""
    was_repeated = wake.attempt >= _ORDERS_TO_POWER_ON and not is_live(pool, machine.name)
    return was_repeated and _is_off_for_long(pool, machine, wake)


def _is_off_for_long(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    waited = pool.last_polled(machine.name) - wake.method_since
    return wake.power is PowerState.OFF and len(wake.methods) == 1 and waited > _TIME_TO_POWER_ON


def is_late(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    """Says whether the wake's present method has taken longer than this machine should need."""
    waited = pool.last_polled(machine.name) - wake.method_since
    if wake.unseen or is_live(pool, machine.name):
        return False
    return _is_off_for_long(pool, machine, wake) or waited > late_after(pool, machine)


def late_after(pool: PoolState, machine: Machine) -> float:
    """Returns the seconds after which a boot is late. With no known boot time, it never is."""
    return like_machines.late_after(like_machines.usual_boot(pool, machine) or math.inf)


def _diagnose(wake: Wake) -> Diagnosis:
    if wake.power is PowerState.ON:
        return Diagnosis.NO_STARTD
    if wake.diagnosis:
        return wake.diagnosis
    return Diagnosis.STILL_OFF if wake.power is PowerState.OFF else Diagnosis.NO_ANSWER


def fail(pool: PoolState, machine: Machine, diagnosis: Diagnosis) -> None:
    """Ends the machine's wake as failed, and takes it to its backoff or its quarantine."""
    wake = machine.wake
    assert wake
    rules = pool.rules(machine)
    is_conclusive = not _is_excused(pool, machine, wake)
    if is_conclusive:
        like_machines.note_wake(pool, machine, failed=True)
    detail = blame.count_failure(pool, machine, wake, diagnosis, is_conclusive=is_conclusive)
    machine = pool.machines[machine.name]
    to, retry_at = _rest_after_failure(pool, machine, wake)
    machine = move(
        pool,
        machine,
        EventKind.FAILED,
        to,
        diagnosis,
        detail,
        wake=None,
        retry_at=retry_at,
        holds=machine.holds_without_then_off,
    )
    machine = wrong_device.note_ignored(pool, machine)
    if detail["blamed"]:
        machine = blame.quarantine_if_due(pool, machine)
    is_hung = machine.state is State.QUARANTINED and wake.power is PowerState.ON
    if is_hung and rules.off_on_quarantine and _may_cut(pool, machine, wake):
        _cut(pool, machine, wake)


def _is_excused(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    """Says whether the failure may be no fault of the machine's."""
    was_unseen = wake.unseen or collector_gaps.had_gap(pool, pool.now)
    if was_unseen or wake.called_off:
        return True
    return outages.may_lack_power(pool, machine) or is_live(pool, machine.name)


def _rest_after_failure(pool: PoolState, machine: Machine, wake: Wake) -> tuple[State, float]:
    """Returns the state that a failed wake leads to, and when the machine is tried again."""
    if wake.origin is State.QUARANTINED:
        return State.QUARANTINED, blame.next_trial(pool, machine)
    if not machine.slept_at and not pool.rules(machine).wake_missing:
        return State.MISSING, 0.0
    return State.BACKOFF, blame.end_of_backoff(pool, machine)


def _may_cut(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    """Says whether the records allow a cut of the power of a machine that has not joined."""
    # A machine that vanished without going to sleep may still have had jobs.
    if not machine.slept_at or is_live(pool, machine.name):
        return False
    # The machine may have joined, and taken a job, while roosterd could not see the pool.
    if wake.unseen or collector_gaps.awaits_reports(pool):
        return False
    # A young collector may lack the ad of a machine that was switched on by hand, or its schedd's.
    saw_it_go_to_sleep = 0 < pool.global_state.collector_started < machine.slept_at
    if pool.is_collector_young() and not saw_it_go_to_sleep:
        return False
    if not pool.rules(machine).status_method or machine.name in pool.shared_bmcs:
        return False
    if machine.holds or wake.called_off:
        return False
    return not pool.global_state.paused_by and not breaker.is_open(pool)


def _may_cycle(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    stuck = wake.power is PowerState.ON and not wake.cycled
    return pool.rules(machine).power_cycle and stuck and _may_cut(pool, machine, wake)


def _cycle(pool: PoolState, machine: Machine, wake: Wake) -> None:
    """Cuts the power. The wake's next repeat restores it, so a crash in between is harmless."""
    rules = pool.rules(machine)
    now = pool.now
    machine = pool.update_wake(
        machine,
        cycled=True,
        overdue=True,
        deadline=now + STAY_OFF + rules.timeout,
        methods=(rules.status_method,),
        method_since=now,
        next_at=now + STAY_OFF,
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
