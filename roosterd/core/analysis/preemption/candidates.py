"""Finds the busy machine on which an idle job gets furthest toward preempting.

The negotiator can preempt in two ways. It takes a static or dynamic slot as it stands. Or, with
ALLOW_PSLOT_PREEMPTION, it no longer looks at dynamic slots alone, but gives their resources back to
the partitionable slot until that matches.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from roosterd.core.analysis.preemption.accounts import PreemptionConfig
from roosterd.core.analysis.preemption.analyzer import Claim, PreemptionAnalyzer
from roosterd.core.analysis.preemption.checks import checks
from roosterd.core.analysis.preemption.verdicts import PROGRESS, Preemption, PreemptionVerdict
from roosterd.core.classads.ad import Ad, Attributes, is_true, references, wanted_from_target
from roosterd.core.classads.cached_expr import Side
from roosterd.core.matching.slot import PARALLEL_UNIVERSE, resource_names

_READ_BY_CHECKS = """name machine slotid state requirements negotiatorrequirements rank currentrank
    partitionableslot dynamicslot pslotrollupinformation machineresources cpus memory disk gpus
    remoteuser accountinggroup preemptinguser preemptingaccountinggroup preemptingrank
    retirementtimeremaining jobstart totaljobruntime totalclaimruntime slotweight"""


class Candidate(NamedTuple):
    """One way in which the job might preempt on one machine."""

    verdict: PreemptionVerdict
    claim: Claim  # This claim decides the verdict.
    attrs: Attributes  # Both Requirements are tested on this ad.

    @property
    def progress(self) -> tuple[int, int]:
        """Orders candidates: the further verdict is higher, and then the shorter retirement."""
        return PROGRESS[self.verdict], -self.claim.retirement


def slot_attributes(job: Ad, config: PreemptionConfig) -> set[str]:
    """Returns the slot attributes that the analysis reads, besides those that they refer to."""
    policy = references(config.requirements or "true")
    return {*_READ_BY_CHECKS.split(), *wanted_from_target(job), *policy.mine, *policy.unscoped}


def analyze_preemption(job: Ad, slots: Iterable[Ad], config: PreemptionConfig) -> Preemption:
    """Says whether the job preempts. `slots` are the claimed slots and their parents."""
    if job.number("jobuniverse") == PARALLEL_UNIVERSE:
        return Preemption(PreemptionVerdict.PARALLEL)
    analyzer = PreemptionAnalyzer(job, slots, config)
    furthest: dict[str, Candidate] = {}
    for candidate in _candidates(analyzer):
        machine = candidate.claim.slot.string("machine")
        if machine not in furthest or candidate.progress > furthest[machine].progress:
            furthest[machine] = candidate
    if not furthest:
        return Preemption(PreemptionVerdict.NOTHING_BUSY)
    by_name = sorted(furthest)  # Of equal machines, the first by name is shown.
    machine = max(by_name, key=lambda name: furthest[name].progress)
    if furthest[machine].verdict is PreemptionVerdict.NO_MATCH:
        machine = min(by_name, key=lambda name: len(analyzer.failing_clauses(furthest[name].attrs)))
    best = furthest[machine]
    counts = Counter(candidate.verdict for candidate in furthest.values())
    return Preemption(
        verdict=best.verdict,
        machine=machine,
        slot=best.claim.slot.string("name"),
        after=best.claim.retirement,
        gates=tuple(checks(analyzer, best.claim, best.attrs)),
        machines=dict(sorted(counts.items(), key=lambda item: -PROGRESS[item[0]])),
    )


def _candidates(analyzer: PreemptionAnalyzer) -> Iterator[Candidate]:
    """Yields every way in which the job might take a claimed slot."""
    parents = {}
    claimed = []
    for slot in analyzer.slots:
        if slot.flag("partitionableslot"):
            parents[_parent_key(slot)] = slot
        elif "remoteuser" in slot.attrs:
            claimed.append(slot)
    children = defaultdict(list)
    for slot in claimed:
        if slot.flag("pslotrollupinformation") and (key := _parent_key(slot)) in parents:
            children[key].append(slot)
        elif analyzer.matches(slot.attrs):
            yield _as_it_stands(analyzer, slot)
        else:
            yield Candidate(PreemptionVerdict.NO_MATCH, analyzer.claim(slot), slot.attrs)
    for key, slots in children.items():
        # The parent comes first, so that a tie shows the whole machine and not one small slot.
        yield _through_parent(analyzer, parents[key], slots)
        if not analyzer.config.pslot:
            for slot in slots:
                if analyzer.matches(slot.attrs):
                    yield _as_it_stands(analyzer, slot)


def _parent_key(slot: Ad) -> tuple[str, str]:
    """Returns what a dynamic slot shares with its parent: the name of its startd, and SlotID."""
    return slot.string("name").partition("@")[2], slot.attrs.get("slotid", "")


def _as_it_stands(analyzer: PreemptionAnalyzer, slot: Ad) -> Candidate:
    """Judges the taking of a slot that matches the job just as it is."""
    claim = analyzer.claim(slot)
    verdict = analyzer.verdict(claim)
    # The startd tests START once more when the old job has gone, and its attributes with it.
    vacated = {**slot.attrs, "jobstart": "undefined", "totaljobruntime": "undefined"}
    evicts = PROGRESS[verdict] > PROGRESS[PreemptionVerdict.EVICTS_IN_VAIN]
    if evicts and not analyzer.accepts(Side.SLOT, vacated):
        return Candidate(PreemptionVerdict.EVICTS_IN_VAIN, claim, vacated)
    return Candidate(verdict, claim, slot.attrs)


def _through_parent(analyzer: PreemptionAnalyzer, parent: Ad, children: Sequence[Ad]) -> Candidate:
    """Judges the freeing of dynamic slots until their parent matches.

    The easiest claims are taken first. The last one that the job needs gives the verdict.
    """
    claims = [analyzer.claim(child, parent) for child in children]
    ranked = [Candidate(analyzer.verdict(claim), claim, {}) for claim in claims]
    ranked.sort(key=lambda candidate: candidate.progress, reverse=True)
    in_order = [candidate.claim.slot for candidate in ranked]
    freed = _amounts_freed(parent, in_order)

    def parent_after(last: int) -> Attributes:
        return {**parent.attrs, **{name: str(int(sums[last])) for name, sums in freed.items()}}

    pslot = analyzer.config.pslot
    emptied = parent_after(-1)
    if not analyzer.matches(emptied):
        if pslot and _only_parent_fails(analyzer, emptied, in_order[0]):
            return _at_most(PreemptionVerdict.PARENT_MISMATCH, ranked[0], emptied)
        return Candidate(PreemptionVerdict.NO_MATCH, ranked[0].claim, emptied)
    # Among claims that are equally hard to take, it does not matter how many the job needs. So
    # only the last of each such run is tested.
    run_ends = [n for n, (a, b) in enumerate(pairwise(ranked)) if a.progress != b.progress]
    run = bisect_left(run_ends, True, key=lambda last: analyzer.matches(parent_after(last)))
    needed = ranked[run_ends[run]] if run < len(run_ends) else ranked[-1]
    limit = PreemptionVerdict.BY_RANK if pslot else PreemptionVerdict.PSLOT_PREEMPTION_OFF
    return _at_most(limit, needed, emptied)


def _at_most(limit: PreemptionVerdict, needed: Candidate, attrs: Attributes) -> Candidate:
    """Returns the candidate with a verdict that gets no further than `limit`."""
    verdict = min(limit, needed.verdict, key=lambda verdict: PROGRESS[verdict])
    return Candidate(verdict, needed.claim, attrs)


def _amounts_freed(parent: Ad, children: Sequence[Ad]) -> dict[str, list[float]]:
    """Returns what is free after each child has gone. The list of free GPUs stays as it is."""
    return {
        name: list(accumulate(slot.number(name) for slot in (parent, *children)))[1:]
        for name in resource_names(parent)
        if name in parent.attrs
    }


def _only_parent_fails(analyzer: PreemptionAnalyzer, parent: Attributes, child: Ad) -> bool:
    """Says whether each failing clause holds on the child, or reads what only the child has."""
    only_in_child = child.attrs.keys() - parent.keys()
    return all(
        is_true(clause.value(child.attrs)) or only_in_child & clause.dependencies(parent).of_slot
        for clause in analyzer.failing_clauses(parent)
    )
