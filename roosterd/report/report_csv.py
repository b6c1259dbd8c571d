"""The report as one table for a spreadsheet. The first column says what each row is about."""

import csv
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, TextIO

from roosterd.control.replies.totals import Figures, TotalsReply, UseFigures
from roosterd.errors import printable
from roosterd.report.idle_advice import words_for

# A new column goes at the end, because spreadsheets and scripts find the others by their place.
COLUMNS = (
    "scope",
    "name",
    "group",
    "start",
    "end",
    *Figures.__annotations__,
    "boot_time",
    "currency",
    *(name for name in UseFigures.__annotations__ if name != "idle_reasons"),
    "why",
    "text",
    "advice",
    "dry_run",
)
_FORMULA = re.compile(r"\s*[-+=@'\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[\d\s.,:/eE%-]+")  # A spreadsheet would drop the zeros of 007.
_DAY = re.compile(r"\d{4}-\d\d-\d\d")


def write(report: TotalsReply, file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(COLUMNS)
    rows = list(_rows(report))
    for values in (*rows, *_idle_rows(rows)):
        writer.writerow(_cell(column, values.get(column)) for column in COLUMNS)


def _rows(report: TotalsReply) -> Iterator[dict[str, Any]]:
    listed = (*report.least_reliable, *report.slowest, *(report.most_idle or ()))
    machines = {machine.name: machine for machine in listed}
    rows_by_scope: dict[str, Iterable[object]] = {
        "pool": [report],
        "group": report.groups,
        "user": report.users,
        "machine": machines.values(),
        "day": report.days,
        "not_seen": report.not_seen,
        "rebuilt": report.rebuilt,
        "not_known": [report.not_known] if report.not_known else [],
        "known_part": [report.known_part] if report.known_part else [],
    }
    for scope, rows in rows_by_scope.items():
        for row in rows:
            values = {**vars(row), "scope": scope}
            if scope == "day":
                values["name"] = values["day"]
            yield values
    for name in report.machines_without_watts:
        yield {"scope": "without_watts", "name": name}


def _idle_rows(rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yields a row for each reason for idle hours that these rows have."""
    for row in rows:
        about = {"scope": f"{row['scope']}_idle", "name": row.get("name")}
        for reason in row.get("idle_reasons") or ():
            yield {**about, **vars(reason), **words_for(reason.why)}


def _cell(column: str, value: object) -> object:
    """Returns the value in a form that a spreadsheet shows as it is, and never runs."""
    if column in ("start", "end") and isinstance(value, float | int):
        return datetime.fromtimestamp(value).isoformat(" ", "seconds")
    if not isinstance(value, str) or not value:
        return value
    text = printable(value)
    is_a_day = column == "name" and _DAY.fullmatch(text)
    if (_FORMULA.match(text) or _NUMBER.fullmatch(text)) and not is_a_day:
        text = f"'{text}"
    # A spreadsheet of another country splits at semicolons, and so begins a cell after each.
    return re.sub(r";(?=\s*[-+=@\"])", ";'", text)
