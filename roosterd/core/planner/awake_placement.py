"""Places jobs on slots that need no wake: those of machines that are up, or on their way."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from roosterd.core.enums.jobs import Reason
from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.fit import UNLIMITED, how_many, largest_amounts
from roosterd.core.matching.slot_classes import SlotClass
from roosterd.core.planner.demand import Demand, Placement
from roosterd.core.planner.plan import MachineInput


class SlotIndex:
    """Slots by class. Knowing the most that any slot has free, it skips classes that are full."""

    def __init__(self, capacities: Iterable[SlotCapacity]) -> None:
        self.by_slot = {capacity.slot: capacity for capacity in capacities}
        self._by_class: defaultdict[SlotClass, list[SlotCapacity]] = defaultdict(list)
        for capacity in self.by_slot.values():
            self._by_class[capacity.slot_class].append(capacity)
        # These are the largest free amounts of each resource among a class's slots.
        self._most: dict[SlotClass, list[int]] = {}
        for slot_class in list(self._by_class):
            self._refresh(slot_class)

    def _refresh(self, slot_class: SlotClass) -> None:
        """Drops the class's full slots, and works out the most that the others have free."""
        with_room = [capacity for capacity in self._by_class[slot_class] if not capacity.full]
        self._by_class[slot_class] = with_room
        self._most[slot_class] = largest_amounts(capacity.free for capacity in with_room)

    def accepting(self, demand: Demand) -> Iterator[SlotCapacity]:
        """Yields the slots that would take a job of the class. Each is tested as it is reached."""
        if demand.pinned is not None:
            named = (self.by_slot[slot] for slot in demand.pinned if slot in self.by_slot)
            yield from filter(demand.fits_in, named)
            return
        for slot_class, fit in demand.fits.items():
            most = self._most.get(slot_class)
            if most and how_many(fit.needs, most, 1):
                capacities = self._by_class[slot_class]
                while capacities and capacities[-1].full:
                    capacities.pop()
                yield from filter(demand.fits_in, reversed(capacities))
                # These slots could not take all the jobs, so the next class may skip them too.
                self._refresh(slot_class)

    def has_room_for(self, demand: Demand) -> bool:
        """Says whether one job could start. A parallel job needs all its slots at once."""
        missing = demand.job.width
        for capacity in self.accepting(demand):
            if missing == 1:
                return True
            missing -= capacity.copy().take(demand.fits[capacity.slot_class], missing)
            if not missing:
                return True
        return False

    def fill(self, demand: Demand) -> list[Placement]:
        """Places as many of the jobs as are wanted and fit."""
        if not demand.wanted():
            return []
        placements = []
        for capacity in self.accepting(demand):
            jobs = demand.place(capacity, UNLIMITED)
            placements.append(Placement(capacity, demand, jobs))
            if not demand.wanted():
                break
        return placements

    def reuse_assignments(
        self, demands: Sequence[Demand], machines: Mapping[str, MachineInput]
    ) -> list[Placement]:
        """Puts jobs where an earlier plan had them, as a fresh packing might need more machines."""
        by_key = {demand.job.key: demand for demand in demands}
        placements = []
        for capacity in self.by_slot.values():
            for share in machines[capacity.machine].jobs:
                if share.slot != capacity.slot.name or share.job_class not in by_key:
                    continue
                demand = by_key[share.job_class]
                if jobs := demand.place(capacity, share.count):
                    placements.append(Placement(capacity, demand, jobs))
        return placements


def keep_whole_jobs(parallel: Iterable[Demand], capacities: Iterable[SlotCapacity]) -> None:
    """Sets aside the parallel jobs that cannot have all their slots, since a part is of no use."""
    copies = [capacity.copy() for capacity in capacities]
    for demand in parallel:
        width = demand.job.width
        usable = [(c, demand.fits[c.slot_class]) for c in copies if c.slot_class in demand.fits]
        room = sum(capacity.copy().take(fit, demand.left) for capacity, fit in usable)
        if 0 < room < demand.left:
            demand.set_aside(Reason.TOO_WIDE, demand.left - _rounded_down(room, width))
        admitted = _rounded_down(demand.wanted(), width)
        if admitted < demand.left:
            demand.set_aside(_why_not_admitted(demand), demand.left - admitted)
        # The next class must not count on the same slots.
        for capacity, fit in usable:
            admitted -= capacity.take(fit, admitted)


def _rounded_down(slots: int, width: int) -> int:
    return slots - slots % width


def _why_not_admitted(demand: Demand) -> Reason:
    """Returns the reason of the tightest quota. Without a quota, the class ran out of time."""
    if not demand.quotas:
        return Reason.NOT_EXAMINED
    tightest = min(demand.quotas, key=lambda use: use.quota.admits(use.amount))
    return tightest.quota.reason
