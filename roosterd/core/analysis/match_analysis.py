"""Tries one job class on every machine as if it were empty, clause by clause."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from roosterd.core.classads.ad import Attributes, all_expressions, as_number, is_true
from roosterd.core.classads.cached_expr import CachedExpr, ExprCache, Side
from roosterd.core.classads.clauses import clauses, split
from roosterd.core.matching.fit import ResourceRequest
from roosterd.core.matching.job_class import JobClass
from roosterd.core.matching.slot import Slot


@dataclass(frozen=True)
class Shortage:
    resource: str
    asked: float
    has: int
    largest: int  # No slot of the pool has more than this.


@dataclass(frozen=True)
class FailingClause:
    side: str  # The side is "job" or "machine".
    clause: str
    values: Mapping[str, str]
    machines: int  # The clause fails on so many machines.


@dataclass(frozen=True)
class NearestMachine:
    machine: str
    slot: str
    shortages: tuple[Shortage, ...]
    clauses: tuple[FailingClause, ...]


@dataclass(frozen=True)
class MatchAnalysis:
    tried: int
    machines: tuple[str, ...]  # The job fits these machines.
    # Of the machines that the job does not fit, this one comes nearest.
    nearest: NearestMachine | None


class _SlotTrial(NamedTuple):
    distance: tuple[float, ...]  # A machine that the job wants, and is only too small, is nearest.
    machine: str
    slot: Slot
    attrs: Attributes
    short: Mapping[str, float]  # The job asks for these amounts, and the slot has less.
    failing: Sequence[CachedExpr]


def analyze_match(job: JobClass, machines: Mapping[str, Sequence[Slot]]) -> MatchAnalysis:
    whole = [slot for slots in machines.values() for slot in slots if not slot.dynamic]
    analyzer = _MatchAnalyzer(job, whole)
    best = []
    for name, slots in sorted(machines.items()):
        if trials := [analyzer.trial(name, slot) for slot in slots if not slot.dynamic]:
            best.append(min(trials, key=lambda trial: trial.distance))
    failed = [trial for trial in best if trial.failing or trial.short]
    fitting = tuple(trial.machine for trial in best if not (trial.failing or trial.short))
    if not failed:
        return MatchAnalysis(len(best), fitting, None)
    near = min(failed, key=lambda trial: trial.distance)
    shortages = []
    for name, asked in near.short.items():
        largest = max(slot.total.get(name, 0) for slot in whole)
        shortages.append(Shortage(name, asked, near.slot.total.get(name, 0), largest))
    counts = Counter(clause for trial in failed for clause in trial.failing)
    sides = {Side.JOB: "job", Side.SLOT: "machine"}
    failing = tuple(
        FailingClause(sides[each.side], each.text, each.inputs(job.ad, near.attrs), counts[each])
        for each in near.failing
    )
    nearest = NearestMachine(near.machine, near.slot.name, tuple(shortages), failing)
    return MatchAnalysis(len(best), fitting, nearest)


class _MatchAnalyzer:
    def __init__(self, job: JobClass, slots: Sequence[Slot]) -> None:
        self._expr = ExprCache(all_expressions(slot.ad for slot in slots)).for_job(job.ad)
        self._own = [self._expr(Side.JOB, text) for text in job.clauses()]
        self._reads: dict[CachedExpr, set[str]] = {}
        self._job_attrs = job.ad.attrs

    def trial(self, machine: str, slot: Slot) -> _SlotTrial:
        empty = {name: str(total) for name, total in slot.total.items()}
        attrs: Attributes = {**slot.ad.attrs, **empty}
        # A claim's wait for its own user's next job is no property of the machine.
        theirs = clauses(slot.ad) if slot.claimed else slot.clauses
        both = [*self._own, *(self._expr(Side.SLOT, text) for text in theirs)]
        failing = [clause for clause in both if not is_true(clause.value(attrs))]
        short = dict(self._shortages(slot, attrs)) if failing or slot.partitionable else {}
        if slot.partitionable and not (failing or short):
            attrs = slot.dynamic_ad(self._sizes(slot, attrs))
            start = (self._expr(Side.SLOT, text) for text in slot.start_clauses)
            sized = (each for each in start if self._read_by(each, attrs).intersection(slot.free))
            failing = [clause for clause in sized if not is_true(clause.value(attrs))]
        if short:  # The startd's own test of sizes would repeat the shortages, at great length.
            limits = split(attrs.get("withinresourcelimits", "true"))
            failing = [each for each in failing if each.side is Side.JOB or each.text not in limits]
        others = [each for each in failing if self._read_by(each, attrs).isdisjoint(short)]
        lack = sum(1 - slot.total.get(name, 0) / asked for name, asked in short.items())
        distance = (sum(each.side is Side.JOB for each in others), len(others), len(short), lack)
        return _SlotTrial(distance, machine, slot, attrs, short, failing)

    def _shortages(self, slot: Slot, attrs: Attributes) -> Iterator[tuple[str, float]]:
        for name in sorted({*slot.resources, "gpus"}):
            if f"request{name}" in self._job_attrs:
                asked = as_number(self._expr(Side.JOB, f"MY.Request{name}").value(attrs))
                if asked and asked > slot.total.get(name, 0):
                    yield name, asked

    def _sizes(self, slot: Slot, attrs: Attributes) -> dict[str, int]:
        requests = {c.resource: ResourceRequest.of(c, 0, self._expr) for c in slot.consumption}
        return {name: request.need(attrs).cost for name, request in requests.items()}

    def _read_by(self, clause: CachedExpr, attrs: Attributes) -> set[str]:
        if clause not in self._reads:
            self._reads[clause] = clause.dependencies(attrs).of_slot
        return self._reads[clause]
