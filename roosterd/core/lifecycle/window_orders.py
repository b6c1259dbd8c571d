"""Adds and cancels the windows that commands make: outages and power caps."""

from collections.abc import Collection

from roosterd.core.enums import EventKind, WindowKind
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import Window

MAX_WINDOWS = 100


def add(pool: PoolState, window: Window) -> list[Window]:
    """Returns the windows that it replaces: those of its kind and machines that it overlaps."""

    def is_replaced(old: Window) -> bool:
        is_apart = 0 < old.end <= window.start or 0 < window.end <= old.start
        return (old.kind, old.machines) == (window.kind, window.machines) and not is_apart

    replaced = list(filter(is_replaced, pool.global_state.windows))
    _remove(pool, replaced, window.by)
    pool.update_global(windows=(*pool.global_state.windows, window))
    _record(pool, EventKind.WINDOW_ADDED, window, window.by)
    return replaced


def cancel(
    pool: PoolState, kind: WindowKind, names: Collection[str] | None, name: str, by: str
) -> list[Window]:
    """Cancels the windows that have this name, if one is given, and none but these machines."""
    cancelled = [
        window
        for window in pool.global_state.windows
        if window.kind is kind and name.casefold() in ("", window.name.casefold())
        if names is None or all(m in names for m in pool.machines if window.covers(m))
    ]
    _remove(pool, cancelled, by)
    return cancelled


def drop_ended(pool: PoolState) -> None:
    left = tuple(w for w in pool.global_state.windows if not 0 < w.end <= pool.now)
    if left != pool.global_state.windows:
        pool.update_global(windows=left)


def _remove(pool: PoolState, windows: Collection[Window], by: str) -> None:
    pool.update_global(windows=tuple(w for w in pool.global_state.windows if w not in windows))
    for window in windows:
        _record(pool, EventKind.WINDOW_CANCELLED, window, by)


def _record(pool: PoolState, kind: EventKind, window: Window, by: str) -> None:
    detail = {"by": by, "note": window.name, "hosts": window.hosts}
    pool.record(kind, None, window.kind, None, **detail, start=window.start, end=window.end)
