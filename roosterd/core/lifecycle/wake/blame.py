"""Counts a failed wake against its machine, which then rests, and in the end is quarantined."""

from typing import Any

from roosterd.core.enums.events import CounterName, EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.wakes import Diagnosis, WakeOutcome
from roosterd.core.lifecycle import daily_totals
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import move
from roosterd.core.lifecycle.wake import breaker
from roosterd.core.model.machine import Machine
from roosterd.core.model.wake import Wake

_MAX_DOUBLINGS = 10


def count_failure(
    pool: PoolState, machine: Machine, wake: Wake, diagnosis: Diagnosis, *, is_conclusive: bool
) -> dict[str, Any]:
    """Counts a failed wake, and returns the detail of its event.

    The machine is blamed only if the failure is conclusive, and the breaker is not open after it.
    """
    if is_conclusive:
        breaker.note_failure(pool, machine)
        pool.update(machine, seen_failing=True)
    is_blamed = is_conclusive and not breaker.is_open(pool)
    outcome = WakeOutcome.FAILED if is_blamed else WakeOutcome.EXCUSED
    pool.increment(CounterName.WAKES, wake.method or "none", outcome)
    pool.increment(CounterName.FAILURES, diagnosis)
    if not wake.called_off:
        daily_totals.note_failure(pool, machine, wake)
        pool.update(machine, failed_wakes=max(machine.failed_wakes, machine.failures) + 1)
    failures = pool.machines[machine.name].failures  # The breaker may just have pardoned it.
    if is_blamed:
        failures += 1
    pool.update(
        machine, failures=failures, unused_count=machine.unused_count + 1, diagnosis=diagnosis
    )
    return {"method": wake.method, "blamed": is_blamed, "failures": failures}


def end_of_backoff(pool: PoolState, machine: Machine) -> float:
    """Returns when a backoff that begins now ends. It doubles with each failure in a row."""
    doublings = min(max(0, machine.failures - 1), _MAX_DOUBLINGS)
    return pool.now + pool.rules(machine).backoff * 2.0**doublings


def next_trial(pool: PoolState, machine: Machine) -> float:
    """Returns when a machine that is quarantined now gets a trial wake, or 0 for never."""
    trial_after = pool.rules(machine).trial_after
    return pool.now + trial_after if trial_after else 0.0


def quarantine_if_due(pool: PoolState, machine: Machine) -> Machine:
    if machine.state is not State.BACKOFF or machine.failures < pool.rules(machine).max_failures:
        return machine
    return move(
        pool,
        machine,
        EventKind.QUARANTINED,
        State.QUARANTINED,
        machine.diagnosis or "",
        {"failures": machine.failures},
        retry_at=next_trial(pool, machine),
    )
