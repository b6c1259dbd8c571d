"""Places jobs on slots that need no wake: those of machines that are up, or on their way."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from roosterd.core.enums.jobs import Reason
from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.fit import UNLIMITED, how_many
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
        self._most: dict[SlotClass, list[int]] = {}
        for slot_class in list(self._by_class):
            self._refresh(slot_class)

    def _refresh(self, slot_class: SlotClass) -> None:
        left = self._by_class[slot_class] = [c for c in self._by_class[slot_class] if not c.full]
        self._most[slot_class] = list(map(max, zip(*(c.free for c in left), strict=True)))

    def accepting(self, demand: Demand) -> Iterator[SlotCapacity]:
        """Yields the slots that would take a job of the class. Each is tested as it is reached."""
        if demand.pinned is not None:
            named = (self.by_slot[slot] for slot in demand.pinned if slot in self.by_slot)
            yield from filter(demand.fits_in, named)
            return
        for slot_class, fit in demand.fits.items():
            if (most := self._most.get(slot_class)) and how_many(fit.needs, most, 1):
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
            fit = demand.fits[capacity.slot_class]
            missing -= capacity.copy().take(fit, missing) if missing > 1 else 1
            if not missing:
                return True
        return False

    def fill(self, demand: Demand) -> Iterator[Placement]:
        for capacity in self.accepting(demand) if demand.wanted() else ():
            yield Placement(capacity, demand, demand.place(capacity, UNLIMITED))
            if not demand.wanted():
                return

    def reuse_assignments(
        self, demands: Sequence[Demand], machines: Mapping[str, MachineInput]
    ) -> Iterator[Placement]:
        """Puts jobs where an earlier plan had them, as a fresh packing might need more machines."""
        by_key = {demand.job.key: demand for demand in demands}
        for capacity in self.by_slot.values():
            for share in machines[capacity.machine].jobs:
                demand = by_key.get(share.job_class) if share.slot == capacity.slot.name else None
                if demand and (count := demand.place(capacity, share.count)):
                    yield Placement(capacity, demand, count)


def keep_whole_jobs(parallel: Iterable[Demand], capacities: Iterable[SlotCapacity]) -> None:
    """Sets aside the parallel jobs that cannot have all their slots, since a part is of no use."""
    copies = [capacity.copy() for capacity in capacities]
    for demand in parallel:
        width, usable = demand.job.width, [c for c in copies if c.slot_class in demand.fits]
        slots = sum(c.copy().take(demand.fits[c.slot_class], demand.left) for c in usable)
        if 0 < slots < demand.left:
            demand.set_aside(Reason.TOO_WIDE, demand.left - (slots - slots % width))
        whole = demand.wanted() - demand.wanted() % width
        if whole < demand.left:
            quota, _ = min(demand.quotas, key=lambda use: use[0].admits(use[1]), default=(None, 0))
            demand.set_aside(quota.reason if quota else Reason.NOT_EXAMINED, demand.left - whole)
        for capacity in usable:
            whole -= capacity.take(demand.fits[capacity.slot_class], whole)
