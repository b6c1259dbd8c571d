"""Chooses sleepers in two steps, so that no machine's wake waits on jobs that merely share it."""

from collections.abc import Callable, Mapping, Sequence

from roosterd.core.enums.jobs import Reason
from roosterd.core.planner.awake_placement import SlotIndex
from roosterd.core.planner.demand import Demand, give_reason
from roosterd.core.planner.evidence.judgement import Allowance
from roosterd.core.planner.plan import PlannerInput
from roosterd.core.planner.sleepers.sleeper_groups import SleeperGroup
from roosterd.core.planner.sleepers.sleeper_packing import Choice, Packer


class SleeperChoice:
    def __init__(
        self,
        groups: list[SleeperGroup],
        given: PlannerInput,
        order: Sequence[Demand] | None,
        out_of_time: Callable[[], bool],
    ) -> None:
        self._groups, self._order, self._out_of_time = groups, order, out_of_time
        self._input, self._starts_left = given, dict(given.starts_left)

    def for_confirmed(self, allowances: Mapping[Demand, Allowance]) -> list[Choice]:
        """Packs the confirmed jobs alone, and then lets the others fill the gaps."""
        before = {}
        for demand, (jobs, only_on, _) in allowances.items():
            before[demand] = demand.left - jobs, demand.pinned
            demand.left = jobs
            if only_on is not None:
                allowed = set(only_on if demand.pinned is None else demand.pinned)
                demand.pinned = [slot for slot in only_on if slot in allowed]
        chosen = self._pack(list(allowances))
        for demand, (unconfirmed, pinned) in before.items():
            demand.left, demand.pinned = demand.left + unconfirmed, pinned
        if chosen and (rest := [demand for demand in allowances if demand.wanted()]):
            placements = {sleeper.name: own for sleeper, own in chosen}
            starting = (each for each, _ in chosen if not self._input.cannot_start(each.name))
            gaps = SlotIndex(capacity for sleeper in starting for capacity in sleeper.capacities)
            for placement in (each for demand in rest for each in gaps.fill(demand)):
                give_reason([placement], Reason.QUEUED)
                placements[placement.capacity.machine].append(placement)
        return chosen

    def for_the_rest(self, demands: Sequence[Demand]) -> list[Choice]:
        return self._pack(demands)

    def _pack(self, demands: Sequence[Demand]) -> list[Choice]:
        if not (wanted := [demand for demand in demands if demand.wanted()]):
            return []
        packer = Packer(self._groups, wanted, self._starts_left, self._out_of_time)
        chosen = packer.choose(self._order)
        for sleeper, placements in chosen:
            give_reason(placements, Reason.QUEUED)
            if sleeper.config_group in self._starts_left:
                self._starts_left[sleeper.config_group] -= 1
        # The wakes for the user with the best priority are started first.
        chosen.sort(key=lambda c: (min(p.demand.priority for p in c[1]), c[0].rank.tier()))
        return chosen
