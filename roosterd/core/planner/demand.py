"""The idle jobs of one class that the planner has yet to place, and where it has put others."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roosterd.core.enums.jobs import Reason
from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.fit import Fit
from roosterd.core.matching.job_class import JobClass
from roosterd.core.matching.slot import Slot
from roosterd.core.matching.slot_classes import SlotClass
from roosterd.core.model.wake import JobShare
from roosterd.core.planner.negotiator_limits import Quota, QuotaUse
from roosterd.core.planner.plan import USABLE
from roosterd.core.planner.time_budget import TimeBudget


@dataclass(slots=True, eq=False)
class Demand:
    """One job class while it is planned. Jobs count in slots, so a parallel job is several."""

    job: JobClass
    left: int  # So many jobs have neither a slot nor a reason yet.
    fits: Mapping[SlotClass, Fit]
    pinned: Sequence[Slot] | None  # The jobs name their machine or slot, and can use only these.
    quotas: Sequence[QuotaUse]
    priority: float  # This is the submitter's priority, and a lower one is better.
    budget: TimeBudget
    size: float = 0.0  # Packing measures one job on the same scale as a machine.
    weight: float = 0.0  # Packing values a job at its size, or less if it is easy to fit in.
    reasons: Counter[Reason] = field(default_factory=Counter)  # These count the other jobs.
    avoids: frozenset[str] = frozenset()  # The judgement keeps the jobs from these machines.
    timed_out: bool = False  # Time ran out, so a slot that would take the jobs may be unseen.

    def wanted(self) -> int:
        """Returns how many more jobs the negotiator would start, if there were slots for them."""
        wanted = 0 if self.timed_out else self.left
        for quota, amount in self.quotas:
            wanted = min(wanted, quota.admits(amount))
        return wanted

    def count_placed(self, count: int) -> None:
        """Counts jobs as placed. A negative count takes a tentative placement back."""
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
        """Says whether one more job could start on the slot."""
        fit = self.fits.get(capacity.slot_class)
        if fit is None or self.timed_out or capacity.machine in self.avoids:
            return False
        if not fit.evaluates:
            return capacity.accepts(fit)
        return bool(self._timed(lambda: capacity.accepts(fit)))

    def place(self, capacity: SlotCapacity, most: int) -> int:
        """Puts up to `most` jobs on the slot, and returns how many it took."""
        fit = self.fits.get(capacity.slot_class)
        most = min(most, self.wanted())
        if fit is None or capacity.machine in self.avoids:
            return 0
        if fit.evaluates:
            count = self._timed(lambda: capacity.take(fit, most))
        else:
            count = capacity.take(fit, most)
        self.count_placed(count)
        return count

    def _timed(self, work: Callable[[], int]) -> int:
        """Does the work and charges its time to the jobs' user, since evaluating may be slow."""
        began = self.budget.used()
        result = work()
        if not self.budget.charge(self.job.user, self.budget.used() - began):
            self.timed_out = True
        return result

    def exhausted_quota(self) -> Quota | None:
        """Returns the first quota that admits no further job."""
        return next((quota for quota, amount in self.quotas if not quota.admits(amount)), None)

    def whole_jobs(self) -> dict[Reason, int]:
        """Returns `reasons` in jobs, not slots. A parallel job gets the reason of its last slot."""
        width = self.job.width
        jobs = {}
        slots_before = 0
        for reason in dict.fromkeys([*USABLE, *self.reasons]):
            slots_after = slots_before + self.reasons[reason]
            if completed := slots_after // width - slots_before // width:
                jobs[reason] = completed
            slots_before = slots_after
        return jobs


class Placement(NamedTuple):
    """So many jobs of one class go on one slot."""

    capacity: SlotCapacity
    demand: Demand
    jobs: int


def give_reason(placements: Iterable[Placement], reason: Reason) -> None:
    """Counts the placed jobs under this reason in their classes' results."""
    for _, demand, jobs in placements:
        demand.reasons[reason] += jobs


def shares(placements: Iterable[Placement]) -> tuple[JobShare, ...]:
    """Turns placements into the plain data that a `Plan` holds."""
    result = []
    for capacity, demand, jobs in placements:
        job = demand.job
        result.append(
            JobShare(job.key, jobs, job.schedd, job.user, job.job_ids, capacity.slot.name)
        )
    return tuple(result)


def shares_by_machine(placements: Iterable[Placement]) -> dict[str, tuple[JobShare, ...]]:
    by_machine = defaultdict(list)
    for placement in placements:
        by_machine[placement.capacity.machine].append(placement)
    return {machine: shares(own) for machine, own in by_machine.items()}
