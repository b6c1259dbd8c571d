"""Ends the wakes that do not succeed: the timeout, a power cycle, backoff and quarantine."""

import math

from roosterd.core.actions import PowerRequest
from roosterd.core.enums import (
    CounterName,
    Diagnosis,
    EventKind,
    EventReason,
    PowerOp,
    PowerState,
    State,
    WakeOutcome,
)
from roosterd.core.lifecycle import breaker, daily_totals, like_machines, outages, wrong_device
from roosterd.core.lifecycle.observe import had_outage, in_collector_warmup, is_live
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import at_rest, move
from roosterd.core.model import Machine, Wake

_TIME_TO_POWER_ON = 60.0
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
        elif not wake.overdue and is_late(pool, machine, wake):
            machine = pool.update_wake(machine, overdue=True)
            off = wake.power is PowerState.OFF
            why = Diagnosis.STILL_OFF if off else EventReason.SLOWER_THAN_USUAL
            usual = round(like_machines.usual_boot(pool, machine), 1)
            pool.record(EventKind.OVERDUE, machine, why, usual=usual)
            daily_totals.note_lateness(pool, wake)


def is_late(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    waited = pool.polled_at.get(machine.name, 0.0) - wake.method_since
    if wake.unseen or is_live(pool, machine.name):
        return False
    if wake.power is PowerState.OFF and len(wake.methods) == 1 and waited > _TIME_TO_POWER_ON:
        return True
    return waited > late_after(pool, machine)


def late_after(pool: PoolState, machine: Machine) -> float:
    return 1.5 * (like_machines.usual_boot(pool, machine) or math.inf) + 30


def _diagnose(wake: Wake) -> Diagnosis:
    if wake.power is PowerState.ON:
        return Diagnosis.NO_STARTD
    return wake.diagnosis or (Diagnosis.STILL_OFF if wake.power else Diagnosis.NO_ANSWER)


def fail(pool: PoolState, machine: Machine, diagnosis: Diagnosis) -> None:
    wake, rules, now = machine.wake, pool.rules(machine), pool.now
    assert wake
    unseen = wake.unseen or had_outage(pool, now)
    is_excused = unseen or wake.called_off or outages.may_lack_power(pool, machine)
    conclusive = not (is_excused or is_live(pool, machine.name))
    if conclusive:
        breaker.note_failure(pool, machine)
        like_machines.note_wake(pool, machine, failed=True)
        pool.update(machine, seen_failing=True)
    blamed = conclusive and not breaker.is_open(pool)
    failures = pool.machines[machine.name].failures + blamed
    to, retry_at = State.BACKOFF, now + rules.backoff * 2 ** min(max(0, failures - 1), 10)
    if wake.origin is State.QUARANTINED:
        to, retry_at = State.QUARANTINED, rules.trial_after and now + rules.trial_after
    elif not machine.slept_at and not rules.wake_missing:
        to, retry_at = State.MISSING, 0.0
    outcome = WakeOutcome.FAILED if blamed else WakeOutcome.EXCUSED
    pool.increment(CounterName.WAKES, wake.method or "none", outcome)
    pool.increment(CounterName.FAILURES, diagnosis)
    if not wake.called_off:
        daily_totals.note_failure(pool, machine, wake)
        pool.update(machine, failed_wakes=max(machine.failed_wakes, machine.failures) + 1)
    detail = {"method": wake.method, "blamed": blamed, "failures": failures}
    changes = {"failures": failures, "unused_count": machine.unused_count + 1, "retry_at": retry_at}
    machine = move(
        pool,
        machine,
        EventKind.FAILED,
        to,
        diagnosis,
        detail,
        wake=None,
        diagnosis=diagnosis,
        holds=machine.holds_without_then_off,
        **changes,
    )
    machine = wrong_device.note_ignored(pool, machine)
    if to is State.BACKOFF and blamed and failures >= rules.max_failures:
        retry_at = rules.trial_after and now + rules.trial_after
        to, detail = State.QUARANTINED, {"failures": failures}
        machine = move(
            pool, machine, EventKind.QUARANTINED, to, diagnosis, detail, retry_at=retry_at
        )
    wanted_off = to is State.QUARANTINED and rules.off_on_quarantine and wake.power is PowerState.ON
    if wanted_off and _may_cut(pool, machine, wake):
        _cut(pool, machine, wake)


def _may_cut(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    """Power may be cut only if the machine slept empty and the pool was watched all along."""
    watched = not wake.unseen and not in_collector_warmup(pool) and not is_live(pool, machine.name)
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
