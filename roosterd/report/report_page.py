"""The report as one web page."""

from collections import defaultdict
from datetime import date, timedelta

from roosterd.control.replies import TotalsReply
from roosterd.html.bar_chart import Bar, bar_chart
from roosterd.html.page import Html, figures, heading, page, paragraph, table
from roosterd.report import report_text

_MOST_DAYS = 100  # A longer period has a bar for each month.


def draw(report: TotalsReply) -> str:
    tables = (
        part
        for each in report_text.tables(report)
        for part in (heading(each.title), table(each.headers, each.rows))
    )
    return page(
        f"Power saved in the HTCondor pool, {report_text.period(report)}",
        paragraph(
            "Idle machines are switched off, and roosterd wakes them when jobs need them. "
            "Energy, money and CO2 are estimates."
        ),
        figures(report_text.savings(report, report["currency"])),
        *_chart(report),
        heading("What it cost"),
        figures(report_text.costs(report)),
        *tables,
        heading("How these figures were made"),
        *map(paragraph, report_text.notes(report)),
    )


def _chart(report: TotalsReply) -> list[Html]:
    if not report["days"]:
        return []
    first = max(
        date.fromtimestamp(report["start"]),
        date.fromisoformat(report["days"][0]["day"]) - timedelta(_MOST_DAYS),
    )
    days = (date.fromtimestamp(report["end"] - 1) - first).days + 1
    unit, length = ("day", 10) if days <= _MOST_DAYS else ("month", 7)
    values = defaultdict(float, {str(first + timedelta(n))[:length]: 0.0 for n in range(days)})
    has_watts = bool(report["kwh_saved"])
    for day in report["days"]:
        values[day["day"][:length]] += day["kwh_saved" if has_watts else "machine_hours_asleep"]
    title = f"{'kWh saved' if has_watts else 'Machine-hours asleep'} each {unit}"
    bars = [Bar(key[5:] if unit == "day" else key, value) for key, value in values.items()]
    return [heading(title), bar_chart(title, bars)]
