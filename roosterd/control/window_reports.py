"""Reports on windows and power caps."""

from collections.abc import Collection

from roosterd.control.replies import CapReport, WindowReport
from roosterd.core.enums.service import WindowKind
from roosterd.core.lifecycle.service import power_caps, windows
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.service import Window


def windows_of(pool: PoolState, names: Collection[str] | None) -> list[WindowReport]:
    """A window that recurs is listed for now, if it is in force, and for its next time."""
    found = dict.fromkeys(windows.not_over(pool))
    for end in {window.end for window in found if window.start <= pool.now and window.end}:
        ending = {window.name for window in found if window.end == end}
        found |= {window: None for window in windows.not_over(pool, end) if window.name in ending}
    shown = (window for window in found if names is None or any(map(window.covers, names)))
    return [window_report(pool, w) for w in sorted(shown, key=lambda window: window.start)]


def window_report(pool: PoolState, window: Window) -> WindowReport:
    is_outage = window.kind is WindowKind.OUTAGE
    return {
        "kind": window.kind,
        "name": window.name,
        "hosts": window.hosts,
        "machines": len(pool.machines if window.machines is None else window.machines),
        "by": window.by,
        "file": window.file,
        "start": window.start,
        "end": window.end or None,
        "holds_from": windows.holds_from(pool, window) if window.no_jobs else None,
        "wakes_from": windows.wakes_from(pool, window) if window.keep_on else None,
        "powers_down_from": windows.powers_down_from(pool, window) if is_outage else None,
        "evict": window.evict,
        "evicts_from": windows.evicts_from(pool, window) if window.evict else None,
        "spares": window.spares,
        "max_watts": window.max_watts or None,
        "drain_to_cap": window.drain_to_cap,
    }


def caps(pool: PoolState) -> list[CapReport]:
    return [_cap(pool, cap) for cap in power_caps.caps(pool)]


def _cap(pool: PoolState, cap: Window) -> CapReport:
    machines = power_caps.powered(pool, cap)
    draws = [power_caps.draw(pool, machine) for machine in machines]
    return {
        "name": cap.name,
        "max_watts": cap.max_watts,
        "watts": round(sum(draws), 1),
        "watts_read": round(sum(power_caps.reading(pool, m) or 0.0 for m in machines), 1),
        "without_watts": draws.count(0.0),
        "drain_to_cap": cap.drain_to_cap,
        "until": cap.end or None,
    }
