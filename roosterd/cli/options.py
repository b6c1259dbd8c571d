"""The options and arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from roosterd.errors import RequestError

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
ScheddOption = Annotated[
    str | None, typer.Option("--schedd", metavar="NAME", help="The schedd that has the job.")
]
HostsArgument = Annotated[
    list[str], typer.Argument(help="Short names, full names or ranges: node[001-250].")
]


def seconds(given: str, option: str) -> float:
    from roosterd.settings import value_types

    try:
        return value_types.seconds(given)
    except ValueError as error:
        raise RequestError(f"{option}: {error}", 2) from None
