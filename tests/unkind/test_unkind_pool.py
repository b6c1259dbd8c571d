"""One short seed of the benchmark `unkind_pool`."""

from tests.end_to_end.fault_helpers import assert_clean_log
from tests.unkind.judge import BOUND
from tests.unkind.runner import MANAGER, Run
from tests.unkind.story import story_of


def test_no_job_is_killed_and_none_waits_long_beside_a_healthy_sleeper(make_pool):
    run = Run(make_pool(MANAGER), story_of(seed=1, length=60), "roosterd")

    verdict = run.play()

    assert (verdict.killed, verdict.never_started) == ([], 0)
    assert verdict.longest_beside_a_sleeper <= BOUND
    assert len(run.spells) >= 2
    assert_clean_log(run.daemon)
