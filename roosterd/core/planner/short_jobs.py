"""Sets aside the short jobs that will have started elsewhere by the time a sleeper is up."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from statistics import median

from roosterd.core.classads.ad import Ad, as_number, evaluate
from roosterd.core.enums import Reason
from roosterd.core.planner.demand import Demand, Placement
from roosterd.core.planner.job_class import RuntimeKey
from roosterd.core.planner.plan import PlannerInput
from roosterd.core.planner.run_times import RunTimes


class ShortJobs:
    def __init__(
        self, demands: Iterable[Demand], run_times: RunTimes, planner_input: PlannerInput
    ) -> None:
        self._run_times, self._input = run_times, planner_input
        self.estimates = {d: seconds for d in demands if (seconds := self._estimate(d))}

    def _estimate(self, demand: Demand) -> float | None:
        job, text = demand.job, self._input.planning.run_time
        declared = as_number(evaluate(text, Ad(job.ad.attrs))) if text else None
        return None if job.parallel else self._run_times.estimate(job.runtime_key, declared)

    def leave_to_running_machines(
        self, placed: Iterable[Placement], running: Mapping[RuntimeKey, int], sleepers: list[str]
    ) -> None:
        if not (self.estimates and sleepers):
            return
        machines, patience = self._input.machine_inputs, self._input.planning.patience
        horizon = median(machines[name].seconds for name in sleepers) + patience
        after_placed: Counter[Demand] = Counter()  # These jobs follow others that were just placed.
        for capacity, demand, jobs in placed:
            if seconds := self.estimates.get(demand):
                free_for = max(0.0, horizon - machines[capacity.machine].seconds)
                after_placed[demand] += jobs * int(free_for // seconds)
        counted: Counter[RuntimeKey] = Counter()  # Classes with one key share its running slots.
        for demand, seconds in self.estimates.items():
            job = demand.job
            starts = running.get(job.runtime_key, 0) * int(horizon // seconds)
            after_running = min(demand.left, max(0, starts - counted[job.runtime_key]))
            if after_running and not self._run_times.is_draining(job, self._input.now, horizon):
                continue
            counted[job.runtime_key] += after_running
            if demand.wanted():
                following = after_running + after_placed[demand]
                demand.set_aside(Reason.DRAINING, min(demand.left, following))
                per_slot = 1 + int(patience // seconds)  # Each new slot runs so many jobs in a row.
                demand.set_aside(Reason.DRAINING, demand.left - math.ceil(demand.left / per_slot))
