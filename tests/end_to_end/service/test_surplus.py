"""A negotiator that fills breadth first, and the machines that roosterd empties for all that."""

import re
import time

import pytest

from tests.end_to_end.helpers import await_cycles, await_plans, await_starts, machine, settings
from tests.end_to_end.test_doctor import examine
from tests.realpool import config

# The stock ranks fill static slots breadth first. This one does so with partitionable ones.
EMPTIEST_FIRST = "NEGOTIATOR_PRE_JOB_RANK = Cpus\n"
GROUP = (
    '[sleep]\nmin_awake = 0\n[[group]]\nname = "farm"\nhosts = "n*"\n'
    'sleep_method = "hibernate"\nsleep_after = "{}"'
)


def add_nodes(pool, count, node_config=config.DROP_IN, **options):
    node_config = f"ROOSTERD_BOOT_DELAY = 0\n{node_config}"
    nodes = [pool.add_node(f"n{n}", config=node_config, **options) for n in range(1, count + 1)]
    pool.wait_until_up()
    return nodes


def one_job_on_each(pool, nodes):
    for count, node in enumerate(nodes, 1):
        pool.submit(extra=f'requirements = Machine == "{node.name}"')
        await_starts(pool, count)


def await_surplus(daemon):
    """Returns the node whose ads show that it is closed."""
    pool = daemon.pool
    closed = "RoosterdSurplusUntil > time() && DynamicSlot =!= true"
    ads = pool.wait_until(lambda: pool.ads(closed), what="a machine is closed")
    return next(node for node in pool.nodes if node.name == ads[0]["Machine"])


@pytest.mark.parametrize("static", [True, False], ids=["static", "partitionable"])
def test_a_trickle_that_fits_one_machine_ends_on_one(make_pool, static):
    pool = make_pool(("" if static else EMPTIEST_FIRST) + config.MANAGER_DROP_IN)
    nodes = add_nodes(pool, 3, cpus=6, static=static)
    pool.submit(3, seconds=20)
    await_starts(pool, 3)
    assert len({start.machine for start in pool.starts()}) == 3
    pool.roosterd(settings(more=GROUP.format("20s")))

    def has_one_machine_left():
        pool.submit(seconds=15)
        time.sleep(5)
        return sum(node.state == "running" for node in nodes) == 1

    pool.wait_until(has_one_machine_left, 240, "two machines have been powered down")
    await_starts(pool, len(pool.job_events("submit")))
    assert pool.evictions() == []


def test_a_surplus_machine_says_so_and_reopens_before_a_sleeper_is_woken(make_pool):
    pool = make_pool(config.MANAGER_DROP_IN)
    *nodes, sleeper = add_nodes(pool, 3, cpus=3, static=True)
    pool.put_to_sleep(sleeper)
    one_job_on_each(pool, nodes)
    daemon = pool.roosterd(settings(more=GROUP.format("1h")))
    closed = await_surplus(daemon)

    entry = machine(daemon, closed)
    assert (entry["intent"]["why"], entry["holds"], entry["gate"]) == ("surplus", [], "open")
    assert "surplus" in daemon.cli("status").stdout
    assert "takes no new job unless one needs it" in daemon.cli("why", closed.name).stdout
    assert "surplus" not in examine(daemon)

    pool.submit(2)
    await_starts(pool, 4)
    assert closed.name not in {start.machine for start in pool.starts()[2:]}

    pool.submit(2)
    await_starts(pool, 6)
    assert {start.machine for start in pool.starts()[4:]} == {closed.name}
    assert (sleeper.boots, pool.evictions()) == ([], [])
    assert "no longer surplus" in daemon.cli("timeline", closed.name).stdout


def test_a_surplus_machine_reopens_by_itself_when_roosterd_has_died(pool):
    nodes = add_nodes(pool, 2, cpus=3)
    one_job_on_each(pool, nodes)
    daemon = pool.roosterd(settings(more=GROUP.format("1h")))
    closed = await_surplus(daemon)
    daemon.kill()
    lapses_at = max(ad["RoosterdSurplusUntil"] for ad in closed.slots())

    pool.submit(extra=f'requirements = Machine == "{closed.name}"')
    await_starts(pool, 3)
    assert pool.starts()[-1].time >= lapses_at
    assert pool.evictions() == []


def test_no_machine_is_closed_where_the_next_job_could_evict_one(make_pool):
    pool = make_pool("PREEMPTION_REQUIREMENTS = RemoteUserPrio > SubmitterUserPrio * 1.2")
    one_job_on_each(pool, add_nodes(pool, 2, cpus=3, static=True))
    daemon = pool.roosterd(settings(more=GROUP.format("1h")))
    await_plans(daemon, 5)
    assert pool.ads("RoosterdSurplusUntil > 0") == []
    assert "The pool preempts" in examine(daemon)["surplus"]


@pytest.mark.parametrize("static", [True, False], ids=["static", "partitionable"])
def test_without_the_drop_in_doctor_gives_the_loss_and_a_rank_that_cures_it(make_pool, static):
    pool = make_pool("" if static else EMPTIEST_FIRST)
    for name in ("n1", "n2", "n3"):
        pool.wait_until_up(pool.add_node(name, cpus=3, static=static))
        time.sleep(2)  # The rank tells machines apart by the second at which each started.
    pool.submit(3)
    await_starts(pool, 3)
    daemon = pool.roosterd(settings(more=GROUP.format("1h")), start=False)
    pool.wait_until(lambda: len(pool.ads('State == "Claimed"')) == 3)
    findings = daemon.cli("doctor", "--json", check=False).stdout
    assert "3 run jobs that would fit on 1" in findings

    pool.reconfigure(re.search(r"Set `(NEGOTIATOR_\w+_JOB_RANK = .*?)`", findings)[1])
    pool.remove_jobs()
    pool.wait_until(lambda: not pool.ads('State != "Unclaimed"'), what="the machines are empty")
    assert "surplus" not in examine(daemon)
    for count in (4, 5, 6):
        await_cycles(pool, 1)
        pool.submit()
        await_starts(pool, count)
    assert len({start.machine for start in pool.starts()[3:]}) == 1
