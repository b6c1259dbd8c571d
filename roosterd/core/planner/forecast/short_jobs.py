"""Sets aside the jobs that will have started elsewhere by the time a sleeper is up."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from statistics import median
from typing import NamedTuple

from roosterd.core.classads.ad import Ad, as_number, evaluate
from roosterd.core.enums.jobs import Reason
from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.job_class import RuntimeKey
from roosterd.core.planner import time_budget
from roosterd.core.planner.demand import Demand, Placement
from roosterd.core.planner.forecast.job_ends import RunningKeys
from roosterd.core.planner.forecast.run_times import RunTimes
from roosterd.core.planner.plan import PlannerInput
from roosterd.core.planner.snapshot import RunningJob, Snapshot
from roosterd.core.planner.supply import Supply


class _Freed(NamedTuple):
    """Jobs are expected to end, and to give these resources back to their slot."""

    in_seconds: float
    amounts: Sequence[int]


class ShortJobs:
    """Works out, for one plan, which idle jobs can follow others on their slots in time."""

    def __init__(
        self,
        demands: Iterable[Demand],
        run_times: RunTimes,
        snapshot: Snapshot,
        given: PlannerInput,
    ) -> None:
        self._run_times = run_times
        self._snapshot = snapshot
        self._given = given
        self._demands = [demand for demand in demands if not demand.job.parallel]
        self._declared = {d.job.runtime_key: self._declared_by(d) for d in self._demands}
        self.estimates: dict[Demand, float] = {}  # One job of the class runs for so many seconds.
        for demand in self._demands:
            if seconds := self._estimate(demand.job.runtime_key):
                self.estimates[demand] = seconds

    def _declared_by(self, demand: Demand) -> float | None:
        """Returns the value of negotiation.run_time for the jobs."""
        text = self._given.planning.run_time
        return as_number(evaluate(text, Ad(demand.job.ad.attrs))) if text else None

    def _estimate(self, key: RuntimeKey) -> float | None:
        return self._run_times.estimate(key, self._declared.get(key))

    def leave_to_running_machines(
        self, supply: Supply, open_slots: Iterable[SlotCapacity], placed: Iterable[Placement]
    ) -> None:
        """Sets aside the jobs that get a slot within a sleeper's boot time and their patience.

        `open_slots` are those of machines that are up or waking, with `placed` on them.
        """
        waiting = [demand for demand in self._demands if demand.wanted() and demand.fits]
        sleepers = supply.machines[Reason.QUEUED]
        if not (waiting and sleepers):
            return
        now = self._given.now
        boot_time = median(self._given.machine_inputs[name].seconds for name in sleepers)
        horizon = boot_time + self._given.planning.patience
        patient = [d for d in waiting if self._run_times.may_wait(d.job, now, horizon)]

        freed: defaultdict[SlotCapacity, list[_Freed]] = defaultdict(list)
        by_running = self._freed_by_running(supply, open_slots, horizon)
        for capacity, end in chain(by_running, self._freed_by_placed(placed)):
            if end.in_seconds <= horizon:
                freed[capacity].append(end)
        for capacity in sorted(freed, key=lambda capacity: min(freed[capacity]).in_seconds):
            patient = [demand for demand in patient if demand.left]
            if not patient or patient[0].budget.past(time_budget.SERVING):
                break
            self._refill(capacity.copy(), sorted(freed[capacity]), patient, horizon)

        for demand in waiting:
            if demand.reasons[Reason.SHORT_JOBS]:
                self._run_times.note_waiting(demand.job, now)
            self._share_new_slots(demand)

    def _share_new_slots(self, demand: Demand) -> None:
        """Sets aside the jobs that can follow their like on a woken slot, within their patience."""
        if demand.wanted() and (seconds := self.estimates.get(demand)):
            in_a_row = 1 + int(self._given.planning.patience // seconds)
            slots = math.ceil(demand.left / in_a_row)
            demand.set_aside(Reason.SHORT_JOBS, demand.left - slots)

    def _freed_by_running(
        self, supply: Supply, open_slots: Iterable[SlotCapacity], horizon: float
    ) -> Iterator[tuple[SlotCapacity, _Freed]]:
        """Yields the slots whose running jobs should end within the horizon.

        A slot's ad does not name its job's command, so the longest of the user's counts.
        """
        estimates = {key: self._estimate(key) for key in self._snapshot.running}
        if not any(estimates.values()):
            return
        running_keys = RunningKeys(self._snapshot)
        open_by_name = {(each.machine, each.slot.name): each for each in open_slots}
        for job in self._snapshot.running_jobs:
            keys = running_keys.of(job)
            age = max(0.0, self._given.now - job.started)
            times_left = (self._run_times.time_left(key, estimates[key], age) for key in keys)
            seconds = max(times_left, default=math.inf)
            if seconds > horizon:
                continue
            if capacity := self._slot_of(job, supply, open_by_name):
                amounts = [job.sizes.get(name, 0) for name in capacity.resources]
                yield capacity, _Freed(seconds, amounts)

    def _slot_of(
        self, job: RunningJob, supply: Supply, open_by_name: dict[tuple[str, str], SlotCapacity]
    ) -> SlotCapacity | None:
        """Returns the slot that gets the job's resources back, if it will take further jobs."""
        machine = self._given.machine_inputs.get(job.machine)
        if not machine or machine.availability is not Reason.ROOM or job.machine in supply.barred:
            return None
        if capacity := open_by_name.get((job.machine, job.slot)):
            return capacity
        for slot in self._snapshot.machines.get(job.machine, ()):
            if slot.name == job.slot and slot.claimed and not slot.open:
                return supply.capacity(job.machine, slot)
        return None

    def _freed_by_placed(
        self, placed: Iterable[Placement]
    ) -> Iterator[tuple[SlotCapacity, _Freed]]:
        """Yields the slots on which this plan has put jobs whose run time is known."""
        for capacity, demand, jobs in placed:
            if seconds := self.estimates.get(demand):
                amounts = [0] * len(capacity.free)
                for need in demand.fits[capacity.slot_class].needs:
                    amounts[need.resource] = need.cost * jobs
                up_in = self._given.machine_inputs[capacity.machine].seconds
                yield capacity, _Freed(up_in + seconds, amounts)

    def _refill(
        self, capacity: SlotCapacity, ends: list[_Freed], demands: list[Demand], horizon: float
    ) -> None:
        """Sets aside the jobs that can follow on one slot as its jobs end.

        Each job that follows keeps its place for as many of its like as start within the horizon.
        """
        slot_class = capacity.slot_class
        fitting = [(d, d.fits[slot_class]) for d in demands if slot_class in d.fits]
        for seconds, amounts in ends:
            if capacity.slot.partitionable:
                capacity.free = [sum(pair) for pair in zip(capacity.free, amounts, strict=True)]
            capacity.taken = False
            for demand, fit in fitting:
                if demand.left and demand.fits_in(capacity):
                    in_a_row = 1 + int((horizon - seconds) // self.estimates.get(demand, math.inf))
                    side_by_side = capacity.take(fit, math.ceil(demand.left / in_a_row))
                    demand.set_aside(Reason.SHORT_JOBS, min(demand.left, side_by_side * in_a_row))
                if capacity.full:
                    break
