"""Tries one job class on every machine as if it were empty, clause by clause."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

from roosterd.core.analysis.preemption.evaluation import Attributes, Question
from roosterd.core.classads.ad import as_number, is_true
from roosterd.core.classads.clauses import clauses, split
from roosterd.core.planner.snapshot import JobClass, Slot


@dataclass(frozen=True)
class Shortage:
    resource: str
    asked: float
    has: int
    largest: int  # in the whole pool


@dataclass(frozen=True)
class FailingClause:
    side: str  # "job" or "machine"
    clause: str
    values: Mapping[str, str]
    machines: int  # on how many it fails


@dataclass(frozen=True)
class Nearest:
    machine: str
    slot: str
    shortages: tuple[Shortage, ...]
    clauses: tuple[FailingClause, ...]


@dataclass(frozen=True)
class Fitting:
    tried: int
    machines: tuple[str, ...]  # those that fit
    nearest: Nearest | None  # of the machines that do not fit


class _Trial(NamedTuple):
    distance: tuple[float, ...]  # nearest is a machine that the job wants, and is only too small
    machine: str
    slot: Slot
    attrs: Attributes
    short: Mapping[str, float]  # what the job asks for, where the slot has less
    failing: Sequence[tuple[str, bool]]  # each clause, and whether it is the job's


def try_everywhere(job: JobClass, machines: Mapping[str, Sequence[Slot]]) -> Fitting:
    fitter = _Fitter(job)
    best = []
    for name, slots in sorted(machines.items()):
        if trials := [fitter.trial(name, slot) for slot in slots if not slot.dynamic]:
            best.append(min(trials, key=lambda trial: trial.distance))
    misfits = [trial for trial in best if trial.failing or trial.short]
    fitting = tuple(trial.machine for trial in best if not (trial.failing or trial.short))
    if not misfits:
        return Fitting(len(best), fitting, None)
    near = min(misfits, key=lambda trial: trial.distance)
    counts = Counter(clause for trial in misfits for clause in trial.failing)
    whole = [slot for slots in machines.values() for slot in slots if not slot.dynamic]
    shortages = tuple(
        Shortage(
            name, asked, near.slot.total.get(name, 0), max(s.total.get(name, 0) for s in whole)
        )
        for name, asked in near.short.items()
    )
    failing = tuple(
        FailingClause(
            "job" if of_job else "machine",
            text,
            fitter.question(text, of_job).values(near.attrs),
            counts[text, of_job],
        )
        for text, of_job in near.failing
    )
    return Fitting(len(best), fitting, Nearest(near.machine, near.slot.name, shortages, failing))


class _Fitter:
    def __init__(self, job: JobClass) -> None:
        self._own = job.clauses()
        self.question = cache(lambda text, of_job: Question(text, job.ad, of_job))
        self._reads: dict[tuple[str, bool], set[str]] = {}
        self._requested = {
            n.removeprefix("request") for n in job.ad.attrs if n.startswith("request")
        }

    def trial(self, machine: str, slot: Slot) -> _Trial:
        attrs = {**slot.ad.attrs, **{name: str(total) for name, total in slot.total.items()}}
        # A claim's wait for its own user's next job is no property of the machine.
        theirs = clauses(slot.ad) if slot.claimed else slot.clauses
        both = [*((text, True) for text in self._own), *((text, False) for text in theirs)]
        failing = [each for each in both if not is_true(self.question(*each).ask(attrs))]
        short = dict(self._shortages(slot, attrs)) if failing or slot.partitionable else {}
        if short:  # the startd's own test of sizes would say the same again, at great length
            limits = _limits(attrs.get("withinresourcelimits", "true"))
            failing = [(text, of_job) for text, of_job in failing if of_job or text not in limits]
        others = [each for each in failing if self._read_by(each, attrs).isdisjoint(short)]
        lack = sum(1 - slot.total.get(name, 0) / asked for name, asked in short.items())
        distance = (sum(of_job for _, of_job in others), len(others), len(short), lack)
        return _Trial(distance, machine, slot, attrs, short, failing)

    def _shortages(self, slot: Slot, attrs: Attributes) -> Iterator[tuple[str, float]]:
        for name in sorted(self._requested.intersection((*slot.resources, "gpus"))):
            asked = as_number(self.question(f"MY.Request{name}", True).ask(attrs))
            if asked and asked > slot.total.get(name, 0):
                yield name, asked

    def _read_by(self, clause: tuple[str, bool], attrs: Attributes) -> set[str]:
        if clause not in self._reads:
            self._reads[clause] = self.question(*clause).reads(attrs)[0]
        return self._reads[clause]


@lru_cache(maxsize=64)
def _limits(text: str) -> frozenset[str]:
    return frozenset(split(text))
