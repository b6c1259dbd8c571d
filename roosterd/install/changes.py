"""The kinds of change that `init` shows first, and then makes."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from roosterd.install import programs
from roosterd.install.journal import Journal, digest


class SetupStep(NamedTuple):
    """One change: the line that announces it, and the function that makes it."""

    summary: str
    make: Callable[[Journal], object] | None  # With None, the step only tells of something.
    text: str = ""  # This is shown below the summary.


def write(journal: Journal, file: Path, text: str, mode: int = 0o644) -> None:
    """Replaces the file in one step, and enters it in the journal."""
    draft = file.with_name(f".{file.name}.new")
    file.parent.mkdir(0o755, parents=True, exist_ok=True)
    draft.unlink(missing_ok=True)
    with os.fdopen(os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode), "w") as opened:
        os.fchmod(opened.fileno(), mode)  # The umask may have taken rights away.
        opened.write(text)
    draft.replace(file)
    journal.files[str(file)] = digest(text)


def put_file(
    journal: Journal, file: Path, text: str, why: str, show: bool = False
) -> list[SetupStep]:
    """Returns the step, if one is needed, that gives the file this text. Another's file is kept."""
    if file.is_file() and file.read_text() == text:
        return []
    if os.path.lexists(file) and not journal.is_ours(file):
        summary = f"Keep {file} as it is, though it differs from what init would write"
        return [SetupStep(summary, make=None)]
    make = partial(write, file=file, text=text)
    return [SetupStep(f"Write {file}: {why}", make, text if show else "")]


def remove_file(journal: Journal, file: Path) -> list[SetupStep]:
    """Returns the step, if one is needed, that removes a file which `init` wrote."""

    def make(journal: Journal) -> None:
        file.unlink(missing_ok=True)
        del journal.files[str(file)]

    if str(file) not in journal.files:
        return []
    if file.exists() and not journal.is_ours(file):
        return [SetupStep(f"Keep {file}, which has been edited", make=None)]
    return [SetupStep(f"Remove {file}", make)]


def append(file: Path, text: str, why: str) -> SetupStep:
    """Returns the step that adds this text to the file's end."""

    def make(journal: Journal) -> None:
        is_ours = journal.is_ours(file)
        with file.open("a") as opened:
            opened.write(text)
        if is_ours:  # An undo then removes the whole file, and need not cut the text out.
            journal.files[str(file)] = digest(file.read_text())
        else:
            journal.appended[str(file)] = text

    return SetupStep(f"Add to {file}: {why}", make, text)


def cut_out(file: Path, text: str) -> SetupStep:
    """Returns the step that undoes `append`, unless the administrator has built on the text."""

    def make(journal: Journal) -> None:
        file.write_text(file.read_text().replace(text, ""))
        del journal.appended[str(file)]

    _, found, rest = file.read_text().partition(text) if file.is_file() else ("", "", "")
    # A key that follows belongs to the last group, and would else join the table above the text.
    has_sequel = any(
        line.strip() and not line.lstrip().startswith("#") for line in rest.splitlines()
    )
    if found and not has_sequel:
        return SetupStep(f"Take the added groups out of {file}", make)
    return SetupStep(f"Keep the groups in {file}, which have been edited or added to", make=None)


def command(*argv: str) -> SetupStep:
    """Returns the step that runs this command."""
    return SetupStep(f"Run {' '.join(argv)}", lambda _: programs.run(*argv))
