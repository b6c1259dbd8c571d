"""What is wrong with the configuration, told all at once."""

import difflib
from collections.abc import Iterable

MAX_PROBLEMS = 20
MAX_LENGTH = 600


class ConfigError(Exception):
    """Each problem names its file and line or key, the cause and the remedy."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = tuple(dict.fromkeys(problems))

    def __str__(self) -> str:
        lines = [printable(problem) for problem in self.problems[:MAX_PROBLEMS]]
        if more := len(self.problems) - len(lines):
            lines.append(f"... and {more} more")
        return "\n".join(lines)


def printable(text: str) -> str:
    """One bounded line that cannot drive a terminal. The remedy, at the end, survives."""
    if len(text) > MAX_LENGTH:
        text = f"{text[: MAX_LENGTH // 2]} ... {text[-MAX_LENGTH // 2 :]}"
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def nearest(word: str, known: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word[:256], list(known), n=1)), None)


def did_you_mean(word: str, known: Iterable[str], otherwise: str) -> str:
    return f"did you mean {near}?" if (near := nearest(word, known)) else otherwise
