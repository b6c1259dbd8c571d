"""Finds the clauses of START by which a machine refuses jobs because of its own state.

START is tried on a plain job, clause by clause. A clause that reads only the machine, such as
`Healthy =?= true`, refuses every job alike. One that also reads the job may be meant to refuse a
plain one, so the lifecycle counts it only if the same machine has passed it before.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from roosterd.core.classads.ad import Ad, Expressions, evaluate, is_literal, is_true, references
from roosterd.core.classads.clauses import MAX_DEPTH, Expandable, expandable, named_parts
from roosterd.core.enums.machines import RefusalKind
from roosterd.core.matching.slot_forecast import AT_REST
from roosterd.core.model.machine import Refusal, StartVerdict

_MAX_CLAUSES = 20
_MAX_LENGTH = 300
_GATE = "roosterdgateopen"  # roosterd sets this flag itself, so it counts as true here.
_OWN_NAME = re.compile(r"\bmy\.(\w+)")  # The library lists such a reference without its scope.
_TIME_OF_DAY = frozenset({"clockmin", "clockday"})
_LEFT_ALONE = {**AT_REST, "daemonstarttime": "0"}
_PLAIN_JOB = Ad(
    {
        **dict.fromkeys(["requestcpus", "requestmemory", "requestdisk"], "1"),
        "jobuniverse": "5",
        "owner": '"nobody"',
        "user": '"nobody@nowhere"',
    }
)


class _Reads(NamedTuple):
    """What a clause reads, directly or through other attributes of the slot."""

    of_slot: tuple[tuple[str, str], ...]  # Each attribute comes with its text.
    lacking: bool  # The clause names an attribute with `MY.` that the slot does not have.
    of_job: bool
    volatile: bool


def verdict_of(slots: Sequence[Ad]) -> StartVerdict:
    """Judges the static and partitionable slots of one machine."""
    # These dicts serve as sets that keep their order.
    refusals: dict[tuple[Refusal, ...], None] = {}
    checks: dict[str, None] = {}
    unreported: dict[str, None] = {}
    for slot in slots:
        own = []
        for clause in _clauses(slot):
            reads = _reads(clause, slot)
            kind = _why_it_refuses(clause, reads)
            text = clause[:_MAX_LENGTH]
            if kind:
                own.append(Refusal(text, kind))
                if kind is RefusalKind.CHECK:
                    checks[text] = None
            elif reads.of_slot:
                checks[text] = None
            else:
                unreported[text] = None
        refusals[tuple(own[:_MAX_CLAUSES])] = None
    some_slot_is_willing = () in refusals
    return StartVerdict(
        () if some_slot_is_willing else tuple(refusals),
        tuple(checks)[:_MAX_CLAUSES],
        tuple(unreported)[:_MAX_CLAUSES],
    )


def changes_with_time(slot: Ad) -> bool:
    """Says whether START may judge the same ad differently later."""
    return any(_reads(clause, slot).volatile for clause in _clauses(slot))


def without_refusals(slot: Ad, refusals: Collection[Refusal]) -> Ad:
    """Returns the ad as if the machine passed its checks. A constant is the site's own choice."""
    failed = {each.clause for each in refusals if each.kind is not RefusalKind.CONSTANT}
    clauses = _clauses(slot)
    kept = [clause for clause in clauses if clause[:_MAX_LENGTH] not in failed]
    if kept == clauses:
        return slot
    return slot.replace({"start": " && ".join(f"({clause})" for clause in kept) or "true"})


def _clauses(slot: Ad) -> list[str]:
    """Returns the clauses of START."""
    if slot.attrs.get("requirements") == "false":  # The startd is draining, or shutting down.
        return ["false"]
    return list(_clauses_given(expandable(slot, "start")))


@lru_cache(maxsize=1024)
def _clauses_given(attrs: Expandable) -> tuple[str, ...]:
    slot = Ad(dict(attrs))
    clauses = _expanded(slot, slot.attrs.get("start", "true"), {"start"}, MAX_DEPTH)
    return tuple(dict.fromkeys(clauses))


def _expanded(slot: Ad, text: str, seen: set[str], depth: int) -> Iterator[str]:
    """Yields the text's clauses, with those of each attribute that stands for an expression.

    A flag keeps its name, which tells the administrator more than its value would.
    """
    for part, name in named_parts(text):
        if name in ("true", _GATE):
            continue
        if depth and name in slot.attrs and name not in seen and not is_literal(slot.attrs[name]):
            seen.add(name)
            yield from _expanded(slot, slot.attrs[name], seen, depth - 1)
        else:
            yield part


def _reads(clause: str, slot: Ad) -> _Reads:
    names = _reachable(clause, slot.expressions)
    return _reads_given(clause, names, tuple(map(slot.attrs.get, names)))


@lru_cache(maxsize=4096)
def _reachable(clause: str, expressions: Expressions) -> tuple[str, ...]:
    """Returns the names that the clause may look up in a slot that has these expressions."""
    texts = dict(expressions)
    names: dict[str, None] = {}
    pending = list(_names_in(clause))
    while pending:
        name = pending.pop()
        if name not in names:
            names[name] = None
            if name in texts and name != _GATE:
                pending += _names_in(texts[name])
    return tuple(names)


@lru_cache(maxsize=4096)
def _names_in(text: str) -> tuple[str, ...]:
    names = references(text)
    return tuple(sorted(names.mine | names.unscoped))


@lru_cache(maxsize=4096)
def _reads_given(clause: str, of_slot: tuple[str, ...], texts: tuple[str | None, ...]) -> _Reads:
    """Works out the reads on a slot that has these texts for the names, or None if it lacks one."""
    attrs = {name: text for name, text in zip(of_slot, texts, strict=True) if text is not None}
    if _GATE in attrs:
        attrs[_GATE] = "true"
    lacking = of_job = volatile = False
    for text in (clause, *attrs.values()):
        names = references(text)
        own = set(_OWN_NAME.findall(text.lower()))
        falls_to_job = names.unscoped - own - attrs.keys() - {"currenttime"}
        volatile |= names.volatile
        lacking |= not own <= attrs.keys()
        of_job |= bool(names.theirs or falls_to_job)
    return _Reads(tuple(attrs.items()), lacking, of_job, volatile)


def _why_it_refuses(clause: str, reads: _Reads) -> RefusalKind | None:
    return _evaluated(clause, reads) if reads.volatile else _remembered(clause, reads)


def _evaluated(clause: str, reads: _Reads) -> RefusalKind | None:
    """Returns why the clause refuses a plain job. One that keeps to a timetable is no refusal."""
    attrs = dict(reads.of_slot)
    if is_true(evaluate(clause, Ad(attrs), _PLAIN_JOB)):
        return None
    left_alone = {name: _LEFT_ALONE.get(name, text) for name, text in attrs.items()}
    if left_alone != attrs and is_true(evaluate(clause, Ad(left_alone), _PLAIN_JOB)):
        return RefusalKind.ACTIVITY
    if not _TIME_OF_DAY.isdisjoint(attrs):
        return None
    if reads.of_job:
        return RefusalKind.UNSURE
    reads_a_value = reads.lacking or any(map(is_literal, attrs.values()))
    if reads.volatile and not reads_a_value:
        return None
    return RefusalKind.CHECK if attrs or reads.lacking else RefusalKind.CONSTANT


_remembered = lru_cache(maxsize=4096)(_evaluated)
