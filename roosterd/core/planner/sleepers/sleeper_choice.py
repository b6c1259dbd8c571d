"""Chooses sleepers in two steps, so that no machine's wake waits on jobs that merely share it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from roosterd.core.enums.jobs import Reason
from roosterd.core.planner.awake_placement import SlotIndex
from roosterd.core.planner.demand import Demand, give_reason
from roosterd.core.planner.evidence.judgement import Allowance
from roosterd.core.planner.plan import PlannerInput
from roosterd.core.planner.sleepers.ranking import SleeperRank
from roosterd.core.planner.sleepers.sleeper_groups import SleeperGroup
from roosterd.core.planner.sleepers.sleeper_packing import Choice, Packer


class SleeperChoice:
    """Chooses the sleepers of one plan. With an `order`, the classes are packed in just that."""

    def __init__(
        self,
        groups: list[SleeperGroup],
        given: PlannerInput,
        order: Sequence[Demand] | None,
        out_of_time: Callable[[], bool],
    ) -> None:
        self._groups = groups
        self._given = given
        self._order = order
        self._out_of_time = out_of_time
        self._starts_left = dict(given.starts_left)

    def for_confirmed(self, allowances: Mapping[Demand, Allowance]) -> list[Choice]:
        """Packs the confirmed jobs alone, and then lets the others fill the gaps."""
        with _only_confirmed_jobs(allowances):
            chosen = self._pack(list(allowances))
        self._fill_gaps(chosen, [demand for demand in allowances if demand.wanted()])
        return chosen

    def for_the_rest(self, demands: Sequence[Demand]) -> list[Choice]:
        """Packs the jobs that are left on further sleepers."""
        return self._pack(demands)

    def _pack(self, demands: Sequence[Demand]) -> list[Choice]:
        wanted = [demand for demand in demands if demand.wanted()]
        if not wanted:
            return []
        packer = Packer(self._groups, wanted, self._starts_left, self._out_of_time)
        chosen = packer.choose(self._order)
        for sleeper, placements in chosen:
            give_reason(placements, Reason.QUEUED)
            if sleeper.config_group in self._starts_left:
                self._starts_left[sleeper.config_group] -= 1
        return sorted(chosen, key=_urgency)

    def _fill_gaps(self, chosen: list[Choice], demands: list[Demand]) -> None:
        """Adds jobs to those of the chosen sleepers that can be started now."""
        if not (chosen and demands):
            return
        placements_on = {sleeper.name: placements for sleeper, placements in chosen}
        starting = [sleeper for sleeper, _ in chosen if not self._given.cannot_start(sleeper.name)]
        gaps = SlotIndex(capacity for sleeper in starting for capacity in sleeper.capacities)
        for demand in demands:
            added = gaps.fill(demand)
            give_reason(added, Reason.QUEUED)
            for placement in added:
                placements_on[placement.capacity.machine].append(placement)


@contextmanager
def _only_confirmed_jobs(allowances: Mapping[Demand, Allowance]) -> Iterator[None]:
    """Narrows each class, for a while, to its confirmed jobs and to the slots allowed for them."""
    unconfirmed = {}
    pinned_before = {}
    for demand, allowance in allowances.items():
        unconfirmed[demand] = demand.left - allowance.confirmed
        pinned_before[demand] = demand.pinned
        demand.left = allowance.confirmed
        if allowance.only_on is None:
            continue
        if demand.pinned is None:
            demand.pinned = allowance.only_on
        else:
            named = set(demand.pinned)
            demand.pinned = [slot for slot in allowance.only_on if slot in named]
    yield
    for demand in allowances:
        demand.left += unconfirmed[demand]
        demand.pinned = pinned_before[demand]


def _urgency(choice: Choice) -> tuple[float, SleeperRank]:
    """Sorts the wakes for the submitter with the best priority first."""
    priority = min(placement.demand.priority for placement in choice.placements)
    return priority, choice.sleeper.rank.tier()
