"""Every sleeper keeps an ad in the collector, and nothing else gets one."""

import pytest

from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import Mark, State
from roosterd.core.enums.service import CommandResult
from roosterd.core.lifecycle import commands
from roosterd.core.model.service import Hold
from tests.core.lifecycle.simulated import nodes, start, until


def test_the_ads_that_a_collector_has_lost_come_back_with_their_marks():
    pool = nodes("n[001-600]")
    sim = start(pool)
    sim.command(commands.drain, "n007", Hold("fan", "admin"))
    sim.run(100)

    pool.restart_collector(keeps_offline_ads=False)
    assert not pool.collector.statuses()
    sim.run(60)

    statuses = pool.collector.statuses()
    assert sum(seen.offline for seen in statuses.values()) == 600
    assert [name for name, seen in statuses.items() if seen.mark is Mark.HELD] == ["n007"]


def test_a_machine_that_vanished_gets_no_ad_since_no_job_may_wake_it():
    pool = nodes("n1", up=True)
    sim = start(pool)
    pool.shut_down(pool["n1"])
    until(sim, EventKind.MISSING)
    sim.run(200)
    assert not pool.collector.statuses()


@pytest.fixture
def with_a_copy():
    pool = nodes("n1", up=True, loses_ad=True, hibernate_after=12)
    sim = start(pool, forget_after=600)
    sim.run(150)
    assert pool.collector.statuses()["n1"].offline
    return pool, sim


def test_a_copied_ad_does_not_keep_a_machine_from_being_forgotten(with_a_copy):
    pool, sim = with_a_copy
    assert until(sim, EventKind.FORGOTTEN).reason == EventReason.LONG_GONE
    sim.run(100)
    assert (pool.collector.statuses(), sim.pool_state.machines) == ({}, {})


def test_a_machine_with_a_copied_ad_can_be_forgotten_by_command(with_a_copy):
    pool, sim = with_a_copy
    assert sim.command(commands.forget, "n1") is CommandResult.FORGOTTEN
    sim.run(100)
    assert (pool.collector.statuses(), sim.pool_state.machines) == ({}, {})


def test_a_machine_that_has_been_up_since_has_an_ad_of_its_own(with_a_copy):
    pool, sim = with_a_copy
    pool.submit()
    sim.run_until(lambda: sim["n1"].state is State.UP)
    assert not sim["n1"].lost_its_ad
