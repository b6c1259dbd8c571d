"""`roosterd maintain`."""

from typing import Annotated

import typer

from roosterd.cli import connection
from roosterd.cli.options import (
    AllOption,
    ConfigOption,
    ConstraintOption,
    DryRunOption,
    HeldOption,
    HostsArgument,
    JsonOption,
    StateOption,
    YesOption,
    required_reason,
    seconds,
)
from roosterd.cli.orders import Outcome, confirm, few_for, machines_text, may_ask, order
from roosterd.cli.output import say
from roosterd.cli.selections import required_selection, selection
from roosterd.control.client import ControlClient
from roosterd.control.replies.machines import MachineReport
from roosterd.control.requests import StatusRequest
from roosterd.core.enums.service import Gate
from roosterd.core.enums.service import MaintenanceStage as Stage
from roosterd.errors import RequestError
from roosterd.inventory.hostlist import fold
from roosterd.settings import load

_DRAINED_INSTEAD = "no drop-in, so each is drained as soon as it is idle"
_OPEN_AFTER_A_RESTART = (
    "A drain ends with its startd, and a job may start before the next. So restart HTCondor only "
    "in --reboot, or as the last thing in --run."
)


def maintain(
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why. Give the same one to go on after a stop.")
    ],
    hosts: HostsArgument = None,
    every: AllOption = False,
    states: StateOption = None,
    held: HeldOption = False,
    constraints: ConstraintOption = None,
    run: Annotated[
        str | None, typer.Option(metavar="CMD", help="Run for each machine: 'ssh {host} patch'.")
    ] = None,
    reboot: Annotated[
        str | None, typer.Option(metavar="CMD", help="Run next; then wait for a new startd.")
    ] = None,
    check: Annotated[
        str | None, typer.Option(metavar="CMD", help="Run last; it must succeed too.")
    ] = None,
    most: Annotated[
        int, typer.Option("--max", min=1, metavar="N", help="How many are out of service at once.")
    ] = 1,
    stop_after: Annotated[
        int, typer.Option(min=1, metavar="N", help="Stop when so many have failed.")
    ] = 3,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="Kill a command that takes longer.")
    ] = "6h",
    boot_timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a reboot may take.")
    ] = "30m",
    again: Annotated[
        bool, typer.Option("--again", help="Repeat the machines that an unfinished run has done.")
    ] = False,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Run commands for machines, a few at a time, killing no job.

    Each machine is emptied or woken first.
    """
    from roosterd.cli import rollout_view
    from roosterd.maintain import command_lines, lock
    from roosterd.maintain.records import MaintenanceRecords
    from roosterd.maintain.rollout import Rollout
    from roosterd.maintain.turn import TurnRules

    patterns = required_selection(hosts, every, states, held, constraints, config)
    reason = required_reason(reason)
    options = {Stage.RUNNING: run, Stage.REBOOTING: reboot, Stage.CHECKING: check}
    given = {stage: text for stage, text in options.items() if text is not None}
    if not given:
        raise RequestError("give --run, --reboot or --check; to hold only, use `roosterd drain`", 2)
    rules = TurnRules(seconds(timeout, "--timeout"), seconds(boot_timeout, "--boot-timeout"))
    if min(rules.timeout, rules.boot_timeout) <= 0:
        raise RequestError("--timeout and --boot-timeout must be above 0", 2)
    daemon = connection.daemon(config)
    with order(as_json) as outcome:
        machines = _machines(outcome, daemon, patterns, dry_run)
        if states or held or constraints:
            in_any_state = selection(hosts, every, None, False, None, config) or ["*"]
            machines = _with_those_begun(daemon, machines, in_any_state, reason)
        records = MaintenanceRecords(daemon, reason, machines)
        inventory = load.load(config, secrets=False).inventory
        groups = {name: machine.group for name, machine in records.machines.items()}
        lines = command_lines.for_each(groups, given, inventory)
        rollout = Rollout(records, lines, rules, most, stop_after, again)
        if dry_run:
            rollout_view.preview(outcome, rollout, lines)
            return
        names = list(rollout.waiting)
        if may_ask(yes) and len(names) > few_for(patterns, constraints):
            confirm(f"Maintain {machines_text(names)}, {most} at a time?")
        with lock.reserved(load.state_dir(config), reason, lines):
            rollout_view.run(outcome, rollout)


def _machines(
    outcome: Outcome, daemon: ControlClient, patterns: list[str], dry_run: bool
) -> list[MachineReport]:
    report = daemon.ask(StatusRequest(patterns, as_for_an_order=True))
    if report.dry_run and not dry_run:
        raise RequestError(
            "roosterd runs with dry_run, so it would hold no machine; end that first"
        )
    if never_seen := [each.name for each in report.never_seen or ()]:
        outcome.fail(f"{fold(never_seen)}: skipped: never seen in the pool")
    if ungated := [machine.name for machine in report.machines if machine.gate is Gate.NONE]:
        say(f"{fold(ungated)}: {_DRAINED_INSTEAD}", "yellow")
        if not report.hold_list_in_force:
            say(_OPEN_AFTER_A_RESTART, "yellow")
    return report.machines


def _with_those_begun(
    daemon: ControlClient, machines: list[MachineReport], hosts: list[str], reason: str
) -> list[MachineReport]:
    """Adds the machines that an earlier run has begun on, and so may have changed."""
    from roosterd.maintain.records import record_of

    in_any_state = daemon.ask(StatusRequest(hosts)).machines
    return machines + [machine for machine in in_any_state if record_of(machine, reason)]
