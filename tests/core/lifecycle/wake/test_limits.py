import pytest

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.wakes import Limit
from roosterd.core.lifecycle import commands
from roosterd.core.model.service import Hold
from tests.core.lifecycle.simulated import boots, nodes, policy, start, starts, step_clock, until


def burst(**settings):
    pool = nodes("n[1-6]", boot=20)
    pool.submit(6)
    return pool, start(pool, **settings)


def test_the_interval_is_a_sliding_window():
    _, sim = burst(max_unhibernate=2, interval=60)
    assert set(sim.pool_state.waits.values()) == {Limit.MAX_UNHIBERNATE}

    until(sim, EventKind.STARTED, 6)

    assert starts(sim) == [0, 0, 60, 60, 120, 120]


def test_a_machine_that_is_up_makes_room_for_the_next_to_boot():
    pool, sim = burst(max_booting=2)
    booting = []

    sim.run_until(lambda: booting.append(len(sim.names(State.WAKING))) or not pool.idle, 150)

    assert max(booting) == 2


@pytest.mark.parametrize("limit", ["max_unhibernate", "max_booting"])
def test_a_racks_limit_holds_back_no_other_rack(limit):
    rack = {name: {"group": "rack", limit: 1} for name in ("n1", "n2", "n3")}

    _, sim = burst(own=rack)

    assert sim.names(State.WAKING) == ["n1", "n4", "n5", "n6"]
    assert set(sim.pool_state.waits.values()) == {Limit(f"group_{limit}")}


@pytest.mark.parametrize(
    ("cap", "limit"),
    [({"max_powered": 3}, Limit.MAX_POWERED), ({"max_watts": 1000}, Limit.MAX_WATTS)],
)
def test_caps_count_machines_that_are_up_and_on_their_way(cap, limit):
    pool = nodes("n[1-5]")
    pool.add("n6", up=True)
    pool.submit(6)
    sim = start(pool, watts=300, **cap)

    sim.run(120)

    assert boots(pool) == 2
    assert set(sim.pool_state.waits.values()) == {limit}


@pytest.mark.parametrize("step", [0, 3600, -3600])
def test_neither_a_restart_nor_a_clock_step_opens_a_new_window(step):
    pool, sim = burst(max_unhibernate=2, interval=60)
    sim.run(10)

    step_clock(sim, step)
    sim.restart()
    sim.run_until(lambda: boots(pool) > 2)

    assert sorted(boot.on for n in pool.nodes.values() for boot in n.boots) == [0, 0, 60, 60]


def test_a_wider_window_remembers_earlier_starts():
    pool, sim = burst(max_unhibernate=2, interval=30)
    sim.run(35)

    sim.reload(policy(pool, max_unhibernate=4, interval=200))
    until(sim, EventKind.STARTED, 6)

    assert starts(sim) == [0, 0, 30, 30, 200, 200]


def test_packets_lost_in_a_crash_count_from_when_they_really_leave():
    pool = nodes("n[1-4]")
    sim = start(pool, max_unhibernate=2, interval=60)
    pool.submit(4)
    pool.loses_requests = True
    sim.negotiate()
    sim.stop()
    pool.loses_requests = False
    sim.run(70)

    restarted = sim.clock.elapsed
    sim.restart()
    sim.run_until(lambda: boots(pool) == 4)

    minutes = [(n.boots[0].on - restarted) // 60 for n in pool.nodes.values()]
    assert sorted(minutes) == [0, 0, 1, 1]


def test_a_lost_packet_that_a_hold_kept_back_does_not_skip_the_limits_at_the_release():
    pool = nodes("n[1-2]")
    sim = start(pool, max_unhibernate=1, interval=60)
    pool.submit(2)
    pool.loses_requests = True
    sim.negotiate()
    sim.command(commands.drain, "n1", Hold("fan", "admin"))
    pool.loses_requests = False
    sim.restart()
    sim.run_until(lambda: boots(pool))

    sim.command(commands.release, "n1")
    sim.run(50)

    assert boots(pool) == 1


def test_a_negative_interval_leaves_only_manual_wakes():
    pool, sim = burst(interval=-1)
    sim.run(60)
    assert (boots(pool), set(sim.pool_state.waits.values())) == (0, {Limit.DISABLED})

    sim.command(commands.wake, "n3")
    sim.run(60)

    assert sim.names(State.UP) == ["n3"]


def test_a_pause_lasts_through_a_restart_until_resume():
    pool = nodes("n1")
    sim = start(pool)
    sim.command(commands.pause)
    [job] = pool.submit()
    sim.restart()
    sim.run(60)
    assert (boots(pool), sim.pool_state.waits) == (0, {"n1": Limit.PAUSED})

    sim.command(commands.resume)

    assert sim.run_until(lambda: job.started) <= 40
