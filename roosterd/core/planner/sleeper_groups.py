"""Sleepers, heaped so that packing weighs a few models and not every machine."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from roosterd.core.planner.capacity import CUSTOM, SlotCapacity, how_many
from roosterd.core.planner.demand import Demand

Standing = tuple[int, bool, float]  # misses, not bound to wake anyway, rank negated
Wear = tuple[bool, int, str]  # not queued already, boots, name


class Sleeper:
    __slots__ = ("chosen", "group", "name", "rooms", "standing", "wear")

    def __init__(
        self, name: str, rooms: list[SlotCapacity], group: str, standing: Standing, wear: Wear
    ) -> None:
        self.name, self.rooms, self.group = name, rooms, group
        self.standing = standing  # never traded for a better packing
        self.wear = wear  # settles what packing leaves open
        self.chosen = False

    def accepts(self, demand: Demand) -> bool:
        return any(map(demand.fits_in, self.rooms))


class SleeperGroup:
    """Sleepers with the same slots, up to free disk and a few percent of memory; best first."""

    def __init__(self, sleepers: list[Sleeper]) -> None:
        self.sleepers = sorted(sleepers, key=lambda each: (each.standing, each.wear))
        self.passed = 0  # so many at the top are chosen
        self.kinds = {room.kind for room in sleepers[0].rooms}
        rooms = (room.free for sleeper in sleepers for room in sleeper.rooms)
        self.most = [max(column) for column in zip(*rooms, strict=True)]

    def may_take(self, demand: Demand) -> bool:
        fits = demand.fits
        return any(kind in fits and how_many(fits[kind].needs, self.most, 1) for kind in self.kinds)

    def offers(self, demand: Demand) -> Iterator[Sleeper]:
        sleepers = self.sleepers
        while self.passed < len(sleepers) and sleepers[self.passed].chosen:
            self.passed += 1
        rest = map(sleepers.__getitem__, range(self.passed, len(sleepers)))
        return (each for each in rest if not each.chosen and each.accepts(demand))


def group_sleepers(sleepers: Iterable[Sleeper]) -> list[SleeperGroup]:
    alike = defaultdict(list)
    for sleeper in sleepers:
        shape = [(r.kind, r.free[0], _roughly(r.free[1]), *r.free[CUSTOM:]) for r in sleeper.rooms]
        alike[sleeper.group, *shape].append(sleeper)
    return [SleeperGroup(pile) for pile in alike.values()]


def _roughly(amount: int) -> int:
    dropped = max(0, amount.bit_length() - 6)
    return amount >> dropped << dropped
