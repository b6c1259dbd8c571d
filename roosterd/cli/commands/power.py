"""`roosterd power`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roosterd.cli import connection, goals, output
from roosterd.cli.command_group import CommandGroup
from roosterd.cli.follow import Goal
from roosterd.cli.json_output import NotesFields, PowerFields
from roosterd.cli.options import (
    AllOption,
    ConfigOption,
    ConstraintOption,
    DryRunOption,
    HeldOption,
    HostsArgument,
    JsonOption,
    NoWaitOption,
    StateOption,
    YesOption,
)
from roosterd.cli.orders import Outcome, RiskyOrder, order
from roosterd.cli.output import Styled
from roosterd.cli.selections import required_selection, selection
from roosterd.control.client import ControlClient
from roosterd.control.replies.orders import OrderReply
from roosterd.control.requests import PowerOffRequest, PowerOnRequest
from roosterd.core.enums.service import CommandResult

if TYPE_CHECKING:
    from roosterd.doctor.power_readings import PowerReading

app = typer.Typer(
    cls=CommandGroup,
    no_args_is_help=True,
    help="Read or switch machines' power, by their BMCs and plugs.",
)

ForceOption = Annotated[
    bool, typer.Option("--force", help="KILL its jobs, and end its owner's work, if it has any.")
]
_WOKEN = (CommandResult.QUEUED, CommandResult.ALREADY_WAKING)


@app.command()
def status(
    hosts: HostsArgument = None,
    every: AllOption = False,
    states: StateOption = None,
    held: HeldOption = False,
    constraints: ConstraintOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Ask the devices, and show where they disagree with the pool."""
    import asyncio

    patterns = selection(hosts, every, states, held, constraints, config) or ["*"]
    readings, notes = asyncio.run(_read(config, patterns))
    if as_json:
        results = {name: reading.power for name, reading in readings.items()}
        output.print_json(PowerFields(results=results, machines=readings), NotesFields(notes=notes))
        return
    for note in notes:
        output.complain(note, "yellow")
    rows = [_row(name, readings[name]) for name in sorted(readings)]
    output.print_table(("MACHINE", "POWER", "STATE", "METHOD", "DETAIL"), rows)


async def _read(
    config: Path | None, patterns: list[str]
) -> tuple[dict[str, "PowerReading"], list[str]]:
    """Returns the readings, and notes on what is left out. It needs no running daemon."""
    from roosterd.doctor.power_readings import read_all
    from roosterd.state import offline_commands
    from roosterd.state.session import open_session

    async with open_session(config, secrets=True, own_settings=True) as session:
        if session.source.ad and session.config.role.is_access_point:
            offline_commands.refuse_if_elsewhere(session.config)
        await session.read_machines()
        names = session.chosen(patterns, with_never_seen=False)
        return await read_all(session, names), session.notes


def _row(name: str, reading: "PowerReading") -> tuple[object, ...]:
    detail = Styled(f"DISAGREES: {reading.detail}", "red") if reading.disagrees else reading.detail
    return name, reading.power, reading.state, reading.method or "-", detail


@app.command()
def on(
    hosts: HostsArgument = None,
    every: AllOption = False,
    states: StateOption = None,
    held: HeldOption = False,
    constraints: ConstraintOption = None,
    no_wait: NoWaitOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Switch machines on, within the stagger limits."""
    patterns = required_selection(hosts, every, states, held, constraints, config)
    daemon = connection.daemon(config)
    with order(as_json) as outcome:
        reply = daemon.ask(PowerOnRequest(patterns))
        outcome.accept(reply, CommandResult.SWITCHING, CommandResult.ALREADY_UP, *_WOKEN)
        if not no_wait:
            switched = reply.having(CommandResult.SWITCHING, *_WOKEN)
            _follow(outcome, daemon, reply, switched, goals.POWERED_ON, CommandResult.ON)


@app.command("cycle", help="Cut the power, and restore it ten seconds later.")
@app.command(
    "off",
    help="Cut the power, and leave it off until `wake` or `release`.\n\n"
    "The operating system gets no warning; `roosterd sleep` shuts a healthy machine down.",
)
def off_or_cycle(
    context: typer.Context,
    hosts: HostsArgument = None,
    every: AllOption = False,
    states: StateOption = None,
    held: HeldOption = False,
    constraints: ConstraintOption = None,
    force: ForceOption = False,
    no_wait: NoWaitOption = False,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Carries out `off` or `cycle`, which have the same options."""
    patterns = required_selection(hosts, every, states, held, constraints, config)
    request = PowerOffRequest(patterns, cycle=context.info_name == "cycle", force=force)
    daemon = connection.daemon(config)
    verb = "cycle the power of" if request.cycle else "cut the power of"
    if request.force:
        verb = f"kill any jobs, and {verb}"
    risky = RiskyOrder(request, verb, acts=(CommandResult.SWITCHING,), few=0)
    with order(as_json) as outcome:
        reply = risky.carry_out(outcome, daemon, yes, dry_run)
        if reply is None or no_wait:
            return
        names = reply.having(CommandResult.SWITCHING)
        if request.cycle:
            _follow(outcome, daemon, reply, names, goals.CYCLED, CommandResult.ON)
        else:
            _follow(outcome, daemon, reply, names, goals.POWERED_OFF, CommandResult.OFF)


def _follow(
    outcome: Outcome,
    daemon: ControlClient,
    reply: OrderReply,
    names: list[str],
    goal: Goal,
    reached: CommandResult,
) -> None:
    """Waits for the machines, and makes their results say how each has ended."""
    for name, end in outcome.follow(daemon, reply, names, goal).items():
        reply.results[name] = reached if end.succeeded else CommandResult.NOT_SWITCHED
    outcome.keep_results(reply)
