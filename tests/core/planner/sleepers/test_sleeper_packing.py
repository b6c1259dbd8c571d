"""The planner's choice of machines against the fewest that a solver can prove."""

from collections import Counter
from statistics import mean

import pytest

from roosterd.core.enums.jobs import Reason
from tests.core.planner.sleepers.workloads import optimum, plan, sparing_gpus, workload


def test_the_solver_finds_a_packing_that_first_fit_misses():
    assert optimum({(10, 99, 0): 9}, {(5, 1, 0): 2, (4, 1, 0): 2, (3, 1, 0): 4}) == (3, True)


@pytest.mark.slow
def test_mixed_workloads_take_within_five_percent_of_the_fewest_machines():
    excess = []
    for seed in range(1005, 1020):
        machines, queue = workload(seed)
        result = plan(machines, queue)
        assert result.idle_jobs() == Counter({Reason.QUEUED: sum(queue.values())})
        excess.append(len(result.wakes) / optimum(*sparing_gpus(machines, queue))[0] - 1)
    assert min(excess) >= 0, "some machine was given more than it can hold"
    assert mean(excess) <= 0.05
