"""Evaluates expressions between a job and a slot, once for each distinct thing they can read.

A probe is evaluated on ads cut down to the attributes it can reach, and those same attributes are
the key of its memo. So a remembered value cannot differ from a fresh one, unless the expression
reads the clock or dice; those probes forget everything at each cycle.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

from roosterd.core.classads.ad import Ad, References, evaluate, references

_MAX_REMEMBERED = 300_000
_MAX_CYCLES = 200  # or the probes of job classes long gone would pile up for weeks


class Side(IntEnum):
    JOB = auto()
    SLOT = auto()


class CachedExpr:
    __slots__ = ("job", "memo", "reads", "side", "text", "volatile", "whole")

    def __init__(self, side: Side, text: str, job: Ad, reach: "_Reach"):
        self.side, self.text, self.job = side, text, job
        self.reads, self.volatile, self.whole = tuple(sorted(reach.of_slot)), *reach[2:]
        self.memo: dict[tuple[str | None, ...], object] = {}

    def value(self, slot: Mapping[str, str]) -> object:
        if self.whole:
            return self.fresh_value(slot)
        key = tuple(map(slot.get, self.reads))
        try:
            return self.memo[key]
        except KeyError:
            value = self.memo[key] = self.fresh_value(slot)
            return value

    def fresh_value(self, slot: Mapping[str, str]) -> object:
        part = Ad(slot if self.whole else {name: slot[name] for name in self.reads if name in slot})
        job = Ad(self.job.attrs)  # parsed ads are too large to keep for every probe
        value = evaluate(self.text, *((job, part) if self.side is Side.JOB else (part, job)))
        return value if isinstance(value, int | float | str | None) else NotImplemented


class _Reach(NamedTuple):
    of_job: set[str]
    of_slot: set[str]
    volatile: bool
    whole: bool  # it computes names, so nothing may be cut from the ads, or remembered


@lru_cache(maxsize=16)
def _besides_requirements(expressions: frozenset[tuple[str, str]]) -> frozenset[tuple[str, str]]:
    return frozenset(pair for pair in expressions if pair[0] != "requirements")


class ExprCache:
    """Hands out probes for a pool whose slots hold the given (attribute, expression) pairs."""

    def __init__(self, expressions: Iterable[tuple[str, str]]) -> None:
        self._in_slots: defaultdict[str, set[References]] = defaultdict(set)
        for name, text in expressions:
            self._in_slots[name].add(references(text))
        self._probes: dict[object, CachedExpr] = {}
        self._reaches: dict[object, _Reach] = {}
        self._cycles = 0

    def next_cycle(self) -> bool:
        """Forgets what may have changed. False if it has grown too large or old to keep."""
        self._cycles += 1
        remembered = 4 * len(self._reaches)
        for probe in self._probes.values():
            if probe.volatile:
                probe.memo.clear()
            remembered += 4 + len(probe.memo)
        return remembered < _MAX_REMEMBERED and self._cycles < _MAX_CYCLES

    def get(self, side: Side, text: str, job: Ad) -> CachedExpr:
        # Jobs that differ only in their literals, or their Requirements, reach the same names.
        shape = (side, text, tuple(job.attrs), _besides_requirements(job.expressions))
        if (reach := self._reaches.get(shape)) is None:
            reach = self._reach(side, text, job)
            if "requirements" not in reach.of_job:
                self._reaches[shape] = reach
        names = sorted(job.attrs if reach.whole else reach.of_job)
        attrs = {name: job.attrs[name] for name in names if name in job.attrs}
        key = (side, text, *attrs.items())
        if (probe := self._probes.get(key)) is None:
            probe = CachedExpr(side, text, Ad(attrs), reach)
            self._probes[key] = probe
        return probe

    def _reach(self, side: Side, text: str, job: Ad) -> _Reach:
        """Every attribute that evaluating `text` could read, on any slot of the pool."""
        of_job: set[str] = set()
        of_slot: set[str] = set()
        volatile = whole = False
        pending = [(side, references(text))]
        while pending:
            side, found = pending.pop()
            volatile, whole = volatile or found.volatile, whole or found.by_name
            if side is Side.JOB:
                job_names = found.mine | found.unscoped
                slot_names = found.theirs | found.unscoped.difference(job.attrs)
            else:
                job_names, slot_names = found.theirs | found.unscoped, found.mine | found.unscoped
            for name in job_names - of_job:
                if name in job.attrs:
                    pending.append((Side.JOB, references(job.attrs[name])))
            for name in slot_names - of_slot:
                pending.extend((Side.SLOT, each) for each in self._in_slots.get(name, ()))
            of_job |= job_names
            of_slot |= slot_names
        return _Reach(of_job, of_slot, volatile, whole)
