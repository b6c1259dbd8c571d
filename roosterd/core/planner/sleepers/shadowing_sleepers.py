"""Finds the sleepers that the negotiator would match in place of a machine that is up.

A match with an offline ad starts nothing, and the negotiator repeats it every cycle.
"""

from collections import defaultdict
from collections.abc import Iterable

from roosterd.core.classads.ad import Attributes, as_number
from roosterd.core.classads.cached_expr import CachedExpr, Side
from roosterd.core.matching.matcher import Matcher
from roosterd.core.planner.demand import Demand, Placement
from roosterd.core.planner.sleepers.sleeper_groups import SleeperGroup
from roosterd.core.planner.snapshot import NegotiatorConfig
from roosterd.core.planner.time_budget import SERVING, TimeBudget

Ranks = tuple[CachedExpr, CachedExpr]  # These are NEGOTIATOR_PRE_JOB_RANK and the job's Rank.
Score = tuple[float, ...]


def shadowing_sleepers(
    placements: Iterable[Placement],
    groups: list[SleeperGroup],
    negotiator: NegotiatorConfig,
    matcher: Matcher,
    budget: TimeBudget,
) -> set[str]:
    """Returns the sleepers that outrank the slot of a placement on a machine up or waking."""
    # A schedd gives jobs to the slots that it has claimed without asking the negotiator.
    matched = (placement for placement in placements if not placement.capacity.slot.claimed)
    samples = {(d, c.slot_class, c.slot.free.get("cpus")): c.slot for c, d, _ in matched}
    to_beat: defaultdict[Ranks, dict[Demand, Score]] = defaultdict(dict)
    for (demand, _, _), slot in samples.items():
        ranks = (
            matcher.expr(demand.job, Side.SLOT, negotiator.pre_job_rank or "0"),
            matcher.expr(demand.job, Side.JOB, "MY.Rank"),
        )
        score = _score(ranks, slot.ad.attrs)
        to_beat[ranks][demand] = min(score, to_beat[ranks].get(demand, score))
    loses_ties = "offline" in negotiator.post_job_rank.lower()
    found: set[str] = set()
    for ranks, scores in to_beat.items():
        if budget.past(SERVING):
            break
        for group in groups:
            if live := [s for d, s in scores.items() if d.pinned is None and group.may_take(d)]:
                found.update(_outranking(group, ranks, min(live), loses_ties))
    return found


def _outranking(group: SleeperGroup, ranks: Ranks, live: Score, loses_ties: bool) -> Iterable[str]:
    reads = (*ranks[0].reads, *ranks[1].reads)
    wins: dict[tuple[str | None, ...], bool] = {}
    for sleeper in group.sleepers:
        for capacity in sleeper.capacities:
            attrs = capacity.slot.advertised.attrs
            if (key := tuple(map(attrs.get, reads))) not in wins:
                score = _score(ranks, attrs)
                wins[key] = score > live or (score == live and not loses_ties)
            if wins[key]:
                yield sleeper.name


def _score(ranks: Ranks, attrs: Attributes) -> Score:
    return tuple(as_number(rank.value(attrs)) or 0.0 for rank in ranks)
