"""With the manager's drop-in, a job takes a free slot, then a sleeper, and only then evicts."""

import pytest

from roosterd.core.classads.ad import Ad, evaluate
from tests.deploy.install_page import CHECKOUT
from tests.end_to_end.explain.preempting import (
    BY_PRIORITY,
    on,
    set_factors,
    wait_for_cycles,
    wait_until_running,
)
from tests.end_to_end.helpers import await_starts, await_state, settings
from tests.realpool.config import DROP_IN, MANAGER_DROP_IN

USER_PRIORITY = (CHECKOUT / "config/condor/policy-user-priority.conf").read_text()
FAST_CYCLES = "NEGOTIATOR_INTERVAL = 1\n"
# This rank prefers the busy machine by more than any fixed penalty, and has no value for others.
SITE_RANK = 'NEGOTIATOR_PRE_JOB_RANK = ifThenElse(Machine == "busy.pool.test", 1e15, Speed)\n'
NO_GUARANTEE = f"MinRunTimeHours = 0\n{USER_PRIORITY}"


def fill(pool, node):
    """Has a user of bad priority run a job on each core."""
    set_factors(pool, alice=1_000_000, bob=1)
    pool.submit(node.cpus, extra=on(node))
    wait_until_running(pool, node.cpus)


def machines_of(pool, cluster):
    return [start.machine for start in pool.starts() if start.job.startswith(f"{cluster}.")]


@pytest.mark.parametrize(
    ("manager", "static", "node", "jobs"),
    [
        pytest.param(BY_PRIORITY + MANAGER_DROP_IN, True, "", 2, id="static"),
        pytest.param(SITE_RANK + BY_PRIORITY + MANAGER_DROP_IN, False, "", 1, id="site_rank"),
        pytest.param(MANAGER_DROP_IN + USER_PRIORITY, False, NO_GUARANTEE, 3, id="shipped_policy"),
        pytest.param(BY_PRIORITY + MANAGER_DROP_IN, True, DROP_IN, 2, id="boot_delay"),
    ],
)
def test_a_sleeper_wakes_and_no_job_is_evicted(make_pool, manager, static, node, jobs):
    pool = make_pool(FAST_CYCLES + manager)
    busy = pool.add_node("busy", cpus=2, static=static, config=node)
    cpus = jobs if static else 16  # HTCondor's own rank puts so large a slot below a claimed one.
    (sleeper,) = pool.add_sleepers("sleeper", cpus=cpus, static=static, boot=4, config=node)
    fill(pool, busy)
    daemon = pool.roosterd(settings())
    await_state(daemon, sleeper, "asleep")

    cluster = pool.submit(jobs, user="bob")
    await_starts(pool, busy.cpus + jobs)
    assert (machines_of(pool, cluster), pool.evictions()) == ([sleeper.name] * jobs, [])


def test_the_sites_own_rank_still_chooses_whom_to_evict(make_pool):
    # The two ranks differ only by one, and the rank after the job's has the opposite taste.
    ranks = "NEGOTIATOR_PRE_JOB_RANK = SlotID == 2\nNEGOTIATOR_POST_JOB_RANK = SlotID != 2\n"
    pool = make_pool(FAST_CYCLES + ranks + BY_PRIORITY + MANAGER_DROP_IN)
    fill(pool, pool.add_node("busy", cpus=2, static=True))
    pool.submit(user="bob")
    taken = pool.wait_until(lambda: pool.ads('RemoteUser == "bob@pool.test"'), what="bob preempts")
    assert [slot["SlotID"] for slot in taken] == [2]


def test_only_a_pool_that_preempts_by_priority_is_filled_depth_first(make_pool):
    pool = make_pool(MANAGER_DROP_IN, schedds=0)

    def is_depth_first(**knobs):
        env = {f"_CONDOR_{name}": value for name, value in knobs.items()}
        said = pool.condor("condor_config_val", "NEGOTIATOR_DEPTH_FIRST", env=env)
        return evaluate(said.stdout.strip(), Ad({})) is True

    by_group = 'RemoteGroup =?= "guests"'
    assert not is_depth_first()
    assert is_depth_first(PREEMPTION_REQUIREMENTS=by_group)
    assert not is_depth_first(
        PREEMPTION_REQUIREMENTS=by_group, NEGOTIATOR_CONSIDER_PREEMPTION="false"
    )


def test_a_free_slot_comes_first_and_an_eviction_is_the_last_resort(make_pool):
    pool = make_pool(FAST_CYCLES + MANAGER_DROP_IN + USER_PRIORITY)
    busy = pool.add_node("busy", cpus=2, config=NO_GUARANTEE)
    free = pool.add_node("free", cpus=32)
    (sleeper,) = pool.add_sleepers("sleeper")
    fill(pool, busy)
    pool.wait_until_up(free)
    first = pool.submit(user="bob")  # roosterd does not run yet, so it hides no sleeper.
    await_starts(pool, 3)
    assert (machines_of(pool, first), pool.evictions()) == ([free.name], [])

    fits_no_sleeper = pool.submit(user="bob", extra=on(busy))
    pool.wait_until(lambda: machines_of(pool, fits_no_sleeper), what="the job preempts")
    waits = pool.submit(user="bob", extra=f'requirements = TARGET.Machine != "{free.name}"')
    wait_for_cycles(pool, 4)
    assert (machines_of(pool, waits), len(pool.evictions())) == ([], 1)

    hold = '[[hold]]\nhosts = "sleeper"\nreason = "fan"'
    pool.roosterd(settings(more=hold))
    pool.wait_until(lambda: machines_of(pool, waits), what="the job preempts")
    assert (machines_of(pool, waits), sleeper.boots) == ([busy.name], [])
