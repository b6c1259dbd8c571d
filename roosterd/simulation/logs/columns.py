"""Reads a column for each attribute: `condor_history -af:h`, or CSV with such a header."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from roosterd.core.planner.forecast.past_job import HISTORY_ATTRIBUTES, PastJob
from roosterd.simulation.logs import job_ads
from roosterd.simulation.logs.findings import Findings, Lines

_SEPARATORS = ",;\t|"
_REQUIRED = ("QDate", "RemoteWallClockTime")
_TOTAL = re.compile(r"(grand )?total:?", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"^(\d+),(?!\d{3}$)(\d+)$")  # With three digits, it may part thousands.
_IDS = ("id", "clusterid", "procid")  # Nobody expects these columns to change a replay.


class _ColumnNames(NamedTuple):
    names: list[str]  # The names are those of the attributes, in lower case.
    spellings: list[str]
    separator: str  # The separator is empty where spaces part the columns.


def begins_with(line: str) -> bool:
    return _header(line) is not None


def read(lines: Lines, findings: Findings) -> Iterator[PastJob]:
    return job_ads.past_jobs(_ads(lines, findings), str, findings)


def _ads(lines: Lines, findings: Findings) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each row's cells by attribute. The header may come again, with other columns."""
    header = _ColumnNames([], [], "")
    for number, line in lines:
        if line.lstrip().startswith(("#", "--")) and header.names:
            continue
        if new_header := _header(line):
            if new_header != header and not _check(new_header, number, findings):
                return
            header = new_header
            continue
        cells = _cells(line, header.separator)
        if header.separator == "\t" and len(cells) != len(header.names):
            cells = line.split()
        if not any(cells):
            continue
        if _TOTAL.fullmatch(next(filter(None, cells))):
            findings.count(number, "Rows of the log that begin with `Total` are left out")
            continue
        if len(cells) != len(header.names):
            findings.complain(
                number, f"has {len(cells)} columns, and the header {len(header.names)}"
            )
            continue
        values = (_DECIMAL_COMMA.sub(r"\1.\2", cell) for cell in cells)
        yield number, {name: text for name, text in zip(header.names, values, strict=True) if text}


def _header(line: str) -> _ColumnNames | None:
    if "date" not in line.lower():
        return None
    for separator in (*_SEPARATORS, ""):
        if separator in line:
            spellings = _cells(line, separator)
            names = [re.sub(r"[\s_#-]", "", cell.lower()) for cell in spellings]
            if "qdate" in names:
                return _ColumnNames(names, spellings, separator)
    return None


def _cells(line: str, separator: str) -> list[str]:
    if not separator:
        return line.split()
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # A cell is longer than the library allows.
        return [line]
    return [cell.strip() for cell in cells]


def _check(header: _ColumnNames, number: int, findings: Findings) -> bool:
    """Says whether the header will do, and notes its columns that a replay does not read."""
    for name in _REQUIRED:
        if name.lower() not in header.names:
            findings.complain(number, f"the header lacks {name}, which -af:h must list")
            return False
    unread = []
    for name, spelling in zip(header.names, header.spellings, strict=True):
        if name in HISTORY_ATTRIBUTES and header.names.count(name) > 1:
            findings.complain(number, f"the header has {spelling} twice")
            return False
        if name and name not in HISTORY_ATTRIBUTES and name not in _IDS:
            unread.append(spelling)
    if unread:
        listed = ", ".join(unread)
        findings.count(number, f"Headers with columns that a replay does not read ({listed:.200})")
    return True
