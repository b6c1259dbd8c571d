"""Wakes further machines for the same jobs, where some that are on their way may well be dead.

The machines that have failed in a row are added to the next wave. So each wave doubles, and the
wait grows with the logarithm of the number that are dead.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle, islice

from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.wakes import Cause
from roosterd.core.matching.fit import CPUS, CUSTOM
from roosterd.core.planner import class_results
from roosterd.core.planner.demand import Placement
from roosterd.core.planner.plan import Assignment, Hedging, MachineInput, PlannerInput
from roosterd.core.planner.sleepers.sleeper_groups import Sleeper
from roosterd.core.planner.supply import Supply


def hedges(
    given: PlannerInput, supply: Supply, awaited: Mapping[str, Sequence[Placement]]
) -> list[Assignment]:
    """`awaited` has the jobs that count on each machine that is waking, or about to."""
    machines = given.machine_inputs
    if not (count := _how_many(given.hedging, [machines[name] for name in awaited])):
        return []
    count -= sum(
        bool(machines[name].jobs) and name not in awaited for name in supply.machines[Reason.WAKING]
    )
    riskiest_first = sorted(awaited, key=lambda name: -machines[name].risk)
    wakes = []
    for name in islice(cycle(riskiest_first), max(0, count)):
        if found := _best_for(awaited[name][0], supply):
            sleeper, placement = found
            sleeper.chosen = True
            wakes.append(Assignment(sleeper.name, Cause.HEDGE, class_results.shares([placement])))
    return wakes


def _how_many(record: Hedging, awaited: Sequence[MachineInput]) -> int:
    after_failures = math.ceil(
        len(awaited) * record.failed_in_a_row / (record.succeeded_beside + 1)
    )
    odds = (record.odds_if_woken_lately if m.woken_lately else record.odds_if_not for m in awaited)
    wanted = max(
        min(record.failed_in_a_row, after_failures),
        min(record.failed_lately, math.floor(sum(odds) + 0.5)),
        math.ceil(len(awaited) * record.least_share),
    )
    return min(wanted, record.most)


def _best_for(first: Placement, supply: Supply) -> tuple[Sleeper, Placement] | None:
    """Returns the best sleeper that takes the most of these jobs, and of those the smallest."""
    demand, options = first.demand, []
    for group in (group for group in supply.groups if group.may_take(demand)):
        if sleeper := next(group.accepting(demand), None):
            capacity = next(filter(demand.fits_in, sleeper.capacities), sleeper.capacities[0])
            fit = demand.fits.get(capacity.slot_class)
            if jobs := capacity.copy().take(fit, first.jobs) if fit else 0:
                size = any(capacity.free[CUSTOM:]), capacity.free[CPUS]
                order = sleeper.rank.tier(), -jobs, size, sleeper.rank
                options.append((order, sleeper, Placement(capacity, demand, jobs)))
    return min(options, key=lambda option: option[0])[1:] if options else None
