"""Reads inventory files: /etc/ethers, and CSV or TSV by the names in its header."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from roosterd.core.addresses import host_name, six_bytes
from roosterd.errors import ConfigError
from roosterd.files import read_text
from roosterd.inventory.hostlist import MAX_HOSTS
from roosterd.inventory.tables import GROUP_NAME, check_mac
from roosterd.inventory.templates import column_name

MAX_HEADER_LINE = 30
MAX_COLUMNS = 1024
_MAX_HEADER_LENGTH = 65536
_INFINIBAND_COLONS = 19  # An InfiniBand address has 20 bytes.

_BMC = "(bmc|ipmi|idrac|drac|ilo|redfish|oob)"
# These headers, without their punctuation, mean each column. The surest come first.
_HEADERS = {
    "name": ("fqdn", "host(name)?s?", "(machine|node|server|computer)(name)?s?", "name"),
    "mac": ("(mac|hw|hardware|ether|ethernet|physical)(addr|address)?",),
    "bmc": (f"{_BMC}(ip|host)?(name|addr|address|url)?",),
    "group": ("(host|node)?group(name)?",),
    "plug": ("(smart)?plug(name)?",),
    "redfish_system": ("redfishsystem(id)?",),
}
_TOTAL = re.compile(r"(.* )?(sub-?|grand)?(totals?|sum)([ :(].*)?", re.I)
_TABLES = (".csv", ".tsv")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_FORMATS = "roosterd reads lines of a MAC and a host name, or CSV with a header such as name,mac"
# People write these in a cell that has no value.
_NOTHING = {"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "n/a", "#n/a", "na", "none", "null"}


@dataclass(frozen=True, slots=True)
class InventoryRow:
    """What one line of an inventory file, or one table of the TOML file, says about one machine."""

    spelling: str
    source: str
    cells: Mapping[str, str] = field(default_factory=dict)


class _Header(NamedTuple):
    """Where a table begins."""

    lines_above: int
    separator: str


def read_inventory(path: Path, problems: list[str]) -> list[InventoryRow]:
    """Returns the good rows of a file, and adds its mistakes to `problems`."""
    try:
        if path.suffix.lower() in _SPREADSHEETS:
            raise ConfigError(
                f"{path}: is a spreadsheet, which roosterd does not read; save it as CSV"
            )
        text = read_text(path)
        if text.count("\n") > 2 * MAX_HOSTS:
            raise ConfigError(f"{path}: has over {2 * MAX_HOSTS:,} lines; remove the unused ones")
        mistakes: list[str] = []
        header = _find_header(text, may_be_comment=path.suffix.lower() in _TABLES)
        rows = list(_rows(path, text, header, mistakes))
        if _is_another_format(path, text, header, rows=len(rows), mistakes=len(mistakes)):
            raise ConfigError(f"{path}: is in a format that is not known; {_FORMATS}")
        problems += mistakes
        return rows
    except ConfigError as error:
        problems += error.problems
        return []


def _is_another_format(
    path: Path, text: str, header: _Header | None, rows: int, mistakes: int
) -> bool:
    """Says whether the file is no inventory at all, rather than one with mistakes.

    A line of YAML can pass for a header, and JSON or XML may be one line.
    """
    if header and (rows or path.suffix.lower() in _TABLES):
        return False
    return mistakes > max(1, rows) or (not rows and text.lstrip().startswith(("[", "{", "<")))


def _rows(
    path: Path, text: str, header: _Header | None, problems: list[str]
) -> Iterator[InventoryRow]:
    if header:
        rows = _table_rows(path, text, *header, problems)
    elif path.suffix.lower() in _TABLES:
        raise ConfigError(
            f"{path}: no header in the first {MAX_HEADER_LINE} lines; add one, such as name,mac"
        )
    else:
        rows = _ethers_rows(path, text, problems)
    for number, cells in rows:
        try:
            yield _row(f"{path}:{number}", cells)
        except ValueError as error:
            problems.append(f"{path}:{number}: {error}")


def _row(source: str, cells: dict[str, str]) -> InventoryRow:
    """Checks one row's cells, and raises ValueError for a mistake."""
    name = cells.pop("name", "")
    if not name:
        raise ValueError("the row has no host name; add it, or start the row with #")
    if not host_name(name):
        raise ValueError(f"{name!r} is not a host name; correct it, or start the row with #")
    for column in cells.keys() & _HEADERS.keys():
        if cells[column].lower() in _NOTHING:
            cells[column] = ""
    if cells.get("mac"):  # A spreadsheet may mark the cell as text with a leading quote.
        cells["mac"] = check_mac(cells["mac"].removeprefix("'"))
    if cells.get("group") and not re.fullmatch(GROUP_NAME, cells["group"]):
        raise ValueError(f"{cells['group']!r} is not a group name; use letters, digits, . _ and -")
    return InventoryRow(name.removesuffix("."), source, cells)


def _ethers_rows(
    path: Path, text: str, problems: list[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    for number, line in enumerate(text.split("\n"), 1):
        match line.partition("#")[0].split():
            case [] | ["+"]:  # A plus refers to NIS.
                pass
            case [name, mac] if six_bytes(mac) and not six_bytes(name):
                yield number, {"name": name, "mac": mac}
            case [mac, name]:
                yield number, {"name": name, "mac": mac}
            case _:
                problems.append(
                    f"{path}:{number}: is not a MAC and one host name; correct it, start it "
                    "with #, or for a table add a header such as name,mac"
                )


def _find_header(text: str, may_be_comment: bool) -> _Header | None:
    """Returns the line and separator that give the most known columns, among them the name."""
    best_score = (0, 0)
    best = None
    for index, line in enumerate(text.split("\n", MAX_HEADER_LINE)[:MAX_HEADER_LINE]):
        if line.lstrip().startswith("#") and not may_be_comment:
            continue
        for separator in ",;\t|":
            cells = next(
                csv.reader([line[:_MAX_HEADER_LENGTH]], delimiter=separator, skipinitialspace=True),
                [],
            )
            headers = [column_name(cell) for cell in cells[:MAX_COLUMNS]]
            known = [column for column in _HEADERS if _places(column, headers)]
            score = (len(known), len(headers))
            if "name" in known and score > best_score and not any(map(six_bytes, cells)):
                best_score = score
                best = _Header(index, separator)
    return best


def _places(column: str, headers: list[str]) -> list[int]:
    """Returns the places of the headers that may mean a known column."""
    bare = [header.replace("_", "") for header in headers]
    for pattern in _HEADERS[column]:
        places = [place for place, header in enumerate(bare) if re.fullmatch(pattern, header)]
        if places:
            return places
    if column == "mac":
        return [place for place, header in enumerate(headers) if _names_the_hosts_mac(header)]
    return []


def _names_the_hosts_mac(header: str) -> bool:
    """Takes a header such as "MAC (eth0)", but no BMC's MAC, where a packet would wake nothing."""
    return "mac" in header.split("_") and not re.search(f"{_BMC}|mgmt|management", header)


def _columns(header: list[str], body: list[list[str]], source: str) -> list[tuple[str, int]]:
    """Returns each column's name and place. A known column goes by its usual name too."""
    if len(header) > MAX_COLUMNS:
        raise ConfigError(f"{source}: has over {MAX_COLUMNS} columns; remove the unused ones")
    headers = [column_name(cell) for cell in header]
    columns = {name: i for i, name in enumerate(headers) if name and headers.count(name) == 1}
    for column in _HEADERS:
        places = _places(column, headers)
        if len(places) > 1:
            places = [place for place in places if _is_filled(column, place, body)] or places[:1]
        if len(places) > 1:
            both = " and ".join(repr(header[place]) for place in places)
            raise ConfigError(f"{source}: {both} may each be the {column}; rename all but one")
        if places:
            columns[column] = places[0]
    return list(columns.items())


def _is_filled(column: str, place: int, body: list[list[str]]) -> bool:
    """Says whether any row has a value at this place. An InfiniBand address is no MAC."""
    cells = (row[place] for row in body if place < len(row))
    values = (cell for cell in cells if cell.lower() not in _NOTHING)
    return any(column != "mac" or value.count(":") != _INFINIBAND_COLONS for value in values)


def _is_total(cells: list[str], name: str) -> bool:
    """Says whether this is a row of sums.

    Such a row has a label, and no MAC. Its name is that label, a count, or empty.
    """
    label = next((cell for cell in cells if not cell.isdigit() and cell), "")
    unnamed = name == label or name.isdigit() or not host_name(name)
    return bool(_TOTAL.fullmatch(label)) and unnamed and not any(map(six_bytes, cells))


def _table_rows(
    path: Path, text: str, skip: int, separator: str, problems: list[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields the line and the cells by column of each row that is about a machine."""
    records = _records(path, text, skip, separator)
    number, header = next(records)
    body = [
        (line, cells)
        for line, cells in records
        if any(cells) and not cells[0].startswith("#") and cells != header
    ]
    columns = _columns(header, [cells for _, cells in body], f"{path}:{number}")
    for number, cells in body:
        named = {name: cells[i] if i < len(cells) else "" for name, i in columns}
        if _is_total(cells, named["name"]):
            continue
        if any(cells[len(header) :]):
            problems.append(
                f"{path}:{number}: has more cells than the header; quote a cell that holds "
                f"{separator!r}"
            )
        else:
            yield number, named


def _records(path: Path, text: str, skip: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yields the first line and the cells of each CSV record, after `skip` lines."""
    ran_out = False

    def lines() -> Iterator[str]:
        nonlocal ran_out
        yield from io.StringIO(text.split("\n", skip)[skip])
        ran_out = True

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    number = skip + 1
    try:
        for cells in reader:
            if ran_out:  # An open quote has swallowed every row after it.
                raise csv.Error
            yield number, [cell.strip() for cell in cells]
            number = skip + reader.line_num + 1
    except csv.Error:
        raise ConfigError(f"{path}:{number}: a cell never ends; close its quote") from None
