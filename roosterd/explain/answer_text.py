"""Lays an answer out as lines. The verdict always comes first."""

from collections.abc import Iterator

from roosterd.explain.answer import Answer
from roosterd.explain.formatting import counted

_BRIEF_EVIDENCE = 3  # With the verdict and the remedy, that makes five lines.


def in_brief(answer: Answer, lead: str) -> list[str]:
    of_parts = [_lead(count, part) + part.verdict for count, part in answer.parts]
    evidence = of_parts or list(answer.evidence)
    lines = [f"  {line}" for line in evidence[:_BRIEF_EVIDENCE]]
    remedy = answer.remedy or next((part.remedy for _, part in _by_need(answer)), "")
    if evidence[_BRIEF_EVIDENCE:] or answer.details or answer.parts:
        remedy += " (--verbose shows more.)"
    return [lead + answer.verdict, *lines, f"Remedy: {remedy}"]


def _by_need(answer: Answer) -> list[tuple[int, Answer]]:
    """Returns the parts, and first those whose remedy asks for something."""
    return sorted(answer.parts, key=lambda part: part[1].remedy.startswith("Nothing"))


def in_full(answer: Answer, lead: str) -> Iterator[str]:
    yield lead + answer.verdict
    yield from (f"  {line}" for line in (*answer.evidence, *answer.details))
    if answer.remedy:
        yield f"Remedy: {answer.remedy}"
    for count, part in answer.parts:
        yield ""
        yield from in_full(part, _lead(count, part))


def _lead(count: int, part: Answer) -> str:
    node = part.facts.get("node")
    example = f", such as {part.facts['job']} (node {node})" if node else ""
    return f"For {counted(count, 'job')}{example}: "


def of_host(answer: Answer) -> list[str]:
    lines = [answer.verdict, *([f"Next: {answer.next}"] if answer.next else [])]
    history = ["", *answer.evidence] if answer.evidence else []
    return [*lines, f"Remedy: {answer.remedy}", *history]
