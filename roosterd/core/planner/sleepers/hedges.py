"""Wakes further machines for the same jobs, where some that are on their way may well be dead.

The machines that have failed in a row are added to the next wave. So each wave doubles, and the
wait grows with the logarithm of the number that are dead.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from typing import NamedTuple

from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.wakes import Cause
from roosterd.core.matching.fit import CPUS, CUSTOM
from roosterd.core.planner.demand import Placement, shares
from roosterd.core.planner.plan import Assignment, Hedging, MachineInput, PlannerInput
from roosterd.core.planner.sleepers.sleeper_groups import Sleeper
from roosterd.core.planner.supply import Supply


class _StandIn(NamedTuple):
    sleeper: Sleeper
    placement: Placement


def choose_hedges(
    given: PlannerInput, supply: Supply, awaited: Mapping[str, Sequence[Placement]]
) -> list[Assignment]:
    """Marks further sleepers as chosen, and returns their wakes.

    `awaited` has the jobs that count on each machine that is waking, or about to.
    """
    machines = given.machine_inputs
    count = _how_many(given.hedging, [machines[name] for name in awaited])
    if not count:
        return []
    # A machine that is waking for jobs, and on which none counts, is a hedge already.
    for name in supply.machines[Reason.WAKING]:
        if machines[name].jobs and name not in awaited:
            count -= 1
    riskiest_first = sorted(awaited, key=lambda name: -machines[name].risk)
    wakes = []
    for name in islice(cycle(riskiest_first), max(0, count)):
        if best := _best_stand_in(awaited[name][0], supply):
            best.sleeper.chosen = True
            wakes.append(Assignment(best.sleeper.name, Cause.HEDGE, shares([best.placement])))
    return wakes


def _how_many(hedging: Hedging, awaited: Sequence[MachineInput]) -> int:
    """Returns the most hedges that the last wave, the recent odds or the settings call for."""
    at_last_waves_rate = len(awaited) * hedging.failed_in_a_row / (hedging.succeeded_beside + 1)
    by_last_wave = min(hedging.failed_in_a_row, math.ceil(at_last_waves_rate))
    expected_failures = sum(
        hedging.odds_if_woken_lately if machine.woken_lately else hedging.odds_if_not
        for machine in awaited
    )
    by_odds = min(hedging.failed_lately, math.floor(expected_failures + 0.5))
    by_setting = math.ceil(len(awaited) * hedging.least_share)
    return min(max(by_last_wave, by_odds, by_setting), hedging.most)


def _best_stand_in(original: Placement, supply: Supply) -> _StandIn | None:
    """Returns the best sleeper that takes the most of these jobs, and of those the smallest."""
    demand = original.demand
    candidates = []
    for group in supply.groups:
        if not group.may_take(demand):
            continue
        sleeper = group.best_for(demand)
        if sleeper is None:
            continue
        capacity = next(filter(demand.fits_in, sleeper.capacities), sleeper.capacities[0])
        fit = demand.fits.get(capacity.slot_class)
        if fit and (jobs := capacity.copy().take(fit, original.jobs)):
            candidates.append(_StandIn(sleeper, Placement(capacity, demand, jobs)))
    return min(candidates, key=_preference, default=None)


def _preference(candidate: _StandIn) -> tuple[object, ...]:
    rank = candidate.sleeper.rank
    free = candidate.placement.capacity.free
    has_gpu = any(free[CUSTOM:])
    return rank.tier(), -candidate.placement.jobs, has_gpu, free[CPUS], rank
