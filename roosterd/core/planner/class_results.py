"""Turns the planner's working values into the plain data of a `Plan`."""

from collections import defaultdict
from collections.abc import Iterable

from roosterd.core.enums.jobs import Reason
from roosterd.core.model.wake import JobShare
from roosterd.core.planner.demand import Demand, Placement
from roosterd.core.planner.supply import USABLE


def whole_jobs(demand: Demand) -> dict[Reason, int]:
    """Turns slots into jobs. A parallel job gets the reason of the last slot that it needs."""
    slots, width = demand.reasons, demand.job.width
    jobs, so_far = {}, 0
    for reason in dict.fromkeys([*USABLE, *slots]):
        if count := (so_far + slots[reason]) // width - so_far // width:
            jobs[reason] = count
        so_far += slots[reason]
    return jobs


def shares_by_machine(placements: Iterable[Placement]) -> dict[str, tuple[JobShare, ...]]:
    served = defaultdict(list)
    for placement in placements:
        served[placement.capacity.machine].append(placement)
    return {name: shares(each) for name, each in served.items()}


def shares(placements: Iterable[Placement]) -> tuple[JobShare, ...]:
    return tuple(
        JobShare(d.job.key, jobs, d.job.schedd, d.job.user, d.job.job_ids, capacity.slot.name)
        for capacity, d, jobs in placements
    )
