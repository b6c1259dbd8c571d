"""`roosterd cap`."""

import re
import time
from dataclasses import replace
from typing import Annotated

import typer

from roosterd.cli import connection, windows
from roosterd.cli.options import (
    AllOption,
    ConfigOption,
    ConstraintOption,
    DryRunOption,
    HeldOption,
    JsonOption,
    StateOption,
    TimeZoneOption,
    YesOption,
    next_time,
    seconds,
)
from roosterd.cli.orders import confirm, may_ask, order
from roosterd.cli.output import say
from roosterd.cli.selections import selection
from roosterd.control.requests import CancelCapRequest, CapRequest, StatusRequest
from roosterd.core.enums.service import WindowKind
from roosterd.errors import RequestError
from roosterd.explain.window_text import cap_line

_WATTS = re.compile(r"(\d{1,9}(?:\.\d+)?) *(k)?w?", re.IGNORECASE)


def cap(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="WATTS [HOSTS]", help="Such as 12kW @rack7. Default: the pool."),
    ] = None,
    every: AllOption = False,
    states: StateOption = None,
    held: HeldOption = False,
    constraints: ConstraintOption = None,
    lasts: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="End it after this long.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help="End it at 18:00, 'Mon 06:00' or a date.")
    ] = None,
    zone: TimeZoneOption = None,
    drain: Annotated[
        bool, typer.Option("--drain", help="Hold busy machines, if idle ones are not enough.")
    ] = False,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="A name for it.")] = "",
    cancel: Annotated[bool, typer.Option("--cancel", help="End caps. Give no WATTS.")] = False,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Cap the power of the pool or of some machines.

    Over the cap, idle machines are powered down.
    """
    daemon = connection.daemon_or_database(config)
    words = words or []
    patterns = selection(words if cancel else words[1:], every, states, held, constraints, config)
    with order(as_json) as outcome:
        if cancel:
            cancelling = CancelCapRequest(patterns, reason)
            windows.cancel(outcome, daemon, cancelling, WindowKind.CAP, dry_run)
            return
        request = CapRequest(
            patterns, reason, watts=_watts(words), end=_end(lasts, until, zone), drain_to_cap=drain
        )
        windows.describe(outcome, daemon.ask(replace(request, preview=True)))
        if dry_run:
            outcome.is_dry_run = True
            return
        if drain and may_ask(yes):
            confirm("Set this cap, and drain busy machines to keep it?")
        outcome.keep(daemon.ask(request))
        for in_force in daemon.ask(StatusRequest(most=0)).caps:
            say(cap_line(in_force))


def _watts(words: list[str]) -> float:
    found = _WATTS.fullmatch(words[0].strip()) if words else None
    if found is None:
        raise RequestError("begin with the watts, such as 5000, 5000W or 5kW", 2)
    number, kilo = found.groups()
    return float(number) * (1000 if kilo else 1)


def _end(lasts: str | None, until: str | None, zone: str | None) -> float:
    if lasts is not None and until is not None:
        raise RequestError("give --for or --until, not both", 2)
    if lasts is not None:
        return time.time() + seconds(lasts, "--for")
    return 0.0 if until is None else next_time(until, "--until", time.time(), zone)
