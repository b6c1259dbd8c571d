"""Shows a rolling maintenance: what it would do, how it goes, and how it ended."""

import asyncio
import re
import shlex
import signal
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from rich.console import Group
from rich.live import Live

from roosterd.cli import output
from roosterd.cli.json_output import MaintainedMachine, MaintainFields
from roosterd.cli.orders import Outcome
from roosterd.cli.output import Styled, complain, say
from roosterd.control.replies.machines import MachineReport
from roosterd.control.requests import SkippedRequest
from roosterd.core.enums.service import MaintenanceStage as Stage
from roosterd.core.privacy import first_line
from roosterd.explain import machine_facts
from roosterd.explain.messages.service import MAINTENANCE_STAGE
from roosterd.inventory.hostlist import fold
from roosterd.maintain.command_lines import OPTIONS, CommandLines
from roosterd.maintain.rollout import Rollout

_STYLES = {Stage.DONE: "green", Stage.FAILED: "red", Stage.SKIPPED: "yellow"}
_LOAD = re.compile(r"load of [\d.]+")  # A change of this number is not worth a line.


def preview(outcome: Outcome, rollout: Rollout, lines: Mapping[str, CommandLines]) -> None:
    """Prints the commands that each machine would get."""
    records = rollout.records
    machines = {}
    if rollout.ends:
        say(f"{fold(rollout.ends)}: done already")
    skipped = records.daemon.ask(SkippedRequest(rollout.in_order(), records.reason)).skipped
    for name in rollout.in_order():
        if name in skipped:
            outcome.fail(f"{name}: would be skipped: {skipped[name]}")
            continue
        machines[name] = {OPTIONS[stage].lstrip("-"): argv for stage, argv in lines[name].items()}
        say(f"{name}: would run {', then '.join(map(shlex.join, lines[name].values()))}")
    outcome.is_dry_run = True
    outcome.keep(MaintainFields(commands=machines))


def run(outcome: Outcome, rollout: Rollout) -> None:
    """Runs the maintenance, with a table on a terminal and else a line for each change."""
    if output.out.is_terminal:
        with Live(console=output.out, auto_refresh=False, transient=True) as live:
            asyncio.run(_run(rollout, lambda _: live.update(_view(rollout), refresh=True)))
    else:
        last: dict[str, str] = {}
        asyncio.run(_run(rollout, lambda _: _print_changes(rollout, last)))
    _print_ends(outcome, rollout)


async def _run(rollout: Rollout, show: Callable[[Rollout], None]) -> None:
    work = asyncio.create_task(rollout.run(show))
    is_interrupted = False

    def interrupt() -> None:
        nonlocal is_interrupted
        if is_interrupted:
            work.cancel()
        else:
            say("Finishing the machines whose commands have begun. Ctrl-C again kills these.")
        is_interrupted = True
        rollout.stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, interrupt)
    with suppress(asyncio.CancelledError):
        await work


def _rows(rollout: Rollout) -> Iterator[tuple[str, Stage, str]]:
    for name, turn in rollout.turns.items():
        yield name, turn.stage, _detail(rollout.records.machines[name], turn.stage)
    for name, end in rollout.ends.items():
        yield name, end.stage, first_line(end.output)


def _detail(machine: MachineReport, stage: Stage) -> str:
    """Says what the machine waits for, or who is at it while its command runs all the same."""
    if stage is Stage.REBOOTING:  # It is meant not to answer.
        return ""
    if stage is Stage.RUNNING and machine.in_use_by:
        return f"it goes ahead, though {machine_facts.in_use(machine)}"
    return machine_facts.why_not_empty(machine)


def _view(rollout: Rollout) -> Group:
    counts = [f"{len(rollout.having(stage))} {stage}" for stage in _STYLES]
    counts += [f"{len(rollout.turns)} under way", f"{len(rollout.waiting)} waiting"]
    rows = [
        (name, Styled(MAINTENANCE_STAGE[stage].text, _STYLES.get(stage, "")), detail)
        for name, stage, detail in _rows(rollout)
        if stage is not Stage.DONE
    ]
    headline = output.text(f"{rollout.records.reason}: {', '.join(counts)}", "bold")
    silence = [output.text(rollout.records.silence, "red")] if rollout.records.silence else []
    return Group(headline, *silence, output.table(("MACHINE", "STAGE", "DETAIL"), rows))


def _print_changes(rollout: Rollout, last: dict[str, str]) -> None:
    lines = {}
    for name, stage, detail in _rows(rollout):
        if stage is not Stage.WAITING:
            text = MAINTENANCE_STAGE[stage].text
            lines[name] = f"{text}: {detail}" if detail else text
    lines["Waiting"] = rollout.records.silence
    for name, line in lines.items():
        if line and _LOAD.sub("", line) != _LOAD.sub("", last.get(name, "")):
            say(f"{name}: {line}")
    last.update(lines)


def _print_ends(outcome: Outcome, rollout: Rollout) -> None:
    ends = dict.fromkeys(rollout.waiting, (Stage.WAITING, ""))
    ends |= {name: (turn.stage, "") for name, turn in rollout.turns.items()}
    ends |= rollout.ends
    machines = {
        name: MaintainedMachine(stage=stage, output=text)
        for name, (stage, text) in sorted(ends.items())
    }
    outcome.keep(MaintainFields(machines=machines))
    if not ends:
        say("No machine fits the selection, so there is nothing to do.")
    if done := rollout.having(Stage.DONE):
        say(f"Done: {fold(done)}", "green")
    alike = defaultdict(list)
    for name, end in rollout.ends.items():
        alike[end].append(name)
    for end, names in alike.items():
        if end.stage is Stage.SKIPPED:
            outcome.fail(f"Skipped {fold(names)}: {end.output}")
        elif end.stage is Stage.FAILED:
            outcome.fail(f"FAILED {fold(names)}: {end.output}")
    if rollout.turns:
        outcome.fail(f"Interrupted, and still held: {fold(rollout.turns)}")
    if rollout.waiting:
        outcome.fail(f"Stopped before {fold(rollout.waiting)}")
    if rollout.having(Stage.FAILED) or rollout.turns or rollout.waiting:
        release = shlex.join(["roosterd", "release", "HOSTS", "--reason", rollout.records.reason])
        complain(
            "Machines that failed stay held. The same command tries them again and goes on; "
            f"`{release}` gives up on them.",
            "yellow",
        )
