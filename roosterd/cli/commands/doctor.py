"""The `roosterd doctor` command."""

from collections import Counter
from contextlib import ExitStack, aclosing, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from roosterd.cli import output
from roosterd.cli.json_output import DoctorFields
from roosterd.cli.options import ConfigOption, JsonOption
from roosterd.condor import tokens
from roosterd.doctor.finding import Finding, Level
from roosterd.explain.formatting import counted
from roosterd.settings import load

TokenOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help=f"Test this token's rights alone. Default: {load.TOKEN_FILE} beside the settings.",
    ),
]
_STYLES = {Level.OK: "green", Level.WARNING: "yellow", Level.ERROR: "bold red"}


def doctor(
    candidate: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]", help="Check only this HTCondor file, before it is deployed."
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--trial", "--dry-run", help="Ask only for what a dry run needs.")
    ] = False,
    as_json: JsonOption = False,
    token: TokenOption = None,
    config: ConfigOption = None,
) -> None:
    """Check the pool, roosterd's rights and every BMC; give each fix.

    It changes nothing.
    """
    if candidate:
        candidate = candidate.absolute()
    is_sound = examine_and_print(config, token, as_json, candidate, dry_run)
    raise typer.Exit(0 if is_sound else 1)


def examine_and_print(
    config: Path | None,
    token: Path | None,
    as_json: bool = False,
    candidate: Path | None = None,
    dry_run: bool = False,
) -> bool:
    """Runs the checks, and returns whether no finding is an error."""
    import asyncio

    # Under sudo, HTCondor would otherwise grant root's own rights.
    token = token or load.readable_token(config)
    with tokens.only_tokens(token) if token else nullcontext():
        findings = asyncio.run(_examine(config, as_json, candidate, dry_run))
    counts = Counter(finding.level for finding in findings)
    if as_json:
        output.print_json(DoctorFields(ok=not counts[Level.ERROR], findings=findings))
    else:
        errors = counted(counts[Level.ERROR], "error")
        warnings = counted(counts[Level.WARNING], "warning")
        output.say(f"{errors}, {warnings}.", "bold")
    return not counts[Level.ERROR]


async def _examine(
    config: Path | None, as_json: bool, candidate: Path | None, dry_run: bool
) -> list[Finding]:
    from rich.progress import MofNCompleteColumn, Progress

    from roosterd.doctor.checkup import examine, examine_candidate

    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    bar = Progress(*columns, console=output.err, transient=True, redirect_stdout=False)
    task = bar.add_task("Logging in to BMCs and plugs")
    findings = []
    with ExitStack() as shown:

        def progress(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total)
            if output.err.is_terminal and not bar.live.is_started:
                shown.enter_context(bar)

        if candidate:
            batches = examine_candidate(config, candidate)
        else:
            batches = examine(config, progress, dry_run)
        async with aclosing(batches):  # Printing ends the command if its reader has gone.
            async for batch in batches:
                shown.close()
                findings += batch
                if not as_json:
                    for finding in batch:
                        _print(finding)
    return findings


def _print(finding: Finding) -> None:
    level = output.text(f"{finding.level:9}", _STYLES[finding.level])
    output.out.print(level + output.text(finding.message), soft_wrap=True)
    if finding.fix:
        output.say(f"{'':9}Fix: {finding.fix}")
