"""Finds the sleepers that the negotiator would match in place of a machine that is up.

A match with an offline ad starts nothing, and the negotiator repeats it every cycle.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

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
    loses_ties = "offline" in negotiator.post_job_rank.lower()
    shadowing: set[str] = set()
    for ranks, scores in _scores_to_beat(placements, negotiator, matcher).items():
        if budget.past(SERVING):
            break
        for group in groups:
            at_risk = [
                score
                for demand, score in scores.items()
                if demand.pinned is None and group.may_take(demand)
            ]
            if at_risk:
                shadowing.update(_outranking(group, ranks, min(at_risk), loses_ties=loses_ties))
    return shadowing


def _scores_to_beat(
    placements: Iterable[Placement], negotiator: NegotiatorConfig, matcher: Matcher
) -> dict[Ranks, dict[Demand, Score]]:
    """Returns the score of the worst slot that each class counts on, by the ranks that it uses."""
    samples = {}  # One slot stands for all of its class that have as many cores free.
    for capacity, demand, _ in placements:
        # A schedd gives jobs to the slots that it has claimed without asking the negotiator.
        if not capacity.slot.claimed:
            samples[demand, capacity.slot_class, capacity.slot.free.get("cpus")] = capacity.slot
    to_beat: defaultdict[Ranks, dict[Demand, Score]] = defaultdict(dict)
    for (demand, _, _), slot in samples.items():
        ranks = (
            matcher.expr(demand.job, Side.SLOT, negotiator.pre_job_rank or "0"),
            matcher.expr(demand.job, Side.JOB, "MY.Rank"),
        )
        score = _score(ranks, slot.ad.attrs)
        to_beat[ranks][demand] = min(score, to_beat[ranks].get(demand, score))
    return to_beat


def _outranking(
    group: SleeperGroup, ranks: Ranks, to_beat: Score, *, loses_ties: bool
) -> Iterator[str]:
    """Yields the group's sleepers that have a slot whose advertised ad beats the score."""
    reads = (*ranks[0].reads, *ranks[1].reads)
    wins: dict[tuple[str | None, ...], bool] = {}
    for sleeper in group.sleepers:
        for capacity in sleeper.capacities:
            attrs = capacity.slot.advertised.attrs
            values = tuple(map(attrs.get, reads))
            if values not in wins:
                score = _score(ranks, attrs)
                wins[values] = score > to_beat or (score == to_beat and not loses_ties)
            if wins[values]:
                yield sleeper.name


def _score(ranks: Ranks, attrs: Attributes) -> Score:
    return tuple(as_number(rank.value(attrs)) or 0.0 for rank in ranks)
