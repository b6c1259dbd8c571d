"""Sorts the pool's machines by what they can do for idle jobs."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from roosterd.core.enums import Reason
from roosterd.core.planner.capacity import SlotCapacity
from roosterd.core.planner.demand import Demand
from roosterd.core.planner.matcher import Matcher
from roosterd.core.planner.placement import SlotIndex
from roosterd.core.planner.plan import PlannerInput
from roosterd.core.planner.sleeper_groups import Sleeper, SleeperGroup, group_sleepers
from roosterd.core.planner.snapshot import Slot, Snapshot
from roosterd.core.planner.unhibernate import Eligibility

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
    def __init__(self, snapshot: Snapshot, planner_input: PlannerInput, matcher: Matcher) -> None:
        self._snapshot, self._machine_inputs, self._matcher = (
            snapshot,
            planner_input.machine_inputs,
            matcher,
        )
        self._eligibility = Eligibility(planner_input.planning, matcher.probes)
        self.kinds = matcher.kinds
        self.names: defaultdict[Reason, list[str]] = defaultdict(list)
        self.excluded: set[str] = set()
        self.must_wake: set[str] = set()
        for name, slots in snapshot.machines.items():
            if slots and (standing := self._machine_inputs.get(name)):
                self.names[self._sort(name, slots, standing.availability)].append(name)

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

    def _rooms(self, name: str, empty: bool = False) -> Iterator[SlotCapacity]:
        for slot in self._snapshot.machines[name]:
            if not slot.dynamic if empty else slot.open:
                yield SlotCapacity(name, slot, self.kinds[slot], self._matcher.resources, empty)

    def shelf(self, offers: Reason, undecided: Collection[str] = ()) -> SlotIndex:
        """Without the machines that were woken for classes which this plan cannot judge."""
        return SlotIndex(
            room
            for name in self.names[offers]
            if not any(share.job_class in undecided for share in self._machine_inputs[name].jobs)
            for room in self._rooms(name)
        )

    def _sleepers(self, offers: Reason) -> Iterator[Sleeper]:
        for name in self.names[offers]:
            own = self._machine_inputs[name]
            rank = self._eligibility.rank(self._snapshot.machines[name], own.queued)
            standing = (own.unused_count, name not in self.must_wake, -rank)
            if rooms := list(self._rooms(name)):
                yield Sleeper(name, rooms, own.group, standing, (not own.queued, own.boots, name))

    @cached_property
    def sleepers(self) -> list[Sleeper]:
        return list(self._sleepers(Reason.QUEUED))

    @cached_property
    def piles(self) -> list[SleeperGroup]:
        return group_sleepers(self.sleepers)

    def piles_on_offer(self) -> list[SleeperGroup]:
        """The negotiator also matches sleepers that roosterd has no way to wake."""
        return self.piles + group_sleepers(self._sleepers(Reason.UNWAKEABLE))

    @cached_property
    def _empty_machines(self) -> dict[Reason, SlotIndex]:
        names = {reason: self.names[reason] for reason in _OBSTACLES}
        usable = (Reason.ROOM, Reason.WAKING, Reason.QUEUED)
        names[Reason.BUSY] = [name for offers in usable for name in self.names[offers]]
        return {
            reason: SlotIndex(room for name in each for room in self._rooms(name, empty=True))
            for reason, each in names.items()
        }

    def obstacle(self, demand: Demand) -> Reason:
        """Why jobs that the negotiator would start have no machine."""
        shelves = self._empty_machines.items() if demand.fits else ()
        return next((why for why, shelf in shelves if any(shelf.accepting(demand))), Reason.NO_FIT)
