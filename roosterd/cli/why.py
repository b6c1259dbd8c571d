"""`roosterd why`: explains one job or one machine."""

from pathlib import Path
from typing import Annotated

import typer

from roosterd.cli import connection, output
from roosterd.cli.options import ConfigOption, JsonOption, ScheddOption
from roosterd.control.client import ControlClient, NoDaemon
from roosterd.errors import RequestError
from roosterd.explain.answer import Answer
from roosterd.explain.formatting import counted
from roosterd.explain.job_ids import parse_job


def why(
    subject: Annotated[
        str, typer.Argument(metavar="JOB|HOST", help="12, 12.3, SCHEDD#12.3, or a machine.")
    ],
    schedd: ScheddOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Say why a job has not started, or what has become of a machine. Needs no daemon."""
    import asyncio

    about, answer, notes = asyncio.run(_explain(config, subject, schedd))
    if as_json:
        output.print_json({**about, **answer.as_json(), "notes": notes})
        return
    _show(answer, f"Job {about['job']}: " if "job" in about else "")
    for jobs, part in answer.parts:
        output.say("")
        _show(part, f"For {counted(jobs, 'job')}: ")
    for note in notes:
        output.complain(f"Note: {note}", "yellow")


def _show(answer: Answer, lead: str) -> None:
    output.say(lead + answer.verdict, "bold")
    for line in answer.evidence:
        output.say(f"  {line}")
    for label, line in (("Next", answer.next), ("Remedy", answer.remedy)):
        if line:
            output.say(f"{label}: {line}")


async def _explain(
    config: Path | None, subject: str, schedd: str | None
) -> tuple[dict[str, str], Answer, list[str]]:
    from roosterd.control import daemon_state
    from roosterd.engine.read_only_session import read_only_session
    from roosterd.explain.why_host import why_host
    from roosterd.explain.why_job import why_job

    job = parse_job(subject, schedd)
    daemon: ControlClient | None
    state, notes = None, []
    try:
        state = daemon_state.fetch(daemon := connection.daemon(config))
    except NoDaemon:
        daemon = None
    except RequestError as error:
        notes.append(f"what only the running daemon knows is left out: {error}")
    async with read_only_session(config, daemon=state) as session:
        if job:
            about, answer = await why_job(session, daemon is not None, job)
        else:
            about, answer = await why_host(session, daemon, subject)
        return about, answer, list(dict.fromkeys([*notes, *session.notes]))
