"""Room on common machines keeps small jobs off the one that wide jobs need."""

from tests.end_to_end.helpers import await_plans, await_starts, machine, settings
from tests.realpool import config


def test_after_a_small_job_has_spilled_the_next_one_finds_a_small_machine_up(make_pool):
    pool = make_pool(config.MANAGER_DROP_IN)
    large = pool.add_node("large", cpus=12, memory=4096)
    eager = config.hibernates_after(15) + config.DROP_IN
    small = pool.add_sleepers("small1 small2 small3", cpus=2, config=eager)
    pool.wait_until_up(large)
    daemon = pool.roosterd(settings())
    pool.submit()
    await_starts(pool, 1)
    await_plans(daemon, 3)
    assert not any(node.boots for node in small)  # No other job has needed the large machine.

    pool.submit(extra="request_cpus = 8")
    await_starts(pool, 2)
    (woken,) = pool.wait_until(lambda: [node for node in small if node.boots])
    pool.wait_until(lambda: machine(daemon, woken)["stays_awake"], what="it is kept awake")
    await_plans(daemon, 12)
    assert woken.state == "running"
    assert "keeps small jobs off scarce machines" in daemon.cli("why", woken.name).stdout

    pool.submit()
    await_starts(pool, 3)
    assert [start.machine for start in pool.starts()] == [large.name, large.name, woken.name]
