"""Reports on windows and power caps."""

from collections.abc import Collection

from roosterd.control.replies.pool import CapReport, WindowReport
from roosterd.core.enums.service import WindowKind
from roosterd.core.lifecycle.service import power_caps, windows
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.service import Window


def window_reports(pool: PoolState, names: Collection[str] | None) -> list[WindowReport]:
    """Lists the windows of these machines that are in force or to come, the earliest first."""
    present = list(windows.not_over(pool))
    listed = list(dict.fromkeys([*present, *_next_times(pool, present)]))
    if names is not None:
        listed = [window for window in listed if any(map(window.covers, names))]
    listed.sort(key=lambda window: window.start)
    return [window_report(pool, window) for window in listed]


def _next_times(pool: PoolState, present: Collection[Window]) -> list[Window]:
    """Returns the next time of each window that is in force and recurs."""
    ends = {window.end for window in present if window.start <= pool.now and window.end}
    following = []
    for end in ends:
        ending = {window.name for window in present if window.end == end}
        following += [window for window in windows.not_over(pool, end) if window.name in ending]
    return following


def window_report(pool: PoolState, window: Window) -> WindowReport:
    is_outage = window.kind is WindowKind.OUTAGE
    return WindowReport(
        kind=window.kind,
        name=window.name,
        hosts=window.hosts,
        machines=len(pool.machines if window.machines is None else window.machines),
        by=window.by,
        file=window.file,
        start=window.start,
        end=window.end or None,
        holds_from=windows.holds_from(pool, window) if window.no_jobs else None,
        wakes_from=windows.wakes_from(pool, window) if window.keep_on else None,
        powers_down_from=windows.powers_down_from(pool, window) if is_outage else None,
        evict=window.evict,
        evicts_from=windows.evicts_from(pool, window) if window.evict else None,
        spares=window.spares,
        max_watts=window.max_watts or None,
        drain_to_cap=window.drain_to_cap,
    )


def cap_reports(pool: PoolState) -> list[CapReport]:
    return [_cap_report(pool, cap) for cap in power_caps.caps(pool)]


def _cap_report(pool: PoolState, cap: Window) -> CapReport:
    machines = power_caps.powered(pool, cap)
    draws = [power_caps.draw(pool, machine) for machine in machines]
    readings = [power_caps.reading(pool, machine) or 0.0 for machine in machines]
    return CapReport(
        name=cap.name,
        max_watts=cap.max_watts,
        watts=round(sum(draws), 1),
        watts_read=round(sum(readings), 1),
        without_watts=draws.count(0.0),
        drain_to_cap=cap.drain_to_cap,
        until=cap.end or None,
    )
