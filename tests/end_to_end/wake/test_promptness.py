"""Jobs wait for a boot, and for no regular cycle of roosterd or of the negotiator."""

import pytest

from tests.deploy import install_page
from tests.end_to_end.helpers import await_logged, await_starts, logged
from tests.end_to_end.test_doctor import examine
from tests.realpool import config

WAKING = install_page.scopes("A token to wake and mark")
# Within a test, only a request makes the negotiator or roosterd begin another cycle.
SLOW_NEGOTIATOR = "NEGOTIATOR_INTERVAL = 3600\nNEGOTIATOR_CYCLE_DELAY = 5\nSCHEDD_INTERVAL = 3600\n"
SLOW_PLANS = '[negotiation]\ninterval = "1h"'


def cycles(pool):
    return pool.manager.log("NegotiatorLog").count("Started Negotiation Cycle")


def start_roosterd(pool, toml, token=None):
    daemon = pool.roosterd(toml, token)
    pool.wait_until(lambda: daemon.status()["planned_at"], what="roosterd has planned")
    return daemon


@pytest.mark.parametrize(
    ("node_config", "identity"),
    [("", "roosterd-wake"), (config.DROP_IN, None)],
    ids=["with no rights on the nodes", "with the drop-in"],
)
def test_jobs_wait_for_no_plan_no_update_and_no_cycle(make_pool, node_config, identity):
    pool = make_pool(SLOW_NEGOTIATOR + config.MANAGER_DROP_IN)
    for name in ("n1", "n2"):
        pool.add_node(name, boot=10, warm_up=8, config=node_config)
    pool.wait_until_healthy()
    pool.put_to_sleep()
    daemon = start_roosterd(pool, SLOW_PLANS, identity and pool.token(identity, WAKING))
    before = cycles(pool)

    pool.submit(2)
    await_starts(pool, 2)
    # The schedd asks for one cycle. Under load, each machine may need one of its own.
    assert cycles(pool) - before <= 3
    assert not logged(daemon, "cannot_reschedule")


def test_without_the_right_a_job_starts_in_a_regular_cycle_and_doctor_says_why(make_pool):
    no_right = f"{config.MANAGER_DROP_IN}\nNEGOTIATOR.ALLOW_DAEMON = condor@*"
    pool = make_pool(SLOW_NEGOTIATOR + no_right)
    pool.add_sleepers("n1", boot=10)
    daemon = start_roosterd(pool, "", pool.token("roosterd-wake", WAKING))

    pool.submit()
    await_logged(daemon, "cannot_reschedule")
    assert "lacks DAEMON rights on the negotiator" in examine(daemon)["rights_negotiator"]
    assert pool.starts() == []
    pool.condor("condor_reschedule")
    await_starts(pool, 1)
