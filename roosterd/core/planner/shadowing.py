"""Finds the sleepers that the negotiator would match in place of a machine that is up.

A match with an offline ad starts nothing, and the negotiator repeats it every cycle.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from roosterd.core.classads.ad import as_number
from roosterd.core.classads.cached_expr import CachedExpr, Side
from roosterd.core.planner.demand import Demand, Placement
from roosterd.core.planner.matcher import Matcher
from roosterd.core.planner.sleeper_groups import SleeperGroup
from roosterd.core.planner.snapshot import NegotiatorState
from roosterd.core.planner.time_budget import SERVING, Budget

Ranks = tuple[CachedExpr, CachedExpr]
Score = tuple[float, ...]


def shadowing(
    placements: Iterable[Placement],
    piles: list[SleeperGroup],
    negotiator: NegotiatorState,
    matcher: Matcher,
    budget: Budget,
) -> set[str]:
    """`placements` are those on machines that are up or waking."""
    samples = {(p.demand, p.room.kind, p.room.slot.free.get("cpus")): p for p in placements}
    to_beat: defaultdict[Ranks, dict[Demand, Score]] = defaultdict(dict)
    for room, demand, _ in samples.values():
        ranks = (
            matcher.probe(demand.job, Side.SLOT, negotiator.pre_job_rank or "0"),
            matcher.probe(demand.job, Side.JOB, "MY.Rank"),
        )
        attrs = room.slot.ad.attrs
        score = _score(ranks, {**attrs, "offline": "undefined"} if room.slot.offline else attrs)
        to_beat[ranks][demand] = min(score, to_beat[ranks].get(demand, score))
    loses_ties = "offline" in negotiator.post_job_rank.lower()
    found: set[str] = set()
    for ranks, scores in to_beat.items():
        if budget.past(SERVING):
            break
        for pile in piles:
            rivals = [s for d, s in scores.items() if d.pinned is None and pile.may_take(d)]
            if rivals:
                found.update(_outranking(pile, ranks, min(rivals), loses_ties))
    return found


def _outranking(pile: SleeperGroup, ranks: Ranks, live: Score, loses_ties: bool) -> Iterable[str]:
    reads = (*ranks[0].reads, *ranks[1].reads)
    wins: dict[tuple[str | None, ...], bool] = {}
    for sleeper in pile.sleepers:
        for room in sleeper.rooms:
            attrs = room.slot.ad.attrs
            if (key := tuple(map(attrs.get, reads))) not in wins:
                score = _score(ranks, attrs)
                wins[key] = score > live or (score == live and not loses_ties)
            if wins[key]:
                yield sleeper.name


def _score(ranks: Ranks, attrs: Mapping[str, str]) -> Score:
    return tuple(as_number(rank.value(attrs)) or 0.0 for rank in ranks)
