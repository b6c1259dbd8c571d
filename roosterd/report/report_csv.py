"""The report as one table for a spreadsheet. The first column says what each row is about."""

import csv
import re
from collections.abc import Iterable
from datetime import datetime
from typing import TextIO

from roosterd.control.replies.totals import Figures, TotalsReply
from roosterd.errors import printable

COLUMNS = (
    "scope",
    "name",
    "group",
    "start",
    "end",
    *Figures.__annotations__,
    "boot_time",
    "currency",
)
_FORMULA = re.compile(r"\s*[-+=@'\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[\d\s.,:/eE%-]+")  # A spreadsheet would drop the zeros of 007.
_DAY = re.compile(r"\d{4}-\d\d-\d\d")


def write(report: TotalsReply, file: TextIO) -> None:
    machines = {machine.name: machine for machine in (*report.least_reliable, *report.slowest)}
    rows_by_scope: dict[str, Iterable[object]] = {
        "pool": [report],
        "group": report.groups,
        "user": report.users,
        "machine": machines.values(),
        "day": report.days,
        "not_seen": report.not_seen,
        "rebuilt": report.rebuilt,
    }
    writer = csv.writer(file)
    writer.writerow(COLUMNS)
    for scope, rows in rows_by_scope.items():
        for row in rows:
            values = {**vars(row), "scope": scope}
            if scope == "day":
                values["name"] = values["day"]
            writer.writerow(_cell(column, values.get(column)) for column in COLUMNS)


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
