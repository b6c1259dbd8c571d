"""On a real pool, what one machine or one job does wrong holds up no other."""

import pytest

from tests.end_to_end.fault_helpers import events
from tests.end_to_end.helpers import (
    await_condition,
    await_cycles,
    await_logged,
    await_plans,
    await_starts,
    boots,
    machine,
    settings,
)
from tests.realpool import config

REFUSALS = pytest.mark.parametrize(
    "refusal", [config.DENIES_CLAIMS, config.REFUSES_IN_PERSON], ids=["denied", "by START"]
)
DEDICATED = """
DedicatedScheduler = "DedicatedScheduler@cm.pool.test"
STARTD_ATTRS = $(STARTD_ATTRS) DedicatedScheduler
"""
PARALLEL = "universe = parallel\nmachine_count = 2"
ROUTER = """
DAEMON_LIST = $(DAEMON_LIST) JOB_ROUTER
JOB_ROUTER_POLLING_PERIOD = 1
JOB_ROUTER_ROUTE_NAMES = Away
JOB_ROUTER_ROUTE_Away @=end
  UNIVERSE vanilla
  REQUIREMENTS WantsRouting =?= true
  SET WantsRouting false
  SET Requirements false
@end
"""


@REFUSALS
def test_a_job_for_a_machine_that_refuses_claims_does_not_hold_up_its_users_others(pool, refusal):
    [large] = pool.add_sleepers("large", cpus=4, config=refusal)
    pool.add_sleepers("n1 n2 n3")
    daemon = pool.roosterd(settings())
    pool.submit(extra="request_cpus = 4")
    for tries in (1, 2):
        await_logged(daemon, "unused", tries)
        pool.put_to_sleep(large)
        if tries == 1:
            daemon.cli("release", "--user", "alice")

    pool.submit(3)
    await_starts(pool, 3)

    assert large.name not in {start.machine for start in pool.starts()}


@REFUSALS
def test_a_job_gets_past_a_machine_that_is_up_and_refuses_its_claims(pool, refusal):
    refusing = pool.add_node("refusing", config=refusal)
    [sleeper] = pool.add_sleepers("sleeper", cpus=2)
    pool.wait_until_up(refusing)
    daemon = pool.roosterd(settings())

    pool.submit()
    await_starts(pool, 1)

    assert pool.starts()[0].machine == sleeper.name
    assert await_condition(daemon, refusing, "unhealthy")["refusal"]
    assert not events(daemon, "futile")


def test_why_gives_the_command_that_ends_a_pause(make_pool):
    pool = make_pool('START_VANILLA_UNIVERSE = JOB.Owner != "bob"')
    first, _ = pool.add_sleepers("n1 n2")
    daemon = pool.roosterd(settings())
    cluster = pool.submit(user="bob")
    await_logged(daemon, "futile")
    pool.put_to_sleep(first)
    pool.wait_until(lambda: "futile" in daemon.status()["idle_jobs"], what="its wakes are paused")

    assert "`roosterd release --user bob@pool.test`" in daemon.json("why", str(cluster))["remedy"]
    assert boots(pool) == 1
    assert daemon.json("release", "--user", "bob@pool.test")["result"] == "released"
    pool.wait_until(lambda: boots(pool) == 2, what="another machine is tried")


def test_a_plain_job_does_not_wait_for_a_machine_that_a_cap_keeps_off(pool):
    [gpu] = pool.add_sleepers("gpu", cpus=4, config="MACHINE_RESOURCE_GPUs = 1")
    [small] = pool.add_sleepers("small")
    pool.submit(extra="request_gpus = 1")
    pool.submit(user="bob")
    cap = '[rooster]\nmax_watts = 500\n[[host]]\nname = "gpu"\nwatts = 900'
    pool.roosterd(settings("watts = 100", cap))

    await_starts(pool, 1)

    assert (pool.starts()[0].machine, gpu.boots) == (small.name, [])


@pytest.mark.parametrize("seconds", [(5, 5, 5, 5), (5, 9, 5, 9)], ids=["together", "apart"])
def test_a_parallel_job_runs_on_two_of_four_like_machines(make_pool, seconds):
    """A quicker negotiator makes the schedd lose claims at random, which costs further boots."""
    pool = make_pool("NEGOTIATOR_CYCLE_DELAY = 5")
    nodes = pool.add_sleepers("n1 n2 n3 n4", config=DEDICATED)
    for node, boot in zip(nodes, seconds, strict=True):
        node.boot = boot
    daemon = pool.roosterd(settings())

    pool.submit(extra=PARALLEL)
    await_starts(pool, 1)

    first, second, *_ = events(daemon, "started")
    assert first["at"] == second["at"]


def test_the_claims_that_a_parallel_job_leaves_are_no_job_and_no_room(pool):
    kept = [pool.add_node(name, static=True, config=DEDICATED) for name in ("p1", "p2")]
    [sleeper] = pool.add_sleepers("sleeper", cpus=2)
    daemon = pool.roosterd(settings())
    pool.submit(seconds=3, extra=PARALLEL)
    pool.wait_until(lambda: not pool.jobs(), what="the parallel job has ended")
    pool.wait_until(lambda: len(pool.ads('State == "Claimed" && Activity == "Idle"')) == 2)
    await_plans(daemon, 2)

    assert [machine(daemon, node)["jobs_running"] for node in kept] == [0, 0]
    cluster = pool.submit()
    pool.wait_until(lambda: pool.jobs(f"ClusterId == {cluster} && JobStatus == 2"), 60)
    assert len(sleeper.boots) == 1


def test_jobs_that_the_job_router_has_sent_elsewhere_wake_nothing(make_pool):
    pool = make_pool(ROUTER)
    pool.add_sleepers("n1 n2")
    cluster = pool.submit(5, extra="+WantsRouting = true")
    pool.wait_until(lambda: len(pool.jobs('Managed == "External"')) == 5, what="all are routed")
    daemon = pool.roosterd(settings())

    await_plans(daemon, 2)
    await_cycles(pool, 2)

    assert boots(pool) == 0
    assert daemon.json("why", f"{cluster}.0")["reason"] == "managed_elsewhere"
