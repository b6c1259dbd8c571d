"""`roosterd outage`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roosterd.cli import connection, output, windows
from roosterd.cli.json_output import NotesFields, OutageFields
from roosterd.cli.options import (
    AllOption,
    ConfigOption,
    ConstraintOption,
    DryRunOption,
    HeldOption,
    HostsArgument,
    JsonOption,
    StateOption,
    TimeZoneOption,
    YesOption,
    next_time,
    seconds,
)
from roosterd.cli.orders import confirm, may_ask, order
from roosterd.cli.output import complain, say
from roosterd.cli.selections import required_selection, selection
from roosterd.control.client import ControlClient
from roosterd.control.replies.orders import WindowsReply
from roosterd.control.requests import CancelOutageRequest, OutageRequest, StatusRequest
from roosterd.core.enums.machines import Condition, Why
from roosterd.core.enums.service import GateStage, WindowKind
from roosterd.errors import RequestError
from roosterd.explain.formatting import counted, weekday_and_time
from roosterd.inventory.hostlist import fold

if TYPE_CHECKING:
    from roosterd.explain.jobs.outage_jobs import JobAtRisk, OutageJobs

_OBSTACLES: dict[str, str] = {
    GateStage.NOT_INSTALLED: "no drop-in, so jobs go on starting there",
    Why.NO_SLEEP_METHOD: "no way to power down; give the group a sleep_method, "
    "or switch them off yourself",
    Why.CANNOT_BE_WOKEN: "no usable MAC and no other method, so they stay off afterwards",
    Condition.CONFLICT: "two hosts claim the name, so roosterd stops neither",
    Condition.IN_USE: "in use outside HTCondor just now, and powered down all the same",
}
_MOST_ROWS = 50


def outage(
    hosts: HostsArgument = None,
    every: AllOption = False,
    states: StateOption = None,
    held: HeldOption = False,
    constraints: ConstraintOption = None,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="WHEN", help="Such as 'Sat 06:00' or '2030-03-01 06:00'."),
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="WHEN", help="When the power is back.")
    ] = None,
    zone: TimeZoneOption = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="A name for it.")] = "",
    drain_before: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION", help="Jobs get this long to finish. Default: from past jobs."
        ),
    ] = None,
    evict: Annotated[
        bool,
        typer.Option(
            "--evict/--no-evict",
            help="EVICT the jobs that have not finished in time, or leave their machines on, "
            "where those have their own supply.",
        ),
    ] = True,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Call outages off, or end them.")
    ] = False,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Plan for a power cut.

    roosterd holds machines in good time, powers everything down, and brings it back.
    """
    daemon = connection.daemon_or_database(config)
    with order(as_json) as outcome:
        if cancel:
            meant = selection(hosts, every, states, held, constraints, config)
            cancelling = CancelOutageRequest(meant, reason)
            windows.cancel(outcome, daemon, cancelling, WindowKind.OUTAGE, dry_run)
            return
        now = time.time()
        patterns = required_selection(hosts, every, states, held, constraints, config)
        begins, ends = _times(start, end, zone, now)
        given = None if drain_before is None else seconds(drain_before, "--drain-before")
        jobs = _running_jobs(daemon, config, patterns, now)
        request = OutageRequest(
            patterns,
            reason,
            start=begins,
            end=ends,
            drain_before=jobs.time_to_finish(now) if given is None else given,
            evict=evict,
        )
        preview = daemon.ask(replace(request, preview=True))
        windows.describe(outcome, preview)
        _warn(preview, jobs.notes)
        hit = jobs.hit_by(_end_of_jobs(preview) or now)
        _print_jobs(hit, evict, all_known=not jobs.notes)
        outcome.keep(OutageFields(jobs=hit), NotesFields(notes=jobs.notes))
        if dry_run:
            outcome.is_dry_run = True
            return
        if may_ask(yes):
            confirm("Plan this outage?")
        outcome.keep(daemon.ask(request))
        say("It is planned. `roosterd outage --cancel` calls it off.")


def _times(start: str | None, end: str | None, zone: str | None, now: float) -> tuple[float, float]:
    if start is None or end is None:
        raise RequestError("give --from and --to, such as --from 'Sat 06:00' --to 'Sat 14:00'", 2)
    begins = now if start.strip().lower() == "now" else next_time(start, "--from", now, zone)
    if begins < now:
        raise RequestError(f"--from {start} is past; for an outage that has begun, write now", 2)
    return begins, next_time(end, "--to", begins, zone)


def _running_jobs(
    daemon: ControlClient, config: Path | None, patterns: list[str], now: float
) -> "OutageJobs":
    import asyncio

    from roosterd.explain.jobs import outage_jobs

    names = {machine.name for machine in daemon.ask(StatusRequest(patterns)).machines}
    return asyncio.run(outage_jobs.read(config, names, now))


def _end_of_jobs(preview: WindowsReply) -> float | None:
    """Returns the time by which a job must have finished to be spared."""
    if preview.added is None:
        return None
    return preview.added.evicts_from or preview.added.powers_down_from


def _warn(preview: WindowsReply, notes: list[str]) -> None:
    for code, names in preview.obstacles.items():
        complain(f"{fold(names)}: {_OBSTACLES[code]}", "yellow")
    for note in notes:
        complain(f"Note: {note}", "yellow")


def _print_jobs(jobs: list["JobAtRisk"], evict: bool, all_known: bool) -> None:
    if not jobs:
        say("No job that runs now would be hit." if all_known else "No known job would be hit.")
        return
    fate = (
        "They are EVICTED then, with time to checkpoint; --no-evict leaves their machines on."
        if evict
        else "Their machines stay on until they finish, or lose power."
    )
    say(f"{counted(len(jobs), 'running job')} may not finish before the power-down. {fate}")
    rows = [
        (
            job.id,
            job.user,
            job.machine,
            weekday_and_time(job.started_at),
            weekday_and_time(job.ends_at) if job.ends_at else "unknown",
        )
        for job in jobs[:_MOST_ROWS]
    ]
    output.print_table(("JOB", "USER", "MACHINE", "STARTED", "EXPECTED END"), rows)
    if len(jobs) > _MOST_ROWS:
        say(f"--json lists {len(jobs) - _MOST_ROWS} more.")
