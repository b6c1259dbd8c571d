"""Groups like sleepers, so that packing compares a few models and not every machine."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.fit import CPUS, CUSTOM, MEMORY, how_many, largest_amounts
from roosterd.core.planner.demand import Demand
from roosterd.core.planner.sleepers.ranking import SleeperRank

_MEMORY_BITS = 6  # Slots are alike in memory if so many of its highest bits agree.


@dataclass(slots=True, eq=False)
class Sleeper:
    """A machine that may be woken, with what the plan has left of its slots."""

    name: str
    capacities: list[SlotCapacity]
    config_group: str  # The machine is in this group of the settings.
    rank: SleeperRank
    chosen: bool = False

    def accepts(self, demand: Demand) -> bool:
        return any(map(demand.fits_in, self.capacities))


class SleeperGroup:
    """Sleepers, best first, whose slots differ only in disk and by a few percent of memory."""

    def __init__(self, sleepers: list[Sleeper]) -> None:
        self.sleepers = sorted(sleepers, key=lambda sleeper: sleeper.rank)
        self.skip = 0  # So many sleepers at the front are known to be chosen.
        self._classes = {capacity.slot_class for capacity in sleepers[0].capacities}
        free = (capacity.free for sleeper in sleepers for capacity in sleeper.capacities)
        self.most = largest_amounts(free)

    def may_take(self, demand: Demand) -> bool:
        """Says cheaply whether the group is worth searching. `accepting` has the exact answer."""
        for slot_class in self._classes:
            fit = demand.fits.get(slot_class)
            if fit and how_many(fit.needs, self.most, 1):
                return True
        return False

    def accepting(self, demand: Demand) -> Iterator[Sleeper]:
        """Yields the sleepers that are not chosen and would take a job, best first."""
        sleepers = self.sleepers
        while self.skip < len(sleepers) and sleepers[self.skip].chosen:
            self.skip += 1
        # A slice would copy thousands of sleepers, of which callers mostly take the first.
        rest = map(sleepers.__getitem__, range(self.skip, len(sleepers)))
        return (sleeper for sleeper in rest if not sleeper.chosen and sleeper.accepts(demand))

    def best_for(self, demand: Demand) -> Sleeper | None:
        return next(self.accepting(demand), None)


def group_sleepers(sleepers: Iterable[Sleeper]) -> list[SleeperGroup]:
    """Groups the sleepers that are in one group of the settings and have like slots."""
    alike = defaultdict(list)
    for sleeper in sleepers:
        alike[sleeper.config_group, *map(_shape, sleeper.capacities)].append(sleeper)
    return [SleeperGroup(members) for members in alike.values()]


def _shape(capacity: SlotCapacity) -> tuple[object, ...]:
    free = capacity.free
    dropped_bits = max(0, free[MEMORY].bit_length() - _MEMORY_BITS)
    rough_memory = free[MEMORY] >> dropped_bits << dropped_bits
    return capacity.slot_class, free[CPUS], rough_memory, *free[CUSTOM:]
