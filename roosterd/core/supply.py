"""Sorts the pool's machines by what they can do for idle jobs."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from roosterd.core.demand import Demand
from roosterd.core.eligibility import Eligibility
from roosterd.core.filling import Shelf
from roosterd.core.matcher import Matcher
from roosterd.core.piles import Pile, Sleeper, piles_of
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
        self.kinds = matcher.kinds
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

    def shelf(self, offers: Reason, undecided: Collection[str] = ()) -> Shelf:
        """Without the machines that were woken for classes which this plan cannot judge."""
        return Shelf(
            room
            for name in self.names[offers]
            if not any(share.job_class in undecided for share in self._standings[name].jobs)
            for room in self._rooms(name)
        )

    def _sleepers(self, offers: Reason) -> Iterator[Sleeper]:
        for name in self.names[offers]:
            own = self._standings[name]
            rank = self._eligibility.rank(self._snapshot.machines[name], own.queued)
            standing = (own.misses, name not in self.must_wake, -rank)
            if rooms := list(self._rooms(name)):
                yield Sleeper(name, rooms, own.group, standing, (not own.queued, own.boots, name))

    @cached_property
    def sleepers(self) -> list[Sleeper]:
        return list(self._sleepers(Reason.QUEUED))

    @cached_property
    def piles(self) -> list[Pile]:
        return piles_of(self.sleepers)

    def piles_on_offer(self) -> list[Pile]:
        """The negotiator also matches sleepers that roosterd has no way to wake."""
        return self.piles + piles_of(self._sleepers(Reason.UNWAKEABLE))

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
