"""Lays an answer out as lines. The verdict always comes first."""

from collections.abc import Iterator

from roosterd.explain.answer import Answer
from roosterd.explain.formatting import counted

_BRIEF_EVIDENCE = 3  # With the verdict and the remedy, that makes five lines.


def in_brief(answer: Answer, lead: str) -> list[str]:
    """Returns at most five lines about a job. `lead` stands before the verdict."""
    of_parts = [_lead(count, part) + part.verdict for count, part in answer.parts]
    evidence = of_parts or list(answer.evidence)
    lines = [f"  {line}" for line in evidence[:_BRIEF_EVIDENCE]]
    remedy = answer.remedy or _remedy_of_the_parts(answer)
    if len(evidence) > _BRIEF_EVIDENCE or answer.details or answer.parts:
        remedy += " (--verbose shows more.)"
    return [lead + answer.verdict, *lines, f"Remedy: {remedy}"]


def _remedy_of_the_parts(answer: Answer) -> str:
    """Returns the first remedy that asks for something, or else the first."""
    remedies = [part.answer.remedy for part in answer.parts]
    for remedy in remedies:
        if not remedy.startswith("Nothing"):
            return remedy
    return remedies[0] if remedies else ""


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
    lines = [answer.verdict]
    if answer.next:
        lines.append(f"Next: {answer.next}")
    lines.append(f"Remedy: {answer.remedy}")
    if answer.evidence:
        lines += ["", *answer.evidence]
    return lines
