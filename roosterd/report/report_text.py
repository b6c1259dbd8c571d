"""The words and tables of the report, which the terminal, the page and the CSV file share."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from roosterd.control.replies import Figures, MachineFigures, PeriodReport, TotalsReply
from roosterd.explain.formatting import counted, duration

_MOST_USERS, _MOST_GAPS = 10, 5
_UNKNOWN = "-"


class ReportTable(NamedTuple):
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


def period(report: TotalsReply) -> str:
    first, last = (_format(at, "%Y-%m-%d") for at in (report["start"], report["end"] - 1))
    return first if first == last else f"{first} to {last}"


def _format(at: float, form: str = "%Y-%m-%d %H:%M") -> str:
    return time.strftime(form, time.localtime(at))


def _amount(value: float | None, unit: str = "", cents: bool = False) -> str:
    if value is None:
        return _UNKNOWN
    digits = 0 if value >= 100 or not value else 2 if cents or value < 1 else 1
    return f"{value:,.{digits}f} {unit}".strip()


def _wait(seconds: float | None) -> str:
    return _UNKNOWN if seconds is None else duration(seconds)


def savings(figures: Figures, currency: str) -> list[tuple[str, str]]:
    return [
        ("Energy saved", _amount(figures["kwh_saved"], "kWh")),
        ("Money saved", _amount(figures["money_saved"], currency, cents=True)),
        ("CO2 saved", _amount(figures["co2_kg_saved"], "kg")),
        ("Machine-hours asleep", _amount(figures["machine_hours_asleep"])),
    ]


def costs(figures: Figures) -> list[tuple[str, str]]:
    return [
        ("Median wait", _wait(figures["wait_median"])),
        ("95% waited under", _wait(figures["wait_p95"])),
        ("Boots", f"{figures['boots']:,}"),
        ("Wasted boots", f"{figures['wasted_boots']:,}"),
        ("Failed wakes", f"{figures['failed_wakes']:,}"),
    ]


def tables(report: TotalsReply) -> Iterator[ReportTable]:
    """Leaves out those that would be empty."""

    def cells(figures: Figures) -> list[tuple[str, str]]:
        return [*savings(figures, report["currency"]), *costs(figures)]

    headers = ["Group", *(label for label, _ in cells(report))]
    groups = [[group["name"], *(value for _, value in cells(group))] for group in report["groups"]]
    users = [
        [user["name"], f"{user['boots']:,}", f"{user['wasted_boots']:,}"]
        for user in report["users"][:_MOST_USERS]
    ]
    every = (
        ReportTable("By group", headers, groups),
        ReportTable("Users behind the boots", ("User", "Boots", "Wasted boots"), users),
        _machines("Least reliable machines", report["least_reliable"]),
        _machines("Slowest machines", report["slowest"]),
    )
    return (table for table in every if table.rows)


def _machines(title: str, machines: Sequence[MachineFigures]) -> ReportTable:
    rows = [
        (m["name"], m["group"], str(m["boots"]), str(m["failed_wakes"]), _wait(m["boot_time"]))
        for m in machines
    ]
    return ReportTable(title, ("Machine", "Group", "Boots", "Failed wakes", "Mean boot"), rows)


def notes(report: TotalsReply) -> Iterator[str]:
    yield (
        "Measured: hours asleep, boots, failed wakes and waiting. A job waits from when it first "
        f"needs a wake until its machine joins; {counted(report['jobs_that_waited'], 'job')} did. "
        "A boot is wasted if it was for jobs, and ran none."
    )
    price, factor = report["price_per_kwh"], report["co2_kg_per_kwh"]
    rates = [f"{price:g} {report['currency']}".strip()] if price else []
    rates += [f"{factor:g} kg of CO2"] if factor else []
    yield (
        "Estimated: energy is the hours asleep times each machine's idle watts, against leaving "
        "it on. Standby power and the boots' own energy are not taken off."
        + (f" A kWh counts as {' and '.join(rates)}." if rates else "")
    )
    if hours := report["machine_hours_without_watts"]:
        yield f"{_amount(hours)} machine-hours count as no energy, because watts was not set."
    unset = [key for key in ("price_per_kwh", "co2_kg_per_kwh") if not report.get(key)]
    if unset:
        yield f"For the figures that are missing, set {' and '.join(unset)} in [report]."
    if others := report["other_boots"]:
        yield f"Not counted: {counted(others, 'boot')} by hand, or by another rooster."
    if gaps := report["not_seen"]:
        yield f"roosterd did not see the pool, and counts nothing, for {_periods(gaps)}."
    else:
        yield "roosterd saw the pool for the whole period."
    if rebuilt := report["rebuilt"]:
        yield f"Estimated from the events of an earlier release: {_periods(rebuilt)}."
    if report["by_name_from"] > report["start"]:
        since = _format(report["by_name_from"], "%Y-%m-%d")
        yield f"Users and machines are listed from {since}, since old months keep them only whole."


def _periods(periods: Sequence[PeriodReport]) -> str:
    longest = sorted(periods, key=lambda each: each["start"] - each["end"])[:_MOST_GAPS]
    spans = (f"{_format(p['start'])} to {_format(p['end'])}" for p in periods if p in longest)
    more = f", and {len(periods) - _MOST_GAPS} shorter ones" if periods[_MOST_GAPS:] else ""
    return f"{duration(sum(p['end'] - p['start'] for p in periods))}: {', '.join(spans)}{more}"
