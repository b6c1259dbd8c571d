"""Adds, cancels and ends the windows that commands make: outages and power caps."""

from collections.abc import Collection
from dataclasses import replace

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.service import WindowKind
from roosterd.core.lifecycle.service import outages
from roosterd.core.lifecycle.service.windows import by_command
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.service import Window
from roosterd.core.setting_declaration import DAY

MAX_WINDOWS = 100
# A window that ended before roosterd saw it begin may have met a clock that was wrong at a boot.
_KEPT_IF_NEVER_BEGUN = 7 * DAY


def add(pool: PoolState, window: Window) -> list[Window]:
    """Adds a window, and returns those that it replaces.

    It replaces the windows of its kind and for the same machines that it overlaps.
    """

    def is_replaced(old: Window) -> bool:
        is_apart = old.is_over(window.start) or window.is_over(old.start)
        return (old.kind, old.machines) == (window.kind, window.machines) and not is_apart

    replaced = list(filter(is_replaced, pool.global_state.windows))
    _remove(pool, replaced, window.by)
    kept = replace(window, kept_until=window.end)
    pool.update_global(windows=(*pool.global_state.windows, kept))
    _record(pool, EventKind.WINDOW_ADDED, window, window.by)
    return replaced


def cancel(
    pool: PoolState, kind: WindowKind, names: Collection[str] | None, name: str, by: str
) -> list[Window]:
    """Cancels the windows that have this name, if one is given, and none but these machines."""

    def is_meant(window: Window) -> bool:
        if window.kind is not kind or (name and name.casefold() != window.name.casefold()):
            return False
        return names is None or all(
            machine in names for machine in filter(window.covers, pool.machines)
        )

    cancelled = list(filter(is_meant, by_command(pool, pool.now)))
    for window in cancelled:
        if window.kind is WindowKind.OUTAGE and window.start <= pool.now:
            outages.note_end(pool, window)
    _remove(pool, cancelled, by)
    return cancelled


def follow_the_clock(pool: PoolState) -> None:
    """Ends the windows that are over, and deletes them once no step of the clock can undo that."""
    followed = [_follow(pool, window) for window in pool.global_state.windows]
    left = tuple(
        window for window in followed if not window.has_ended or window.kept_until > pool.now
    )
    if left != pool.global_state.windows:
        pool.update_global(windows=left)


def _follow(pool: PoolState, window: Window) -> Window:
    """Returns the window as of now, and notes the end of an outage that has just ended."""
    is_over = window.is_over(pool.now)
    kept_until = window.kept_until if is_over else max(window.kept_until, window.end)
    if is_over and not window.has_ended and window.kind is WindowKind.OUTAGE:
        if not any(machine.is_held_for(WindowKind.OUTAGE) for machine in pool.pending()):
            kept_until = max(kept_until, pool.now + _KEPT_IF_NEVER_BEGUN)
        outages.note_end(pool, window)
    return replace(window, has_ended=is_over, kept_until=kept_until)


def _remove(pool: PoolState, windows: Collection[Window], by: str) -> None:
    left = tuple(window for window in pool.global_state.windows if window not in windows)
    pool.update_global(windows=left)
    for window in windows:
        _record(pool, EventKind.WINDOW_CANCELLED, window, by)


def _record(pool: PoolState, kind: EventKind, window: Window, by: str) -> None:
    pool.record(
        kind,
        reason=window.kind,
        by=by,
        note=window.name,
        hosts=window.hosts,
        start=window.start,
        end=window.end,
    )
