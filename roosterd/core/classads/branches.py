"""Cuts from an expression the branches that evaluation will not reach.

`true || X`, `false && X` and the other arm of a choice never evaluate X, so whatever X mentions
has no bearing on the value. This module only scans text. The library evaluates the conditions.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import pairwise

from roosterd.core.classads.clauses import MAX_DEPTH, outline, own_attribute

Span = tuple[int, int]

_GROUP = re.compile(r"(?<![\w.\])])(?:ifthenelse)?\(_*\)(?![.\[])", re.IGNORECASE)
_CHOICE = re.compile(r" [?:] ")


def pruned(
    text: str,
    truth: Callable[[str], bool | None],
    definition: Callable[[str], str | None],
    depth: int = MAX_DEPTH,
) -> str:
    """Returns an expression with the same value, which may mention less.

    `truth` gives a condition's value, and `definition` an own attribute's text, if that is certain.
    """

    def part(span: Span) -> str:
        return pruned(text[slice(*span)], truth, definition, depth - 1)

    if not depth:
        return text
    if (name := own_attribute(text)) and (defined := definition(name)):
        shorter = pruned(defined, truth, definition, depth - 1)
        return text if shorter == defined else f"({shorter})"
    operator, spans = _operands(text)
    parts = []
    for span in spans:
        parts.append(part(span))
        if operator == "?" and len(parts) == 1 and (value := truth(parts[0])) is not None:
            return f"({part(spans[1 if value else 2])})"
        if operator in ("||", "&&") and truth(parts[-1]) is (operator == "||"):
            return _spliced(text[: span[1]], zip(spans, parts, strict=False))
    return _spliced(text, zip(spans, parts, strict=True))


def _spliced(text: str, parts: Iterable[tuple[Span, str]]) -> str:
    for (start, end), part in reversed(list(parts)):
        text = text[:start] + part + text[end:]
    return text


@lru_cache(maxsize=4096)
def _operands(text: str) -> tuple[str, tuple[Span, ...]]:
    """Returns the loosest operator if it can skip an operand, and the parts that may hold one."""
    shape, level, first = outline(text), 0, 0
    for mark in _CHOICE.finditer(shape):
        first, level = first or mark.start(), level + (1 if "?" in mark[0] else -1)
        if not level:
            return "?", ((0, first), (first + 3, mark.start()), (mark.end(), len(text)))
    for operator in ("||", "&&"):
        if operator in shape:
            return operator, _between(shape, f" {operator} ", 0)
    if not _GROUP.fullmatch(shape):
        return "", tuple(group.span() for group in _GROUP.finditer(shape))
    start = shape.index("(") + 1
    arguments = _between(outline(text[start:-1]), ",", start)
    return "?" if start > 1 and len(arguments) == 3 else "", arguments


def _between(shape: str, separator: str, offset: int) -> tuple[Span, ...]:
    cuts = [-len(separator), *(m.start() for m in re.finditer(re.escape(separator), shape))]
    ends = pairwise([*cuts, len(shape)])
    return tuple((offset + start + len(separator), offset + end) for start, end in ends)
