"""Takes off the short jobs that will have started elsewhere by the time a sleeper is up."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from statistics import median

from roosterd.core.classads.ad import Ad, as_number, evaluate
from roosterd.core.enums import Reason
from roosterd.core.planner.demand import Demand, Placement
from roosterd.core.planner.plan import PlannerInput
from roosterd.core.planner.run_times import RunTimes
from roosterd.core.planner.snapshot import RuntimeKey


class ShortJobs:
    def __init__(
        self, demands: Iterable[Demand], run_times: RunTimes, planner_input: PlannerInput
    ) -> None:
        self._run_times, self._planner_input = run_times, planner_input
        self.estimates = {d: seconds for d in demands if (seconds := self._estimate(d))}

    def _estimate(self, demand: Demand) -> float | None:
        job, text = demand.job, self._planner_input.planning.run_time
        declared = as_number(evaluate(text, Ad(job.ad.attrs))) if text else None
        return None if job.parallel else self._run_times.estimate(job.family, declared)

    def leave_to_drain(
        self,
        placements: Iterable[Placement],
        running: Mapping[RuntimeKey, int],
        sleepers: list[str],
    ) -> None:
        if not (self.estimates and sleepers):
            return
        machine_inputs, patience = (
            self._planner_input.machine_inputs,
            self._planner_input.planning.patience,
        )
        horizon = median(machine_inputs[name].seconds for name in sleepers) + patience
        after_placed: Counter[Demand] = Counter()  # jobs that follow those just given room
        for room, demand, jobs in placements:
            if seconds := self.estimates.get(demand):
                free_for = max(0.0, horizon - machine_inputs[room.machine].seconds)
                after_placed[demand] += jobs * int(free_for // seconds)
        counted: Counter[RuntimeKey] = Counter()  # classes of one family share its running slots
        for demand, seconds in self.estimates.items():
            job, now = demand.job, self._planner_input.now
            starts = running.get(job.family, 0) * int(horizon // seconds)
            after_running = min(demand.left, max(0, starts - counted[job.family]))
            if after_running and not self._run_times.keeps_its_promise(
                job.key, job.count, now, horizon
            ):
                continue
            counted[job.family] += after_running
            if demand.wanted():
                demand.settle(
                    Reason.DRAINING, min(demand.left, after_running + after_placed[demand])
                )
                rounds = 1 + int(patience // seconds)  # of jobs on each new slot
                demand.settle(Reason.DRAINING, demand.left - math.ceil(demand.left / rounds))
