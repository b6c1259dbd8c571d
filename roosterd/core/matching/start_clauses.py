"""Finds the clauses of START by which a machine refuses jobs because of its own state.

START is tried on a plain job, clause by clause. A clause that reads only the machine, such as
`Healthy =?= true`, refuses every job alike. One that also reads the job may be meant to refuse a
plain one, so the lifecycle counts it only if the same machine has passed it before.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from roosterd.core.classads.ad import Ad, evaluate, is_literal, is_true, references
from roosterd.core.classads.clauses import MAX_DEPTH, named_parts
from roosterd.core.enums.machines import RefusalKind
from roosterd.core.matching.slot_forecast import AT_REST
from roosterd.core.model.machine import Refusal, StartVerdict

_MAX_CLAUSES, _MAX_LENGTH = 20, 300
_GATE = "roosterdgateopen"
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
    refusals: dict[tuple[Refusal, ...], None] = {}
    checks: dict[str, None] = {}
    unreported: dict[str, None] = {}
    for slot in slots:
        own = []
        for clause in _clauses(slot):
            reads = _reads(clause, slot)
            kind = _why_it_refuses(clause, reads)
            if kind:
                own.append(Refusal(clause[:_MAX_LENGTH], kind))
            if kind is RefusalKind.CHECK or (not kind and reads.of_slot):
                checks[clause[:_MAX_LENGTH]] = None
            elif not kind:
                unreported[clause[:_MAX_LENGTH]] = None
        refusals[tuple(own[:_MAX_CLAUSES])] = None
    return StartVerdict(
        () if () in refusals else tuple(refusals),
        tuple(checks)[:_MAX_CLAUSES],
        tuple(unreported)[:_MAX_CLAUSES],
    )


def changes_with_time(slot: Ad) -> bool:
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
    if slot.attrs.get("requirements") == "false":  # The startd is draining, or shutting down.
        return ["false"]
    found = _expanded(slot, slot.attrs.get("start", "true"), {"start"}, MAX_DEPTH)
    return list(dict.fromkeys(found))


def _expanded(slot: Ad, text: str, seen: set[str], depth: int) -> Iterator[str]:
    """A flag keeps its name, which tells the administrator more than its value would."""
    for part, name in named_parts(text):
        if name in ("true", _GATE):
            continue
        if depth and name in slot.attrs and name not in seen and not is_literal(slot.attrs[name]):
            seen.add(name)
            yield from _expanded(slot, slot.attrs[name], seen, depth - 1)
        else:
            yield part


def _reads(clause: str, slot: Ad) -> _Reads:
    of_slot: dict[str, str] = {}
    pending = list(_names_in(clause))
    while pending:
        if (name := pending.pop()) in slot.attrs and name not in of_slot:
            of_slot[name] = text = "true" if name == _GATE else slot.attrs[name]
            pending += () if is_literal(text) else _names_in(text)
    return _reads_given(clause, tuple(of_slot.items()))


@lru_cache(maxsize=4096)
def _names_in(text: str) -> tuple[str, ...]:
    found = references(text)
    return tuple(sorted(found.mine | found.unscoped))


@lru_cache(maxsize=4096)
def _reads_given(clause: str, of_slot: tuple[tuple[str, str], ...]) -> _Reads:
    attrs = dict(of_slot)
    lacking = of_job = volatile = False
    for text in (clause, *attrs.values()):
        found, own = references(text), set(_OWN_NAME.findall(text.lower()))
        volatile |= found.volatile
        lacking |= not own <= attrs.keys()
        of_job |= bool(found.theirs or found.unscoped - own - attrs.keys() - {"currenttime"})
    return _Reads(of_slot, lacking, of_job, volatile)


def _why_it_refuses(clause: str, reads: _Reads) -> RefusalKind | None:
    return _evaluated(clause, reads) if reads.volatile else _remembered(clause, reads)


def _evaluated(clause: str, reads: _Reads) -> RefusalKind | None:
    """Returns None for a clause that is true, and for one that keeps to a timetable."""
    attrs = dict(reads.of_slot)
    if is_true(evaluate(clause, Ad(attrs), _PLAIN_JOB)):
        return None
    left_alone = {name: _LEFT_ALONE.get(name, text) for name, text in attrs.items()}
    if left_alone != attrs and is_true(evaluate(clause, Ad(left_alone), _PLAIN_JOB)):
        return RefusalKind.ACTIVITY
    if reads.of_job:
        return RefusalKind.UNSURE if _TIME_OF_DAY.isdisjoint(attrs) else None
    reads_a_value = reads.lacking or any(map(is_literal, attrs.values()))
    if not _TIME_OF_DAY.isdisjoint(attrs) or (reads.volatile and not reads_a_value):
        return None
    return RefusalKind.CHECK if attrs or reads.lacking else RefusalKind.CONSTANT


_remembered = lru_cache(maxsize=4096)(_evaluated)
