"""Says what the windows ask for now: those of the settings, and those made by command.

A window acts before its start, so that all is ready by then. The `..._from` functions say when it
begins to hold, to wake, to evict and to power down.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from roosterd.core.enums.machines import State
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
    declared = []
    for entry in pool.policy.calendar:
        if span := entry.first_ending_after(now):
            declared.append(replace(entry.window, start=span.start, end=span.end))
    return declared + by_command(pool, now)


def by_command(pool: PoolState, at: float) -> list[Window]:
    """Returns the outages and caps that commands have made, and that are not over."""
    return [window for window in pool.global_state.windows if not window.is_over(at)]


def in_force(pool: PoolState) -> list[Window]:
    return [window for window in not_over(pool) if window.start <= pool.now]


def machines_of(pool: PoolState, window: Window) -> Iterator[Machine]:
    """Yields the known machines that the window covers."""
    if window.file and window.machines is not None:
        return filter(None, map(pool.machines.get, sorted(window.machines)))
    return (machine for machine in pool.machines.values() if window.covers(machine.name))


def holds_from(pool: PoolState, window: Window) -> float:
    """Returns when the window's holds begin.

    Machines that are woken for a window must take no job in the minutes before it.
    """
    return min(window.start - window.drain_before, wakes_from(pool, window))


def wakes_from(pool: PoolState, window: Window) -> float:
    """Returns when the window begins to wake its machines, so that all are up at its start."""
    if not _has_a_lead(pool, window):
        return window.start
    lead = pool.leads.get((window.name, window.start))
    if lead is None:
        lead = _time_to_wake(pool, window)
    return window.start - lead


def update_leads(pool: PoolState) -> None:
    """Reckons anew how long before its start each coming window has to wake its machines.

    A lead never shrinks, or a window that has begun to wake machines could stop again.
    """
    pool.leads = {
        (name, start): lead for (name, start), lead in pool.leads.items() if start > pool.now
    }
    for window in not_over(pool):
        key = window.name, window.start
        if _has_a_lead(pool, window) and pool.take_if_due(key, _RECKON_LEAD_EVERY):
            pool.leads[key] = max(pool.leads.get(key, 0.0), _time_to_wake(pool, window))


def _has_a_lead(pool: PoolState, window: Window) -> bool:
    return window.keep_on and 0 < window.start - pool.now < DAY


def _time_to_wake(pool: PoolState, window: Window) -> float:
    """Returns how long it takes to wake all the window's machines within the limits.

    All waves but the last take a usual boot, and the last may take its whole timeout.
    """
    machines = list(machines_of(pool, window))
    if not machines:
        return 0.0
    policy = pool.policy
    all_rules = [pool.rules(machine) for machine in machines]
    boot = max(like_machines.time_to_ready(pool, machine) for machine in machines)
    # Each group's limits bind its own machines, and those of the pool bind them all.
    sizes = Counter((rules.group, rules.max_booting, rules.max_unhibernate) for rules in all_rules)
    sizes["", policy.max_booting, policy.max_unhibernate] = len(machines)
    queueing = max(
        max(
            _waves_before_the_last(size, max_booting) * (boot + policy.tick),
            _waves_before_the_last(size, max_unhibernate) * abs(policy.interval),
        )
        for (_, max_booting, max_unhibernate), size in sizes.items()
    )
    return queueing + max(rules.timeout for rules in all_rules)


def _waves_before_the_last(machines: int, limit: int) -> int:
    return math.ceil(machines / limit) - 1 if limit else 0


def time_to_power_down(pool: PoolState) -> float:
    """Returns the time of two power-downs, so that one that fails can be tried again."""
    return 2 * pool.policy.sleep_timeout


def powers_down_from(pool: PoolState, outage: Window) -> float:
    return outage.start - time_to_power_down(pool)


def evicts_from(pool: PoolState, window: Window) -> float:
    if window.kind is not WindowKind.OUTAGE:
        return window.start
    return min(powers_down_from(pool, window), window.start - window.evict_before)


def holds_due(pool: PoolState) -> list[tuple[Window, Hold]]:
    """Returns each window that calls for a hold now, with that hold."""
    return [
        (window, _hold(pool, window))
        for window in not_over(pool)
        if window.no_jobs and holds_from(pool, window) <= pool.now
    ]


def _hold(pool: PoolState, window: Window) -> Hold:
    is_by_hand = window.kind is WindowKind.HOLD  # A [[hold]] counts like one made by command.
    default_author = "" if is_by_hand else "the calendar"
    return Hold(
        reason=window.name,
        by=window.by or default_author,
        since=window.start - window.drain_before,
        until=window.end,
        file=window.file,
        evict_at=evicts_from(pool, window) if window.evict else 0.0,
        source=None if is_by_hand else window.kind,
    )


def to_be_off(pool: PoolState) -> dict[str, Window]:
    """Returns the machines that must be off, each with its outage."""
    outages = {}
    for window in not_over(pool):
        if window.kind is not WindowKind.OUTAGE or powers_down_from(pool, window) > pool.now:
            continue
        for machine in machines_of(pool, window):
            # A machine that came up after the start evidently has power, and someone wants it on.
            if machine.slept_at or machine.since < window.start:
                outages[machine.name] = window
    return outages


def kept_on(pool: PoolState) -> dict[str, Window]:
    """Returns the machines that windows keep on, each with the window that ends last.

    A `roosterd wake --for` is a window for one machine. It also keeps a held machine on, but does
    not wake it again, since someone may have shut it down to work in it.
    """
    keepers = {}
    for window in sorted(not_over(pool), key=lambda window: window.end):
        if not window.keep_on or wakes_from(pool, window) > pool.now:
            continue
        for machine in machines_of(pool, window):
            if not machine.is_held_by_hand:
                keepers[machine.name] = window
    for machine in pool.pending():
        order = machine.keep_on
        if not order or order.until <= pool.now:
            continue
        is_outlasted = machine.name in keepers and keepers[machine.name].end >= order.until
        if not is_outlasted and (machine.state is State.UP or not machine.is_held_by_hand):
            name = f"{order.by}'s `wake --for`"
            keepers[machine.name] = Window(WindowKind.WINDOW, name, end=order.until, keep_on=True)
    return keepers


def spares(pool: PoolState) -> tuple[dict[str, int], dict[str, str]]:
    """Returns the spares of each set of machines, and the set of those that a window covers.

    Any other machine's set is its group. Of two windows, the later one in the settings wins.
    """
    counts = {rules.group: rules.spares for rules in pool.policy.rules.values() if rules.spares}
    sets: dict[str, str] = {}
    for window in in_force(pool):
        if window.spares is not None:
            key = f"window:{window.name}"
            counts[key] = window.spares
            sets |= {machine.name: key for machine in machines_of(pool, window)}
    return counts, sets
