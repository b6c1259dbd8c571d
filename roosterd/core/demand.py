"""The jobs of one class that the planner has yet to find room for."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from roosterd.core.allowance import Cap
from roosterd.core.matcher import Fit, Kind
from roosterd.core.rooms import Room
from roosterd.core.snapshot import JobClass, Slot
from roosterd.core.terms import Reason


class Demand:
    __slots__ = ("caps", "fits", "job", "left", "pinned", "priority", "settled", "size")

    def __init__(
        self,
        job: JobClass,
        fits: dict[Kind, Fit],
        pinned: Sequence[Slot] | None,
        caps: Sequence[tuple[Cap, float]],
        priority: float,
    ) -> None:
        self.job, self.fits, self.pinned, self.caps = job, fits, pinned, caps
        self.priority = priority
        self.left = job.count * job.width  # in slots, like all counts here
        self.size = 0.0  # of one job, on the scale that packing gives machines
        self.settled: Counter[Reason] = Counter()

    def wanted(self) -> int:
        """How many more the negotiator would start, given room."""
        wanted = self.left
        for cap, amount in self.caps:
            wanted = min(wanted, max(0, int(cap.left // amount)))
        return wanted

    def spend(self, count: int) -> None:
        """Counts jobs as placed; a negative count takes a trial back."""
        self.left -= count
        for cap, amount in self.caps:
            cap.left -= count * amount

    def settle(self, reason: Reason, count: int) -> None:
        """Accounts for jobs that get no room in this plan."""
        if count > 0:
            self.left -= count
            self.settled[reason] += count

    def place(self, room: Room, most: int) -> int:
        fit = self.fits.get(room.kind)
        count = room.take(fit, min(most, self.wanted())) if fit else 0
        self.spend(count)
        return count

    def binding_cap(self) -> Cap | None:
        return next((cap for cap, amount in self.caps if cap.left < amount), None)


class Placement(NamedTuple):
    room: Room
    demand: Demand
    jobs: int
