"""`roosterd why`: explains one job or one machine."""

import gc
from pathlib import Path
from typing import Annotated

import typer

from roosterd.cli import output
from roosterd.cli.json_output import NotesFields
from roosterd.cli.options import ConfigOption, JsonOption, ScheddOption
from roosterd.explain import answer_text
from roosterd.explain.answer import Answer, HostSubject, JobSubject
from roosterd.explain.jobs.job_ids import parse_job


def why(
    subject: Annotated[
        str, typer.Argument(metavar="JOB|HOST", help="12, 12.3, SCHEDD#12.3, or a machine.")
    ],
    schedd: ScheddOption = None,
    verbose: Annotated[
        bool,
        typer.Option("--verbose", "-v", help="Show all the evidence, and preemption's checks."),
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Say why a job has not started, or what has become of a machine.

    It works on any host.
    """
    gc.disable()  # The process is short-lived, and nearly all that it makes stays in use.
    import asyncio

    subject_found, answer, notes = asyncio.run(_explain(config, subject, schedd))
    if as_json:
        output.print_json(subject_found, answer.as_json(), NotesFields(notes=notes))
        return
    if isinstance(subject_found, HostSubject):
        first, *rest = answer_text.of_host(answer)
    elif verbose:
        first, *rest = answer_text.in_full(answer, f"Job {subject_found.job}: ")
    else:
        first, *rest = answer_text.in_brief(answer, f"Job {subject_found.job}: ")
    output.say(first, "bold")
    for line in rest:
        output.say(line)
    for note in notes:
        output.complain(f"Note: {note}", "yellow")


async def _explain(
    config: Path | None, subject: str, schedd: str | None
) -> tuple[JobSubject | HostSubject, Answer, list[str]]:
    from roosterd.explain.hosts.why_host import why_host
    from roosterd.explain.jobs.why_job import why_job
    from roosterd.state.session import open_session

    job = parse_job(subject, schedd)
    async with open_session(config) as session:
        if session.source.running is None:
            why_not = session.source.why_no_ad
            session.notes.append(f"roosterd's own holds and wakes are unknown here: {why_not}")
        found: JobSubject | HostSubject
        if job:
            found, answer = await why_job(session, job)
        else:
            found, answer = await why_host(session, subject)
        if not session.may_order:
            answer = answer.for_a_user()
        return found, answer, list(dict.fromkeys(session.notes))
