"""`roosterd drain` and `roosterd sleep`."""

import shlex
from collections.abc import Iterable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from roosterd.cli import connection, follow_machines
from roosterd.cli.options import (
    AllOption,
    ConfigOption,
    DryRunOption,
    HeldOption,
    HostsArgument,
    JsonOption,
    NoWaitOption,
    StateOption,
    YesOption,
    required_reason,
    required_selection,
    seconds,
)
from roosterd.cli.orders import RiskyOrder, having, order, print_holds
from roosterd.cli.output import say
from roosterd.control.replies import HoldReport, MachineReport
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import CommandResult, Gate, GateStage
from roosterd.explain.messages import GATE_STAGE
from roosterd.inventory.hostlist import fold

_HELD = (CommandResult.HELD, CommandResult.HELD_WITHOUT_GATE)


class Then(StrEnum):
    OFF = "off"


def drain(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why; it is recorded and shown.")],
    hosts: HostsArgument = None,
    every: AllOption = False,
    states: StateOption = None,
    held: HeldOption = False,
    wait: Annotated[bool, typer.Option("--wait", help="Follow it until no job is left.")] = False,
    then: Annotated[Then | None, typer.Option(help="Power it down when it is empty.")] = None,
    deadline: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="EVICT the jobs that still run after this long."),
    ] = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Hold machines: running jobs finish, and no new one starts until `release`."""
    patterns, reason = required_selection(hosts, every, states, held), required_reason(reason)
    evict_after = None if deadline is None else seconds(deadline, "--deadline")
    daemon = connection.daemon(config)
    risky = RiskyOrder(
        lambda hosts, preview: daemon.drain(hosts, reason, bool(then), evict_after, preview),
        "drain" + " and power down" * bool(then) + f", evicting after {deadline}," * bool(deadline),
        _HELD,
    )
    with order(as_json) as outcome:
        if not (reply := risky.carry_out(outcome, patterns, yes, dry_run)):
            return
        if ungated := having(reply, CommandResult.HELD_WITHOUT_GATE):
            failure = GATE_STAGE[GateStage.NOT_INSTALLED].text
            outcome.fail(f"{fold(ungated)}: held, and not woken for demand, but {failure}")
        names, holds = having(reply, *_HELD), reply["holds"]
        _name_other_holds({name: holds.get(name, []) for name in names}, reason, config)
        if names and not (status := daemon.status(names)).get("hold_list_in_force"):
            _warn_of_open_gates(status["machines"])
        goal: follow_machines.Goal = follow_machines.held
        if wait:
            goal = follow_machines.switched_off if then else follow_machines.emptied
        outcome.follow(daemon, having(reply, CommandResult.HELD), goal)


def _name_other_holds(
    holds: Mapping[str, list[HoldReport]], reason: str, config: Path | None
) -> None:
    """The hold that was just placed is the last of each machine's."""
    if others := {name: own[:-1] for name, own in holds.items() if own[:-1]}:
        print_holds("also held by", others)
        options = ["--reason", reason, *(["--config", str(config)] if config else [])]
        command = shlex.join(["roosterd", "release", fold(holds), *options])
        say(f"To lift only this hold: {command}")


def _warn_of_open_gates(machines: Iterable[MachineReport]) -> None:
    down = (machine for machine in machines if machine["state"] != State.UP)
    if names := [m["name"] for m in down if m["gate"] not in (Gate.NONE, Gate.CLOSED)]:
        say(
            f"{fold(names)}: the hold reaches the node at its next boot. If roosterd is down then, "
            "the node takes jobs after its ROOSTERD_BOOT_DELAY. `roosterd doctor` has the cure.",
            "yellow",
        )


def sleep(
    hosts: HostsArgument = None,
    every: AllOption = False,
    states: StateOption = None,
    held: HeldOption = False,
    no_wait: NoWaitOption = False,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Power idle machines down softly, and follow them until they are off."""
    patterns, daemon = required_selection(hosts, every, states, held), connection.daemon(config)
    needless = (CommandResult.ALREADY_ASLEEP, CommandResult.NEVER_SEEN)
    risky = RiskyOrder(daemon.sleep, "power down", (CommandResult.STOPPING,), needless)
    with order(as_json) as outcome:
        reply = risky.carry_out(outcome, patterns, yes, dry_run)
        names = having(reply, CommandResult.STOPPING) if reply else []
        for machine in daemon.status_of(names) if names else []:
            if machine["in_use_by"]:
                say(f"{machine['name']}: in use: {machine['in_use_by']}", "yellow")
        if reply and not no_wait:
            outcome.follow(daemon, names, follow_machines.stopped)
