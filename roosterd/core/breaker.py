"""When many wakes fail together, the fault is a switch or a file server, not the machines."""

from roosterd.core.ledger import Ledger
from roosterd.core.lifecycle import move
from roosterd.core.model import Machine, Result
from roosterd.core.terms import EventKind, State

_MOST_RESULTS = 500
_QUIET = 3600.0


def is_open(ledger: Ledger) -> bool:
    return bool(ledger.farm.breaker_opened_at and ledger.policy.breaker_failures)


def note_success(ledger: Ledger, machine: Machine) -> None:
    if not ledger.farm.breaker_opened_at:
        _note(ledger, machine, failed=False)
        return
    ledger.update_farm(breaker_opened_at=0.0, results=())
    ledger.record(EventKind.BREAKER_CLOSED, reason="wake_succeeded", by=machine.name)
    for excused in ledger.in_state(State.BACKOFF):
        if not excused.failures:
            ledger.update(excused, retry_at=ledger.now)
    ledger.wants_plan = True


def lapse(ledger: Ledger) -> None:
    """With nothing left to wake no success can close it, and it would bar power-downs for ever."""
    farm = ledger.farm
    if not farm.breaker_opened_at or ledger.count(State.WAKING) or ledger.count(State.QUEUED):
        return
    if ledger.now - max([farm.breaker_opened_at, *(start.at for start in farm.starts)]) > _QUIET:
        ledger.update_farm(breaker_opened_at=0.0)
        ledger.record(EventKind.BREAKER_CLOSED, reason="nothing_to_wake")
        for machine in ledger.in_state(State.ASLEEP, State.BACKOFF, State.MISSING):
            if not machine.failures:  # the fault may still be there, and must trip it again
                ledger.update(machine, seen_failing=False)


def note_failure(ledger: Ledger, machine: Machine) -> None:
    """Only a machine's first failure is news: the same few dead ones can never trip it."""
    if is_open(ledger) or machine.seen_failing:
        return
    results = _note(ledger, machine, failed=True)
    failed = [result.machine for result in results if result.failed]
    policy = ledger.policy
    if len(failed) >= policy.breaker_failures > 0 and (
        len(failed) >= policy.breaker_share * len(results)
    ):
        ledger.update_farm(breaker_opened_at=ledger.now, results=())
        ledger.record(
            EventKind.BREAKER_OPENED, reason="many_failures", failed=len(failed), of=len(results)
        )
        for name in failed:
            if (blamed := ledger.machines.get(name)) and blamed.failures:
                _pardon(ledger, blamed)


def _note(ledger: Ledger, machine: Machine, failed: bool) -> tuple[Result, ...]:
    since = ledger.now - 2 * ledger.rules(machine).timeout
    recent = [r for r in ledger.farm.results if r.at > since and r.machine != machine.name]
    results = (*recent[-_MOST_RESULTS:], Result(ledger.now, machine.name, failed))
    ledger.update_farm(results=results)
    return results


def _pardon(ledger: Ledger, machine: Machine) -> None:
    if machine.state is State.QUARANTINED:
        retry_at = ledger.now + ledger.rules(machine).backoff
        why = "breaker_open"
        move(ledger, machine, EventKind.PARDONED, State.BACKOFF, why, failures=0, retry_at=retry_at)
    else:
        ledger.record(EventKind.PARDONED, ledger.update(machine, failures=0), "breaker_open")
