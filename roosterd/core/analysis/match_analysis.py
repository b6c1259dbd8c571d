"""Tries one job class on every machine as if it were empty, clause by clause."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from roosterd.core.classads.ad import Attributes, all_expressions, as_number, is_true
from roosterd.core.classads.cached_expr import CachedExpr, ExprCache, Side
from roosterd.core.classads.clauses import clauses, split
from roosterd.core.matching.fit import ResourceRequest
from roosterd.core.matching.job_class import JobClass
from roosterd.core.matching.slot import Slot

_SIDE_NAMES = {Side.JOB: "job", Side.SLOT: "machine"}


@dataclass(frozen=True)
class Shortage:
    """A resource of which a machine has less than the job asks for."""

    resource: str
    """The resource, such as `memory`."""
    asked: float
    """How much the job asks for."""
    has: int
    """How much the machine's slot has."""
    largest: int
    """The most that any slot of the pool has."""


@dataclass(frozen=True)
class FailingClause:
    """A clause that keeps the job off a machine."""

    side: str
    """`job` for its Requirements, or `machine` for the machine's START."""
    clause: str
    """The clause."""
    values: Mapping[str, str]
    """The values of the attributes that it reads."""
    machines: int
    """On how many machines it fails."""


@dataclass(frozen=True)
class NearestMachine:
    """Of the machines that a job does not fit, the one that comes nearest."""

    machine: str
    """Its name."""
    slot: str
    """Its slot that comes nearest."""
    shortages: tuple[Shortage, ...]
    """What that slot has too little of."""
    clauses: tuple[FailingClause, ...]
    """The clauses that fail there."""


@dataclass(frozen=True)
class MatchAnalysis:
    tried: int
    machines: tuple[str, ...]  # The job fits these machines.
    # Of the machines that the job does not fit, this one comes nearest.
    nearest: NearestMachine | None


class _Distance(NamedTuple):
    """How far a slot is from fitting. One that the job wants, and is only too small, is nearest."""

    job_clauses: int  # These two count the failing clauses that no shortage explains.
    clauses: int
    shortages: int
    lack: float  # This sums, over the resources, the share of the request that is missing.


class _SlotResult(NamedTuple):
    machine: str
    slot: Slot
    attrs: Attributes  # The clauses were tested on this ad.
    short: Mapping[str, float]  # The job asks for these amounts, and the slot has less.
    failing: Sequence[CachedExpr]
    distance: _Distance

    @property
    def fits(self) -> bool:
        return not (self.failing or self.short)


def analyze_match(job: JobClass, machines: Mapping[str, Sequence[Slot]]) -> MatchAnalysis:
    """Returns the machines that the job fits when they are empty, and the nearest of the others."""
    whole = [slot for slots in machines.values() for slot in slots if not slot.dynamic]
    analyzer = _MatchAnalyzer(job, whole)
    best_slots = []
    for name, slots in sorted(machines.items()):
        if results := [analyzer.test(name, slot) for slot in slots if not slot.dynamic]:
            best_slots.append(min(results, key=lambda result: result.distance))
    misfits = [result for result in best_slots if not result.fits]
    return MatchAnalysis(
        tried=len(best_slots),
        machines=tuple(result.machine for result in best_slots if result.fits),
        nearest=_nearest(job, misfits, whole) if misfits else None,
    )


def _nearest(job: JobClass, misfits: list[_SlotResult], pool: list[Slot]) -> NearestMachine:
    near = min(misfits, key=lambda result: result.distance)
    shortages = []
    for name, asked in near.short.items():
        largest = max(slot.total.get(name, 0) for slot in pool)
        shortages.append(Shortage(name, asked, near.slot.total.get(name, 0), largest))
    fails_on = Counter(clause for result in misfits for clause in result.failing)
    failing = tuple(
        FailingClause(
            side=_SIDE_NAMES[clause.side],
            clause=clause.text,
            values=clause.inputs(job.ad, near.attrs),
            machines=fails_on[clause],
        )
        for clause in near.failing
    )
    return NearestMachine(near.machine, near.slot.name, tuple(shortages), failing)


def _failing(exprs: Iterable[CachedExpr], attrs: Attributes) -> list[CachedExpr]:
    return [clause for clause in exprs if not is_true(clause.value(attrs))]


class _MatchAnalyzer:
    def __init__(self, job: JobClass, slots: Sequence[Slot]) -> None:
        self._expr = ExprCache(all_expressions(slot.ad for slot in slots)).for_job(job.ad)
        self._of_job = [self._expr(Side.JOB, text) for text in job.clauses()]
        self._reads: dict[CachedExpr, set[str]] = {}
        self._job_attrs = job.ad.attrs

    def test(self, machine: str, slot: Slot) -> _SlotResult:
        """Tries the job on one slot, as if that had all its resources free."""
        empty = {name: str(total) for name, total in slot.total.items()}
        attrs: Attributes = {**slot.ad.attrs, **empty}
        # A claim's wait for its own user's next job is no property of the machine.
        texts = clauses(slot.ad) if slot.claimed else slot.clauses
        of_slot = [self._expr(Side.SLOT, text) for text in texts]
        failing = _failing(self._of_job + of_slot, attrs)
        short = dict(self._shortages(slot, attrs)) if failing or slot.partitionable else {}
        if short:  # The startd's own test of sizes would repeat the shortages, at great length.
            limits = split(attrs.get("withinresourcelimits", "true"))
            failing = [c for c in failing if c.side is Side.JOB or c.text not in limits]
        elif slot.partitionable and not failing:
            # START must also hold on the dynamic slot that the job would get.
            attrs = slot.dynamic_ad(self._sizes(slot, attrs))
            start = (self._expr(Side.SLOT, text) for text in slot.start_clauses)
            on_size = (c for c in start if self._read_by(c, attrs).intersection(slot.free))
            failing = _failing(on_size, attrs)

        unexplained = [c for c in failing if self._read_by(c, attrs).isdisjoint(short)]
        distance = _Distance(
            job_clauses=sum(clause.side is Side.JOB for clause in unexplained),
            clauses=len(unexplained),
            shortages=len(short),
            lack=sum(1 - slot.total.get(name, 0) / asked for name, asked in short.items()),
        )
        return _SlotResult(machine, slot, attrs, short, failing, distance)

    def _shortages(self, slot: Slot, attrs: Attributes) -> Iterator[tuple[str, float]]:
        """Yields each resource of which the job asks more than the slot has, and the request."""
        for name in sorted({*slot.resources, "gpus"}):
            if f"request{name}" in self._job_attrs:
                asked = as_number(self._expr(Side.JOB, f"MY.Request{name}").value(attrs))
                if asked and asked > slot.total.get(name, 0):
                    yield name, asked

    def _sizes(self, slot: Slot, attrs: Attributes) -> dict[str, int]:
        """Returns the resources of the dynamic slot that the job would get."""
        # Only the cost is read, so the resource's index does not matter.
        return {
            rule.resource: ResourceRequest.of(rule, 0, self._expr).need(attrs).cost
            for rule in slot.consumption
        }

    def _read_by(self, clause: CachedExpr, attrs: Attributes) -> set[str]:
        if clause not in self._reads:
            self._reads[clause] = clause.dependencies(attrs).of_slot
        return self._reads[clause]
