"""What all commands share: their usual options, and output in which users' text stays text."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from roosterd.control import client
from roosterd.errors import RequestError, printable
from roosterd.explain.phrases import counted as counted
from roosterd.explain.phrases import duration as duration
from roosterd.explain.phrases import moment as moment
from roosterd.settings import load

Json = dict[str, Any]

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help="The settings. Default: $ROOSTERD_CONFIG, then /etc/roosterd/roosterd.toml.",
        show_default=False,
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
HostsArgument = Annotated[
    list[str], typer.Argument(help="Short names, full names or ranges: node[001-250].")
]

# Into a pipe, nothing is wrapped or cut.
out = Console(
    markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 999
)
err = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)


def text(value: object, style: str = "") -> Text:
    return Text(printable("" if value is None else str(value)), style)


def say(line: str, style: str = "") -> None:
    out.print(text(line, style), soft_wrap=True)


def complain(message: str, style: str = "red") -> None:
    for line in message.splitlines():
        err.print(text(line, style))


def print_json(value: object) -> None:
    sys.stdout.write(json.dumps(value) + "\n")


class Styled(NamedTuple):
    """A table cell with a colour."""

    value: object
    style: str = ""


def _cell(value: object) -> tuple[str, str]:
    value, style = value if isinstance(value, Styled) else (value, "")
    return printable("" if value is None else str(value)), style


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    result = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        result.add_column(header, overflow="fold")
    for row in rows:
        result.add_row(*(Text(*_cell(value)) for value in row))
    return result


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Laid out by hand: rich takes seconds over ten thousand rows."""
    cells = [[(header, "bold") for header in headers], *(list(map(_cell, row)) for row in rows)]
    widths = [max(len(word) for word, _ in column) + 2 for column in zip(*cells, strict=True)]
    widths[-1] = 0
    coloured = out.is_terminal and len(cells) < 500
    for row in cells:
        parts = [
            (word.ljust(width), style) for (word, style), width in zip(row, widths, strict=True)
        ]
        if coloured:
            out.print(Text.assemble(*parts), soft_wrap=True)
        else:
            sys.stdout.write("".join([word for word, _ in parts]).rstrip() + "\n")


def seconds(given: str, option: str) -> float:
    from roosterd.settings import value_types

    try:
        return value_types.seconds(given)
    except ValueError as error:
        raise RequestError(f"{option}: {error}", 2) from None


def ask(config: Path | None, command: str, **fields: Any) -> Json:
    """Asks the running daemon."""
    sudo_user = os.environ.get("SUDO_USER", "")
    return client.ask(load.state_dir(config), command, sudo_user=sudo_user, **fields)


def ask_or_do(config: Path | None, command: str, **fields: Any) -> Json:
    """Asks the daemon or, if it is not running, its database."""
    try:
        return ask(config, command, **fields)
    except client.NoDaemon:
        from roosterd.control import offline_commands

        return offline_commands.answer(config, command, **fields)
