"""The errors that end a command. Each message names the cause and the remedy."""

import difflib
from collections.abc import Iterable

MAX_PROBLEMS = 20
MAX_LENGTH = 600
_MAX_WORD = 256  # Comparing longer words would be slow.


class RoosterdError(Exception):
    """A command prints this error with no traceback, and exits with its `status`."""

    status = 1


class PoolError(RoosterdError):
    """The pool could not be read or changed."""


class WorkerBug(PoolError):
    """roosterd's own code failed in a worker process. The error's note is the traceback there."""


class StoreError(RoosterdError):
    """The database or the state directory cannot be used."""


class RequestError(RoosterdError):
    """A command or a control request was not carried out."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class InputError(RoosterdError):
    """The user's input has one or more problems, which are all reported at once."""

    status = 2

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = tuple(dict.fromkeys(problems))

    def __str__(self) -> str:
        lines = [printable(problem) for problem in self.problems[:MAX_PROBLEMS]]
        if more := len(self.problems) - len(lines):
            lines.append(f"... and {more} more")
        return "\n".join(lines)


class ConfigError(InputError):
    """The configuration is wrong. Each problem names its file, and its line or key."""


class HostError(InputError):
    """A host name or range is malformed, unknown or ambiguous."""


def printable(text: str) -> str:
    """Returns one bounded line that cannot drive a terminal. A long text loses its middle."""
    if len(text) > MAX_LENGTH:
        text = f"{text[: MAX_LENGTH // 2]} ... {text[-MAX_LENGTH // 2 :]}"
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def nearest(word: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """Returns the known word that is most like this one, if any is like enough."""
    matches = difflib.get_close_matches(word[:_MAX_WORD], list(known), n=1, cutoff=likeness)
    return matches[0] if matches else None


def did_you_mean(word: str, known: Iterable[str], otherwise: str) -> str:
    """Returns a hint that names the nearest known word, or `otherwise` if none is near."""
    near = nearest(word, known)
    return f"did you mean {near}?" if near else otherwise
