"""The `roosterd doctor` command."""

import os
from collections import Counter
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from roosterd import files
from roosterd.cli import output
from roosterd.cli.options import ConfigOption, JsonOption
from roosterd.doctor.finding import Finding, Level
from roosterd.explain.formatting import counted
from roosterd.settings import load

TOKEN_NAME = "condor.token"
TokenOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help=f"Test the rights of this token alone. Default: {TOKEN_NAME} beside the settings.",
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
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        if token := token or _usual_token(config):
            _use_only(token, Path(folder))
        findings = asyncio.run(_examine(config, as_json, candidate, trial))
    counts = Counter(finding.level for finding in findings)
    if as_json:
        report = {"ok": not counts[Level.ERROR], "findings": [asdict(f) for f in findings]}
        output.print_json(report)
    else:
        errors, warnings = (counted(counts[level], level) for level in (Level.ERROR, Level.WARNING))
        output.say(f"{errors}, {warnings}.", "bold")
    return not counts[Level.ERROR]


def _usual_token(config: Path | None) -> Path | None:
    token = (load.find_file(config) or load.DEFAULT_FILE).with_name(TOKEN_NAME)
    return token if os.access(token, os.R_OK) else None


def _use_only(token: Path, folder: Path) -> None:
    """Makes HTCondor use this token alone. Under sudo it would grant root's own rights."""
    copy = folder / TOKEN_NAME
    copy.touch(0o600)
    copy.write_text(files.read_text(token))
    knobs = {
        "SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS",
        "SEC_TOKEN_DIRECTORY": folder,
        "SEC_TOKEN_SYSTEM_DIRECTORY": folder,
        "SEC_PASSWORD_DIRECTORY": folder / "none",  # A signing key would mint a new token.
        "SEC_TOKEN_POOL_SIGNING_KEY_FILE": folder / "none",
    }
    os.environ.update({f"_CONDOR_{name}": str(value) for name, value in knobs.items()})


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
