"""When many wakes fail together, the fault is a switch or a file server, not the machines."""

from roosterd.core.enums import EventKind, State
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import move
from roosterd.core.model import Machine, WakeResult

_MOST_RESULTS = 500
_QUIET = 3600.0


def is_open(pool: PoolState) -> bool:
    return bool(pool.global_state.breaker_opened_at and pool.policy.breaker_failures)


def note_success(pool: PoolState, machine: Machine) -> None:
    if not pool.global_state.breaker_opened_at:
        _note(pool, machine, failed=False)
        return
    pool.update_global(breaker_opened_at=0.0, results=())
    pool.record(EventKind.BREAKER_CLOSED, reason="wake_succeeded", by=machine.name)
    for excused in pool.in_state(State.BACKOFF):
        if not excused.failures:
            pool.update(excused, retry_at=pool.now)
    pool.wants_plan = True


def lapse(pool: PoolState) -> None:
    """With nothing left to wake no success can close it, and it would bar power-downs for ever."""
    global_state = pool.global_state
    if not global_state.breaker_opened_at or pool.count(State.WAKING) or pool.count(State.QUEUED):
        return
    if (
        pool.now
        - max([global_state.breaker_opened_at, *(start.at for start in global_state.starts)])
        > _QUIET
    ):
        pool.update_global(breaker_opened_at=0.0)
        pool.record(EventKind.BREAKER_CLOSED, reason="nothing_to_wake")
        for machine in pool.in_state(State.ASLEEP, State.BACKOFF, State.MISSING):
            if not machine.failures:  # the fault may still be there, and must trip it again
                pool.update(machine, seen_failing=False)


def note_failure(pool: PoolState, machine: Machine) -> None:
    """Only a machine's first failure is news: the same few dead ones can never trip it."""
    if is_open(pool) or machine.seen_failing:
        return
    results = _note(pool, machine, failed=True)
    failed = [result.machine for result in results if result.failed]
    policy = pool.policy
    if len(failed) >= policy.breaker_failures > 0 and (
        len(failed) >= policy.breaker_share * len(results)
    ):
        pool.update_global(breaker_opened_at=pool.now, results=())
        pool.record(
            EventKind.BREAKER_OPENED, reason="many_failures", failed=len(failed), of=len(results)
        )
        for name in failed:
            if (blamed := pool.machines.get(name)) and blamed.failures:
                _pardon(pool, blamed)


def _note(pool: PoolState, machine: Machine, failed: bool) -> tuple[WakeResult, ...]:
    since = pool.now - 2 * pool.rules(machine).timeout
    recent = [r for r in pool.global_state.results if r.at > since and r.machine != machine.name]
    results = (*recent[-_MOST_RESULTS:], WakeResult(pool.now, machine.name, failed))
    pool.update_global(results=results)
    return results


def _pardon(pool: PoolState, machine: Machine) -> None:
    if machine.state is State.QUARANTINED:
        retry_at = pool.now + pool.rules(machine).backoff
        why = "breaker_open"
        move(pool, machine, EventKind.PARDONED, State.BACKOFF, why, failures=0, retry_at=retry_at)
    else:
        pool.record(EventKind.PARDONED, pool.update(machine, failures=0), "breaker_open")
