"""`roosterd release`."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated

import typer

from roosterd.cli import connection
from roosterd.cli.options import (
    AllOption,
    ConfigOption,
    HeldOption,
    HostsArgument,
    JsonOption,
    StateOption,
    selection,
)
from roosterd.cli.orders import Outcome, having, order, print_holds
from roosterd.cli.output import say
from roosterd.control.client import ControlClient
from roosterd.control.replies import MachineReport, OrderReply
from roosterd.core.enums.service import CommandResult, WindowKind
from roosterd.errors import RequestError
from roosterd.explain.messages import COMMAND_RESULT
from roosterd.inventory.hostlist import fold

_FULFILLED = (
    *(CommandResult.RELEASED, CommandResult.STILL_HELD, CommandResult.FORGOTTEN),
    *(CommandResult.NOTHING_TO_RELEASE, CommandResult.NEVER_SEEN),
    *(CommandResult.TRUSTED, CommandResult.NOT_IN_DOUBT),
)
_HOW_TO_END = {
    WindowKind.OUTAGE: "it is held for an outage; end that with `roosterd outage --cancel`",
    WindowKind.CAP: "it is held to keep a power cap; raise the cap, or end it",
}


def release(
    hosts: HostsArgument = None,
    every: AllOption = False,
    states: StateOption = None,
    held: HeldOption = False,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Lift only the hold with this reason.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only end the pauses of this user's jobs.")
    ] = None,
    device: Annotated[
        bool,
        typer.Option(
            "--device", help="Only use their BMC, plug or command again, once it is right."
        ),
    ] = False,
    forget: Annotated[
        bool, typer.Option("--forget", help="Also drop all record of machines that are gone.")
    ] = False,
    all_marks: Annotated[
        bool,
        typer.Option(
            "--all-marks",
            help="With the daemon stopped: undo every mark and unfinished power-down, "
            "to go back to condor_rooster.",
        ),
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Lift holds, a quarantine or a backoff, or else end a wake. End the pauses of jobs."""
    patterns = selection(hosts, every, states, held)
    if [bool(patterns), user is not None, all_marks].count(True) != 1:
        raise RequestError("name some hosts, or give --user or --all-marks", 2)
    if [reason is not None, user is not None, device, forget or all_marks].count(True) > 1:
        raise RequestError("--reason, --user and --device each go alone; give one at a time", 2)
    with order(as_json) as outcome:
        if user is not None:
            _release_user(outcome, connection.daemon_or_database(config), user)
            return
        if not patterns:
            _hand_over(outcome, config)
            return
        daemon = connection.daemon_or_database(config)
        if device:
            outcome.accept(daemon.trust_device(patterns), *_FULFILLED)
        elif reason is None:
            _report(outcome, daemon, daemon.release(patterns, forget))
        else:
            _report(outcome, daemon, daemon.release_hold(patterns, reason))


def _release_user(outcome: Outcome, daemon: ControlClient, user: str) -> None:
    if not (user := user.strip()):
        raise RequestError("--user needs a name, as `roosterd why JOB` gives it", 2)
    result = outcome.fields["result"] = daemon.release_user(user)["result"]
    has_ended = result == CommandResult.RELEASED
    say(
        f"{user}: {'machines are woken for these jobs again' if has_ended else 'nothing is paused'}"
    )


def _report(outcome: Outcome, daemon: ControlClient, reply: OrderReply) -> None:
    lifted, holds = reply["lifted"], reply["holds"]
    print_holds("lifted the hold of", lifted)
    declared = having(reply, CommandResult.DECLARED)
    refusals = defaultdict(list)
    for machine in daemon.status(declared)["machines"] if declared else ():
        refusals[_why_it_stays(machine)].append(machine["name"])
    for refusal, names in refusals.items():
        outcome.fail(f"{fold(names)}: {refusal}")
    # A reason that fits no hold may be mistyped. It is not if it fits some, or if none is left.
    lacking = having(reply, CommandResult.NO_SUCH_HOLD)
    fulfilled = lacking if lifted or not holds else []
    if fulfilled:
        say(f"{fold(fulfilled)}: {COMMAND_RESULT[CommandResult.NO_SUCH_HOLD].text}")
    told = {*declared, *fulfilled}
    if told:
        outcome.keep(reply)
        outcome.print_results(
            {n: r for n, r in reply["results"].items() if n not in told}, *_FULFILLED
        )
    else:
        outcome.accept(reply, *_FULFILLED)
    print_holds("still held by", holds)
    if reply.get("running") is False:
        say("roosterd is not running; marks and gates follow when it starts.", "yellow")


def _why_it_stays(machine: MachineReport) -> str:
    holds = machine["holds"]
    file = next((hold["file"] for hold in holds if hold["file"]), None)
    by_order = (_HOW_TO_END[source] for h in holds if (source := h["source"]) in _HOW_TO_END)
    declared = COMMAND_RESULT[CommandResult.DECLARED].text.format(file=file or "the configuration")
    return declared if file else next(by_order, declared)


def _hand_over(outcome: Outcome, config: Path | None) -> None:
    import asyncio

    from roosterd.state.handover import hand_over

    done = asyncio.run(hand_over(config))
    outcome.fields.update(vars(done))
    for line in done.done():
        say(line)
    for line in done.left():
        say(line, "yellow")
    for name, why in sorted(done.drained.items()):
        outcome.fail(f"{name}: still drained by roosterd: {why}")
