"""The jobs of one class that the planner has yet to find room for."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from roosterd.core.enums import Reason
from roosterd.core.planner.capacity import SlotCapacity
from roosterd.core.planner.matcher import Fit, SlotClass
from roosterd.core.planner.negotiator_limits import Quota
from roosterd.core.planner.snapshot import JobClass, Slot
from roosterd.core.planner.time_budget import Budget


class Demand:
    def __init__(
        self,
        job: JobClass,
        fits: dict[SlotClass, Fit],
        pinned: Sequence[Slot] | None,
        caps: Sequence[tuple[Quota, float]],
        priority: float,
        budget: Budget,
    ) -> None:
        self.job, self.fits, self.pinned, self.caps = job, fits, pinned, caps
        self.priority, self._budget = priority, budget
        self.left = job.count * job.width  # in slots, like all counts here
        self.size = 0.0  # of one job, on the scale that packing gives machines
        self.worth = 0.0  # its size, or less if such jobs are easy to fit in
        self.settled: Counter[Reason] = Counter()
        self.cut_short = False  # time ran out, so there may be room for it that was not seen

    def wanted(self) -> int:
        """How many more the negotiator would start, given room."""
        wanted = 0 if self.cut_short else self.left
        for cap, amount in self.caps:
            wanted = min(wanted, cap.admits(amount))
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

    def fits_in(self, room: SlotCapacity) -> bool:
        fit = self.fits.get(room.kind)
        if fit is None or self.cut_short:
            return False
        if not (fit.checks or fit.requests):
            return room.accepts(fit)
        return bool(self._on_the_clock(lambda: room.accepts(fit)))

    def place(self, room: SlotCapacity, most: int) -> int:
        fit, most = self.fits.get(room.kind), min(most, self.wanted())
        if fit is None:
            return 0
        if fit.checks or fit.requests:
            count = self._on_the_clock(lambda: room.take(fit, most))
        else:
            count = room.take(fit, most)
        self.spend(count)
        return count

    def _on_the_clock(self, work: Callable[[], int]) -> int:
        """Judging slot by slot can take any time, and that must not come out of others'."""
        began = self._budget.used()
        result = work()
        self.cut_short |= not self._budget.bill(self.job.user, self._budget.used() - began)
        return result

    def binding_cap(self) -> Quota | None:
        return next((cap for cap, amount in self.caps if not cap.admits(amount)), None)


class Placement(NamedTuple):
    room: SlotCapacity
    demand: Demand
    jobs: int
