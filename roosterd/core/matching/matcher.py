"""Matches many job classes against many slots, with the same results as matching one by one.

The job's and the slot's Requirements are cut into clauses. Branches that evaluation cannot reach
are left out of account, and each clause is then one of three sorts:

- A *lower bound* is a clause such as `TARGET.Disk >= RequestDisk`. Its bound is evaluated once, and
  then compared with what is left of that resource.
- A *shared* clause reads only attributes that have few values in the pool. Slots that agree on all
  of those form one `SlotClass`, and the clause is evaluated once for the classes that it cannot
  tell apart.
- A *per-slot* clause reads something particular to the slot, such as its name or what is left of
  it. It is evaluated when a job is really tried on that slot.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from roosterd.core.classads.ad import Expressions, as_number, is_true
from roosterd.core.classads.branches import KnownAttributes
from roosterd.core.classads.cached_expr import CachedExpr, ExprCache, Side
from roosterd.core.classads.clauses import as_lower_bound, as_pin, split
from roosterd.core.matching.fit import CUSTOM, Fit, Need, ResourceRequest
from roosterd.core.matching.job_class import JobClass
from roosterd.core.matching.slot import Slot
from roosterd.core.matching.slot_classes import FEW_VALUES, NO_JOB, SlotClass, SlotClasses, SlotType

JUST_MATCHED = {"machinelastmatchtime": "time()", "machinematchcount": "1"}

_SLOT_SORT = ("partitionableslot", "dynamicslot", "slottype")
_HAS_REQUIRED_GPU = "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) > 0"

# These remain of a clause or a request once it has been evaluated for a slot class.
_Remainder = tuple[Need | CachedExpr | ResourceRequest, ...]


class _Verdict(NamedTuple):
    """The classes of one slot type by what remains of a clause. Those that fail it are in none."""

    remainders: Mapping[_Remainder, set[SlotClass]]
    volatile: bool


class _Job:
    def __init__(self, job: JobClass, exprs: ExprCache) -> None:
        self.ad, self.expr, self.clauses = job.ad, exprs.for_job(job.ad), job.clauses()
        self.pin = next(filter(None, (as_pin(job.ad, text) for text in self.clauses)), None)


class Matcher:
    """A matcher lives as long as the process, so that a steady cycle evaluates next to nothing."""

    def __init__(self, few_values: int = FEW_VALUES) -> None:
        self.exprs = ExprCache(())
        self._few_values = few_values
        self._classes = SlotClasses(few_values)
        self._expressions: Expressions = frozenset()
        self._jobs: dict[str, _Job] = {}
        self._fits: dict[str, Mapping[SlotClass, Fit]] = {}  # No volatile fit is kept here.
        self._verdicts: dict[tuple[CachedExpr, SlotType], _Verdict] = {}
        self._size_clauses: dict[tuple[str, ...], Sequence[str]] = {}
        self._slots: Sequence[Slot] = ()
        self._read: set[str] = set()
        self._by_value: dict[str, Mapping[str, list[Slot]]] = {}

    @property
    def resources(self) -> tuple[str, ...]:
        return self._classes.resources

    @property
    def slot_classes(self) -> Mapping[Slot, SlotClass]:
        return self._classes.of

    def begin(self, slots: Sequence[Slot], classes: Collection[JobClass]) -> None:
        """Starts a cycle."""
        read = set().union(*{job.reads for job in classes})
        if not self.exprs.next_cycle():
            self._expressions, self._slots = frozenset(), ()
        if (slots, read) != (self._slots, self._read) or not self._expressions:
            self._classify(slots, read)
        for key in self._jobs.keys() - {job.key for job in classes}:
            del self._jobs[key]
            self._fits.pop(key, None)
        self._verdicts = {key: each for key, each in self._verdicts.items() if not each.volatile}

    def _classify(self, slots: Sequence[Slot], read: set[str]) -> None:
        expressions = frozenset(JUST_MATCHED.items()).union(*{s.expressions for s in slots})
        if not expressions <= self._expressions:
            self._expressions, self.exprs = expressions, ExprCache(expressions)
            self._jobs, self._classes = {}, SlotClasses(self._few_values)
        self._slots, self._read, self._by_value = slots, read, {}
        if self._classes.sort(slots, read, self.exprs):
            self._fits, self._verdicts, self._size_clauses = {}, {}, {}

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

    def fits(self, job: JobClass) -> Mapping[SlotClass, Fit]:
        """Returns the slot classes that may have a slot for such a job."""
        if (known := self._fits.get(job.key)) is not None:
            return known
        prepared, volatile = self._job(job), False
        fits: dict[SlotClass, Fit] = {}
        for slot_type in self._classes.types:
            groups: list[tuple[_Remainder, set[SlotClass]]] = [((), set(slot_type.classes))]
            for verdict in self._verdicts_on(prepared, slot_type):
                volatile |= verdict.volatile
                groups = [
                    (so_far + remainder, both)
                    for so_far, classes in groups
                    for remainder, others in verdict.remainders.items()
                    if (both := classes & others)
                ]
                if not groups:
                    break
            found: dict[SlotClass, Fit] = {}
            for remainder, classes in groups:
                found |= dict.fromkeys(classes, self._fit(prepared, remainder, slot_type.sample))
            fits |= {each: found[each] for each in slot_type.classes if each in found}
        if not volatile:
            self._fits[job.key] = fits
        return fits

    def _job(self, job: JobClass) -> _Job:
        if (prepared := self._jobs.get(job.key)) is None:
            prepared = self._jobs[job.key] = _Job(job, self.exprs)
        return prepared

    def _verdicts_on(self, job: _Job, slot_type: SlotType) -> Iterator[_Verdict]:
        sample = slot_type.sample
        for side, texts in ((Side.JOB, job.clauses), (Side.SLOT, sample.clauses)):
            for text in texts:
                key = job.expr(side, text), slot_type
                if (verdict := self._verdicts.get(key)) is None:
                    verdict = self._verdicts[key] = self._verdict(job, *key)
                yield verdict
        for each in sample.consumption:
            request = ResourceRequest.of(each, self.resources.index(each.resource), job.expr)
            yield _request_verdict(request, slot_type)

    def _verdict(self, job: _Job, clause: CachedExpr, slot_type: SlotType) -> _Verdict:
        remainders = defaultdict(set)
        resources = {name: self.resources.index(name) for name in slot_type.sample.free}
        for classes in slot_type.parts(clause.reads):
            slot = classes[0].sample.ad.attrs
            known = KnownAttributes(job.expr, job.ad.attrs, slot, slot_type.uniform)
            if (remainder := _remainder(clause, known, resources)) is not None:
                remainders[remainder].update(classes)
        return _Verdict(remainders, clause.volatile)

    def _read_sizes(self, slot: Slot) -> Sequence[str]:
        """Returns the clauses of START that read what differs on a dynamic slot."""
        if slot.clauses not in self._size_clauses:
            sizes = {*slot.free, *(f"totalslot{name}" for name in slot.free), *_SLOT_SORT}
            exprs = (self.exprs.get(Side.SLOT, text, NO_JOB) for text in slot.start_clauses)
            self._size_clauses[slot.clauses] = [
                e.text for e in exprs if sizes.intersection(e.reads)
            ]
        return self._size_clauses[slot.clauses]

    def _fit(self, job: _Job, remainder: _Remainder, sample: Slot) -> Fit:
        needs: dict[int, Need] = {}
        for need in (each for each in remainder if isinstance(each, Need)):
            _, least, cost = needs.get(need.resource, need)
            needs[need.resource] = Need(need.resource, max(least, need.least), max(cost, need.cost))
        clauses = tuple([each for each in remainder if isinstance(each, CachedExpr)])
        requests = tuple([each for each in remainder if isinstance(each, ResourceRequest)])
        used = {self.resources[need.resource] for need in needs.values() if need.cost}
        gpu_filter = None
        if "gpus" in used:
            used.add("availablegpus")
            if "requiregpus" in job.ad.attrs:
                gpu_filter = job.expr(Side.JOB, _HAS_REQUIRED_GPU)
        one_by_one = bool(requests) or any(c.by_name or used.intersection(c.reads) for c in clauses)
        wants_gpu = any(need.resource >= CUSTOM and need.least > 0 for need in needs.values())
        changing = {*self.resources, "availablegpus"}
        reads_free = one_by_one or any(changing.intersection(c.reads) for c in clauses)
        texts = self._read_sizes(sample) if sample.partitionable else ()
        on_dynamic_slot = tuple([job.expr(Side.SLOT, text) for text in texts])
        to_test = tuple(needs.values()), clauses, requests, on_dynamic_slot
        return Fit(*to_test, reads_free, one_by_one, wants_gpu, gpu_filter)


def _request_verdict(request: ResourceRequest, slot_type: SlotType) -> _Verdict:
    exprs = [request.amount, request.rounded] if request.rounded else [request.amount]
    volatile = any(expr.volatile for expr in exprs)
    if not all(map(slot_type.is_shared, exprs)):
        return _Verdict({(request,): set(slot_type.classes)}, volatile)
    remainders: defaultdict[_Remainder, set[SlotClass]] = defaultdict(set)
    for classes in slot_type.parts([name for expr in exprs for name in expr.reads]):
        need = request.need(classes[0].sample.ad.attrs)
        remainders[(need,) if need.cost else ()].update(classes)
    return _Verdict(remainders, volatile)


def _remainder(
    clause: CachedExpr, known: KnownAttributes, resources: Mapping[str, int], prune: bool = True
) -> _Remainder | None:
    """Returns None if the clause is not true on any of the known slots."""
    if need := _lower_bound(clause, known, resources):
        return (need,)
    if known.settles(clause):
        return () if is_true(clause.value(known.slot)) else None
    if not prune or (text := known.pruned(clause.side, clause.text)) == clause.text:
        return (clause,)
    whole: _Remainder = ()
    for part in split(text):
        if (rest := _remainder(known.expr(clause.side, part), known, resources, False)) is None:
            return None
        whole += rest
    return whole


def _lower_bound(
    clause: CachedExpr, known: KnownAttributes, resources: Mapping[str, int]
) -> Need | None:
    """Returns the amount that the clause asks to be free, if it is the same for all the slots."""
    lower = as_lower_bound(clause.text)
    if lower is None or lower.name not in resources:
        return None
    if lower.scope:
        of_the_slot = (lower.scope == "my") == (clause.side is Side.SLOT)
    else:
        of_the_slot = clause.side is Side.SLOT or lower.name not in known.job
    expr = known.expr(clause.side, lower.bound)
    if not (of_the_slot and known.settles(expr)):
        return None
    if (bound := as_number(expr.value(known.slot))) is None:
        return None
    least = math.floor(bound) + 1 if lower.strict else math.ceil(bound)
    return Need(resources[lower.name], least, 0)
