"""Plans agree with the real negotiator and startds on some generated cases."""

import pytest

from tests.differential.random_case import SEEDS_PER_MACHINE_SET, random_case
from tests.differential.runner import Runner


@pytest.mark.parametrize("first_seed", [0, 20])
def test_the_plan_has_just_the_jobs_that_start(make_pool, first_seed):
    runner = Runner(make_pool)
    seeds = range(first_seed, first_seed + SEEDS_PER_MACHINE_SET)

    results = {seed: runner.run(random_case(seed)) for seed in seeds}

    wrong = [f"seed {seed}:\n{r}" for seed, r in results.items() if r.comparison.disagreements]
    assert not wrong, "\n".join(wrong)
    assert sum(result.comparison.started for result in results.values()) > 0
    assert sum(result.comparison.not_started for result in results.values()) > 0
