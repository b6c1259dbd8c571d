"""The report as one web page."""

from collections.abc import Sequence
from datetime import date, timedelta

from roosterd.control.replies.totals import DayFigures, TotalsReply
from roosterd.html.bar_chart import Bar, Layer, bar_chart
from roosterd.html.page import Html, figures, heading, page, paragraph, table
from roosterd.report import report_text, use_text
from roosterd.report.amounts import ReportTable

_MOST_DAYS = 100  # A longer period has a bar for each month.
_ENERGY = (
    Layer("saved", "green"),
    Layer("used while idle", "amber"),
    Layer("used while busy", "blue"),
)
_HOURS = (Layer("asleep", "green"), Layer("on and idle", "amber"), Layer("busy", "blue"))


def draw(report: TotalsReply) -> str:
    if report.dry_run:
        subject = "Power used in the HTCondor pool"
        introduction = "This is a dry run, in which roosterd only watches and saves nothing."
    else:
        subject = "Power saved in the HTCondor pool"
        introduction = (
            "Idle machines are switched off, and roosterd wakes them when jobs need them."
        )
    tables = [part for each in report_text.tables(report) for part in _table(each)]
    return page(
        f"{subject}, {report_text.period(report)}",
        paragraph(f"{introduction} Energy, money and CO2 are estimates."),
        figures(report_text.headlines(report)),
        paragraph(use_text.summary(report)),
        *_chart(report),
        *_table(use_text.idle_table(report)),
        heading("What the machines did"),
        figures(report_text.hours(report)),
        heading("What it cost"),
        figures(report_text.costs(report)),
        *tables,
        heading("How these figures were made"),
        *map(paragraph, report_text.notes(report)),
    )


def _table(content: ReportTable) -> list[Html]:
    if not content.rows:
        return []
    return [heading(content.title), table(content.headers, content.rows)]


def _chart(report: TotalsReply) -> list[Html]:
    if not report.days:
        return []
    first = max(
        date.fromtimestamp(report.start),
        date.fromisoformat(report.days[0].day) - timedelta(_MOST_DAYS),
    )
    days = (date.fromtimestamp(report.end - 1) - first).days + 1
    unit = "day" if days <= _MOST_DAYS else "month"

    def bar_of(day: date) -> str:
        return day.strftime("%m-%d" if unit == "day" else "%Y-%m")

    days_of_bars: dict[str, list[DayFigures]] = {
        bar_of(first + timedelta(n)): [] for n in range(days)
    }
    for totals in report.days:
        days_of_bars.setdefault(bar_of(date.fromisoformat(totals.day)), []).append(totals)
    has_watts = any(day.kwh_saved or day.kwh_used for day in report.days)
    values_of = _energy if has_watts else _hours
    title = f"{'kWh' if has_watts else 'Machine-hours'} each {unit}"
    bars = [Bar(label, values_of(its_days)) for label, its_days in days_of_bars.items()]
    parts = [heading(title), bar_chart(title, _ENERGY if has_watts else _HOURS, bars)]
    if any(None in bar.values for bar in bars):
        parts.append(paragraph("Where a bar has a question mark, the rest of it is not known."))
    return parts


def _energy(days: Sequence[DayFigures]) -> list[float | None]:
    """Returns the values of `_ENERGY` for these days together."""
    used = _sum([day.kwh_used for day in days])
    idle = _sum([day.kwh_idle for day in days])
    busy = None if used is None or idle is None else used - idle
    return [sum(day.kwh_saved for day in days), idle, busy]


def _hours(days: Sequence[DayFigures]) -> list[float | None]:
    """Returns the values of `_HOURS` for these days together."""
    return [
        sum(day.machine_hours_asleep for day in days),
        _sum([day.machine_hours_idle for day in days]),
        _sum([day.machine_hours_busy for day in days]),
    ]


def _sum(values: Sequence[float | None]) -> float | None:
    """Returns None if any of the values is not known."""
    return None if None in values else sum(filter(None, values))
