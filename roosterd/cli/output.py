"""Prints lines, tables and JSON. Text from users and ads can never drive the terminal."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from rich.console import Console
from rich.text import Text

from roosterd.errors import RequestError, printable

if TYPE_CHECKING:
    from rich.table import Table

_MOST_COLOURED_ROWS = 500

# Output into a pipe is neither wrapped nor cut.
out = Console(
    markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 999
)
err = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)


def text(value: object, style: str = "") -> Text:
    return Text(_printable(value), style)


def _printable(value: object) -> str:
    return printable("" if value is None else str(value))


def say(line: str, style: str = "") -> None:
    out.print(text(line, style), soft_wrap=True)


def complain(message: str, style: str = "red") -> None:
    for line in message.splitlines():
        err.print(text(line, style))


def print_json(*parts: object) -> None:
    """Prints one object, with the fields of all these dataclasses and dicts."""
    fields = {}
    for part in parts:
        fields.update(msgspec.to_builtins(part))
    sys.stdout.write(json.dumps(fields) + "\n")


class Styled(NamedTuple):
    """A table cell with a colour."""

    value: object
    style: str = ""


def _cell(value: object) -> tuple[str, str]:
    """Returns a cell's text and its style."""
    if isinstance(value, Styled):
        return _printable(value.value), value.style
    return _printable(value), ""


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    """Returns a table for a view that is redrawn."""
    from rich.table import Table

    result = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        result.add_column(header, overflow="fold")
    for row in rows:
        result.add_row(*(Text(*_cell(value)) for value in row))
    return result


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table that is laid out here, because rich takes seconds over ten thousand rows."""
    cells = [[(header, "bold") for header in headers]]
    cells += [[_cell(value) for value in row] for row in rows]
    widths = [max(len(word) for word, _ in column) + 2 for column in zip(*cells, strict=True)]
    widths[-1] = 0
    coloured = out.is_terminal and len(cells) < _MOST_COLOURED_ROWS
    for row in cells:
        parts = [
            (word.ljust(width), style) for (word, style), width in zip(row, widths, strict=True)
        ]
        if coloured:
            out.print(Text.assemble(*parts), soft_wrap=True)
        else:
            sys.stdout.write("".join([word for word, _ in parts]).rstrip() + "\n")


def write_page(file: Path, page: str) -> None:
    try:
        file.write_text(page, encoding="utf-8")
    except OSError as error:
        raise RequestError(
            f"cannot write {file}: {error.strerror}; choose another --html"
        ) from None
