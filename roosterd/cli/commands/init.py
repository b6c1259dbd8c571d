"""`roosterd init`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from roosterd.cli.commands import doctor
from roosterd.cli.options import ConfigOption, DryRunOption, YesOption
from roosterd.cli.orders import confirm
from roosterd.cli.output import say
from roosterd.errors import RequestError
from roosterd.explain.formatting import counted
from roosterd.settings import load

if TYPE_CHECKING:
    from roosterd.install.changes import SetupStep
    from roosterd.install.journal import Journal

_USES = (
    "trial only reads, beside condor_rooster. wake wakes machines. full also holds them and "
    "powers them down."
)


def init(
    use: Annotated[Literal["trial", "wake", "full"], typer.Argument(help=_USES)] = "trial",
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Stop condor_rooster, and take its place.")
    ] = False,
    no_groups: Annotated[
        bool, typer.Option("--no-groups", help="Do not add groups to blank settings.")
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take back what init has done.")] = False,
    for_removal: Annotated[bool, typer.Option("--for-removal", hidden=True)] = False,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    config: ConfigOption = None,
) -> None:
    """Set this central manager up for roosterd.

    It makes the token, settings, drop-in and service, and shows it all first.
    """
    from roosterd.install import journal as journals
    from roosterd.install.setup import Setup, Use

    if take_over and (use == "trial" or undo):
        raise RequestError("--take-over goes with `init wake` or `init full`", 2)
    file = (config or load.find_file(None) or load.DEFAULT_FILE).absolute()
    try:
        journal = journals.read(file.parent)
        setup = Setup(file, journal)
        if not undo:
            setup.find_the_pool()
            say(f"The pool of {setup.collector} has {counted(len(setup.machines), 'machine')}.")
            steps = setup.steps(Use(use), take_over, not no_groups)
        else:
            steps = setup.steps_to_undo(say, for_removal)
        _show(steps)
        if dry_run:
            return
        _make(steps, journal, file.parent, yes)
    except OSError as error:
        raise RequestError(f"cannot use {error.filename}: {error.strerror}; use sudo") from None
    if undo:
        if not for_removal:  # A purge may follow, which deletes the database.
            say("The account and the database in /var/lib/roosterd stay.")
        raise typer.Exit(1 if setup.left_drained and not for_removal else 0)
    only_watches = use == "trial" or setup.has_condor_rooster()
    say("")
    is_sound = doctor.examine_and_print(file, setup.token, dry_run=only_watches)
    say("")
    say("Next:", "bold")
    if not setup.has_service:
        command = "roosterd run --dry-run" if only_watches else "roosterd run"
        say(f"  Start it: {command} --config {file}")
    for line in _next(use, only_watches):
        say(f"  {line}")
    raise typer.Exit(0 if is_sound else 1)


def _show(steps: list["SetupStep"]) -> None:
    for step in steps:
        say(f"- {step.summary}", "" if step.make else "yellow")
        for line in step.text.strip().splitlines():
            say(f"    {line}", "dim")
    if not any(step.make for step in steps):
        say("Nothing needs to change.")


def _make(steps: list["SetupStep"], journal: "Journal", folder: Path, yes: bool) -> None:
    """Makes the changes. The journal is saved after each, so that a failed run can be undone."""
    from roosterd.install.journal import save

    makes = [step.make for step in steps if step.make]
    if makes and not yes:
        if not sys.stdin.isatty():
            raise RequestError("nothing was done; with no terminal to ask on, give --yes", 2)
        confirm("Make these changes?")
    for make in makes:
        try:
            make(journal)
        finally:
            if not journal.files and not journal.appended:
                journal.rights = []
            save(folder, journal)


def _next(use: str, only_watches: bool) -> list[str]:
    if only_watches:
        return [
            "roosterd only watches. `roosterd status` shows its score against condor_rooster.",
            f"To switch over: roosterd init {'full' if use == 'trial' else use} --take-over",
            "To take it all back: roosterd init --undo",
        ]
    lines = ["Try a sleeper with `roosterd wake HOST`; `roosterd status` lists them."]
    if use == "full":
        lines.append("Holds need roosterd-node on each node; see the runbook node-package.md.")
        lines.append("Only groups with sleep_method and sleep_after are powered down.")
    return lines
