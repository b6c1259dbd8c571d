"""`roosterd why`."""

from pathlib import Path
from typing import Annotated

import typer

from roosterd.cli import common
from roosterd.cli.common import ConfigOption, Json, JsonOption, counted
from roosterd.control.client import NoDaemon

ScheddOption = Annotated[
    str | None, typer.Option("--schedd", metavar="NAME", help="The schedd that has the job.")
]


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

    answer = asyncio.run(_answer(config, subject, schedd))
    if as_json:
        common.print_json(answer)
        return
    _show(answer, f"Job {answer['job']}: " if "job" in answer else "")
    for fate in answer.get("fates", ()):
        common.say("")
        _show(fate, f"For {counted(fate['jobs'], 'job')}: ")
    for note in answer["notes"]:
        common.complain(f"Note: {note}", "yellow")


def _show(answer: Json, lead: str) -> None:
    common.say(lead + answer["verdict"], "bold")
    for line in answer["evidence"]:
        common.say(f"  {line}")
    for label in ("next", "remedy"):
        if answer.get(label):
            common.say(f"{label.capitalize()}: {answer[label]}")


async def _answer(config: Path | None, subject: str, schedd: str | None) -> Json:
    from roosterd.engine.session import read_only_session
    from roosterd.explain.job import why_job
    from roosterd.explain.job_ids import parse_job
    from roosterd.explain.machine import why_host

    def daemon(command: str, **fields: object) -> Json | None:
        try:
            return common.ask(config, command, **fields)
        except NoDaemon:
            return None

    job = parse_job(subject, schedd)
    async with read_only_session(config) as session:
        return await (why_job(session, daemon, job) if job else why_host(session, daemon, subject))
