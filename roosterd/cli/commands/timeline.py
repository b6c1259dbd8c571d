"""`roosterd timeline`: prints or draws what happened to a job, some machines or the pool."""

import sys
import time
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path
from typing import Annotated

import typer

from roosterd.cli import connection, output
from roosterd.cli.json_output import NotesFields, TimelineFields
from roosterd.cli.options import (
    AllOption,
    ConfigOption,
    ConstraintOption,
    HeldOption,
    JsonOption,
    ScheddOption,
    StateOption,
    past_time,
)
from roosterd.cli.selections import selection
from roosterd.control.requests import StatusRequest
from roosterd.core.setting_declaration import DAY
from roosterd.errors import RequestError, printable
from roosterd.explain.formatting import counted, moment
from roosterd.explain.jobs.job_ids import JobId, parse_job
from roosterd.explain.timeline.entries import TimelineEntry
from roosterd.settings import load

_POLL_INTERVAL = 1.0


def timeline(
    subjects: Annotated[
        list[str] | None,
        typer.Argument(metavar="[JOB|HOSTS]", help="One job, or machines. Default: the pool."),
    ] = None,
    every: AllOption = False,
    states: StateOption = None,
    held: HeldOption = False,
    constraints: ConstraintOption = None,
    since: Annotated[
        str | None,
        typer.Option(
            "--since",
            metavar="WHEN",
            help="Such as 2h, or 2030-03-01T08:00. Default: a day, or a job's whole life.",
        ),
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Go on as things happen.")] = False,
    html: Annotated[
        Path | None, typer.Option("--html", metavar="FILE", help="Draw it as a web page.")
    ] = None,
    most: Annotated[
        int, typer.Option("--max", min=0, metavar="N", help="Read the last N events; 0 is all.")
    ] = 10_000,
    schedd: ScheddOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List in order what was submitted, woken, run and put to sleep."""
    import asyncio

    if html and (follow or as_json):
        raise RequestError("--html writes one page, so it goes with neither --follow nor --json", 2)
    start = None if since is None else past_time(since, "--since")
    patterns = selection(subjects, every, states, held, constraints, config)
    job = _job(patterns or [], schedd)
    hosts = None if job else patterns

    def show(entries: list[TimelineEntry], notes: list[str]) -> None:
        if as_json and not follow:
            output.print_json(TimelineFields(entries=entries), NotesFields(notes=notes))
            return
        for note in notes:
            output.complain(f"Note: {note}", "yellow")
        if html:
            _draw(entries, notes, html, config, job, hosts)
        elif follow:
            _print_lines(entries, as_json)
        elif entries:
            output.print_table(("TIME", "WHO", "STEP", "WHAT"), map(_row, entries))
        else:
            output.say("Nothing happened in that time; --since reaches further back.")

    asyncio.run(_read(config, job, hosts, start, most, follow, show))


def _job(subjects: list[str], schedd: str | None) -> JobId | None:
    jobs = [job for subject in subjects if (job := parse_job(subject, schedd))]
    if (jobs and len(subjects) > 1) or (schedd and not jobs):
        raise RequestError("name one job, with --schedd if need be, or else only hosts", 2)
    return jobs[0] if jobs else None


async def _read(
    config: Path | None,
    job: JobId | None,
    hosts: list[str] | None,
    start: float | None,
    most: int,
    follow: bool,
    show: Callable[[list[TimelineEntry], list[str]], None],
) -> None:
    """Shows the timeline so far and, with `follow`, each new entry. No note is shown twice."""
    import asyncio

    from roosterd.condor.client import CondorPool
    from roosterd.explain.timeline.job_timeline import JobTimeline
    from roosterd.explain.timeline.pool_timeline import PoolTimeline

    loaded = load.load(config, secrets=False)
    daemon = connection.daemon_or_database(config)
    pool = CondorPool(loaded.policy({}).planning, loaded.settings.policy.query_timeout)
    reader: JobTimeline | PoolTimeline
    if job:
        reader = JobTimeline(pool, daemon, start or 0.0, job, most)
    else:
        since = time.time() - DAY if start is None else start
        reader = PoolTimeline(pool, daemon, since, hosts, most)
    shown: set[str] = set()
    async with aclosing(pool):
        while True:
            entries, notes = await reader.read_new()
            show(entries, sorted(set(notes) - shown))
            if not follow:
                return
            shown.update(notes)
            await asyncio.sleep(_POLL_INTERVAL)


def _row(entry: TimelineEntry) -> tuple[str, str, str, str]:
    return moment(entry.at), entry.machine or entry.job or "pool", entry.step, entry.text


def _print_lines(entries: list[TimelineEntry], as_json: bool) -> None:
    for each in entries:
        if as_json:
            output.print_json(each)
        else:
            sys.stdout.write(printable("{}  {:24}  {:13}  {}".format(*_row(each))) + "\n")
    sys.stdout.flush()


def _draw(
    entries: list[TimelineEntry],
    notes: list[str],
    file: Path,
    config: Path | None,
    job: JobId | None,
    hosts: list[str] | None,
) -> None:
    from roosterd.explain.timeline.timeline_page import BUSY, draw

    end = time.time()
    states = {}
    if job and entries:  # A job's timeline may have ended long ago, so its page ends soon after.
        end = entries[-1].at + (entries[-1].at - entries[0].at) / 20
    if not job:
        machines = connection.daemon_or_database(config).ask(StatusRequest(hosts)).machines
        states = {
            machine.name: BUSY if machine.jobs_running else machine.state for machine in machines
        }
    output.write_page(file, draw(entries, end, states, notes))
    output.say(f"Wrote {counted(len(entries), 'step')} to {file}")
