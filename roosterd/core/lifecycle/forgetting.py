"""Forgets the machines that are long gone, or whose ads are to be left alone."""

from typing import Any

from roosterd.core.collector_view import CollectorView
from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import State
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine


def note_ignored_ads(pool: PoolState, view: CollectorView) -> None:
    """Notes the names whose only ads are left alone, and forgets such machines unless held."""
    if not view.whole:
        for name in pool.ignored.keys() & view.asked:
            pool.ignored[name] = False  # A mark that was just removed is not to be removed again.
        return
    pool.ignored = {
        name: is_marked for name, is_marked in view.ignored.items() if name not in view.machines
    }
    for name in pool.ignored.keys() & pool.machines.keys():
        if not pool.machines[name].holds:
            forget(pool, pool.machines[name], EventReason.IGNORED)


def forget_the_long_gone(pool: PoolState) -> None:
    """Forgets the machines that have been down for pool.forget_after, and have no ad."""
    if after := pool.policy.forget_after:
        for machine in pool.in_state(State.MISSING, State.ASLEEP, State.QUARANTINED):
            # A sleeper's `since` is of no use here, because every trial wake renews it.
            if machine.hold or pool.now - (machine.slept_at or machine.since) <= after:
                continue
            if machine.name not in pool.statuses:
                forget(pool, machine, EventReason.LONG_GONE)
            elif machine.lost_its_ad:  # roosterd's own copy of the ad has to go first.
                pool.update(machine, retired_by=machine.retired_by or EventReason.LONG_GONE.value)


def forget_the_retired(pool: PoolState, queried_at: float) -> None:
    """Drops the times that kept earlier queries from bringing retired machines back."""
    for name in pool.polled_at.keys() - pool.machines.keys():
        if pool.polled_at[name] < queried_at:
            del pool.polled_at[name]


def forget(pool: PoolState, machine: Machine, reason: EventReason, **detail: Any) -> None:
    pool.record(EventKind.FORGOTTEN, machine, reason, **detail)
    pool.remove(machine.name)
