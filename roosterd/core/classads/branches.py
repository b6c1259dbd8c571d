"""Cuts from an expression the branches that evaluation will not reach.

`true || X`, `false && X` and the other arm of a choice never evaluate X, so whatever X mentions
has no bearing on the value. This module only scans text. The library evaluates the conditions.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from roosterd.core.classads.ad import Attributes, is_literal
from roosterd.core.classads.cached_expr import CachedExpr, Side
from roosterd.core.classads.clauses import MAX_DEPTH, outline, own_attribute

Span = tuple[int, int]

_GROUP = re.compile(r"(?<![\w.\])])(?:ifthenelse)?\(_*\)(?![.\[])", re.IGNORECASE)
_CHOICE = re.compile(r" [?:] ")


class KnownAttributes(NamedTuple):
    """What is certain about some jobs and some slots, for which one job and one slot stand."""

    expr: Callable[[Side, str], CachedExpr]
    job: Attributes
    slot: Attributes
    of_slot: frozenset[str]  # The slots agree on these attributes.
    unknown_of_job: frozenset[str] = frozenset()  # The jobs differ in these attributes.
    literal_jobs: bool = False  # No expression of the job may be evaluated, as it may be slow.

    def settles(self, expr: CachedExpr) -> bool:
        """Says whether the expression has one value for all these jobs and slots."""
        if expr.by_name or (self.literal_jobs and expr.job.expressions):
            return False
        return self.of_slot.issuperset(expr.reads) and self.unknown_of_job.isdisjoint(expr.of_job)

    def pruned(self, side: Side, text: str, depth: int = MAX_DEPTH) -> str:
        """Returns an expression with the same value, which may mention less."""

        def part(span: Span) -> str:
            return self.pruned(side, text[slice(*span)], depth - 1)

        if not depth:
            return text
        if defined := self._definition(side, own_attribute(text)):
            shorter = self.pruned(side, defined, depth - 1)
            return text if shorter == defined else f"({shorter})"
        operator, spans = _operands(text)
        parts = []
        for span in spans:
            parts.append(part(span))
            if operator == "?" and len(parts) == 1:
                if (value := self._truth(side, parts[0])) is not None:
                    return f"({part(spans[1 if value else 2])})"
            elif operator in ("||", "&&") and self._truth(side, parts[-1]) is (operator == "||"):
                return _spliced(text[: span[1]], zip(spans, parts, strict=False))
        return _spliced(text, zip(spans, parts, strict=True))

    def _truth(self, side: Side, condition: str) -> bool | None:
        expr = self.expr(side, condition)
        value = expr.value(self.slot) if self.settles(expr) and not expr.volatile else None
        return value if isinstance(value, bool) else None

    def _definition(self, side: Side, name: str) -> str | None:
        if side is Side.JOB:
            text = None if name in self.unknown_of_job else self.job.get(name)
        else:
            text = self.slot.get(name) if name in self.of_slot else None
        return None if text is None or is_literal(text) else text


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
