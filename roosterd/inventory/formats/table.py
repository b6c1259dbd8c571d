"""Reads a table with any usual separator, by the names in its header."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from roosterd.core.addresses import host_name, six_bytes
from roosterd.errors import ConfigError
from roosterd.inventory.formats import columns
from roosterd.inventory.formats.reading import FileReading, Mention
from roosterd.inventory.templates import column_name

MAX_HEADER_LINE = 30
MAX_COLUMNS = 1024
# In a list of interfaces, one of these columns names the machine.
DEVICE_HEADERS = ("device", "device_name", "virtual_machine", "parent")
_MAX_HEADER_LENGTH = 65536
_TOTAL = re.compile(r"(.* )?(sub-?|grand)?(totals?|sum)([ :(].*)?", re.I)


class Header(NamedTuple):
    """Where a table begins."""

    lines_above: int
    separator: str
    known_columns: int


@dataclass(frozen=True)
class CellTable:
    """A table's cells, before any column has a meaning."""

    source: str  # This is the place of the header.
    spellings: list[str]  # These are the headers as they are written.
    headers: list[str]  # These are the headers as placeholders spell them.
    rows: list[tuple[str, list[str]]]  # Each row has its place, and a cell for each header.

    def rows_by_header(self) -> Iterator[tuple[str, dict[str, str]]]:
        for source, cells in self.rows:
            yield source, dict(zip(self.headers, cells, strict=True))


def find_header(text: str, may_be_comment: bool) -> Header | None:
    """Returns the line and separator that give the most known columns, among them the name."""
    best_score = (0, 0)
    best = None
    for index, line in enumerate(text.split("\n", MAX_HEADER_LINE)[:MAX_HEADER_LINE]):
        is_comment = line.lstrip().startswith("#")
        is_from_xcat = "disable" in line.lower() and line.lower().startswith("#node")
        if is_comment and not may_be_comment and not is_from_xcat:
            continue
        for separator in ",;\t|":
            cells = next(
                csv.reader([line[:_MAX_HEADER_LENGTH]], delimiter=separator, skipinitialspace=True),
                [],
            )
            headers = [column_name(cell) for cell in cells[:MAX_COLUMNS]]
            known = {column for column in columns.KNOWN if columns.places(column, headers)}
            if "interface" in headers and any(header in DEVICE_HEADERS for header in headers):
                known.add("name")
            score = (len(known), len(headers))
            if "name" in known and score > best_score and not any(map(six_bytes, cells)):
                best_score = score
                best = Header(index, separator, len(known))
    return best


def split(text: str, header: Header, reading: FileReading) -> CellTable:
    """Returns the table, without its empty rows, comments and repeated headers."""
    records = _records(reading.path, text, header)
    header_source, spellings = next(records)
    if len(spellings) > MAX_COLUMNS:
        raise ConfigError(
            f"{header_source}: has over {MAX_COLUMNS} columns; remove the unused ones"
        )
    width = len(spellings)
    rows = []
    for source, cells in records:
        if not any(cells) or cells[0].startswith("#") or cells == spellings:
            continue
        if any(cells[width:]):
            if not _is_total(cells, ""):
                remedy = f"quote a cell that holds {header.separator!r}"
                reading.complain(source, f"has more cells than the header; {remedy}")
        else:
            rows.append((source, cells[:width] + [""] * (width - len(cells))))
    return CellTable(header_source, spellings, [column_name(cell) for cell in spellings], rows)


def _records(path: Path, text: str, header: Header) -> Iterator[tuple[str, list[str]]]:
    """Yields the place and the cells of each CSV record, from the header on."""
    skip = header.lines_above
    ran_out = False

    def lines() -> Iterator[str]:
        nonlocal ran_out
        yield from io.StringIO(text.split("\n", skip)[skip])
        ran_out = True

    reader = csv.reader(lines(), delimiter=header.separator, skipinitialspace=True)
    number = skip + 1
    try:
        for cells in reader:
            if ran_out:  # An open quote has swallowed every row after it.
                raise csv.Error
            yield f"{path}:{number}", [cell.strip() for cell in cells]
            number = skip + reader.line_num + 1
    except csv.Error:
        raise ConfigError(f"{path}:{number}: a cell never ends; close its quote") from None


def read(table: CellTable, reading: FileReading, name_header: str = "") -> Iterator[Mention]:
    """Yields each row that is about a machine. `name_header` overrules the usual headers."""
    places = _places(table, name_header)
    if "mac" not in places:
        _note_unread_macs(table, reading)
    for source, cells in table.rows:
        named = {column: cells[place] for column, place in places.items()}
        name = named.pop("name")
        if not _is_total(cells, name):
            yield Mention(source, name, named)


def _places(table: CellTable, name_header: str) -> dict[str, int]:
    """Returns the place of each column. A known column goes by its usual name too."""
    headers = table.headers
    by_column = {name: i for i, name in enumerate(headers) if name and headers.count(name) == 1}
    for column in columns.KNOWN:
        places = columns.places(column, headers)
        if column == "name" and name_header:
            places = [headers.index(name_header)]
        if len(places) > 1:
            places = [place for place in places if _is_filled(table, column, place)] or places[:1]
        if len(places) > 1:
            both = " and ".join(repr(table.spellings[place]) for place in places)
            raise ConfigError(
                f"{table.source}: {both} may each be the {column}; rename all but one"
            )
        if places:
            by_column[column] = places[0]
    return by_column


def _is_filled(table: CellTable, column: str, place: int) -> bool:
    """Says whether any row has a value at this place. An InfiniBand address is no MAC."""
    values = (cells[place] for _, cells in table.rows if not columns.is_empty(cells[place]))
    return any(column != "mac" or not columns.is_infiniband(value) for value in values)


def _note_unread_macs(table: CellTable, reading: FileReading) -> None:
    """Notes each column that begins with a MAC, under a header that does not say so."""
    for place, header in enumerate(table.headers):
        first = next((cells[place] for _, cells in table.rows if cells[place]), "")
        if six_bytes(first) and not first.isalnum() and not columns.names_another_device(header):
            cause = "these columns hold MACs, and are not read unless one is renamed to mac"
            reading.note(table.source, cause, table.spellings[place])


def _is_total(cells: list[str], name: str) -> bool:
    """Says whether this is a row of sums.

    Such a row has a label, and no MAC. Its name is that label, a count, or empty.
    """
    label = next((cell for cell in cells if not cell.isdigit() and cell), "")
    unnamed = name == label or name.isdigit() or not host_name(name)
    return bool(_TOTAL.fullmatch(label)) and unnamed and not any(map(six_bytes, cells))
