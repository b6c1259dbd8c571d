"""Dead machines cost few timeouts wherever they are, and checks find them before jobs do."""

import itertools
import math
import random

import pytest

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import CommandResult
from roosterd.core.enums.wakes import Cause
from roosterd.core.lifecycle import commands
from roosterd.core.model.machine import Nic
from roosterd.core.model.service import Hold
from tests.core.lifecycle.simulated import (
    POWER_DOWN,
    boots,
    nodes,
    only,
    reasons,
    start,
    starts,
    until,
)

TIMEOUT, BOOT, SLACK = 120, 30, 20


def with_dead(count, dead):
    pool = nodes(f"n[001-{count:03}]")
    for number, node in enumerate(pool.nodes.values()):
        node.dead = number in dead
    return pool


def wait_of(jobs, sim):
    return sim.run_until(lambda: all(job.started for job in jobs), within=7200)


@pytest.mark.slow
def test_wherever_five_of_eight_are_dead_a_job_waits_two_timeouts_at_most():
    for dead in itertools.combinations(range(8), 5):
        pool = with_dead(8, dead)
        jobs = pool.submit()
        assert wait_of(jobs, start(pool)) <= 2 * TIMEOUT + BOOT + SLACK, dead


@pytest.mark.slow
@pytest.mark.parametrize("names", sorted(set(itertools.permutations("sssLLL"))), ids="".join)
def test_after_a_failure_other_hardware_is_tried(names):
    pool = nodes("tiny", cpus=1)
    for number, size in enumerate(names):
        pool.add(f"n{number}", cpus=4 if size == "s" else 8, dead=size == "s", boot=BOOT)
    jobs = pool.submit(3, cpus=4)
    assert wait_of(jobs, start(pool)) <= TIMEOUT + BOOT + SLACK
    assert boots(pool) <= 3


@pytest.mark.slow
@pytest.mark.parametrize("dead", [1, 3, 7, 15, 31, 50])
@pytest.mark.parametrize("count", [1, 4])
def test_the_wait_grows_with_the_logarithm_of_the_number_dead(dead, count):
    pool = with_dead(120, range(dead))
    jobs = pool.submit(count)
    waves = math.ceil(math.log2(dead / count + 1))
    assert wait_of(jobs, start(pool, breaker_failures=0)) <= waves * (TIMEOUT + 5) + BOOT + SLACK
    assert boots(pool) <= count + dead + 1


@pytest.mark.parametrize("trait", ["group", "subnet"])
def test_machines_unlike_the_one_that_failed_come_first(trait):
    pool = with_dead(9, range(8))
    own = {"n009": {"group": "other"}} if trait == "group" else {}
    if trait == "subnet":
        pool["n009"].nic = Nic(pool["n009"].nic.mac, "127.1.255.255")
        pool.collector.hear(pool["n009"], offline=True)
    jobs = pool.submit()
    assert wait_of(jobs, start(pool, own=own, max_hedge=0)) <= TIMEOUT + BOOT + SLACK


def test_after_a_failure_a_machine_that_has_lately_woken_comes_first():
    pool = with_dead(9, range(8))
    pool["n009"].hibernate_after = 30
    sim = start(pool, max_hedge=0)
    sim.command(commands.wake, "n009")
    until(sim, EventKind.ASLEEP)
    assert wait_of(pool.submit(), sim) <= TIMEOUT + BOOT + 2 * SLACK


def test_nothing_is_hedged_while_nothing_has_failed_unless_a_setting_says_so():
    for hedge, woken in ((0, 4), (0.1, 5), (0.5, 6)):
        pool = nodes("n[1-9]")
        wait_of(pool.submit(4), start(pool, hedge=hedge))
        assert boots(pool) == woken


def test_where_wakes_have_lately_failed_often_the_first_wake_is_hedged():
    pool = with_dead(30, random.Random(1).sample(range(30), 18))
    sim = start(pool, backoff=86400)
    for name in list(pool.nodes)[:10]:
        sim.command(commands.wake, name)
    sim.run(3600)
    pool.submit(1, requirements=only(*list(pool.nodes)[10:]))
    until(sim, EventKind.STARTED, 12, within=60)
    assert reasons(sim, EventKind.STARTED)[10:12] == [Cause.DEMAND, Cause.HEDGE]


def test_hedges_keep_to_the_stagger_limits_and_the_breaker():
    pool = with_dead(60, range(60))
    pool.submit()
    sim = start(pool, max_unhibernate=3, interval=100, breaker_failures=8, breaker_probe=600)
    opened = until(sim, EventKind.BREAKER_OPENED).at - sim.clock.start
    sim.run(3000)
    times = starts(sim)
    assert all(later - earlier >= 100 for earlier, later in zip(times, times[3:], strict=False))
    assert 3 <= sum(at > opened for at in times) <= 6


def test_a_machine_that_never_booted_is_overdue_by_the_boot_time_of_its_like():
    pool = with_dead(3, [1])
    sim = start(pool, timeout=900)
    wait_of(pool.submit(), sim)
    assert wait_of(pool.submit(), sim) < 200
    assert sim.seen(EventKind.OVERDUE, "n002")[0].detail["usual"] == pytest.approx(BOOT, abs=6)


@pytest.mark.parametrize("by_itself", [False, True])
def test_checks_find_a_dead_machine_a_few_at_a_time_and_let_the_others_sleep(by_itself):
    pool = nodes("n[1-8]", hibernate_after=60 * by_itself)
    pool["n2"].dead = True
    rules = {} if by_itself else POWER_DOWN | {"sleep_after": 0}
    sim = start(pool, check_after=5000, max_checks=2, **rules)
    sim.command(commands.drain, "n8", Hold("repair", "admin"))
    sim.run(4900)
    assert not starts(sim)
    most = 0
    for _ in range(200):
        sim.run(10)
        most = max(most, len(sim.names(State.WAKING)))

    assert (most, boots(pool), sim.names(State.QUARANTINED)) == (2, 6, ["n2"])
    assert not any(node.power for node in pool.nodes.values())


def test_checks_do_not_take_every_start_that_the_rate_allows_from_a_job():
    pool = nodes("n[1-30],wanted")
    limits = {"max_unhibernate": 1, "interval": 35, "negotiation_interval": 60, "tick": 5}
    sim = start(pool, check_after=100, max_checks=5, **limits)
    sim.run(300)
    [job] = pool.submit(requirements=only("wanted"))
    sim.run_until(lambda: sim["wanted"].state is State.QUEUED)
    before = len(starts(sim))
    sim.run_until(lambda: job.started is not None)
    assert sim.seen(EventKind.STARTED)[before].machine == "wanted"


def test_a_check_by_command_spares_a_held_machine_and_leaves_one_up_that_a_job_needs():
    pool = nodes("n[1-3]")
    sim = start(pool, **POWER_DOWN | {"sleep_after": 0})
    sim.command(commands.drain, "n3", Hold("repair", "admin"))
    results = [sim.command(commands.check, name) for name in pool.nodes]
    assert results == [CommandResult.QUEUED] * 2 + [CommandResult.HELD_UNCHECKED]
    [job] = pool.submit(requirements=only("n2"))
    sim.run(300)
    assert (job.machine, sim.names(State.UP), boots(pool)) == ("n2", ["n2"], 2)
