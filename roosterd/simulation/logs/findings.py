"""What the reader of a log finds besides jobs: mistakes, and what the user should know."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from roosterd.errors import MAX_PROBLEMS, ConfigError

Lines = Iterable[tuple[int, str]]  # Each line comes with its number.

HOW_TO_EXPORT = "use the Standard Workload Format, or the output of `condor_history -long`"


class Findings:
    """Collects the problems, for which a log is refused, and the notes, for which it is not."""

    def __init__(self, path: Path) -> None:
        self.problems: list[str] = []
        self._path = path
        self._counts: Counter[str] = Counter()
        self._first_lines: dict[str, int] = {}

    def complain(self, line: int, cause: str) -> None:
        """Adds a problem, and raises ConfigError once there are too many to show."""
        self.problems.append(f"{self._path}:{line}: {cause}; correct it or remove it")
        if len(self.problems) == MAX_PROBLEMS - 1:
            raise ConfigError(*self.problems, f"{self._path}: the rest was not read")

    def count(self, line: int, what: str) -> None:
        """Counts one more case for the note that begins with these words."""
        self._counts[what] += 1
        self._first_lines.setdefault(what, line)

    def notes(self) -> list[str]:
        return [
            f"{what}: {count:,}, first on line {self._first_lines[what]}."
            for what, count in self._counts.items()
        ]


def is_number(text: str) -> bool:
    """Says whether the text is a number that a job may have, which excludes `nan` and `1e300`."""
    try:
        return abs(float(text)) < 1e18
    except ValueError:
        return False
