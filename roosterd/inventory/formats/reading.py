"""What every format's reader gives: mentions of machines, problems, and notes on what it skips."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from roosterd.errors import ConfigError, printable
from roosterd.files import MAX_FILE, read_text
from roosterd.inventory.hostlist import MAX_HOSTS

MAX_LINES = 2 * MAX_HOSTS
_MAX_NAMED = 5  # A note names so many of its cases.


@dataclass(frozen=True, slots=True)
class Mention:
    """What one place in a file says about one machine, with at most one of its network cards."""

    source: str
    name: str
    cells: Mapping[str, str]
    addresses: tuple[str, ...] = ()  # The card has these IP addresses.
    rank: int = 0  # Of a machine's cards, the one with the highest rank is woken.
    groups: tuple[str, ...] = ()  # These are groups of the program that the file is for.


class FileReading:
    """The reading of one inventory file, and of those that it includes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problems: list[str] = []  # Any of these stops a start or a reload.
        self._noted: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._files_read: set[Path] = set()
        self._lines = 0
        self._characters = 0

    def text_of(self, path: Path) -> str:
        """Returns a file's text, and raises ConfigError once all the files are too large."""
        return self._counted(path, read_text(path))

    def included_text(self, path: Path, source: str) -> str:
        """Returns the text of a file that another names, or "" if it was read before.

        A file that cannot be read gets only a note, since it is often a key for root alone.
        """
        try:
            text = read_text(path)
        except ConfigError as error:
            self.note(source, "these included files are left out", str(error).partition("; ")[0])
            return ""
        return "" if path.resolve() in self._files_read else self._counted(path, text)

    def _counted(self, path: Path, text: str) -> str:
        self._files_read.add(path.resolve())
        self._lines += text.count("\n")
        self._characters += len(text)
        if self._lines > MAX_LINES:
            raise ConfigError(f"{self.path}: has over {MAX_LINES:,} lines; remove the unused ones")
        if self._characters > MAX_FILE:
            raise ConfigError(
                f"{self.path}: includes over {MAX_FILE:,} bytes; name only the files with hosts"
            )
        return text

    def complain(self, source: str, problem: str) -> None:
        self.problems.append(f"{source}: {problem}")

    def note(self, source: str, cause: str, case: str) -> None:
        """Adds a case, such as a host's name, to the one note for this cause."""
        self._noted[cause].setdefault(case, source)

    def notes(self) -> list[str]:
        """Returns a line for each cause, which begins with the place of its first case."""
        notes = []
        for cause, sources in self._noted.items():
            cases = list(sources)
            named = ", ".join(cases[:_MAX_NAMED])
            if len(cases) > _MAX_NAMED:
                named += f" and {len(cases) - _MAX_NAMED:,} more"
            notes.append(printable(f"{sources[cases[0]]}: {cause}: {named}"))
        return notes
