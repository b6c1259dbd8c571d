"""The options and arguments that several commands take."""

import time
from contextlib import suppress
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
    list[str] | None,
    typer.Argument(
        help="Names, ranges, globs or groups: node[001-250], 'gpu*', @rack7.", show_default=False
    ),
]
AllOption = Annotated[bool, typer.Option("--all", help="Every machine.")]
StateOption = Annotated[
    list[str] | None,
    typer.Option(
        "--state",
        metavar="STATE",
        help="Only machines in this state or condition; can be repeated.",
    ),
]
HeldOption = Annotated[bool, typer.Option("--held", help="Only machines that are held.")]
ConstraintOption = Annotated[
    list[str] | None,
    typer.Option(
        "--constraint",
        "-constraint",
        metavar="EXPR",
        help="Only machines with a slot that meets this ClassAd expression; can be repeated.",
    ),
]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Say what it would do, and do nothing.")
]
NoWaitOption = Annotated[bool, typer.Option("--no-wait", help="Give the order and return.")]
TimeZoneOption = Annotated[
    str | None,
    typer.Option(
        "--timezone", metavar="ZONE", help="Such as Europe/Berlin. Default: this machine's."
    ),
]


def required_reason(reason: str) -> str:
    if not reason.strip():
        raise RequestError("give a --reason; the next administrator will want to know", 2)
    return reason


def next_time(given: str, option: str, after: float, zone: str | None) -> float:
    """Reads a date and time, or takes the first `Sat 06:00` or `18:00` that follows `after`."""
    from roosterd.inventory.times import time_zone, wall_time

    try:
        return wall_time(given).next_after(after, time_zone(zone or ""))
    except ValueError as error:
        raise RequestError(f"{option}: {error}", 2) from None


def seconds(given: str, option: str) -> float:
    from roosterd.settings import value_types

    try:
        return value_types.seconds(given)
    except ValueError as error:
        raise RequestError(f"{option}: {error}", 2) from None


def past_time(given: str, option: str) -> float:
    """Reads a time, or a duration that reaches back from now."""
    from datetime import datetime

    with suppress(RequestError):
        return time.time() - abs(seconds(given, option))
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(given.strip().upper()).timestamp()
    raise RequestError(f"{option} {given!r} is no time; write 90m, 2d or 2030-03-01T08:00", 2)
