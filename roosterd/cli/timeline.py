"""`roosterd timeline`."""

import sys
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from roosterd.cli import common
from roosterd.cli.common import ConfigOption, JsonOption, counted, moment
from roosterd.cli.why import ScheddOption
from roosterd.errors import RequestError, printable
from roosterd.explain.event_text import Entry
from roosterd.explain.job_ids import JobId, parse_job
from roosterd.settings import load

Chapters = AsyncGenerator[tuple[list[Entry], list[str]], None]

_DAY = 86400.0
_PACE = 1.0


def timeline(
    subjects: Annotated[
        list[str] | None,
        typer.Argument(metavar="[JOB|HOSTS]", help="One job, or machines. Default: the pool."),
    ] = None,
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
    schedd: ScheddOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Tell in order what was submitted, woken, started and put to sleep."""
    import asyncio

    if html and (follow or as_json):
        raise RequestError("--html writes one page, so it goes with neither --follow nor --json", 2)
    start = None if since is None else _start(since)
    job = _job(subjects or [], schedd)
    hosts = None if job else subjects or None
    chapters = _chapters(config, job, hosts, start)
    if html:
        _draw(chapters, html, config, job, hosts)
    else:
        asyncio.run((_follow if follow else _once)(chapters, as_json))


def _job(subjects: list[str], schedd: str | None) -> JobId | None:
    jobs = [job for subject in subjects if (job := parse_job(subject, schedd))]
    if (jobs and len(subjects) > 1) or (schedd and not jobs):
        raise RequestError("name one job, with --schedd if need be, or else only hosts", 2)
    return jobs[0] if jobs else None


def _start(given: str) -> float:
    from datetime import datetime

    from roosterd.settings.value_types import seconds

    with suppress(ValueError):
        return time.time() - abs(seconds(given))
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(given.strip().upper()).timestamp()
    raise RequestError(f"--since {given!r} is no time; write 90m, 2d or 2030-03-01T08:00", 2)


async def _chapters(
    config: Path | None, job: JobId | None, hosts: list[str] | None, start: float | None
) -> Chapters:
    """The story so far, then each time what is new; both with the notes not given before."""
    from roosterd.condor.client import CondorPool
    from roosterd.explain.timeline_reader import JobTeller, PoolTeller

    settings = load.load(config, secrets=False)
    timeout = settings.settings.pool.timeout
    events = partial(common.ask_or_do, config, "events", hosts=hosts)
    async with aclosing(CondorPool(settings.policy(()).planning, timeout)) as pool:
        teller = (
            JobTeller(pool, timeout, events, start or 0.0, job)
            if job
            else PoolTeller(pool, timeout, events, time.time() - _DAY if start is None else start)
        )
        given: set[str] = set()
        while True:
            entries = await teller.news()
            yield entries, sorted(set(teller.notes) - given)
            given.update(teller.notes)
            teller.notes.clear()


async def _first(chapters: Chapters) -> tuple[list[Entry], list[str]]:
    async with aclosing(chapters):
        return await anext(chapters)


async def _once(chapters: Chapters, as_json: bool) -> None:
    entries, notes = await _first(chapters)
    if as_json:
        common.print_json({"entries": [vars(each) for each in entries], "notes": notes})
        return
    _warn(notes)
    if entries:
        common.print_table(("TIME", "WHO", "STEP", "WHAT"), map(_row, entries))
    else:
        common.say("Nothing happened in that time; --since reaches further back.")


async def _follow(chapters: Chapters, as_json: bool) -> None:
    import asyncio

    async with aclosing(chapters):
        async for entries, notes in chapters:
            _warn(notes)
            for each in entries:
                if as_json:
                    common.print_json(vars(each))
                else:
                    sys.stdout.write(printable("{}  {:24}  {:13}  {}".format(*_row(each))) + "\n")
            sys.stdout.flush()
            await asyncio.sleep(_PACE)


def _row(entry: Entry) -> tuple[str, str, str, str]:
    return moment(entry.at), entry.machine or entry.job or "pool", entry.step, entry.text


def _warn(notes: list[str]) -> None:
    for note in notes:
        common.complain(f"Note: {note}", "yellow")


def _draw(
    chapters: Chapters, file: Path, config: Path | None, job: JobId | None, hosts: list[str] | None
) -> None:
    import asyncio

    from roosterd.explain.page import draw

    entries, notes = asyncio.run(_first(chapters))
    _warn(notes)
    end, states = time.time(), {}
    if job:  # its story may have ended long ago
        end = entries[-1].at + (entries[-1].at - entries[0].at) / 20 if entries else end
    else:
        machines = common.ask_or_do(config, "status", hosts=hosts)["machines"]
        states = {m["name"]: "busy" if m["jobs_running"] else m["state"] for m in machines}
    try:
        file.write_text(draw(entries, end, states), encoding="utf-8")
    except OSError as error:
        raise RequestError(
            f"cannot write {file}: {error.strerror}; choose another --html"
        ) from None
    common.say(f"Wrote {counted(len(entries), 'step')} to {file}")
