"""Serves demand from room that exists already: on machines that are up, or on their way."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from roosterd.core.enums import Reason
from roosterd.core.model import JobShare
from roosterd.core.planner.capacity import SlotCapacity, how_many
from roosterd.core.planner.demand import Demand, Placement
from roosterd.core.planner.matcher import UNLIMITED, SlotClass


class SlotIndex:
    """Rooms by kind, with the most that any of a kind has free, to pass over whole kinds."""

    def __init__(self, rooms: Iterable[SlotCapacity]) -> None:
        self._by_slot = {room.slot: room for room in rooms}
        self._by_kind: defaultdict[SlotClass, list[SlotCapacity]] = defaultdict(list)
        for room in self._by_slot.values():
            self._by_kind[room.kind].append(room)
        self._most: dict[SlotClass, list[int]] = {}
        for kind in list(self._by_kind):
            self.tidy(kind)

    def __iter__(self) -> Iterator[SlotCapacity]:
        return iter(self._by_slot.values())

    def __len__(self) -> int:
        return len(self._by_slot)

    def tidy(self, kind: SlotClass) -> None:
        rooms = self._by_kind[kind] = [room for room in self._by_kind[kind] if not room.full]
        self._most[kind] = [max(column) for column in zip(*(r.free for r in rooms), strict=True)]

    def accepting(self, demand: Demand) -> Iterator[SlotCapacity]:
        """The rooms that would take a job of the class, each asked as it is reached."""
        if demand.pinned is not None:
            named = (self._by_slot[slot] for slot in demand.pinned if slot in self._by_slot)
            yield from filter(demand.fits_in, named)
            return
        for kind, fit in demand.fits.items():
            if (most := self._most.get(kind)) and how_many(fit.needs, most, 1):
                rooms = self._by_kind[kind]
                while rooms and rooms[-1].full:
                    rooms.pop()
                yield from filter(demand.fits_in, reversed(rooms))
                self.tidy(kind)  # nothing here could take it all: spare the next class the walk


def keep_whole_jobs(parallel: Iterable[Demand], rooms: Iterable[SlotCapacity]) -> None:
    """Half of the slots that a parallel job needs are of no use to it."""
    scratch = [room.copy() for room in rooms]
    for demand in parallel:
        width, usable = demand.job.width, [r for r in scratch if r.kind in demand.fits]
        slots = sum(room.copy().take(demand.fits[room.kind], demand.left) for room in usable)
        if 0 < slots < demand.left:
            demand.settle(Reason.TOO_WIDE, demand.left - (slots - slots % width))
        whole = demand.wanted() - demand.wanted() % width
        if whole < demand.left:
            cap, _ = min(demand.caps, key=lambda each: each[0].admits(each[1]), default=(None, 0))
            demand.settle(cap.reason if cap else Reason.NOT_EXAMINED, demand.left - whole)
        for room in usable:
            whole -= room.take(demand.fits[room.kind], whole)


def reuse_assignments(
    shelf: SlotIndex, demands: Mapping[str, Demand], woken_for: Mapping[str, Sequence[JobShare]]
) -> Iterator[Placement]:
    """Puts jobs where an earlier plan had them. Packed afresh, they might need one more machine."""
    for room in shelf:
        for share in woken_for.get(room.machine, ()):
            demand = demands.get(share.job_class)
            if demand and share.slot == room.slot.name and (n := demand.place(room, share.count)):
                yield Placement(room, demand, n)


def fill(shelf: SlotIndex, demand: Demand) -> Iterator[Placement]:
    for room in shelf.accepting(demand) if demand.wanted() else ():
        yield Placement(room, demand, demand.place(room, UNLIMITED))
        if not demand.wanted():
            return
