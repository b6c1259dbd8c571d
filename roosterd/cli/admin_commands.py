"""The commands that change machines or the pool: wake, release, drain, sleep, pause and resume."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from roosterd.cli import check_machines, connection, follow_machines
from roosterd.cli.follow_machines import follow
from roosterd.cli.options import ConfigOption, HostsArgument, seconds
from roosterd.cli.output import complain, say
from roosterd.control.replies import HoldReport, MachineReport, holds_of
from roosterd.core.enums import CommandResult, Gate, GateStage, State
from roosterd.errors import RequestError
from roosterd.explain.formatting import holder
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


def wake(
    hosts: HostsArgument,
    no_wait: NoWaitOption = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Take back an earlier `wake`.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Wake a few at a time, and let each sleep again.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Wake machines within the stagger limits, and follow them until they are up."""
    if cancel and check:
        raise RequestError("--cancel and --check contradict each other; give one", 2)
    if cancel:
        results = connection.daemon_or_database(config).cancel_wake(hosts)["results"]
        wanted = (CommandResult.CANCELLED, CommandResult.CALLED_OFF, CommandResult.NOT_WAKING)
        _finish(_print_results(results, *wanted))
    daemon = connection.daemon(config)
    reply = daemon.check(hosts) if check else daemon.wake(hosts)
    results = reply["results"]
    under_way = check_machines.UNDER_WAY
    fine = (CommandResult.ALREADY_UP, CommandResult.HELD_UNCHECKED, *under_way)
    accepted = _print_results(results, *fine)
    if no_wait:
        _finish(accepted)
    if check:
        _finish(check_machines.follow(daemon, results, reply["after_id"]), accepted)
    _finish(follow(daemon, _having(results, *under_way), follow_machines.woken), accepted)


def release(
    hosts: Annotated[list[str] | None, typer.Argument(help="Names or ranges.")] = None,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Lift only the hold with this reason.")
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
    config: ConfigOption = None,
) -> None:
    """Lift a quarantine, a backoff, and every hold that was made by command."""
    if bool(hosts) == all_marks:
        raise RequestError("name some hosts, or give --all-marks", 2)
    if (reason is not None) + device + (forget or all_marks) > 1:
        raise RequestError("--reason and --device each go alone; give one option at a time", 2)
    if not hosts:
        _hand_over(config)
        return
    daemon = connection.daemon_or_database(config)
    if device:
        results = daemon.trust_device(hosts)["results"]
        _finish(_print_results(results, CommandResult.TRUSTED, CommandResult.NOT_IN_DOUBT))
    reply = daemon.release(hosts, forget) if reason is None else daemon.release_hold(hosts, reason)
    _print_holds("lifted the hold of", reply.get("lifted", {}))
    declared = _having(reply["results"], CommandResult.DECLARED)
    for machine in daemon.status(declared)["machines"] if declared else ():
        del reply["results"][machine["name"]]
        file = next((h["file"] for h in holds_of(machine) if h["file"]), "the configuration")
        refusal = COMMAND_RESULT[CommandResult.DECLARED].text.format(file=file)
        complain(f"{machine['name']}: {refusal}")
    wanted = (
        *(CommandResult.RELEASED, CommandResult.STILL_HELD),
        *(CommandResult.FORGOTTEN, CommandResult.NOTHING_TO_RELEASE),
    )
    accepted = _print_results(reply["results"], *wanted)
    _print_holds("still held by", reply.get("holds", {}))
    if reply.get("running") is False:
        say("roosterd is not running; marks and gates follow when it starts.", "yellow")
    _finish(accepted, not declared)


def _print_holds(lead: str, holds: Mapping[str, Iterable[HoldReport]]) -> None:
    alike = defaultdict(list)
    for name, own in holds.items():
        for hold in own:
            alike[f"{holder(hold['by'])}: {hold['reason']}"].append(name)
    for text, names in alike.items():
        say(f"{fold(names)}: {lead} {text}")


def _hand_over(config: Path | None) -> None:
    import asyncio

    from roosterd.control.handover import hand_over

    done = asyncio.run(hand_over(config))
    unmarked = done.unmarked
    say(f"Removed the marks of {fold(unmarked)}." if unmarked else "The collector has no marks.")
    if done.undrained:
        say(f"Cancelled the unfinished power-down of {fold(done.undrained)}.")
    if done.advertised:
        say(f"Advertised the offline ads of {fold(done.advertised)}, which had been powered down.")
    if done.held:
        say(
            f"Still held: {fold(done.held)}. To open their gates, release them while roosterd runs."
        )
    for name, why in sorted(done.drained.items()):
        complain(f"{name}: still drained by roosterd: {why}")
    _finish(not done.drained)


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
    reply = daemon.drain(hosts, reason, bool(then), evict_after)
    results = reply["results"]
    accepted = _print_results(results, CommandResult.HELD, CommandResult.HELD_WITHOUT_GATE)
    if ungated := _having(results, CommandResult.HELD_WITHOUT_GATE):
        failure = GATE_STAGE[GateStage.NOT_INSTALLED].text
        complain(f"{fold(ungated)}: held, and not woken for demand, but {failure}")
    held = _having(results, CommandResult.HELD, CommandResult.HELD_WITHOUT_GATE)
    _name_other_holds({name: reply.get("holds", {}).get(name, []) for name in held}, reason, config)
    _warn_of_open_gates(daemon.status(held)["machines"] if held else [])
    goal: follow_machines.Goal = follow_machines.held
    if wait:
        goal = follow_machines.switched_off if then else follow_machines.emptied
    _finish(follow(daemon, _having(results, CommandResult.HELD), goal), accepted, not ungated)


def _name_other_holds(
    holds: Mapping[str, list[HoldReport]], reason: str, config: Path | None
) -> None:
    """The hold that was just placed is the last of each machine's."""
    if others := {name: own[:-1] for name, own in holds.items() if own[:-1]}:
        _print_holds("also held by", others)
        options = ["--reason", reason, *(["--config", str(config)] if config else [])]
        command = shlex.join(["roosterd", "release", fold(holds), *options])
        say(f"To lift only this hold: {command}")


def _warn_of_open_gates(machines: Iterable[MachineReport]) -> None:
    down = (machine for machine in machines if machine["state"] != State.UP)
    if names := [m["name"] for m in down if m["gate"] not in (Gate.NONE, Gate.CLOSED)]:
        say(
            f"{fold(names)}: the hold reaches the node at its next boot. If roosterd is down then, "
            "the node takes jobs after its ROOSTERD_BOOT_DELAY.",
            "yellow",
        )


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
