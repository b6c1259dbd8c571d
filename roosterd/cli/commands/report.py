"""`roosterd report`."""

import re
import sys
import time
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from roosterd.cli import connection, output
from roosterd.cli.json_output import NotesFields
from roosterd.cli.options import ConfigOption, JsonOption, past_time
from roosterd.control.replies.totals import TotalsReply
from roosterd.control.requests import TotalsRequest
from roosterd.errors import RequestError
from roosterd.report import idle_advice, report_text, use_text


def report(
    month: Annotated[
        str | None,
        typer.Option(metavar="YYYY-MM", help="A month, or `last`. Default: this month so far."),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN", help="From the day of this time on: 90d, 2030-01-01 or `all`."
        ),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a table for spreadsheets.")] = False,
    html: Annotated[
        Path | None, typer.Option("--html", metavar="FILE", help="Write a web page.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Sum up what was saved and what it cost, by pool and group."""
    from roosterd.report import report_csv, report_page

    if month is not None and since is not None:
        raise RequestError("give --month or --since, not both", 2)
    if [as_json, as_csv, html is not None].count(True) > 1:
        raise RequestError("give only one of --json, --csv and --html", 2)
    if since is None:
        start, end = _month(month)
    else:
        start = _start(since)
        end = 0.0
    totals = connection.daemon_or_database(config).ask(TotalsRequest(start, end))
    if as_json:
        notes = NotesFields(notes=list(report_text.notes(totals)))
        output.print_json(totals, idle_advice.json_fields(totals), notes)
    elif as_csv:
        report_csv.write(totals, sys.stdout)
    elif html:
        output.write_page(html, report_page.draw(totals))
        output.say(f"Wrote the report for {report_text.period(totals)} to {html}")
    else:
        _print(totals)


def _start(since: str) -> float:
    return 0.0 if since.strip().lower() == "all" else max(0.0, past_time(since, "--since"))


def _month(given: str | None) -> tuple[float, float]:
    """Returns the beginning and the end of a month."""
    first = date.fromtimestamp(time.time()).replace(day=1)
    if given is not None and given.strip().lower() == "last":
        first = (first - timedelta(1)).replace(day=1)
    elif given is not None:
        if not (found := re.fullmatch(r"(2[01]\d\d)[-/.](0?[1-9]|1[0-2])", given.strip())):
            raise RequestError(f"--month {given!r} is no month; write 2030-01, or last", 2)
        first = date(int(found[1]), int(found[2]), 1)
    after = (first + timedelta(31)).replace(day=1)
    start = datetime(first.year, first.month, 1)
    end = datetime(after.year, after.month, 1)
    return start.timestamp(), end.timestamp()


def _print(totals: TotalsReply) -> None:
    output.say(f"The pool, {report_text.period(totals)}", "bold")
    figures = report_text.headlines(totals) + report_text.hours(totals) + report_text.costs(totals)
    for label, value in figures:
        output.say(f"  {label:23}{value}")
    if summary := use_text.summary(totals):
        output.say("")
        output.say(summary)
    for table in (use_text.idle_table(totals), *report_text.tables(totals)):
        if table.rows:
            output.say("")
            output.say(table.title, "bold")
            output.print_table(table.headers, table.rows)
    output.say("")
    for note in report_text.notes(totals):
        output.say(note)
