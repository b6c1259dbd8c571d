"""Evaluates expressions between a job and many slots, once for each distinct input.

An expression is evaluated on ads that are cut down to the attributes it can read, and those same
attributes are the key of its cache. So a cached value cannot differ from a fresh one, unless the
expression reads the clock or a random number. Such values are forgotten at each cycle.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum, auto
from functools import cache, lru_cache, partial
from typing import NamedTuple

from roosterd.core.classads.ad import Ad, Attributes, Expressions, References, evaluate, references

_MAX_CACHED = 300_000  # A cache holds so many values at most.
_ENTRY_SIZE = 4  # An expression, or its dependencies, count as so many values.
_MAX_CYCLES = 200  # Without this limit, the expressions of jobs long gone would stay for weeks.


class Side(IntEnum):
    """The side is the ad that `MY` means in an expression."""

    JOB = auto()
    SLOT = auto()


class Dependencies(NamedTuple):
    """The attributes that an expression may read, directly or through other attributes."""

    of_job: set[str]
    of_slot: set[str]
    volatile: bool
    by_name: bool  # A name is computed, so the ads are not cut down and no value is cached.


class CachedExpr:
    """One expression and one job, with the values that it had on the slots seen so far."""

    __slots__ = ("by_name", "cached", "job", "of_job", "reads", "side", "text", "volatile")

    def __init__(self, side: Side, text: str, job: Ad, dependencies: Dependencies) -> None:
        self.side = side
        self.text = text
        self.job = job
        self.reads = tuple(sorted(dependencies.of_slot))  # These are attributes of the slot.
        self.of_job = dependencies.of_job
        self.volatile = dependencies.volatile
        self.by_name = dependencies.by_name
        self.cached: dict[tuple[str | None, ...], object] = {}

    def value(self, slot: Attributes) -> object:
        """Returns the value on this slot, from the cache if a like slot was seen before."""
        if self.by_name:
            return self.fresh_value(slot)
        key = tuple(map(slot.get, self.reads))
        try:
            return self.cached[key]
        except KeyError:
            value = self.cached[key] = self.fresh_value(slot)
            return value

    def fresh_value(self, slot: Attributes) -> object:
        """Evaluates on this slot. A list or an ad, which is not kept, gives NotImplemented."""
        if not self.by_name:
            slot = {name: slot[name] for name in self.reads if name in slot}
        job = _copy_to_parse(self.job)
        if self.side is Side.JOB:
            value = evaluate(self.text, my=job, target=Ad(slot))
        else:
            value = evaluate(self.text, my=Ad(slot), target=job)
        return value if isinstance(value, int | float | str | None) else NotImplemented

    def dependencies(self, slot: Attributes) -> Dependencies:
        """Returns what the expression may read on this one slot, where `reads` covers the pool."""
        return _trace(self.side, self.text, self.job.attrs, slot, {})

    def inputs(self, job: Ad, slot: Attributes) -> dict[str, str]:
        """Returns each attribute that the expression reads, with its text, for a person to read."""
        of_job, of_slot, _, _ = self.dependencies(slot)
        values = {f"slot {name}": slot[name] for name in sorted(of_slot) if name in slot}
        values |= {f"job {name}": job.attrs[name] for name in sorted(of_job) if name in job.attrs}
        missing = (of_slot | of_job).difference(slot, job.attrs, ["currenttime"])
        return values | dict.fromkeys(sorted(missing), "undefined")


class ExprCache:
    """Hands out cached expressions for a pool. It must be given the expressions of every slot."""

    def __init__(self, expressions: Iterable[tuple[str, str]]) -> None:
        self._in_slots: defaultdict[str, set[References]] = defaultdict(set)
        for name, text in expressions:
            self._in_slots[name].add(references(text))
        self._exprs: dict[object, CachedExpr] = {}
        self._dependencies: dict[object, Dependencies] = {}
        self._cycles = 0

    def next_cycle(self) -> bool:
        """Forgets the volatile values. Returns False if the cache is too large or old to keep."""
        self._cycles += 1
        size = _ENTRY_SIZE * len(self._dependencies)
        for expr in self._exprs.values():
            if expr.volatile:
                expr.cached.clear()
            size += _ENTRY_SIZE + len(expr.cached)
        return size < _MAX_CACHED and self._cycles < _MAX_CYCLES

    def get(self, side: Side, text: str, job: Ad) -> CachedExpr:
        """Returns the expression for this job. Jobs that agree on all that it reads share one."""
        # Jobs that differ only in their literals, or their Requirements, read the same names.
        shape = (side, text, tuple(job.attrs), _besides_requirements(job.expressions))
        dependencies = self._dependencies.get(shape)
        if dependencies is None:
            dependencies = _trace(side, text, job.attrs, {}, self._in_slots)
            if "requirements" not in dependencies.of_job:
                self._dependencies[shape] = dependencies
        names = sorted(job.attrs if dependencies.by_name else dependencies.of_job)
        attrs = {name: job.attrs[name] for name in names if name in job.attrs}
        key = (side, text, *attrs.items())
        expr = self._exprs.get(key)
        if expr is None:
            expr = self._exprs[key] = CachedExpr(side, text, Ad(attrs), dependencies)
        return expr

    def for_job(self, job: Ad) -> Callable[[Side, str], CachedExpr]:
        """Returns `get` for one job, in a form that is cheap to call again for each slot."""
        return cache(partial(self.get, job=job))


@lru_cache(maxsize=64)
def _copy_to_parse(job: Ad) -> Ad:
    """Returns a copy whose parsed form is kept only for a while, since it is large."""
    return Ad(job.attrs)


@lru_cache(maxsize=16)
def _besides_requirements(expressions: Expressions) -> Expressions:
    return frozenset(pair for pair in expressions if pair[0] != "requirements")


def _trace(
    side: Side, text: str, job: Attributes, slot: Attributes, pool: Mapping[str, set[References]]
) -> Dependencies:
    """Follows the references. An attribute that `slot` lacks may have any of `pool`'s values."""
    of_job: set[str] = set()
    of_slot: set[str] = set()
    volatile = by_name = False
    pending = [(side, references(text))]
    while pending:
        side, names = pending.pop()
        volatile |= names.volatile
        by_name |= names.by_name
        # A name without a scope is looked up in the other ad only if the own ad lacks it.
        if side is Side.JOB:
            job_names = names.mine | names.unscoped
            slot_names = names.theirs | names.unscoped.difference(job)
        else:
            slot_names = names.mine | names.unscoped
            job_names = names.theirs | names.unscoped.difference(slot)
        pending += [(Side.JOB, references(job[name])) for name in job_names - of_job if name in job]
        for name in slot_names - of_slot:
            variants = [references(slot[name])] if name in slot else pool.get(name, ())
            pending += [(Side.SLOT, variant) for variant in variants]
        of_job |= job_names
        of_slot |= slot_names
    return Dependencies(of_job, of_slot, volatile, by_name)
