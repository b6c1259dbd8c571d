"""The idle jobs of one class that the planner has yet to place."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roosterd.core.enums.jobs import Reason
from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.fit import Fit
from roosterd.core.matching.job_class import JobClass
from roosterd.core.matching.slot import Slot
from roosterd.core.matching.slot_classes import SlotClass
from roosterd.core.planner.negotiator_limits import Quota
from roosterd.core.planner.time_budget import TimeBudget


@dataclass(slots=True, eq=False)
class Demand:
    """Jobs are counted in slots here, so a parallel job counts as several."""

    job: JobClass
    left: int
    fits: Mapping[SlotClass, Fit]
    pinned: Sequence[Slot] | None  # The jobs name their machine or slot, and can use only these.
    quotas: Sequence[tuple[Quota, float]]  # Each quota comes with the amount that one job uses.
    priority: float
    budget: TimeBudget
    size: float = 0.0  # Packing measures one job on the same scale as a machine.
    weight: float = 0.0  # Packing values a job at its size, or less if it is easy to fit in.
    reasons: Counter[Reason] = field(default_factory=Counter)
    avoids: frozenset[str] = frozenset()  # The judgement keeps the jobs from these machines.
    timed_out: bool = False  # Time ran out, so a slot that would take the jobs may be unseen.

    def wanted(self) -> int:
        """Returns how many more jobs the negotiator would start, if there were slots for them."""
        wanted = 0 if self.timed_out else self.left
        for quota, amount in self.quotas:
            wanted = min(wanted, quota.admits(amount))
        return wanted

    def count_placed(self, count: int) -> None:
        """Counts jobs as placed. A negative count takes a trial placement back."""
        self.left -= count
        for quota, amount in self.quotas:
            quota.left -= count * amount
            quota.planned += count * amount

    def set_aside(self, reason: Reason, count: int) -> None:
        """Gives a reason to jobs that get no slot in this plan."""
        if count > 0:
            self.left -= count
            self.reasons[reason] += count

    def fits_in(self, capacity: SlotCapacity) -> bool:
        fit = self.fits.get(capacity.slot_class)
        if fit is None or self.timed_out or capacity.machine in self.avoids:
            return False
        if not fit.evaluates:
            return capacity.accepts(fit)
        return bool(self._timed(lambda: capacity.accepts(fit)))

    def place(self, capacity: SlotCapacity, most: int) -> int:
        fit, most = self.fits.get(capacity.slot_class), min(most, self.wanted())
        if fit is None or capacity.machine in self.avoids:
            return 0
        if fit.evaluates:
            count = self._timed(lambda: capacity.take(fit, most))
        else:
            count = capacity.take(fit, most)
        self.count_placed(count)
        return count

    def _timed(self, work: Callable[[], int]) -> int:
        """Charges the work to the jobs' user, because evaluating slot by slot can take any time."""
        began = self.budget.used()
        result = work()
        self.timed_out |= not self.budget.charge(self.job.user, self.budget.used() - began)
        return result

    def exhausted_quota(self) -> Quota | None:
        return next((quota for quota, amount in self.quotas if not quota.admits(amount)), None)


class Placement(NamedTuple):
    capacity: SlotCapacity
    demand: Demand
    jobs: int


def give_reason(placements: Iterable[Placement], reason: Reason) -> None:
    for _, demand, jobs in placements:
        demand.reasons[reason] += jobs
