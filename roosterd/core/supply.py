"""Sorts the pool's machines by what they can do for idle jobs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from roosterd.core.demand import Demand
from roosterd.core.eligibility import Eligibility
from roosterd.core.filling import Shelf
from roosterd.core.matcher import Matcher
from roosterd.core.packing import Pile, Sleeper, piles_of
from roosterd.core.plan import Situation
from roosterd.core.rooms import Room
from roosterd.core.snapshot import Slot, Snapshot
from roosterd.core.terms import Reason

# When several sorts of machine would fit a job, the one that an administrator can act on is named.
_OBSTACLES = (
    Reason.BACKOFF,
    Reason.QUARANTINED,
    Reason.HELD,
    Reason.UNWAKEABLE,
    Reason.EXCLUDED,
    Reason.MISSING,
    Reason.BUSY,
)


class Supply:
    def __init__(self, snapshot: Snapshot, situation: Situation, matcher: Matcher) -> None:
        self._snapshot, self._standings, self._matcher = snapshot, situation.standings, matcher
        self._eligibility = Eligibility(situation.planning, matcher.probes)
        self.kinds = {s: matcher.kind(s) for slots in snapshot.machines.values() for s in slots}
        self.names: defaultdict[Reason, list[str]] = defaultdict(list)
        self.excluded: set[str] = set()
        self.must_wake: set[str] = set()
        for name, slots in snapshot.machines.items():
            if slots and (standing := self._standings.get(name)):
                self.names[self._sort(name, slots, standing.offers)].append(name)

    def _sort(self, name: str, slots: Sequence[Slot], offers: Reason) -> Reason:
        answers = {self._eligibility.may_and_must(slot) for slot in slots if not slot.dynamic}
        if (True, True) in answers:
            self.must_wake.add(name)
        elif (True, False) not in answers:
            self.excluded.add(name)
            if offers is Reason.QUEUED:
                return Reason.EXCLUDED
        if offers is Reason.ROOM and slots[0].offline:
            return Reason.WAKING  # it has come up since the snapshot was taken
        return offers

    def _rooms(self, name: str, empty: bool = False) -> Iterator[Room]:
        for slot in self._snapshot.machines[name]:
            if not slot.dynamic if empty else slot.open:
                yield Room(name, slot, self.kinds[slot], self._matcher.resources, empty)

    def shelf(self, offers: Reason) -> Shelf:
        return Shelf(room for name in self.names[offers] for room in self._rooms(name))

    @cached_property
    def sleepers(self) -> list[Sleeper]:
        sleepers = []
        for name in self.names[Reason.QUEUED]:
            standing = self._standings[name]
            rank = self._eligibility.rank(self._snapshot.machines[name])
            wear = (not standing.queued, standing.boots, name)
            if rooms := list(self._rooms(name)):
                sleepers.append(Sleeper(name, rooms, standing.group, standing.misses, rank, wear))
        return sleepers

    @cached_property
    def piles(self) -> list[Pile]:
        return piles_of(self.sleepers)

    @cached_property
    def _empty_machines(self) -> dict[Reason, Shelf]:
        names = {reason: self.names[reason] for reason in _OBSTACLES}
        usable = (Reason.ROOM, Reason.WAKING, Reason.QUEUED)
        names[Reason.BUSY] = [name for offers in usable for name in self.names[offers]]
        return {
            reason: Shelf(room for name in each for room in self._rooms(name, empty=True))
            for reason, each in names.items()
        }

    def obstacle(self, demand: Demand) -> Reason:
        """Why jobs that the negotiator would start have no machine."""
        shelves = self._empty_machines.items() if demand.fits else ()
        return next((why for why, shelf in shelves if any(shelf.accepting(demand))), Reason.NO_FIT)
