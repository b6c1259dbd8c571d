"""Groups like sleepers, so that packing compares a few models and not every machine."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.fit import CPUS, CUSTOM, MEMORY, how_many
from roosterd.core.planner.demand import Demand
from roosterd.core.planner.sleepers.ranking import SleeperRank


@dataclass(slots=True, eq=False)
class Sleeper:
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
        self.sleepers = sorted(sleepers, key=lambda each: each.rank)
        self.skip = 0  # So many sleepers at the front are known to be chosen.
        self._classes = {capacity.slot_class for capacity in sleepers[0].capacities}
        free = (capacity.free for sleeper in sleepers for capacity in sleeper.capacities)
        self.most = [max(column) for column in zip(*free, strict=True)]

    def may_take(self, demand: Demand) -> bool:
        fits = demand.fits
        return any(c in fits and how_many(fits[c].needs, self.most, 1) for c in self._classes)

    def accepting(self, demand: Demand) -> Iterator[Sleeper]:
        sleepers = self.sleepers
        while self.skip < len(sleepers) and sleepers[self.skip].chosen:
            self.skip += 1
        rest = map(sleepers.__getitem__, range(self.skip, len(sleepers)))
        return (each for each in rest if not each.chosen and each.accepts(demand))


def group_sleepers(sleepers: Iterable[Sleeper]) -> list[SleeperGroup]:
    alike = defaultdict(list)
    for sleeper in sleepers:
        alike[sleeper.config_group, *map(_shape, sleeper.capacities)].append(sleeper)
    return [SleeperGroup(each) for each in alike.values()]


def _shape(capacity: SlotCapacity) -> tuple[object, ...]:
    free = capacity.free
    dropped = max(0, free[MEMORY].bit_length() - 6)  # Only the six highest bits of memory count.
    return capacity.slot_class, free[CPUS], free[MEMORY] >> dropped << dropped, *free[CUSTOM:]
