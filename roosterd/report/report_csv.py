"""The report as one table for a spreadsheet. The first column says what each row is about."""

import csv
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, TextIO

from roosterd.control.replies import Figures, TotalsReply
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


def write(report: TotalsReply, file: TextIO) -> None:
    machines = {each["name"]: each for each in (*report["least_reliable"], *report["slowest"])}
    rows: list[tuple[str, Mapping[str, Any]]] = [
        ("pool", report),
        *(("group", each) for each in report["groups"]),
        *(("user", each) for each in report["users"]),
        *(("machine", each) for each in machines.values()),
        *(("day", {**each, "name": each["day"]}) for each in report["days"]),
        *(("not_seen", each) for each in report["not_seen"]),
        *(("rebuilt", each) for each in report["rebuilt"]),
    ]
    writer = csv.writer(file)
    writer.writerow(COLUMNS)
    writer.writerows(
        [scope, *(_cell(key, row.get(key)) for key in COLUMNS[1:])] for scope, row in rows
    )


def _cell(column: str, value: object) -> object:
    """A spreadsheet would run text that begins like a formula, and drop the zeros of 007."""
    if column in ("start", "end") and isinstance(value, float | int):
        return datetime.fromtimestamp(value).isoformat(" ", "seconds")
    if not isinstance(value, str) or not (text := printable(value)):
        return value
    is_a_day = column == "name" and re.fullmatch(r"\d{4}-\d\d-\d\d", text)
    is_risky = (
        re.match(r"\s*[-+=@'\uff1d\uff0b\uff0d\uff20]|[\d\s.,:/eE%-]+$", text) and not is_a_day
    )
    # A spreadsheet of another country splits at semicolons, and so begins a cell after each.
    return re.sub(r";(?=\s*[-+=@\"])", ";'", f"'{text}" if is_risky else text)
