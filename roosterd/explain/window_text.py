"""Windows, power caps and maintenance, each as one line."""

from collections.abc import Iterator

from roosterd.control.replies.machines import MaintenanceReport
from roosterd.control.replies.pool import CapReport, WindowReport
from roosterd.core.durations import duration
from roosterd.core.privacy import first_line
from roosterd.explain.formatting import counted, span, weekday_and_time
from roosterd.explain.messages.service import MAINTENANCE_STAGE


def window_line(window: WindowReport, now: float) -> str:
    when = f"In {duration(window.start - now)}" if window.start > now else "Now"
    whom = f"{window.hosts or 'the pool'} ({counted(window.machines, 'machine')})"
    times = span(window.start, window.end)
    effects = ", ".join(_effects(window, now))
    return f'{when}: {window.kind} "{window.name}" on {whom}, {times}: {effects}'


def _effects(window: WindowReport, now: float) -> Iterator[str]:
    for effect, at in (
        ("kept on", window.wakes_from),
        ("no new jobs", window.holds_from),
        ("powered down", window.powers_down_from),
    ):
        if at is not None:
            yield f"{effect} from {weekday_and_time(at)}" if now < at < window.start else effect
    if at := window.evicts_from:
        when = f" at {weekday_and_time(at)}" if now < at < window.start else ""
        yield f"jobs that still run are EVICTED{when}"
    if window.spares is not None:
        yield counted(window.spares, "spare")
    if window.max_watts:
        how = ", by draining" if window.drain_to_cap else ""
        yield f"at most {window.max_watts:,.0f} W{how}"


def cap_line(cap: CapReport) -> str:
    line = f"Power, {cap.name}: {cap.watts:,.0f} W of {cap.max_watts:,.0f} W"
    if cap.watts_read:
        line += f" ({cap.watts_read:,.0f} W of it read from devices)"
    if cap.without_watts:
        line += f", not counting {counted(cap.without_watts, 'machine')} with no watts"
    if cap.watts > cap.max_watts:
        others = "drained" if cap.drain_to_cap else "left to run"
        line += f". OVER THE CAP: idle machines with a sleep_method go down; busy ones are {others}"
    return line


def maintenance_line(record: MaintenanceReport) -> str:
    line = f"maintenance for {record.reason}: {MAINTENANCE_STAGE[record.stage].text}"
    why = first_line(record.output)
    return f"{line}: {why}" if why else line
