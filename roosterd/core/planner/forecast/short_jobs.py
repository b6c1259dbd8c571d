"""Sets aside the jobs that will have started elsewhere by the time a sleeper is up."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import NamedTuple

from roosterd.core.classads.ad import Ad, as_number, evaluate
from roosterd.core.enums.jobs import Reason
from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.job_class import RuntimeKey, user_and_cores
from roosterd.core.planner import time_budget
from roosterd.core.planner.demand import Demand, Placement
from roosterd.core.planner.forecast.run_times import RunTimes
from roosterd.core.planner.plan import PlannerInput
from roosterd.core.planner.snapshot import RunningJob, Snapshot
from roosterd.core.planner.supply import Supply


class _Freed(NamedTuple):
    """Jobs are expected to end, and to give these resources back to their slot."""

    in_seconds: float
    amounts: Sequence[int]


class ShortJobs:
    def __init__(
        self,
        demands: Iterable[Demand],
        run_times: RunTimes,
        snapshot: Snapshot,
        given: PlannerInput,
    ) -> None:
        self._run_times, self._snapshot, self._input = run_times, snapshot, given
        self._demands = [demand for demand in demands if not demand.job.parallel]
        self._declared = {d.job.runtime_key: self._declared_by(d) for d in self._demands}
        estimates = ((d, self._estimate(d.job.runtime_key)) for d in self._demands)
        self.estimates = {demand: seconds for demand, seconds in estimates if seconds}

    def _declared_by(self, demand: Demand) -> float | None:
        text = self._input.planning.run_time
        return as_number(evaluate(text, Ad(demand.job.ad.attrs))) if text else None

    def _estimate(self, key: RuntimeKey) -> float | None:
        return self._run_times.estimate(key, self._declared.get(key))

    def leave_to_running_machines(
        self, supply: Supply, open_slots: Iterable[SlotCapacity], placed: Iterable[Placement]
    ) -> None:
        """`open_slots` are those of machines that are up or waking, with `placed` on them."""
        machines, patience = self._input.machine_inputs, self._input.planning.patience
        waiting = [demand for demand in self._demands if demand.wanted() and demand.fits]
        if not (waiting and (sleepers := supply.machines[Reason.QUEUED])):
            return
        horizon = median(machines[name].seconds for name in sleepers) + patience
        now, run_times = self._input.now, self._run_times
        patient = [demand for demand in waiting if run_times.may_wait(demand.job, now, horizon)]
        freed: defaultdict[SlotCapacity, list[_Freed]] = defaultdict(list)
        for capacity, each in (
            *self._after_running(supply, open_slots, horizon),
            *self._after_placed(placed),
        ):
            if each.in_seconds <= horizon:
                freed[capacity].append(each)
        for capacity, ends in sorted(freed.items(), key=lambda pair: min(pair[1]).in_seconds):
            if not (patient := [d for d in patient if d.left]):
                break
            if patient[0].budget.past(time_budget.SERVING):
                break
            self._refill(capacity.copy(), sorted(ends), patient, horizon)
        for demand in waiting:
            if demand.reasons[Reason.SHORT_JOBS]:
                run_times.note_waiting(demand.job, now)
            if demand.wanted() and (seconds := self.estimates.get(demand)):
                per_slot = 1 + int(patience // seconds)  # Each new slot runs so many jobs in a row.
                demand.set_aside(Reason.SHORT_JOBS, demand.left - math.ceil(demand.left / per_slot))

    def _after_running(
        self, supply: Supply, open_slots: Iterable[SlotCapacity], horizon: float
    ) -> Iterator[tuple[SlotCapacity, _Freed]]:
        """A slot's ad does not name its job's command, so the longest of the user's counts."""
        keys: defaultdict[tuple[str, int | None], list[RuntimeKey]] = defaultdict(list)
        for key in self._snapshot.running:
            user, cores = user_and_cores(key)
            keys[user, cores].append(key)
            keys[user, None].append(key)
        estimates = {key: self._estimate(key) for key in self._snapshot.running}
        if not any(estimates.values()):
            return
        capacities = {(each.machine, each.slot.name): each for each in open_slots}
        for job in self._snapshot.running_jobs:
            own = keys.get((job.user, job.sizes.get("cpus"))) or keys.get((job.user, None), [])
            age = max(0.0, self._input.now - job.started)
            left = (self._run_times.time_left(key, estimates[key], age) for key in own)
            if (seconds := max(left, default=math.inf)) <= horizon and (
                capacity := self._capacity(job, supply, capacities)
            ):
                amounts = [job.sizes.get(name, 0) for name in capacity.resources]
                yield capacity, _Freed(seconds, amounts)

    def _capacity(
        self, job: RunningJob, supply: Supply, known: dict[tuple[str, str], SlotCapacity]
    ) -> SlotCapacity | None:
        machine = self._input.machine_inputs.get(job.machine)
        if not machine or machine.availability is not Reason.ROOM or job.machine in supply.barred:
            return None
        slots = self._snapshot.machines.get(job.machine, ())
        busy = (slot for slot in slots if slot.name == job.slot and slot.claimed and not slot.open)
        return known.get((job.machine, job.slot)) or next(
            (supply.capacity(job.machine, slot) for slot in busy), None
        )

    def _after_placed(self, placed: Iterable[Placement]) -> Iterator[tuple[SlotCapacity, _Freed]]:
        for capacity, demand, jobs in placed:
            if seconds := self.estimates.get(demand):
                amounts = [0] * len(capacity.free)
                for need in demand.fits[capacity.slot_class].needs:
                    amounts[need.resource] = need.cost * jobs
                up_in = self._input.machine_inputs[capacity.machine].seconds
                yield capacity, _Freed(up_in + seconds, amounts)

    def _refill(
        self, capacity: SlotCapacity, ends: list[_Freed], demands: list[Demand], horizon: float
    ) -> None:
        """Each job that follows on the slot keeps it, for as many of its like as can start."""
        fitting = [(d, fit) for d in demands if (fit := d.fits.get(capacity.slot_class))]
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
