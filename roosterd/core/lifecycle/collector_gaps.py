"""Keeps roosterd from trusting a collector that was silent for a while, or has restarted."""

from roosterd.core.collector_view import CollectorView
from roosterd.core.enums.machines import State
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.wake import Wake

_MAX_POLL_GAP = 15.0  # A longer time with no answer from the collector is a gap.
_TIME_TO_ASK = 30.0  # A wake waits so long for the answers of machines that have not reported.


def expect_reports(pool: PoolState) -> None:
    """Takes the collector's view to be partial until every machine has had time to report."""
    pool.unreported = {machine.name for machine in pool.in_state(State.UP)}
    pool.update_global(reports_due=pool.now + pool.policy.settle)
    _excuse_wakes(pool)


def awaits_reports(pool: PoolState) -> bool:
    """Says whether some machine that was up has yet to report, and still has time to."""
    return bool(pool.unreported) and pool.now < pool.global_state.reports_due


def wake_waits_until(pool: PoolState, wake: Wake) -> float:
    """Returns until when a wake waits for machines that the collector has yet to hear from.

    Only one that answers, and has room, is worth waiting for. After a power cut none answers.
    """
    until = 0.0
    if not awaits_reports(pool):
        return until
    for name in pool.unreported:
        inspection = pool.last_inspection(name)
        if inspection is None:
            until = wake.queued_at + _TIME_TO_ASK
        elif any(answer.has_room for answer in inspection.answers):
            return pool.global_state.reports_due
    return min(until, pool.global_state.reports_due)


def is_awaited(pool: PoolState, name: str) -> bool:
    """Says whether the machine may lack an ad only because the collector has restarted."""
    return name in pool.unreported and awaits_reports(pool)


def had_gap(pool: PoolState, at: float) -> bool:
    """Says whether, with a wake under way, the collector last answered too long before `at`."""
    return at - pool.global_state.looked_at > max(_MAX_POLL_GAP, 5 * pool.policy.tick)


def notice(pool: PoolState, view: CollectorView) -> None:
    """Finds a restart or a gap by the collector's newest answer."""
    known_start = pool.global_state.collector_started
    if view.at < pool.looked_at:
        return
    if view.collector_started != known_start:
        if known_start:
            expect_reports(pool)
        pool.update_global(collector_started=view.collector_started)
    if pool.count(State.WAKING):
        if had_gap(pool, view.at):
            _excuse_wakes(pool)
        pool.update_global(looked_at=view.at)
    pool.looked_at = view.at


def _excuse_wakes(pool: PoolState) -> None:
    """Keeps the wakes under way from being timed, or blamed on their machines."""
    for machine in pool.in_state(State.WAKING):
        pool.update_wake(machine, unseen=True)
