"""Finds the busy machine on which an idle job gets furthest, and shows the gates there.

The negotiator has two ways in. It takes a static or dynamic slot as it stands. Or, with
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
from roosterd.core.analysis.preemption.checks import gate_results
from roosterd.core.analysis.preemption.evaluation import Attributes
from roosterd.core.analysis.preemption.verdicts import PROGRESS, Preemption, PreemptionVerdict
from roosterd.core.classads.ad import Ad, is_true, references, wanted_from_target
from roosterd.core.planner.snapshot import PARALLEL_UNIVERSE, resource_names

_READ_BY_GATES = """name machine slotid state requirements negotiatorrequirements rank currentrank
    partitionableslot dynamicslot pslotrollupinformation machineresources cpus memory disk gpus
    remoteuser accountinggroup preemptinguser preemptingaccountinggroup preemptingrank
    retirementtimeremaining jobstart totaljobruntime totalclaimruntime"""


class Candidate(NamedTuple):
    verdict: PreemptionVerdict
    claim: Claim  # the one that decides
    offer: Attributes  # the ad on which both Requirements are tested

    @property
    def merit(self) -> tuple[int, int]:
        return PROGRESS[self.verdict], -self.claim.retirement


def slot_attributes(job: Ad, rules: PreemptionConfig) -> set[str]:
    """What `replay` reads in a slot, besides the attributes to which these refer."""
    policy = references(rules.requirements or "true")
    return {*_READ_BY_GATES.split(), *wanted_from_target(job), *policy.mine, *policy.unscoped}


def replay(job: Ad, slots: Iterable[Ad], rules: PreemptionConfig) -> Preemption:
    """`slots` are the claimed slots, and the partitionable slots that they belong to."""
    if job.number("jobuniverse") == PARALLEL_UNIVERSE:
        return Preemption(PreemptionVerdict.PARALLEL)
    judge = PreemptionAnalyzer(job, rules)
    furthest: dict[str, Candidate] = {}
    for attempt in _attempts(judge, [judge.as_negotiated(slot) for slot in slots]):
        machine = attempt.claim.slot.string("machine")
        if machine not in furthest or attempt.merit > furthest[machine].merit:
            furthest[machine] = attempt
    if not furthest:
        return Preemption(PreemptionVerdict.NOTHING_BUSY)
    machine, best = max(sorted(furthest.items()), key=lambda item: item[1].merit)
    if best.verdict is PreemptionVerdict.NO_MATCH:
        machine, best = min(
            sorted(furthest.items()), key=lambda item: len(judge.failing_clauses(item[1].offer))
        )
    counts = Counter(attempt.verdict for attempt in furthest.values())
    return Preemption(
        verdict=best.verdict,
        machine=machine,
        slot=best.claim.slot.string("name"),
        after=best.claim.retirement,
        gates=tuple(gate_results(judge, best.claim, best.offer)),
        machines={
            verdict: counts[verdict] for verdict in reversed(PreemptionVerdict) if verdict in counts
        },
    )


def _attempts(judge: PreemptionAnalyzer, slots: Sequence[Ad]) -> Iterator[Candidate]:
    parents, claimed = {}, []
    for slot in slots:
        if slot.flag("partitionableslot"):
            parents[_family(slot)] = slot
        elif "remoteuser" in slot.attrs:
            claimed.append(slot)
    children = defaultdict(list)
    for slot in claimed:
        if slot.flag("pslotrollupinformation") and (family := _family(slot)) in parents:
            children[family].append(slot)
        elif judge.matches(slot.attrs):
            yield _as_it_stands(judge, slot)
        else:
            yield Candidate(PreemptionVerdict.NO_MATCH, judge.claim(slot), slot.attrs)
    for family, members in children.items():
        # This comes first, so that a tie shows the whole machine and not one small slot of it.
        yield _through_parent(judge, parents[family], members)
        if not judge.rules.pslot:
            yield from (_as_it_stands(judge, slot) for slot in members if judge.matches(slot.attrs))


def _family(slot: Ad) -> tuple[str, str]:
    """A dynamic slot has its parent's SlotID, and the same startd after the @ of its name."""
    return slot.string("name").partition("@")[2], slot.attrs.get("slotid", "")


def _as_it_stands(judge: PreemptionAnalyzer, slot: Ad) -> Candidate:
    claim = judge.claim(slot)
    attempt = Candidate(judge.verdict(claim), claim, slot.attrs)
    # The startd tests START once more when the old job has gone, and its attributes with it.
    vacated = {**slot.attrs, "jobstart": "undefined", "totaljobruntime": "undefined"}
    evicts = PROGRESS[attempt.verdict] > PROGRESS[PreemptionVerdict.EVICTS_IN_VAIN]
    if evicts and not judge.slot_accepts(vacated):
        return Candidate(PreemptionVerdict.EVICTS_IN_VAIN, claim, vacated)
    return attempt


def _through_parent(judge: PreemptionAnalyzer, parent: Ad, children: Sequence[Ad]) -> Candidate:
    """Takes the easiest claims first. The last one that the job needs gives the verdict."""
    claims = [judge.claim(child, parent) for child in children]
    attempts = [Candidate(judge.verdict(claim), claim, {}) for claim in claims]
    attempts.sort(key=lambda attempt: attempt.merit, reverse=True)
    in_order = [attempt.claim.slot for attempt in attempts]
    freed = _amounts_freed(parent, in_order)

    def offer(last: int) -> Attributes:
        return {**parent.attrs, **{name: str(int(sums[last])) for name, sums in freed.items()}}

    emptied = offer(-1)
    if not judge.matches(emptied):
        if not (judge.rules.pslot and _only_parent_fails(judge, emptied, in_order[0])):
            return Candidate(PreemptionVerdict.NO_MATCH, attempts[0].claim, emptied)
        return _at_most(PreemptionVerdict.PARENT_MISMATCH, attempts[0], emptied)
    # Among claims that are equally hard to take, it does not matter how many the job needs.
    steps = [n for n, (this, after) in enumerate(pairwise(attempts)) if this.merit != after.merit]
    step = bisect_left(steps, True, key=lambda last: judge.matches(offer(last)))
    needed = attempts[[*steps, -1][step]]
    limit = (
        PreemptionVerdict.BY_RANK if judge.rules.pslot else PreemptionVerdict.PSLOT_PREEMPTION_OFF
    )
    return _at_most(limit, needed, emptied)


def _at_most(limit: PreemptionVerdict, attempt: Candidate, offer: Attributes) -> Candidate:
    return Candidate(min(limit, attempt.verdict, key=PROGRESS.__getitem__), attempt.claim, offer)


def _amounts_freed(parent: Ad, children: Sequence[Ad]) -> dict[str, list[float]]:
    """What is free after each child has gone. The list of free GPUs, for one, stays as it is."""
    return {
        name: list(accumulate(slot.number(name) for slot in (parent, *children)))[1:]
        for name in resource_names(parent)
        if name in parent.attrs
    }


def _only_parent_fails(judge: PreemptionAnalyzer, parent: Attributes, child: Ad) -> bool:
    """Whether each failing clause holds on the running job's slot, or reads what only that has."""
    only_in_child = child.attrs.keys() - parent.keys()
    return all(
        is_true(clause.ask(child.attrs)) or not only_in_child.isdisjoint(clause.reads(parent)[0])
        for clause in judge.failing_clauses(parent)
    )
