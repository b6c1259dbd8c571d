import pytest

from roosterd.condor.worker.daemon_checks import spreads_over_partitionable, spreads_over_static
from roosterd.core.planner.snapshot import NegotiatorConfig
from tests.doctor.test_manager import STOCK

STOCK_POST = (
    "(RemoteOwner =?= UNDEFINED) * (ifThenElse(isUndefined(KFlops), 1000, KFlops) - SlotID)"
)


@pytest.mark.parametrize(
    ("pre", "post", "static", "partitionable"),
    [
        (STOCK, STOCK_POST, True, False),
        ("", STOCK_POST, True, True),
        ("", "", True, True),
        ("0", "Cpus", False, True),
        ("0", "-Memory", False, False),
        ("MY.Memory", "-Cpus", False, True),
        ("RackSpeed", "RackNumber", False, False),
    ],
)
def test_which_ranks_spread_jobs_over_the_machines(pre, post, static, partitionable):
    config = NegotiatorConfig(pre_job_rank=pre, post_job_rank=post)
    assert spreads_over_static(config) == static
    assert spreads_over_partitionable(config) == partitionable
