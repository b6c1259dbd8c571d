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
from roosterd.core.matching.slot_classes import FEW_VALUES, SlotClass, SlotClasses, SlotType

JUST_MATCHED = {"machinelastmatchtime": "time()", "machinematchcount": "1"}

_SLOT_SORT = ("partitionableslot", "dynamicslot", "slottype")
_HAS_REQUIRED_GPU = "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) > 0"

# These remain of a clause or a request once it has been evaluated for a slot class.
_Remainder = tuple[Need | CachedExpr | ResourceRequest, ...]
_Group = tuple[_Remainder, set[SlotClass]]  # The same remains for all these classes.


class _Verdict(NamedTuple):
    """The classes of one slot type by what remains of a clause. Those that fail it are in none."""

    remainders: Mapping[_Remainder, set[SlotClass]]
    volatile: bool


class _Job:
    """A job class with its clauses, and its own handle on the cached expressions."""

    def __init__(self, job: JobClass, exprs: ExprCache) -> None:
        self.ad = job.ad
        self.expr = exprs.for_job(job.ad)
        self.clauses = job.clauses()
        pins = (as_pin(job.ad, text) for text in self.clauses)
        self.pin = next((pin for pin in pins if pin), None)


class Matcher:
    """Says which slots each job class fits.

    A matcher lives as long as the process, so that a steady cycle evaluates next to nothing.
    """

    def __init__(self, few_values: int = FEW_VALUES) -> None:
        self.exprs = ExprCache(())
        self._few_values = few_values
        self._classes = SlotClasses(few_values)
        self._expressions: Expressions = frozenset()
        self._jobs: dict[str, _Job] = {}
        self._fits: dict[str, Mapping[SlotClass, Fit]] = {}  # No volatile fit is kept here.
        self._verdicts: dict[tuple[CachedExpr, SlotType], _Verdict] = {}
        self._slots: Sequence[Slot] = ()
        self._read: set[str] = set()  # The jobs read these attributes of the slots.
        # The keys are an attribute by which jobs name their slots, and its value.
        self._by_value: dict[str, Mapping[str, list[Slot]]] = {}

    @property
    def resources(self) -> tuple[str, ...]:
        return self._classes.resources

    @property
    def slot_classes(self) -> Mapping[Slot, SlotClass]:
        return self._classes.of

    def begin(self, slots: Sequence[Slot], classes: Collection[JobClass]) -> None:
        """Starts a cycle with these slots and jobs, and forgets what may no longer hold."""
        read = set().union(*{job.reads for job in classes})
        if not self.exprs.next_cycle():
            self._expressions = frozenset()  # This makes `_classify` start afresh.
            self._slots = ()
        if (slots, read) != (self._slots, self._read) or not self._expressions:
            self._classify(slots, read)
        for key in self._jobs.keys() - {job.key for job in classes}:
            del self._jobs[key]
            self._fits.pop(key, None)
        self._verdicts = {
            key: verdict for key, verdict in self._verdicts.items() if not verdict.volatile
        }

    def _classify(self, slots: Sequence[Slot], read: set[str]) -> None:
        """Sorts the slots into classes, and drops the caches that a change makes wrong."""
        of_slots = {slot.expressions for slot in slots}
        expressions = frozenset(JUST_MATCHED.items()).union(*of_slots)
        if not expressions <= self._expressions:
            # A new expression may read attributes that the cached values were not keyed by.
            self._expressions = expressions
            self.exprs = ExprCache(expressions)
            self._jobs = {}
            self._classes = SlotClasses(self._few_values)
        self._slots = slots
        self._read = read
        self._by_value = {}
        if self._classes.sort(slots, read, self.exprs):
            self._fits = {}
            self._verdicts = {}

    def expr(self, job: JobClass, side: Side, text: str) -> CachedExpr:
        """Returns an expression bound to this job, to evaluate against slots."""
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
        prepared = self._job(job)
        volatile = False
        fits: dict[SlotClass, Fit] = {}
        for slot_type in self._classes.types:
            # Each verdict splits these groups further, and drops the classes that fail it.
            groups: list[_Group] = [((), set(slot_type.classes))]
            for verdict in self._verdicts_on(prepared, slot_type):
                volatile |= verdict.volatile
                groups = _split_by(verdict, groups)
                if not groups:
                    break
            fit_of: dict[SlotClass, Fit] = {}
            for remainder, classes in groups:
                fit_of |= dict.fromkeys(classes, self._fit(prepared, remainder, slot_type.sample))
            # The order of a set would differ from run to run, and with it the plan.
            fits |= {each: fit_of[each] for each in slot_type.classes if each in fit_of}
        if not volatile:
            self._fits[job.key] = fits
        return fits

    def _job(self, job: JobClass) -> _Job:
        if (prepared := self._jobs.get(job.key)) is None:
            prepared = self._jobs[job.key] = _Job(job, self.exprs)
        return prepared

    def _verdicts_on(self, job: _Job, slot_type: SlotType) -> Iterator[_Verdict]:
        """Yields a verdict for each clause of the job and of the slots, and for each request."""
        sample = slot_type.sample
        for side, texts in ((Side.JOB, job.clauses), (Side.SLOT, sample.clauses)):
            for text in texts:
                clause = job.expr(side, text)
                verdict = self._verdicts.get((clause, slot_type))
                if verdict is None:
                    verdict = self._verdict(job, clause, slot_type)
                    self._verdicts[clause, slot_type] = verdict
                yield verdict
        for rule in sample.consumption:
            request = ResourceRequest.of(rule, self.resources.index(rule.resource), job.expr)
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

    def _fit(self, job: _Job, remainder: _Remainder, sample: Slot) -> Fit:
        """Sorts what remains of all clauses and requests into a `Fit`."""
        needs: dict[int, Need] = {}
        clauses = []
        requests = []
        for part in remainder:
            if isinstance(part, Need):
                _, least, cost = needs.get(part.resource, part)
                least = max(least, part.least)
                cost = max(cost, part.cost)
                needs[part.resource] = Need(part.resource, least, cost)
            elif isinstance(part, CachedExpr):
                clauses.append(part)
            else:
                requests.append(part)

        used = {self.resources[need.resource] for need in needs.values() if need.cost}
        gpu_filter = None
        if "gpus" in used:
            used.add("availablegpus")
            if "requiregpus" in job.ad.attrs:
                gpu_filter = job.expr(Side.JOB, _HAS_REQUIRED_GPU)
        reads_what_it_uses = any(c.by_name or used.intersection(c.reads) for c in clauses)
        one_by_one = bool(requests) or reads_what_it_uses
        changing = {*self.resources, "availablegpus"}
        return Fit(
            needs=tuple(needs.values()),
            clauses=tuple(clauses),
            requests=tuple(requests),
            on_dynamic_slot=_clauses_on_size(job, sample) if sample.partitionable else (),
            reads_free=one_by_one or any(changing.intersection(c.reads) for c in clauses),
            one_by_one=one_by_one,
            wants_gpu=any(need.resource >= CUSTOM and need.least > 0 for need in needs.values()),
            gpu_filter=gpu_filter,
        )


def _clauses_on_size(job: _Job, slot: Slot) -> tuple[CachedExpr, ...]:
    """Returns the clauses of START that read what differs on a dynamic slot.

    A clause may do so through an attribute of the job, so they depend on the job.
    """
    sizes = {*slot.free, *(f"totalslot{name}" for name in slot.free), *_SLOT_SORT}
    clauses = (job.expr(Side.SLOT, text) for text in slot.start_clauses)
    return tuple(clause for clause in clauses if not sizes.isdisjoint(clause.reads))


def _split_by(verdict: _Verdict, groups: list[_Group]) -> list[_Group]:
    """Splits each group by what remains of one more clause, and adds that to its remainder."""
    parts = []
    for so_far, classes in groups:
        for remainder, others in verdict.remainders.items():
            if both := classes & others:
                parts.append((so_far + remainder, both))
    return parts


def _request_verdict(request: ResourceRequest, slot_type: SlotType) -> _Verdict:
    """Turns a request into a `Need` for each slot class, unless it differs from slot to slot."""
    exprs = [request.amount, request.rounded] if request.rounded else [request.amount]
    volatile = any(expr.volatile for expr in exprs)
    if not all(map(slot_type.is_shared, exprs)):
        return _Verdict({(request,): set(slot_type.classes)}, volatile)
    remainders: defaultdict[_Remainder, set[SlotClass]] = defaultdict(set)
    for classes in slot_type.parts([name for expr in exprs for name in expr.reads]):
        need = request.need(classes[0].sample.ad.attrs)
        remainder = (need,) if need.cost else ()
        remainders[remainder].update(classes)
    return _Verdict(remainders, volatile)


def _remainder(
    clause: CachedExpr, known: KnownAttributes, resources: Mapping[str, int], *, prune: bool = True
) -> _Remainder | None:
    """Returns what is left to test of a clause, or None if it holds on none of the known slots."""
    if need := _lower_bound(clause, known, resources):
        return (need,)
    if known.settles(clause):
        return () if is_true(clause.value(known.slot)) else None
    text = known.pruned(clause.side, clause.text) if prune else clause.text
    if text == clause.text:
        return (clause,)
    whole: _Remainder = ()
    for part in split(text):
        rest = _remainder(known.expr(clause.side, part), known, resources, prune=False)
        if rest is None:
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
    if lower.scope == "my":
        of_the_slot = clause.side is Side.SLOT
    elif lower.scope == "target":
        of_the_slot = clause.side is Side.JOB
    else:  # A name without a scope means the clause's own ad, if that has it.
        of_the_slot = clause.side is Side.SLOT or lower.name not in known.job
    expr = known.expr(clause.side, lower.bound)
    if not (of_the_slot and known.settles(expr)):
        return None
    if (bound := as_number(expr.value(known.slot))) is None:
        return None
    least = math.floor(bound) + 1 if lower.strict else math.ceil(bound)
    return Need(resources[lower.name], least, cost=0)
