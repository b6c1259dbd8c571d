"""The `roosterd doctor` command."""

from collections import Counter
from contextlib import ExitStack, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from roosterd.cli import output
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
    trial: Annotated[
        bool, typer.Option("--trial", "--dry-run", help="Ask only for what a dry run needs.")
    ] = False,
    as_json: JsonOption = False,
    token: TokenOption = None,
    config: ConfigOption = None,
) -> None:
    """Check the pool, roosterd's rights and every BMC, and give each fix. Changes nothing."""
    is_sound = examine_and_print(config, token, as_json, candidate and candidate.absolute(), trial)
    raise typer.Exit(0 if is_sound else 1)


def examine_and_print(
    config: Path | None,
    token: Path | None,
    as_json: bool = False,
    candidate: Path | None = None,
    trial: bool = False,
) -> bool:
    """Returns whether no finding is an error."""
    import asyncio

    # Under sudo, HTCondor would otherwise grant root's own rights.
    token = token or load.readable_token(config)
    with tokens.only_tokens(token) if token else nullcontext():
        findings = asyncio.run(_examine(config, as_json, candidate, trial))
    counts = Counter(finding.level for finding in findings)
    if as_json:
        report = {"ok": not counts[Level.ERROR], "findings": [asdict(f) for f in findings]}
        output.print_json(report)
    else:
        errors, warnings = (counted(counts[level], level) for level in (Level.ERROR, Level.WARNING))
        output.say(f"{errors}, {warnings}.", "bold")
    return not counts[Level.ERROR]


async def _examine(
    config: Path | None, as_json: bool, candidate: Path | None, trial: bool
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

        batches = (
            examine_candidate(config, candidate) if candidate else examine(config, progress, trial)
        )
        async for batch in batches:
            shown.close()
            findings += batch
            for finding in () if as_json else batch:
                _print(finding)
    return findings


def _print(finding: Finding) -> None:
    level = output.text(f"{finding.level:9}", _STYLES[finding.level])
    output.out.print(level + output.text(finding.message), soft_wrap=True)
    if finding.fix:
        output.say(f"{'':9}Fix: {finding.fix}")
