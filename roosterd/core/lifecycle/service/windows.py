"""Says what the windows ask for now: those of the settings, and those made by command."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from roosterd.core.enums.service import WindowKind
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake import like_machines
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import Hold, Window
from roosterd.core.setting_declaration import DAY

_RECKON_LEAD_EVERY = 60.0


def not_over(pool: PoolState, at: float | None = None) -> list[Window]:
    """Returns each window that is in force or still to come. One that recurs is there once."""
    now = pool.now if at is None else at
    declared = [
        replace(entry.window, start=span.start, end=span.end)
        for entry in pool.policy.calendar
        if (span := entry.first_ending_after(now))
    ]
    return declared + by_command(pool, now)


def by_command(pool: PoolState, at: float) -> list[Window]:
    """Returns the outages and caps that commands have made, and that are not over."""
    return [window for window in pool.global_state.windows if not window.is_over(at)]


def in_force(pool: PoolState) -> list[Window]:
    return [window for window in not_over(pool) if window.start <= pool.now]


def machines_of(pool: PoolState, window: Window) -> Iterator[Machine]:
    if window.file and window.machines is not None:
        return filter(None, map(pool.machines.get, sorted(window.machines)))
    return (machine for machine in pool.machines.values() if window.covers(machine.name))


def holds_from(pool: PoolState, window: Window) -> float:
    """Machines that are woken for a window must take no job in the minutes before it."""
    return min(window.start - window.drain_before, wakes_from(pool, window))


def wakes_from(pool: PoolState, window: Window) -> float:
    """The lead never shrinks, or a window that has begun to wake machines could stop again."""
    if not window.keep_on or not 0 < window.start - pool.now < DAY:
        return window.start
    key = window.name, window.start
    if pool.due(key, _RECKON_LEAD_EVERY):
        lead = max(pool.leads.get(key, 0.0), _time_to_wake(pool, window))
        pool.leads = {k: v for k, v in pool.leads.items() if k[1] > pool.now} | {key: lead}
    return window.start - pool.leads.get(key, 0.0)


def _time_to_wake(pool: PoolState, window: Window) -> float:
    """All waves but the last take a usual boot, and the last may take its whole timeout."""
    if not (machines := list(machines_of(pool, window))):
        return 0.0
    policy, rules = pool.policy, [pool.rules(machine) for machine in machines]
    boot = max(like_machines.time_to_ready(pool, machine) for machine in machines)
    sizes = Counter((each.group, each.max_booting, each.max_unhibernate) for each in rules)
    sizes["", policy.max_booting, policy.max_unhibernate] = len(machines)
    queueing = (
        (math.ceil(size / most) - 1) * seconds
        for (_, at_once, in_interval), size in sizes.items()
        for most, seconds in ((at_once, boot + policy.tick), (in_interval, abs(policy.interval)))
        if most
    )
    return max(queueing, default=0.0) + max(each.timeout for each in rules)


def time_to_power_down(pool: PoolState) -> float:
    """A shutdown that fails leaves time for a second one."""
    return 2 * pool.policy.sleep_timeout


def powers_down_from(pool: PoolState, outage: Window) -> float:
    return outage.start - time_to_power_down(pool)


def evicts_from(pool: PoolState, window: Window) -> float:
    if window.kind is not WindowKind.OUTAGE:
        return window.start
    return min(powers_down_from(pool, window), window.start - window.evict_before)


def holds_due(pool: PoolState) -> list[tuple[Window, Hold]]:
    due = (w for w in not_over(pool) if w.no_jobs and holds_from(pool, w) <= pool.now)
    return [(window, _hold(pool, window)) for window in due]


def _hold(pool: PoolState, window: Window) -> Hold:
    return Hold(
        window.name,
        window.by or ("" if window.kind is WindowKind.HOLD else "the calendar"),
        window.start - window.drain_before,
        window.end,
        window.file,
        evict_at=evicts_from(pool, window) if window.evict else 0.0,
        source=None if window.kind is WindowKind.HOLD else window.kind,
    )


def to_be_off(pool: PoolState) -> dict[str, Window]:
    """Returns the machines that must be off, each with its outage.

    A machine that came up after the start evidently has power, and someone wants it on.
    """
    return {
        machine.name: window
        for window in not_over(pool)
        if window.kind is WindowKind.OUTAGE and powers_down_from(pool, window) <= pool.now
        for machine in machines_of(pool, window)
        if machine.slept_at or machine.since < window.start
    }


def kept_on(pool: PoolState) -> dict[str, Window]:
    """Returns the machines that windows keep on, each with the window that ends last."""
    begun = [w for w in not_over(pool) if w.keep_on and wakes_from(pool, w) <= pool.now]
    return {
        machine.name: window
        for window in sorted(begun, key=lambda window: window.end)
        for machine in machines_of(pool, window)
        if not machine.is_held_by_hand
    }


def spares(pool: PoolState) -> tuple[dict[str, int], dict[str, str]]:
    """Returns the spares of each set of machines, and the set of those that a window covers.

    Any other machine's set is its group. Of two windows, the later one in the settings wins.
    """
    counts = {rules.group: rules.spares for rules in pool.policy.rules.values() if rules.spares}
    sets: dict[str, str] = {}
    for window in in_force(pool):
        if window.spares is not None:
            counts[key := f"window:{window.name}"] = window.spares
            sets |= {machine.name: key for machine in machines_of(pool, window)}
    return counts, sets
