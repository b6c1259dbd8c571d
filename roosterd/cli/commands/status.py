"""`roosterd status`: prints a summary of the pool, and a row for each machine."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Group
from rich.text import Text

from roosterd.cli import connection, output
from roosterd.cli.json_output import NamesFields
from roosterd.cli.options import (
    AllOption,
    ConfigOption,
    ConstraintOption,
    HeldOption,
    HostsArgument,
    JsonOption,
    StateOption,
)
from roosterd.cli.output import text
from roosterd.cli.selections import selection
from roosterd.control.replies.pool import StatusReply
from roosterd.control.requests import StatusRequest
from roosterd.core.durations import duration
from roosterd.core.enums.machines import State
from roosterd.errors import RequestError
from roosterd.explain import machine_facts
from roosterd.explain.dry_run_text import dry_run_lines
from roosterd.explain.formatting import (
    disagreement_text,
    jobs_by_reason,
    moment,
    pool_in_doubt_text,
)
from roosterd.explain.window_text import cap_line, window_line
from roosterd.inventory.hostlist import fold
from roosterd.inventory.selection import NEVER_SEEN

HEADERS = ("MACHINE", "STATE", "FOR", "GROUP", "DETAIL")
STYLES: dict[str, str] = {
    State.QUARANTINED: "red",
    State.BACKOFF: "yellow",
    State.MISSING: "magenta",
    State.WAKING: "cyan",
    State.QUEUED: "blue",
    State.UP: "green",
    State.ASLEEP: "dim",
}
_MOST_ROWS = 2000
_MOST_WINDOWS = 20


def status(
    hosts: HostsArgument = None,
    every: AllOption = False,
    states: StateOption = None,
    held: HeldOption = False,
    constraints: ConstraintOption = None,
    names: Annotated[
        bool, typer.Option("--names", help="Print only their names, as a range for clush or pdsh.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show each machine's state, the wakes under way and the idle jobs."""
    hosts = selection(hosts, every, states, held, constraints, config)
    if watch and not (as_json or names) and output.out.is_terminal:
        _watch(config, hosts)
    while True:
        most = None if as_json or names else _MOST_ROWS
        report = connection.daemon_or_database(config).ask(StatusRequest(hosts, most=most))
        if names:
            _print_names(report, as_json)
        elif as_json:
            output.print_json(report)
        else:
            _print(report)
        if not watch:
            raise typer.Exit(0 if report.running else 1)
        output.out.file.flush()
        time.sleep(2)


def _print(report: StatusReply) -> None:
    for line in summary(report):
        output.out.print(line, soft_wrap=True)
    output.say("")
    output.print_table(HEADERS, rows(report))
    if len(_names(report)) >= _MOST_ROWS:
        output.say(f"At most {_MOST_ROWS} are listed. For others, name them or use --json.")


def _names(report: StatusReply) -> list[str]:
    never_seen = [each.name for each in report.never_seen or ()]
    return [machine.name for machine in report.machines] + never_seen


def _print_names(report: StatusReply, as_json: bool) -> None:
    folded = fold(_names(report))
    if as_json:
        output.print_json(NamesFields(names=folded))
    elif folded:
        output.say(folded)


def _watch(config: Path | None, hosts: list[str] | None) -> None:
    from rich.live import Live

    with Live(console=output.out, auto_refresh=False, screen=True) as live:
        while True:
            try:
                request = StatusRequest(hosts, most=output.out.height)
                report = connection.daemon_or_database(config).ask(request)
                view = Group(*summary(report), "", output.table(HEADERS, rows(report)))
            except RequestError as refusal:
                if refusal.status == 2:
                    raise
                view = Group(text(refusal, "red"))
            live.update(view, refresh=True)
            time.sleep(1)


def summary(report: StatusReply) -> Iterator[Text]:
    states = ", ".join(f"{count} {state}" for state, count in report.states.items() if count)
    yield text(f"Machines: {states or 'none seen yet'}", "bold")
    if report.planned_at:
        yield text(f"Idle jobs: {jobs_by_reason(report.idle_jobs)}")
    saved = f", {report.kwh_saved:,.1f} kWh saved" if report.kwh_saved else ""
    yield text(f"Asleep so far: {report.machine_hours_asleep:,.1f} machine-hours{saved}")
    for cap in report.caps:
        yield text(cap_line(cap), "yellow" if cap.watts > cap.max_watts else "")
    windows = report.windows
    for window in windows[:_MOST_WINDOWS]:
        yield text(window_line(window, report.now))
    if len(windows) > _MOST_WINDOWS:
        yield text(f"{len(windows) - _MOST_WINDOWS} more windows follow; --json lists them.")
    for warning in _warnings(report):
        yield text(warning, "yellow")


def _warnings(report: StatusReply) -> Iterator[str]:
    if remote := report.remote:
        yield f"This is from the ad of roosterd on {remote.host}, of {moment(remote.heard)}."
        yield from (f"Note: {note}." for note in remote.notes)
    if not report.running:
        yield "roosterd is not running. This is what it last knew."
    if report.standby:
        yield f"This is the standby. {report.standby} is active."
    elif report.standby == "":
        yield "This is the standby. No other is known."
    if paused := report.paused:
        yield f"Paused by {paused.by} at {moment(paused.since)}; `roosterd resume` ends it."
    if report.dry_run:
        yield "Dry run: nothing is woken or marked."
    if report.trial:
        yield from dry_run_lines(report.trial, report.now)
    if report.breaker_open:
        yield "Many wakes failed together; check switches and file servers. Trying slowly."
    if report.pool_in_doubt:
        yield pool_in_doubt_text(report.pool_in_doubt_until)
    for disagreement in report.disagreements:
        yield f"The pool and roosterd disagree: {disagreement_text(disagreement)}."
    for trouble in report.troubles:
        yield f"{trouble.kind.replace('_', ' ')}: {trouble.subject}: {trouble.message}"


def rows(report: StatusReply) -> list[tuple[object, ...]]:
    now = report.now
    known: list[tuple[object, ...]] = [
        (
            machine.name,
            output.Styled(machine.state, STYLES[machine.state]),
            duration(now - machine.since) if machine.since else "unknown",
            machine.group,
            machine_facts.in_brief(machine, now),
        )
        for machine in report.machines
    ]
    detail = "in the inventory only, so it is not woken for jobs"
    never_seen = report.never_seen or ()
    return known + [(each.name, NEVER_SEEN, "", each.group, detail) for each in never_seen]
