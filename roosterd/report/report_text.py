"""The words and tables of the report, which the terminal, the page and the CSV file share."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from roosterd.control.replies.totals import Figures, MachineFigures, PeriodReport, TotalsReply
from roosterd.core.durations import duration
from roosterd.explain.formatting import counted

_MOST_USERS = 10
_MOST_GAPS = 5
_UNKNOWN = "-"


class ReportTable(NamedTuple):
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


def period(report: TotalsReply) -> str:
    first = _format(report.start, "%Y-%m-%d")
    last = _format(report.end - 1, "%Y-%m-%d")
    return first if first == last else f"{first} to {last}"


def _format(at: float, form: str = "%Y-%m-%d %H:%M") -> str:
    return time.strftime(form, time.localtime(at))


def _amount(value: float | None, unit: str = "", cents: bool = False) -> str:
    if value is None:
        return _UNKNOWN
    if value >= 100 or not value:
        digits = 0
    elif cents or value < 1:
        digits = 2
    else:
        digits = 1
    return f"{value:,.{digits}f} {unit}".strip()


def _wait(seconds: float | None) -> str:
    return _UNKNOWN if seconds is None else duration(seconds)


def savings(figures: Figures, currency: str) -> list[tuple[str, str]]:
    return [
        ("Energy saved", _amount(figures.kwh_saved, "kWh")),
        ("Money saved", _amount(figures.money_saved, currency, cents=True)),
        ("CO2 saved", _amount(figures.co2_kg_saved, "kg")),
        ("Machine-hours asleep", _amount(figures.machine_hours_asleep)),
    ]


def costs(figures: Figures) -> list[tuple[str, str]]:
    return [
        ("Median wait", _wait(figures.wait_median)),
        ("95% waited under", _wait(figures.wait_p95)),
        ("Boots", f"{figures.boots:,}"),
        ("Wasted boots", f"{figures.wasted_boots:,}"),
        ("Failed wakes", f"{figures.failed_wakes:,}"),
    ]


def tables(report: TotalsReply) -> Iterator[ReportTable]:
    """Yields the tables that have rows."""

    def cells(figures: Figures) -> list[tuple[str, str]]:
        return [*savings(figures, report.currency), *costs(figures)]

    headers = ["Group", *(label for label, _ in cells(report))]
    groups = [[group.name, *(value for _, value in cells(group))] for group in report.groups]
    users = [
        [user.name, f"{user.boots:,}", f"{user.wasted_boots:,}"]
        for user in report.users[:_MOST_USERS]
    ]
    every = (
        ReportTable("By group", headers, groups),
        ReportTable("Users behind the boots", ("User", "Boots", "Wasted boots"), users),
        _machines("Least reliable machines", report.least_reliable),
        _machines("Slowest machines", report.slowest),
    )
    return (table for table in every if table.rows)


def _machines(title: str, machines: Sequence[MachineFigures]) -> ReportTable:
    rows = [
        (m.name, m.group, str(m.boots), str(m.failed_wakes), _wait(m.boot_time)) for m in machines
    ]
    return ReportTable(title, ("Machine", "Group", "Boots", "Failed wakes", "Mean boot"), rows)


def notes(report: TotalsReply) -> Iterator[str]:
    yield (
        "Measured: hours asleep, boots, failed wakes and waiting. A job waits from when it first "
        f"needs a wake until its machine joins; {counted(report.jobs_that_waited, 'job')} did. "
        "A boot is wasted if it was for jobs, and ran none."
    )
    rates = []
    unset = []
    if report.price_per_kwh:
        rates.append(f"{report.price_per_kwh:g} {report.currency}".strip())
    else:
        unset.append("price_per_kwh")
    if report.co2_kg_per_kwh:
        rates.append(f"{report.co2_kg_per_kwh:g} kg of CO2")
    else:
        unset.append("co2_kg_per_kwh")
    yield (
        "Estimated: energy is the hours asleep times each machine's idle watts, against leaving "
        "it on. Standby power and the boots' own energy are not taken off."
        + (f" A kWh counts as {' and '.join(rates)}." if rates else "")
    )
    if hours := report.machine_hours_without_watts:
        yield f"{_amount(hours)} machine-hours count as no energy, because watts was not set."
    if unset:
        yield f"For the figures that are missing, set {' and '.join(unset)} in [report]."
    if others := report.other_boots:
        yield f"Not counted: {counted(others, 'boot')} by hand, or by another rooster."
    if gaps := report.not_seen:
        yield f"roosterd did not see the pool, and counts nothing, for {_periods(gaps)}."
    else:
        yield "roosterd saw the pool for the whole period."
    if rebuilt := report.rebuilt:
        yield f"Estimated from the events of an earlier release: {_periods(rebuilt)}."
    if report.by_name_from > report.start:
        since = _format(report.by_name_from, "%Y-%m-%d")
        yield f"Users and machines are listed from {since}, since old months keep them only whole."


def _periods(periods: Sequence[PeriodReport]) -> str:
    """Gives the total length of the periods, and the longest few of them."""
    longest = sorted(periods, key=_length, reverse=True)[:_MOST_GAPS]
    listed = ", ".join(
        f"{_format(each.start)} to {_format(each.end)}" for each in periods if each in longest
    )
    if len(periods) > _MOST_GAPS:
        listed += f", and {len(periods) - _MOST_GAPS} shorter ones"
    return f"{duration(sum(map(_length, periods)))}: {listed}"


def _length(period: PeriodReport) -> float:
    return period.end - period.start
