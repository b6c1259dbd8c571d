"""`roosterd drain` and `roosterd sleep`."""

import shlex
from collections.abc import Iterable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from roosterd.cli import connection, goals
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
    required_reason,
    seconds,
)
from roosterd.cli.orders import RiskyOrder, few_for, order, print_holds
from roosterd.cli.output import say
from roosterd.cli.selections import required_selection
from roosterd.control.replies.machines import HoldReport, MachineReport
from roosterd.control.requests import HoldRequest, SleepRequest, StatusRequest
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import CommandResult, Gate, GateStage
from roosterd.explain import machine_facts
from roosterd.explain.messages.service import GATE_STAGE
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
    constraints: ConstraintOption = None,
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
    """Hold machines: running jobs finish, and no new one starts.

    `release` ends the hold.
    """
    patterns = required_selection(hosts, every, states, held, constraints, config)
    reason = required_reason(reason)
    evict_after = None if deadline is None else seconds(deadline, "--deadline")
    daemon = connection.daemon(config)
    verb = "drain and power down" if then else "drain"
    if deadline:
        verb += f", evicting after {deadline},"
    request = HoldRequest(patterns, reason, then_off=then is Then.OFF, evict_after=evict_after)
    with order(as_json) as outcome:
        risky = RiskyOrder(request, verb, _HELD, few_for(patterns, constraints))
        reply = risky.carry_out(outcome, daemon, yes, dry_run)
        if reply is None:
            return
        if ungated := reply.having(CommandResult.HELD_WITHOUT_GATE):
            failure = GATE_STAGE[GateStage.NOT_INSTALLED].text
            outcome.fail(f"{fold(ungated)}: held, and not woken for demand, but {failure}")
        if names := reply.having(*_HELD):
            _name_other_holds({name: reply.holds.get(name, []) for name in names}, reason, config)
            status = daemon.ask(StatusRequest(names))
            if not status.hold_list_in_force:
                _warn_of_open_gates(status.machines)
        goal = goals.HELD
        if wait:
            goal = goals.EMPTIED_AND_OFF if then else goals.EMPTIED
        outcome.follow(daemon, reply, reply.having(CommandResult.HELD), goal)


def _name_other_holds(
    holds: Mapping[str, list[HoldReport]], reason: str, config: Path | None
) -> None:
    """Names all holds but the one that was just placed, which is the last of each machine's."""
    if others := {name: own[:-1] for name, own in holds.items() if len(own) > 1}:
        print_holds("also held by", others)
        command = ["roosterd", "release", fold(holds), "--reason", reason]
        if config:
            command += ["--config", str(config)]
        say(f"To lift only this hold: {shlex.join(command)}")


def _warn_of_open_gates(machines: Iterable[MachineReport]) -> None:
    down = (machine for machine in machines if machine.state is not State.UP)
    if names := [machine.name for machine in down if machine.gate not in (Gate.NONE, Gate.CLOSED)]:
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
    constraints: ConstraintOption = None,
    no_wait: NoWaitOption = False,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Power idle machines down, and follow them until they are off.

    The power-down is a soft one.
    """
    patterns = required_selection(hosts, every, states, held, constraints, config)
    daemon = connection.daemon(config)
    risky = RiskyOrder(
        SleepRequest(patterns),
        "power down",
        acts=(CommandResult.STOPPING,),
        few=few_for(patterns, constraints),
        needless=(CommandResult.ALREADY_ASLEEP, CommandResult.NEVER_SEEN),
    )
    with order(as_json) as outcome:
        reply = risky.carry_out(outcome, daemon, yes, dry_run)
        if reply is None:
            return
        names = reply.having(CommandResult.STOPPING)
        for machine in daemon.ask(StatusRequest(names=names)).machines:
            if machine.in_use_by:
                say(f"{machine.name}: {machine_facts.in_use(machine)}", "yellow")
        if not no_wait:
            outcome.follow(daemon, reply, names, goals.STOPPED)
