"""The commands that order something done to machines, or to the whole pool."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from roosterd.cli import common, progress
from roosterd.cli.common import ConfigOption, HostsArgument, Json, say
from roosterd.errors import RequestError
from roosterd.explain import messages
from roosterd.inventory.hostlist import fold

NoWaitOption = Annotated[bool, typer.Option("--no-wait", help="Give the order and return.")]


class Then(StrEnum):
    OFF = "off"


def _sort_out(reply: Json, accepted: dict[str, str]) -> tuple[list[str], bool]:
    """Tells what became of each machine. Gives those that were accepted, and whether all were."""
    by_result: dict[str, list[str]] = {}
    for name, result in reply["results"].items():
        by_result.setdefault(result, []).append(name)
    for result, names in by_result.items():
        if result not in accepted:
            common.complain(f"{fold(names)}: {messages.REFUSALS[result]}")
        elif accepted[result]:
            say(f"{fold(names)}: {accepted[result]}")
    names = [name for name, result in reply["results"].items() if result in accepted]
    return names, len(names) == len(reply["results"])


def _finish(*successes: bool) -> None:
    raise typer.Exit(0 if all(successes) else 1)


def wake(hosts: HostsArgument, no_wait: NoWaitOption = False, config: ConfigOption = None) -> None:
    """Wake machines within the stagger limits, and follow them until they are up."""
    reply = common.ask(config, "wake", hosts=hosts)
    told = {"queued": "queued", "already_up": "already up", "already_waking": "already waking"}
    names, accepted = _sort_out(reply, told)
    names = [name for name in names if reply["results"][name] != "already_up"]
    _finish(no_wait or progress.follow(config, names, progress.woken), accepted)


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
    if all_marks:
        _remove_every_mark(config)
        return
    reply = common.ask_or_do(config, "forget" if forget else "release", hosts=hosts)
    declared = [name for name, result in reply["results"].items() if result == "declared"]
    for machine in declared and common.ask_or_do(config, "status", hosts=declared)["machines"]:
        del reply["results"][machine["name"]]
        file = (machine["hold"] or {}).get("file") or "the configuration"
        common.complain(f"{machine['name']}: its hold is declared in {file}; remove it and reload")
    told = {"released": "released", "forgotten": "forgotten"}
    _, accepted = _sort_out(reply, told | {"nothing_to_release": "neither held nor quarantined"})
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
    evict_after = None if deadline is None else common.seconds(deadline, "--deadline")
    reply = common.ask(
        config, "drain", hosts=hosts, reason=reason, then_off=bool(then), evict_after=evict_after
    )
    names, accepted = _sort_out(reply, {"held": "", "held_without_gate": ""})
    if ungated := [name for name in names if reply["results"][name] != "held"]:
        failure = messages.GATE_FAILURES["not_installed"]
        common.complain(f"{fold(ungated)}: held, and not woken for demand, but {failure}")
    goal = progress.held if not wait else progress.switched_off if then else progress.emptied
    done = progress.follow(config, [name for name in names if name not in ungated], goal)
    _finish(done, accepted, not ungated)


def sleep(hosts: HostsArgument, no_wait: NoWaitOption = False, config: ConfigOption = None) -> None:
    """Power idle machines down softly, and follow them until they are off."""
    names, accepted = _sort_out(common.ask(config, "sleep", hosts=hosts), {"stopping": "stopping"})
    _finish(no_wait or progress.follow(config, names, progress.stopped), accepted)


def pause(config: ConfigOption = None) -> None:
    """Start no wake or power-down until `resume`, except by command. Survives restarts."""
    was = common.ask_or_do(config, "pause")["result"] == "already_paused"
    say("Already paused." if was else "Paused. Wakes under way will finish.")


def resume(config: ConfigOption = None) -> None:
    """End a pause."""
    say("Resumed." if common.ask_or_do(config, "resume")["result"] == "resumed" else "Not paused.")
