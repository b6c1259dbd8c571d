"""Shows a rolling maintenance: what it would do, how it goes, and how it ended."""

import asyncio
import shlex
import signal
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from rich.console import Group
from rich.live import Live

from roosterd.cli import output
from roosterd.cli.orders import Outcome
from roosterd.cli.output import Styled, complain, say
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import MaintenanceStage as Stage
from roosterd.explain.formatting import counted
from roosterd.explain.intent_text import doubt_text
from roosterd.explain.messages import LIMIT, MAINTENANCE_STAGE
from roosterd.inventory.hostlist import fold
from roosterd.maintain.command_lines import OPTIONS, CommandLines
from roosterd.maintain.rollout import Rollout

_STYLES = {Stage.DONE: "green", Stage.FAILED: "red", Stage.SKIPPED: "yellow"}


def preview(outcome: Outcome, rollout: Rollout, lines: Mapping[str, CommandLines]) -> None:
    records, machines = rollout.records, {}
    if rollout.ends:
        say(f"{fold(rollout.ends)}: done already")
    skipped = records.daemon.would_skip(rollout.in_order(), records.reason)
    for name in rollout.in_order():
        if name in skipped:
            say(f"{name}: would be skipped: {skipped[name]}")
            continue
        machines[name] = {OPTIONS[stage].lstrip("-"): argv for stage, argv in lines[name].items()}
        say(f"{name}: would run {', then '.join(map(shlex.join, lines[name].values()))}")
    outcome.fields |= {"dry_run": True, "commands": machines}


def follow(outcome: Outcome, rollout: Rollout) -> None:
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
        machine, detail = rollout.records.machines[name], ""
        if wake := machine["wake"]:
            detail = LIMIT[wake["waits_for"]].text if wake["waits_for"] else "waking"
        elif machine["state"] == State.UP and machine["jobs_running"]:
            detail = f"{counted(machine['jobs_running'], 'job')} still running"
        elif machine["doubt"] and turn.stage is not Stage.REBOOTING:
            detail = doubt_text(machine["doubt"])
        elif machine["in_use_by"]:
            detail = f"in use: {machine['in_use_by']}"
        yield name, turn.stage, detail
    for name, end in rollout.ends.items():
        yield name, end.stage, end.output.partition("\n")[0]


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
    lines = {
        name: MAINTENANCE_STAGE[stage].text + f": {detail}" * bool(detail)
        for name, stage, detail in _rows(rollout)
        if stage is not Stage.WAITING
    }
    lines["Waiting"] = rollout.records.silence
    for name, line in lines.items():
        if line and line != last.get(name):
            say(f"{name}: {line}")
    last.update(lines)


def _print_ends(outcome: Outcome, rollout: Rollout) -> None:
    ends = dict.fromkeys(rollout.waiting, (Stage.WAITING, ""))
    ends |= {name: (turn.stage, "") for name, turn in rollout.turns.items()}
    ends |= rollout.ends
    outcome.fields["machines"] = {
        name: {"stage": stage, "output": text} for name, (stage, text) in sorted(ends.items())
    }
    if not ends:
        say("No machine fits the selection, so there is nothing to do.")
    if done := rollout.having(Stage.DONE):
        say(f"Done: {fold(done)}", "green")
    alike = defaultdict(list)
    for name, end in rollout.ends.items():
        alike[end].append(name)
    for end, names in alike.items():
        if end.stage is Stage.SKIPPED:
            say(f"Skipped {fold(names)}: {end.output}", "yellow")
        elif end.stage is Stage.FAILED:
            outcome.fail(f"FAILED {fold(names)}: {end.output}")
    if rollout.turns:
        outcome.fail(f"Interrupted, and still held: {fold(rollout.turns)}")
    if rollout.waiting:
        outcome.fail(f"Stopped before {fold(rollout.waiting)}")
    if not outcome.ok:
        release = shlex.join(["roosterd", "release", "HOSTS", "--reason", rollout.records.reason])
        complain(
            "Machines that failed stay held. The same command tries them again and goes on; "
            f"`{release}` gives up on them.",
            "yellow",
        )
