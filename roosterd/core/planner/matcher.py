"""Matches many job classes against many slots, with the same results as matching one by one.

The job's and the slot's Requirements are cut into clauses, and each clause is one of three sorts:

- A *lower bound* is a clause such as `TARGET.Disk >= RequestDisk`. Its bound is evaluated once, and
  then compared with what is left of that resource.
- A *shared* clause reads only attributes that have few values in the pool. Slots that agree on all
  of those form one `SlotClass`, and the clause is evaluated once for the class.
- A *per-slot* clause reads something particular to the slot, such as its name or what is left of
  it. It is evaluated when a job is really tried on that slot.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roosterd.core.classads.ad import Ad, Attributes, Expressions, as_number, is_true
from roosterd.core.classads.cached_expr import CachedExpr, ExprCache, Side
from roosterd.core.classads.clauses import LowerBound, as_lower_bound, as_pin
from roosterd.core.planner.job_class import JobClass
from roosterd.core.planner.slot import STANDARD_RESOURCES, Slot

UNLIMITED = 1 << 30
NO_JOB = Ad({})
JUST_MATCHED = {"machinelastmatchtime": "time()", "machinematchcount": "1"}

# These are indexes into `Matcher.resources`. GPUs and other custom resources begin at CUSTOM.
CPUS, MEMORY, DISK = map(STANDARD_RESOURCES.index, ("cpus", "memory", "disk"))
CUSTOM = len(STANDARD_RESOURCES)

_QUANTUM = {"memory": 128, "disk": 1024}  # The startd's default MODIFY_REQUEST_EXPR_* round so.
_HAS_REQUIRED_GPU = "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) > 0"


class Need(NamedTuple):
    resource: int  # The number is an index into `Matcher.resources`.
    least: int  # So much must be free for a job to start.
    cost: int  # So much is gone once the job has started.


class ResourceRequest(NamedTuple):
    resource: int
    amount: CachedExpr
    default: int
    quantum: int

    def need(self, slot: Attributes) -> Need:
        asked = as_number(self.amount.value(slot))
        least = self.default if asked is None else max(self.default, math.ceil(asked))
        return Need(self.resource, least, -(-least // self.quantum) * self.quantum)


class Fit(NamedTuple):
    """What is left to test when a job class is tried on one slot of a slot class."""

    needs: tuple[Need, ...]
    clauses: tuple[CachedExpr, ...]  # These are the per-slot clauses.
    requests: tuple[ResourceRequest, ...]  # These requests differ from slot to slot.
    one_by_one: bool  # Each job that is placed may change the answer for the next.
    wants_gpu: bool  # The job asks for a GPU or another custom resource.
    gpu_filter: CachedExpr | None


@dataclass(slots=True, eq=False)
class SlotClass:
    sample: Slot
    fits: dict[str, Fit | None] = field(default_factory=dict)  # The key is the job class's.


class _Clause(NamedTuple):
    expr: CachedExpr
    resource: str = ""  # Only a lower bound has this field and the next two.
    bound: CachedExpr | None = None
    strict: bool = False


class _JobClauses:
    """A job class's expressions and clauses, each prepared when it is first needed."""

    def __init__(self, job: JobClass, exprs: ExprCache) -> None:
        self.ad, self.expr = job.ad, exprs.for_job(job.ad)
        self._clauses: dict[tuple[Side, str], _Clause] = {}
        texts = job.clauses()
        self.own = [self.clause(Side.JOB, text) for text in texts]
        self.pin = next(filter(None, (as_pin(job.ad, text) for text in texts)), None)

    def clause(self, side: Side, text: str) -> _Clause:
        if (clause := self._clauses.get((side, text))) is None:
            clause = _Clause(self.expr(side, text))
            if (lower := as_lower_bound(text)) and self._bounds_the_slot(side, lower):
                bound = self.expr(side, lower.bound)
                clause = _Clause(clause.expr, lower.name, bound, lower.strict)
            self._clauses[side, text] = clause
        return clause

    def _bounds_the_slot(self, side: Side, lower: LowerBound) -> bool:
        if lower.scope:
            return (lower.scope == "my") == (side is Side.SLOT)
        return side is Side.SLOT or lower.name not in self.ad.attrs


class Matcher:
    """A matcher lives as long as the process, so that a steady cycle evaluates next to nothing."""

    def __init__(self, few_values: int = 32) -> None:
        self.exprs = ExprCache(())
        self.resources: tuple[str, ...] = STANDARD_RESOURCES
        self.slot_classes: Mapping[Slot, SlotClass] = {}
        self._few_values = few_values
        self._expressions: Expressions = frozenset()
        self._jobs: dict[str, _JobClauses] = {}
        self._shared: tuple[str, ...] = ()  # These attributes tell slot classes apart.
        self._uniform: frozenset[str] = frozenset()  # These are shared, or absent from every slot.
        self._by_signature: dict[object, SlotClass] = {}
        self._slots: Sequence[Slot] = ()
        self._read: set[str] = set()
        self._by_value: dict[str, Mapping[str, list[Slot]]] = {}

    def begin(self, slots: Sequence[Slot], classes: Collection[JobClass]) -> None:
        """Starts a cycle."""
        read = set().union(*{job.reads for job in classes})
        if not self.exprs.next_cycle():
            self._expressions, self._slots = frozenset(), ()
        if (slots, read) != (self._slots, self._read) or not self._expressions:
            self._classify(slots, read)
        for key in self._jobs.keys() - {job.key for job in classes}:
            del self._jobs[key]
            for slot_class in self._by_signature.values():
                slot_class.fits.pop(key, None)

    def expr(self, job: JobClass, side: Side, text: str) -> CachedExpr:
        return self._job(job).expr(side, text)

    def pinned_slots(self, job: JobClass) -> Sequence[Slot] | None:
        """Returns the only slots worth trying if the job names its machine or slot, else None."""
        if (pin := self._job(job).pin) is None:
            return None
        name, value = pin
        if name not in self._by_value:
            index = self._by_value[name] = defaultdict(list)
            for slot in self._slots:
                index[slot.ad.string(name).lower()].append(slot)
        return self._by_value[name].get(value, ())

    def fit(self, job: JobClass, slot_class: SlotClass) -> Fit | None:
        """Returns None if no slot of the slot class can ever run such a job."""
        try:
            return slot_class.fits[job.key]
        except KeyError:
            fit, volatile = self._compute_fit(self._job(job), slot_class.sample)
            if not volatile:
                slot_class.fits[job.key] = fit
            return fit

    def _classify(self, slots: Sequence[Slot], read: set[str]) -> None:
        expressions = frozenset(JUST_MATCHED.items()).union(*{s.expressions for s in slots})
        if not expressions <= self._expressions:
            self._expressions, self.exprs = expressions, ExprCache(expressions)
            self._jobs, self._by_signature = {}, {}
        named = {name for names in {tuple(slot.free) for slot in slots} for name in names}
        resources = (*STANDARD_RESOURCES, *sorted(named.difference(STANDARD_RESOURCES)))
        shared, absent = self._shared_and_absent(slots, read, {*resources, "availablegpus"})
        uniform = absent.union(shared)
        if (
            not self._uniform
            <= uniform  # A new slot has an attribute that the fits took as absent.
            or (resources, shared) != (self.resources, self._shared)
            or len(self._by_signature) > len(slots)
        ):
            self._by_signature = {}
        self.resources, self._shared, self._uniform = resources, shared, uniform
        self._slots, self._read, self._by_value = slots, read, {}
        self.slot_classes = {slot: self._slot_class(slot) for slot in slots}

    def _shared_and_absent(
        self, slots: Sequence[Slot], read: set[str], changing: set[str]
    ) -> tuple[tuple[str, ...], frozenset[str]]:
        """Returns the attributes read in matching that have few values, and those no slot has."""
        texts = {text for clauses in {slot.clauses for slot in slots} for text in clauses}
        texts |= {*read, *(f"consumption{name}" for name in changing)}
        names = {name for text in texts for name in self.exprs.get(Side.SLOT, text, NO_JOB).reads}
        ads = [slot.ad.attrs for slot in slots]
        present = names.intersection(set().union(*{tuple(ad) for ad in ads}))
        many = {n for n in present if len({ad.get(n) for ad in ads}) > self._few_values}
        return tuple(sorted(present - many - changing)), frozenset(names - present - changing)

    def _slot_class(self, slot: Slot) -> SlotClass:
        values = tuple(map(slot.ad.attrs.get, self._shared))
        sort = (slot.partitionable, slot.backfill)
        signature = (slot.clauses, sort, tuple(slot.free), self._lacks(slot), values)
        if (slot_class := self._by_signature.get(signature)) is None:
            slot_class = self._by_signature[signature] = SlotClass(slot)
        return slot_class

    def _job(self, job: JobClass) -> _JobClauses:
        if (prepared := self._jobs.get(job.key)) is None:
            prepared = self._jobs[job.key] = _JobClauses(job, self.exprs)
        return prepared

    def _is_shared(self, expr: CachedExpr, slot: Slot) -> bool:
        """Says whether the expression has one value on the slot's whole class, full or empty."""
        others = [name for name in expr.reads if name not in self._uniform]
        return not expr.by_name and (not others or set(others).issubset(self._lacks(slot)))

    def _lacks(self, slot: Slot) -> tuple[str, ...]:
        return tuple([n for n in (*self.resources, "availablegpus") if n not in slot.ad.attrs])

    def _compute_fit(self, job: _JobClauses, slot: Slot) -> tuple[Fit | None, bool]:
        """Returns the fit, and whether it is volatile and so must not outlive the cycle."""
        attrs, volatile = slot.ad.attrs, False
        least: dict[int, int] = {}
        clauses: list[CachedExpr] = []
        for clause in (*job.own, *(job.clause(Side.SLOT, text) for text in slot.clauses)):
            volatile |= clause.expr.volatile
            if (bound := self._lower_bound(clause, slot)) is not None:
                index = self.resources.index(clause.resource)
                least[index] = max(bound, least.get(index, bound))
            elif not self._is_shared(clause.expr, slot):
                clauses.append(clause.expr)
            elif not is_true(clause.expr.value(attrs)):
                return None, volatile
        needs = {index: Need(index, bound, 0) for index, bound in least.items()}
        requests = []
        for request in self._requests(job, slot) if slot.partitionable else ():
            volatile |= request.amount.volatile
            if not self._is_shared(request.amount, slot):
                requests.append(request)
            elif (need := request.need(attrs)).cost:
                bound = max(need.least, least.get(need.resource, 0))
                needs[need.resource] = Need(need.resource, bound, need.cost)
        used = {self.resources[need.resource] for need in needs.values() if need.cost}
        gpu_filter = None
        if "gpus" in used:
            used.add("availablegpus")
            if "requiregpus" in job.ad.attrs:
                gpu_filter = job.expr(Side.JOB, _HAS_REQUIRED_GPU)
        one_by_one = bool(requests) or any(c.by_name or used.intersection(c.reads) for c in clauses)
        wants_gpu = any(need.resource >= CUSTOM and need.least > 0 for need in needs.values())
        to_test = (tuple(needs.values()), tuple(clauses), tuple(requests))
        return Fit(*to_test, one_by_one, wants_gpu, gpu_filter), volatile

    def _lower_bound(self, clause: _Clause, slot: Slot) -> int | None:
        """Returns the amount that the clause asks to be free, if it is the same for the class."""
        expr = clause.bound
        if expr is None or clause.resource not in slot.free or not self._is_shared(expr, slot):
            return None
        if (bound := as_number(expr.value(slot.ad.attrs))) is None:
            return None
        return math.floor(bound) + 1 if clause.strict else math.ceil(bound)

    def _requests(self, job: _JobClauses, slot: Slot) -> Iterator[ResourceRequest]:
        for name in slot.free:
            index, default = self.resources.index(name), int(name in STANDARD_RESOURCES)
            if f"consumption{name}" in slot.ad.attrs:
                amount = job.expr(Side.SLOT, f"MY.Consumption{name}")
                yield ResourceRequest(index, amount, int(name == "cpus"), 1)
            else:
                amount = job.expr(Side.JOB, f"MY.Request{name}")
                yield ResourceRequest(index, amount, default, _QUANTUM.get(name, 1))
