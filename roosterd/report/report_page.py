"""The report as one web page."""

from collections import defaultdict
from datetime import date, timedelta

from roosterd.control.replies.totals import TotalsReply
from roosterd.html.bar_chart import Bar, bar_chart
from roosterd.html.page import Html, figures, heading, page, paragraph, table
from roosterd.report import report_text

_MOST_DAYS = 100  # A longer period has a bar for each month.


def draw(report: TotalsReply) -> str:
    tables = []
    for title, headers, rows in report_text.tables(report):
        tables += [heading(title), table(headers, rows)]
    return page(
        f"Power saved in the HTCondor pool, {report_text.period(report)}",
        paragraph(
            "Idle machines are switched off, and roosterd wakes them when jobs need them. "
            "Energy, money and CO2 are estimates."
        ),
        figures(report_text.savings(report, report.currency)),
        *_chart(report),
        heading("What it cost"),
        figures(report_text.costs(report)),
        *tables,
        heading("How these figures were made"),
        *map(paragraph, report_text.notes(report)),
    )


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

    values = defaultdict(float, {bar_of(first + timedelta(n)): 0.0 for n in range(days)})
    has_watts = bool(report.kwh_saved)
    for totals in report.days:
        value = totals.kwh_saved if has_watts else totals.machine_hours_asleep
        values[bar_of(date.fromisoformat(totals.day))] += value
    title = f"{'kWh saved' if has_watts else 'Machine-hours asleep'} each {unit}"
    bars = [Bar(label, value) for label, value in values.items()]
    return [heading(title), bar_chart(title, bars)]
