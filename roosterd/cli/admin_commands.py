"""The commands that change machines or the pool: wake, release, drain, sleep, pause and resume."""

from collections import defaultdict
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from roosterd.cli import connection, follow_machines
from roosterd.cli.follow_machines import follow
from roosterd.cli.options import ConfigOption, HostsArgument, seconds
from roosterd.cli.output import complain, say
from roosterd.core.enums import CommandResult, GateStage
from roosterd.errors import RequestError
from roosterd.explain.messages import COMMAND_RESULT, GATE_STAGE
from roosterd.inventory.hostlist import fold

NoWaitOption = Annotated[bool, typer.Option("--no-wait", help="Give the order and return.")]


class Then(StrEnum):
    OFF = "off"


def _print_results(results: Mapping[str, CommandResult], *wanted: CommandResult) -> bool:
    """Prints what became of the machines, and returns whether every result is a wanted one."""
    by_result = defaultdict(list)
    for name, result in results.items():
        by_result[result].append(name)
    for result, names in by_result.items():
        if result not in wanted:
            complain(f"{fold(names)}: {COMMAND_RESULT[result].text}")
        elif label := COMMAND_RESULT[result].label:
            say(f"{fold(names)}: {label}")
    return by_result.keys() <= set(wanted)


def _having(results: Mapping[str, CommandResult], *wanted: CommandResult) -> list[str]:
    return [name for name, result in results.items() if result in wanted]


def _finish(*successes: bool) -> None:
    raise typer.Exit(0 if all(successes) else 1)


def wake(hosts: HostsArgument, no_wait: NoWaitOption = False, config: ConfigOption = None) -> None:
    """Wake machines within the stagger limits, and follow them until they are up."""
    daemon = connection.daemon(config)
    results = daemon.wake(hosts)["results"]
    under_way = (CommandResult.QUEUED, CommandResult.ALREADY_WAKING)
    accepted = _print_results(results, CommandResult.ALREADY_UP, *under_way)
    _finish(
        no_wait or follow(daemon, _having(results, *under_way), follow_machines.woken), accepted
    )


def release(
    hosts: Annotated[list[str] | None, typer.Argument(help="Names or ranges.")] = None,
    forget: Annotated[
        bool, typer.Option("--forget", help="Also drop all record of machines that are gone.")
    ] = False,
    all_marks: Annotated[
        bool,
        typer.Option(
            "--all-marks",
            help="With the daemon stopped: remove every mark from the collector, "
            "to go back to condor_rooster.",
        ),
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Lift a quarantine, a backoff, or a hold made by command."""
    if bool(hosts) == all_marks:
        raise RequestError("name some hosts, or give --all-marks", 2)
    if not hosts:
        _remove_every_mark(config)
        return
    daemon = connection.daemon_or_database(config)
    reply = daemon.release(hosts, forget)
    declared = _having(reply["results"], CommandResult.DECLARED)
    for machine in daemon.status(declared)["machines"] if declared else ():
        del reply["results"][machine["name"]]
        file = (machine["hold"] and machine["hold"]["file"]) or "the configuration"
        refusal = COMMAND_RESULT[CommandResult.DECLARED].text.format(file=file)
        complain(f"{machine['name']}: {refusal}")
    wanted = (CommandResult.RELEASED, CommandResult.FORGOTTEN, CommandResult.NOTHING_TO_RELEASE)
    accepted = _print_results(reply["results"], *wanted)
    if reply.get("running") is False:
        say("roosterd is not running; marks and gates follow when it starts.", "yellow")
    _finish(accepted, not declared)


def _remove_every_mark(config: Path | None) -> None:
    import asyncio

    from roosterd.control import offline_commands

    unmarked, held = asyncio.run(offline_commands.remove_every_mark(config))
    say(f"Removed the marks of {fold(unmarked)}." if unmarked else "The collector has no marks.")
    if held:
        say(f"Still held: {fold(held)}. To open their gates, release them while roosterd runs.")


def drain(
    hosts: HostsArgument,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why; it is recorded and shown.")],
    wait: Annotated[bool, typer.Option("--wait", help="Follow it until no job is left.")] = False,
    then: Annotated[Then | None, typer.Option(help="Power it down when it is empty.")] = None,
    deadline: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="EVICT the jobs that still run after this long."),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Hold machines: running jobs finish, and no new one starts until `release`."""
    if not reason.strip():
        raise RequestError("give a --reason; the next administrator will want to know", 2)
    evict_after = None if deadline is None else seconds(deadline, "--deadline")
    daemon = connection.daemon(config)
    results = daemon.drain(hosts, reason, bool(then), evict_after)["results"]
    accepted = _print_results(results, CommandResult.HELD, CommandResult.HELD_WITHOUT_GATE)
    if ungated := _having(results, CommandResult.HELD_WITHOUT_GATE):
        failure = GATE_STAGE[GateStage.NOT_INSTALLED].text
        complain(f"{fold(ungated)}: held, and not woken for demand, but {failure}")
    goal: follow_machines.Goal = follow_machines.held
    if wait:
        goal = follow_machines.switched_off if then else follow_machines.emptied
    _finish(follow(daemon, _having(results, CommandResult.HELD), goal), accepted, not ungated)


def sleep(hosts: HostsArgument, no_wait: NoWaitOption = False, config: ConfigOption = None) -> None:
    """Power idle machines down softly, and follow them until they are off."""
    daemon = connection.daemon(config)
    results = daemon.sleep(hosts)["results"]
    accepted = _print_results(results, CommandResult.STOPPING)
    stopping = _having(results, CommandResult.STOPPING)
    _finish(no_wait or follow(daemon, stopping, follow_machines.stopped), accepted)


def pause(config: ConfigOption = None) -> None:
    """Start no wake or power-down until `resume`, except by command. Survives restarts."""
    say(COMMAND_RESULT[connection.daemon_or_database(config).pause()["result"]].label)


def resume(config: ConfigOption = None) -> None:
    """End a pause."""
    say(COMMAND_RESULT[connection.daemon_or_database(config).resume()["result"]].label)
