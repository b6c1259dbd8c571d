"""The breaker, which opens when many wakes fail together.

The fault is then a switch or a file server, not the machines. While the breaker is open, no machine
is blamed or powered down for being idle, and wakes start one at a time until one succeeds.
"""

from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import State
from roosterd.core.enums.wakes import BreakerState
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import move, move_breaker
from roosterd.core.model.machine import Machine
from roosterd.core.model.pool import WakeResult

_MAX_RESULTS = 500
_QUIET = 3600.0


def is_open(pool: PoolState) -> bool:
    return pool.global_state.breaker is BreakerState.OPEN and bool(pool.policy.breaker_failures)


def note_success(pool: PoolState, machine: Machine) -> None:
    """Counts a wake that succeeded, which closes the breaker and ends the excused backoffs."""
    if pool.global_state.breaker is BreakerState.CLOSED:
        _note(pool, machine, failed=False)
        return
    move_breaker(pool, EventReason.WAKE_SUCCEEDED, by=machine.name)
    for excused in pool.in_state(State.BACKOFF):
        if not excused.failures:
            pool.update(excused, retry_at=pool.now)


def close_if_quiet(pool: PoolState) -> None:
    """Closes the breaker if nothing has been woken for a long time.

    With nothing to wake, no success can close it, and it would keep all idle machines on.
    """
    state = pool.global_state
    if state.breaker is BreakerState.CLOSED or pool.count(State.WAKING) or pool.count(State.QUEUED):
        return
    last_start = max((start.at for start in state.starts), default=0.0)
    if pool.now - max(state.breaker_since, last_start) > _QUIET:
        move_breaker(pool, EventReason.NOTHING_TO_WAKE)
        for machine in pool.in_state(State.ASLEEP, State.BACKOFF, State.MISSING):
            if not machine.failures:  # The fault may still be there, and must open it again.
                pool.update(machine, seen_failing=False)


def note_failure(pool: PoolState, machine: Machine) -> None:
    """Counts a failed wake, and opens the breaker if there are enough.

    Only a machine's first failure counts, so the same few dead ones never open the breaker.
    """
    if is_open(pool) or machine.seen_failing:
        return
    policy = pool.policy
    results = _note(pool, machine, failed=True)
    failed = [result.machine for result in results if result.failed]
    enough = max(policy.breaker_failures, policy.breaker_share * len(results))
    if policy.breaker_failures and len(failed) >= enough:
        move_breaker(pool, EventReason.MANY_FAILURES, failed=len(failed), of=len(results))
        for name in failed:
            blamed = pool.machines.get(name)
            if blamed and blamed.failures:
                _pardon(pool, blamed)


def _note(pool: PoolState, machine: Machine, failed: bool) -> tuple[WakeResult, ...]:
    """Keeps the machine's result in place of its last one, and returns all recent results."""
    since = pool.now - 2 * pool.rules(machine).timeout
    recent = [
        result
        for result in pool.global_state.results
        if result.at > since and result.machine != machine.name
    ]
    results = (*recent[-_MAX_RESULTS:], WakeResult(pool.now, machine.name, failed))
    pool.update_global(results=results)
    return results


def _pardon(pool: PoolState, machine: Machine) -> None:
    why = EventReason.BREAKER_OPEN
    if machine.state is State.QUARANTINED:
        retry_at = pool.now + pool.rules(machine).backoff
        move(pool, machine, EventKind.PARDONED, State.BACKOFF, why, failures=0, retry_at=retry_at)
    else:
        machine = pool.update(machine, failures=0)
        pool.record(EventKind.PARDONED, machine, why)
