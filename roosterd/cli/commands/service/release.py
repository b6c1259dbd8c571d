"""`roosterd release`."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated

import typer

from roosterd.cli import connection
from roosterd.cli.options import (
    AllOption,
    ConfigOption,
    ConstraintOption,
    HeldOption,
    HostsArgument,
    JsonOption,
    StateOption,
)
from roosterd.cli.orders import Outcome, order, print_holds
from roosterd.cli.output import say
from roosterd.cli.selections import selection
from roosterd.control.client import ControlClient
from roosterd.control.replies.machines import MachineReport
from roosterd.control.replies.orders import OrderReply
from roosterd.control.requests import (
    ForgetRequest,
    ReleaseHoldRequest,
    ReleaseRequest,
    ReleaseUserRequest,
    StatusRequest,
    TrustDeviceRequest,
)
from roosterd.core.enums.service import CommandResult, WindowKind
from roosterd.errors import RequestError
from roosterd.explain.messages.service import COMMAND_RESULT
from roosterd.inventory.hostlist import fold

_FULFILLED = (
    CommandResult.RELEASED,
    CommandResult.STILL_HELD,
    CommandResult.FORGOTTEN,
    CommandResult.NOTHING_TO_RELEASE,
    CommandResult.NEVER_SEEN,
    CommandResult.TRUSTED,
    CommandResult.NOT_IN_DOUBT,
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
    constraints: ConstraintOption = None,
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
    """Lift holds, a quarantine or a backoff, or else end a wake.

    It also ends the pauses of jobs.
    """
    patterns = selection(hosts, every, states, held, constraints, config)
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
            outcome.accept(daemon.ask(TrustDeviceRequest(patterns)), *_FULFILLED)
        elif reason is not None:
            _report(outcome, daemon, daemon.ask(ReleaseHoldRequest(patterns, reason)))
        elif forget:
            _report(outcome, daemon, daemon.ask(ForgetRequest(patterns)))
        else:
            _report(outcome, daemon, daemon.ask(ReleaseRequest(patterns)))


def _release_user(outcome: Outcome, daemon: ControlClient, user: str) -> None:
    user = user.strip()
    if not user:
        raise RequestError("--user needs a name, as `roosterd why JOB` gives it", 2)
    reply = daemon.ask(ReleaseUserRequest(user))
    outcome.keep(reply)
    if reply.result is CommandResult.RELEASED:
        say(f"{user}: machines are woken for these jobs again")
    else:
        say(f"{user}: nothing is paused")


def _report(outcome: Outcome, daemon: ControlClient, reply: OrderReply) -> None:
    """Says which holds were lifted, which cannot be, and which are left."""
    print_holds("lifted the hold of", reply.lifted)
    told = reply.having(CommandResult.DECLARED)
    if told:
        _refuse_declared_holds(outcome, daemon.ask(StatusRequest(told)).machines)
    # A reason that fits no hold may be mistyped. It is not if it fits some, or if none is left.
    is_reason_right = bool(reply.lifted) or not reply.holds
    lacking = reply.having(CommandResult.NO_SUCH_HOLD)
    if lacking and is_reason_right:
        say(f"{fold(lacking)}: {COMMAND_RESULT[CommandResult.NO_SUCH_HOLD].text}")
        told += lacking
    if told:
        outcome.keep_results(reply)
        others = dict(reply.results)
        for name in told:
            del others[name]
        outcome.print_results(others, *_FULFILLED)
    else:
        outcome.accept(reply, *_FULFILLED)
    print_holds("still held by", reply.holds)
    if not reply.running:
        say("roosterd is not running; marks and gates follow when it starts.", "yellow")


def _refuse_declared_holds(outcome: Outcome, machines: list[MachineReport]) -> None:
    alike = defaultdict(list)
    for machine in machines:
        alike[_why_it_stays(machine)].append(machine.name)
    for refusal, names in alike.items():
        outcome.fail(f"{fold(names)}: {refusal}")


def _why_it_stays(machine: MachineReport) -> str:
    declared = COMMAND_RESULT[CommandResult.DECLARED].text
    for hold in machine.holds:
        if hold.file:
            return declared.format(file=hold.file)
    for hold in machine.holds:
        if hold.source in _HOW_TO_END:
            return _HOW_TO_END[hold.source]
    return declared.format(file="the configuration")


def _hand_over(outcome: Outcome, config: Path | None) -> None:
    import asyncio

    from roosterd.state.handover import hand_over

    done = asyncio.run(hand_over(config))
    outcome.keep(done)
    for line in done.done():
        say(line)
    for line in done.left():
        say(line, "yellow")
    for name, why in sorted(done.drained.items()):
        outcome.fail(f"{name}: still drained by roosterd: {why}")
