"""The report's numbers and times in words, and the tables that hold them."""

import time
from collections.abc import Sequence
from typing import NamedTuple

NOT_SET = "-"
NOT_KNOWN = "not known"


class ReportTable(NamedTuple):
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


def local_time(at: float, form: str = "%Y-%m-%d %H:%M") -> str:
    return time.strftime(form, time.localtime(at))


def amount(value: float | None, unit: str = "", cents: bool = False, absent: str = NOT_SET) -> str:
    """Writes a number with fewer decimals the larger it is, or `absent` in place of None."""
    if value is None:
        return absent
    if value >= 100 or not value:
        digits = 0
    elif cents or value < 1:
        digits = 2
    else:
        digits = 1
    return f"{value:,.{digits}f} {unit}".strip()
