"""Two-way matching of many job classes against many slots, with the same verdicts as one by one.

Both Requirements are cut into clauses, and each clause is one of three sorts:

- a *floor*, such as `TARGET.Disk >= RequestDisk`: its bound is evaluated once, then compared with
  what is left of that resource;
- *shared*: it reads only attributes with few values in the pool. Slots that agree on all those
  are one `Kind`, and the clause is judged once for the kind;
- a *check*: it reads something particular to the slot, such as its name or what is left of it,
  and is judged when a job is really tried there.
"""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from roosterd.core.classads.ad import Ad, as_number, is_true
from roosterd.core.classads.cached_expr import CachedExpr, ExprCache, Side
from roosterd.core.planner.snapshot import STANDARD_RESOURCES, JobClass, Slot

UNLIMITED = 1 << 30
NO_JOB = Ad({})
JUST_MATCHED = {"machinelastmatchtime": "time()", "machinematchcount": "1"}

_QUANTUM = {"memory": 128, "disk": 1024}  # the startd's default MODIFY_REQUEST_EXPR_*
_NAME = r"(?:(?P<scope>my|target)\.)?(?P<name>\w+)"
_BOUND = r"(?P<bound>[\w.]+(?: [-+*/] [\w.]+)*)"
_FLOORS = (
    re.compile(rf"{_NAME} >(?P<equal>=?) {_BOUND}", re.IGNORECASE),
    re.compile(rf"{_BOUND} <(?P<equal>=?) {_NAME}", re.IGNORECASE),
)
_PIN = re.compile(
    r'(target\.)?(machine|name) (?:==|is|=\?=) ("[\w.@-]+")', re.IGNORECASE | re.ASCII
)


@lru_cache(maxsize=1024)
def _as_floor(text: str) -> re.Match[str] | None:
    return _FLOORS[0].fullmatch(text) or _FLOORS[1].fullmatch(text)


class Need(NamedTuple):
    resource: int  # an index into `Matcher.resources`
    least: int  # must be free for a job to start
    cost: int  # is gone once it has


class ResourceRequest(NamedTuple):
    resource: int
    probe: CachedExpr
    default: int
    quantum: int

    def need(self, slot: Mapping[str, str]) -> Need:
        asked = as_number(self.probe.value(slot))
        least = self.default if asked is None else max(self.default, math.ceil(asked))
        return Need(self.resource, least, -(-least // self.quantum) * self.quantum)


class Fit(NamedTuple):
    """What is left to ask when a job class is tried on one slot of a kind."""

    needs: tuple[Need, ...]
    checks: tuple[CachedExpr, ...]
    requests: tuple[ResourceRequest, ...]  # those that depend on the very slot
    one_by_one: bool  # each job placed may change the answer for the next
    gpu_filter: CachedExpr | None
    volatile: bool


class _Term(NamedTuple):
    clause: CachedExpr
    resource: str = ""  # for a floor
    bound: CachedExpr | None = None
    strict: bool = False


class SlotClass:
    __slots__ = ("fits", "sample")

    def __init__(self, sample: Slot) -> None:
        self.sample = sample
        self.fits: dict[str, Fit | None] = {}


class _Job:
    """A job class's probes, made as they are first needed."""

    def __init__(self, job: JobClass, probes: ExprCache) -> None:
        self.ad, self.probes = job.ad, probes
        self._terms: dict[tuple[Side, str], _Term] = {}
        self._values: dict[tuple[Side, str], CachedExpr] = {}
        texts = job.clauses()
        self.own = [self.term(Side.JOB, text) for text in texts]
        pins = filter(None, map(_PIN.fullmatch, texts))
        self.pin = next((p for p in pins if p[1] or p[2].lower() not in job.ad.attrs), None)

    def probe(self, side: Side, text: str) -> CachedExpr:
        if (probe := self._values.get((side, text))) is None:
            probe = self._values[side, text] = self.probes.get(side, text, self.ad)
        return probe

    def term(self, side: Side, text: str) -> _Term:
        if (term := self._terms.get((side, text))) is None:
            term = _Term(self.probes.get(side, text, self.ad))
            floor = _as_floor(text)
            if floor and self._names_the_slot(side, floor["scope"], floor["name"].lower()):
                bound = self.probe(side, floor["bound"])
                term = _Term(term.clause, floor["name"].lower(), bound, not floor["equal"])
            self._terms[side, text] = term
        return term

    def _names_the_slot(self, side: Side, scope: str | None, name: str) -> bool:
        if scope:
            return (scope.lower() == "my") == (side is Side.SLOT)
        return side is Side.SLOT or name not in self.ad.attrs


class Matcher:
    """Lives as long as the process, so that a steady cycle evaluates next to nothing."""

    def __init__(self, few_values: int = 32) -> None:
        self._few_values = few_values
        self._expressions: frozenset[tuple[str, str]] = frozenset()
        self.probes = ExprCache(())
        self.resources: tuple[str, ...] = STANDARD_RESOURCES
        self._jobs: dict[str, _Job] = {}
        self._shared: tuple[str, ...] = ()
        self._settled: frozenset[str] = frozenset()  # the same on all slots of a kind
        self._kinds: dict[object, SlotClass] = {}
        self._slots: Sequence[Slot] = ()
        self._read: set[str] = set()
        self.kinds: Mapping[Slot, SlotClass] = {}
        self._by_text: dict[str, Mapping[str, list[Slot]]] = {}

    def begin(self, slots: Sequence[Slot], classes: Collection[JobClass]) -> None:
        """Starts a cycle."""
        read = set().union(*{job.reads for job in classes})
        if not self.probes.next_cycle():
            self._expressions, self._slots = frozenset(), ()
        if (slots, read) != (self._slots, self._read) or not self._expressions:
            self._sort_out(slots, read)
        if gone := self._jobs.keys() - {job.key for job in classes}:
            for key in gone:
                del self._jobs[key]
                for kind in self._kinds.values():
                    kind.fits.pop(key, None)

    def _sort_out(self, slots: Sequence[Slot], read: set[str]) -> None:
        expressions = frozenset(JUST_MATCHED.items()).union(*{s.expressions for s in slots})
        if not expressions <= self._expressions:
            self._expressions, self.probes = expressions, ExprCache(expressions)
            self._jobs, self._kinds = {}, {}
        named = {name for names in {tuple(slot.free) for slot in slots} for name in names}
        resources = (*STANDARD_RESOURCES, *sorted(named.difference(STANDARD_RESOURCES)))
        shared, absent = self._few_valued(slots, read, {*resources, "availablegpus"})
        # A kind's fits took these attributes to be absent; a new slot may have one.
        turned_up = not self._settled <= absent.union(shared)
        if (
            turned_up
            or (resources, shared) != (self.resources, self._shared)
            or len(self._kinds) > len(slots)
        ):
            self._kinds = {}
        self.resources, self._shared, self._settled = resources, shared, absent.union(shared)
        self._slots, self._read, self._by_text = slots, read, {}
        self.kinds = {slot: self._kind(slot) for slot in slots}

    def _few_valued(
        self, slots: Sequence[Slot], read: set[str], changing: set[str]
    ) -> tuple[tuple[str, ...], frozenset[str]]:
        """Of the attributes that matching reads: those with few values, and those no slot has."""
        texts = {text for clauses in {slot.clauses for slot in slots} for text in clauses}
        texts |= {*read, *(f"consumption{name}" for name in changing)}
        names = {name for text in texts for name in self.probes.get(Side.SLOT, text, NO_JOB).reads}
        ads = [slot.ad.attrs for slot in slots]
        present = names.intersection(set().union(*{tuple(ad) for ad in ads}))
        many = {n for n in present if len({ad.get(n) for ad in ads}) > self._few_values}
        return tuple(sorted(present - many - changing)), frozenset(names - present - changing)

    def _kind(self, slot: Slot) -> SlotClass:
        values = tuple(map(slot.ad.attrs.get, self._shared))
        signature = (slot.clauses, slot.partitionable, tuple(slot.free), self._lacks(slot), values)
        if (kind := self._kinds.get(signature)) is None:
            kind = self._kinds[signature] = SlotClass(slot)
        return kind

    def probe(self, job: JobClass, side: Side, text: str) -> CachedExpr:
        return self._job(job).probe(side, text)

    def pinned_slots(self, job: JobClass) -> Sequence[Slot] | None:
        """If the job names its machine or slot, the only slots worth trying."""
        if (pin := self._job(job).pin) is None:
            return None
        name = pin[2].lower()
        if name not in self._by_text:
            index = self._by_text[name] = defaultdict(list)
            for slot in self._slots:
                index[f'"{slot.ad.string(name).lower()}"'].append(slot)
        return self._by_text[name].get(pin[3].lower(), ())

    def fit(self, job: JobClass, kind: SlotClass) -> Fit | None:
        """None if no slot of this kind can ever run the class."""
        try:
            return kind.fits[job.key]
        except KeyError:
            fit, volatile = self._work_out(self._job(job), kind.sample)
            if not volatile:
                kind.fits[job.key] = fit
            return fit

    def _job(self, job: JobClass) -> _Job:
        if (prepared := self._jobs.get(job.key)) is None:
            prepared = self._jobs[job.key] = _Job(job, self.probes)
        return prepared

    def _is_shared(self, probe: CachedExpr, slot: Slot) -> bool:
        """Whether it has one value on all slots of this one's kind, whatever is placed on them."""
        others = [name for name in probe.reads if name not in self._settled]
        return not probe.whole and (not others or set(others).issubset(self._lacks(slot)))

    def _lacks(self, slot: Slot) -> tuple[str, ...]:
        return tuple([n for n in (*self.resources, "availablegpus") if n not in slot.ad.attrs])

    def _work_out(self, job: _Job, slot: Slot) -> tuple[Fit | None, bool]:
        attrs, volatile = slot.ad.attrs, False
        least: dict[int, int] = {}
        checks: list[CachedExpr] = []
        for term in (*job.own, *(job.term(Side.SLOT, text) for text in slot.clauses)):
            volatile |= term.clause.volatile
            if (floor := self._floor(term, slot)) is not None:
                index = self.resources.index(term.resource)
                least[index] = max(floor, least.get(index, floor))
            elif not self._is_shared(term.clause, slot):
                checks.append(term.clause)
            elif not is_true(term.clause.value(attrs)):
                return None, volatile
        needs = {index: Need(index, floor, 0) for index, floor in least.items()}
        particular = []
        for request in self._requests(job, slot) if slot.partitionable else ():
            volatile |= request.probe.volatile
            if not self._is_shared(request.probe, slot):
                particular.append(request)
            elif (need := request.need(attrs)).cost:
                floor = max(need.least, least.get(need.resource, 0))
                needs[need.resource] = Need(need.resource, floor, need.cost)
        spent = {self.resources[need.resource] for need in needs.values() if need.cost}
        gpu_filter = None
        if "gpus" in spent:
            spent.add("availablegpus")
            wanted = "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) > 0"
            gpu_filter = job.probe(Side.JOB, wanted) if "requiregpus" in job.ad.attrs else None
        one_by_one = bool(particular) or any(
            c.whole or not spent.isdisjoint(c.reads) for c in checks
        )
        fit = Fit(
            tuple(needs.values()),
            tuple(checks),
            tuple(particular),
            one_by_one,
            gpu_filter,
            volatile,
        )
        return fit, volatile

    def _floor(self, term: _Term, slot: Slot) -> int | None:
        if (
            term.bound is None
            or term.resource not in slot.free
            or not self._is_shared(term.bound, slot)
        ):
            return None
        if (bound := as_number(term.bound.value(slot.ad.attrs))) is None:
            return None
        return math.floor(bound) + 1 if term.strict else math.ceil(bound)

    def _requests(self, job: _Job, slot: Slot) -> list[ResourceRequest]:
        requests = []
        for name in slot.free:
            index, default = self.resources.index(name), int(name in STANDARD_RESOURCES)
            if f"consumption{name}" in slot.ad.attrs:
                probe = job.probe(Side.SLOT, f"MY.Consumption{name}")
                requests.append(ResourceRequest(index, probe, int(name == "cpus"), 1))
            else:
                probe = job.probe(Side.JOB, f"MY.Request{name}")
                requests.append(ResourceRequest(index, probe, default, _QUANTUM.get(name, 1)))
        return requests
