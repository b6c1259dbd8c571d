"""`roosterd wake`."""

from typing import Annotated

import typer

from roosterd.cli import connection, goals, output
from roosterd.cli.follow import Milestone
from roosterd.cli.options import (
    AllOption,
    ConfigOption,
    ConstraintOption,
    HeldOption,
    HostsArgument,
    JsonOption,
    NoWaitOption,
    StateOption,
    seconds,
)
from roosterd.cli.orders import order
from roosterd.cli.selections import required_selection
from roosterd.control.requests import CancelWakeRequest, CheckRequest, KeepOnRequest, WakeRequest
from roosterd.core.durations import duration
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.service import CommandResult
from roosterd.core.setting_declaration import YEAR
from roosterd.errors import RequestError
from roosterd.explain.messages.service import COMMAND_RESULT
from roosterd.explain.timeline.event_text import phrase

_UNDER_WAY = (CommandResult.QUEUED, CommandResult.ALREADY_WAKING)
_VERDICTS = {EventKind.UP: "ok", EventKind.FAILED: "FAILED"}


def wake(
    hosts: HostsArgument = None,
    every: AllOption = False,
    states: StateOption = None,
    held: HeldOption = False,
    constraints: ConstraintOption = None,
    no_wait: NoWaitOption = False,
    lasts: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="Keep them on for this long.")
    ] = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="Take back an earlier `wake`.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Wake a few at a time, and let each sleep again.")
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Wake machines, and follow them until they are up.

    The stagger limits apply.
    """
    if [cancel, check, lasts is not None].count(True) > 1:
        raise RequestError("--cancel, --check and --for contradict each other; give one", 2)
    kept_for = None if lasts is None else seconds(lasts, "--for")
    if kept_for is not None and not 0 < kept_for <= YEAR:
        raise RequestError("--for must be above 0, and a year at most; --cancel ends it", 2)
    patterns = required_selection(hosts, every, states, held, constraints, config)
    with order(as_json) as outcome:
        if cancel:
            wanted = (CommandResult.CANCELLED, CommandResult.CALLED_OFF, CommandResult.NOT_WAKING)
            reply = connection.daemon_or_database(config).ask(CancelWakeRequest(patterns))
            outcome.accept(reply, *wanted, CommandResult.NEVER_SEEN)
            return
        daemon = connection.daemon(config)
        if kept_for:
            reply = daemon.ask(KeepOnRequest(patterns, kept_for))
            kept = (CommandResult.ALREADY_UP, *_UNDER_WAY)
            outcome.accept(reply, *kept)
            if not no_wait:
                outcome.follow(daemon, reply, reply.having(*kept), goals.KEPT_ON)
            return
        reply = daemon.ask(CheckRequest(patterns) if check else WakeRequest(patterns))
        outcome.accept(reply, CommandResult.ALREADY_UP, CommandResult.HELD_UNCHECKED, *_UNDER_WAY)
        if no_wait:
            return
        goal = goals.CHECKED if check else goals.WOKEN
        ends = outcome.follow(daemon, reply, reply.having(*_UNDER_WAY), goal)
        if check:
            rows = [
                _check_row(name, result, ends.get(name)) for name, result in reply.results.items()
            ]
            output.print_table(("MACHINE", "RESULT", "BOOT", "METHOD", "CAUSE"), rows)


def _check_row(name: str, result: CommandResult, end: Milestone | None) -> tuple[str, ...]:
    if end is None or end.event is None:
        message = COMMAND_RESULT[result]
        return name, "not checked", "", "", message.text or message.label
    event = end.event
    verdict = _VERDICTS.get(event.kind, "not checked")
    boot = duration(event.detail["seconds"]) if "seconds" in event.detail else ""
    cause = "" if end.succeeded else phrase(event.reason)
    return event.machine, verdict, boot, event.detail.get("method") or "", cause
