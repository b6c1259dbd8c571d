"""Cuts from an expression the branches that evaluation will not reach.

`true || X`, `false && X` and the other arm of a choice never evaluate X, so whatever X mentions
has no bearing on the value. This module only scans text. The library evaluates the conditions.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from roosterd.core.classads.ad import Attributes, is_literal
from roosterd.core.classads.cached_expr import CachedExpr, Side
from roosterd.core.classads.clauses import MAX_DEPTH, outline, own_attribute

Span = tuple[int, int]

# These are searched in an outline. A group is a pair of brackets, or a call of ifThenElse.
_GROUP = re.compile(r"(?<![\w.\])])(?:ifthenelse)?\(_*\)(?![.\[])", re.IGNORECASE)
_CHOICE = re.compile(r" [?:] ")
_DECIDED_BY = {"||": True, "&&": False}  # After an operand with this value, no other is evaluated.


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
        if not depth:
            return text
        if definition := self._definition(side, own_attribute(text)):
            shorter = self.pruned(side, definition, depth - 1)
            return text if shorter == definition else f"({shorter})"

        def operand(span: Span) -> str:
            start, end = span
            return self.pruned(side, text[start:end], depth - 1)

        operator, spans = _operands(text)
        parts = []
        for span in spans:
            parts.append(operand(span))
            if operator == "?" and len(parts) == 1:
                condition = self._truth(side, parts[0])
                if condition is not None:
                    _, if_true, if_false = spans
                    return f"({operand(if_true if condition else if_false)})"
            elif operator in _DECIDED_BY and self._truth(side, parts[-1]) is _DECIDED_BY[operator]:
                _, end = span
                return _spliced(text[:end], zip(spans, parts, strict=False))
        return _spliced(text, zip(spans, parts, strict=True))

    def _truth(self, side: Side, condition: str) -> bool | None:
        """Returns the condition's value if it is certain and boolean, and else None."""
        expr = self.expr(side, condition)
        if not self.settles(expr) or expr.volatile:
            return None
        value = expr.value(self.slot)
        return value if isinstance(value, bool) else None

    def _definition(self, side: Side, name: str) -> str | None:
        """Returns the expression that an attribute stands for, if all the ads agree on it."""
        if side is Side.JOB:
            text = None if name in self.unknown_of_job else self.job.get(name)
        else:
            text = self.slot.get(name) if name in self.of_slot else None
        return None if text is None or is_literal(text) else text


def _spliced(text: str, parts: Iterable[tuple[Span, str]]) -> str:
    """Puts each part in place of its span, the last first so that the other spans still hold."""
    for (start, end), part in reversed(list(parts)):
        text = text[:start] + part + text[end:]
    return text


@lru_cache(maxsize=4096)
def _operands(text: str) -> tuple[str, tuple[Span, ...]]:
    """Returns the loosest operator if it can skip an operand, and the parts that may hold one."""
    shape = outline(text)
    if choice := _operands_of_choice(shape):
        return "?", choice
    for operator in ("||", "&&"):
        if operator in shape:
            return operator, _between(shape, f" {operator} ", offset=0)
    if not _GROUP.fullmatch(shape):
        return "", tuple(group.span() for group in _GROUP.finditer(shape))
    start = shape.index("(") + 1
    arguments = _between(outline(text[start:-1]), ",", offset=start)
    is_if_then_else = start > 1 and len(arguments) == 3
    return ("?" if is_if_then_else else ""), arguments


def _operands_of_choice(shape: str) -> tuple[Span, Span, Span] | None:
    """Returns the three parts of `a ? b : c`, where `b` may hold further choices."""
    level = 0
    question_mark = 0
    for mark in _CHOICE.finditer(shape):
        question_mark = question_mark or mark.start()
        level += 1 if "?" in mark[0] else -1
        if not level:
            if_true = (question_mark + len(" ? "), mark.start())
            return (0, question_mark), if_true, (mark.end(), len(shape))
    return None


def _between(shape: str, separator: str, offset: int) -> tuple[Span, ...]:
    """Returns the spans that the separator parts, each moved on by `offset`."""
    spans = []
    start = offset
    for piece in shape.split(separator):
        spans.append((start, start + len(piece)))
        start += len(piece) + len(separator)
    return tuple(spans)
