from itertools import pairwise

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.lifecycle.wake import breaker
from tests.core.lifecycle.simulated import nodes, reasons, start, starts, until

SMALL = {"breaker_failures": 4, "breaker_probe": 100, "max_failures": 1, "tick": 10}


def behind_a_dead_switch():
    pool = nodes("n[1-6]", deaf=True)
    pool.submit(6)
    sim = start(pool, **SMALL)
    until(sim, EventKind.BREAKER_OPENED)
    return pool, sim


def test_many_failures_together_trip_it_and_the_machines_are_pardoned():
    _, sim = behind_a_dead_switch()

    assert len(sim.seen(EventKind.PARDONED)) == 3
    assert not sim.names(State.QUARANTINED)
    assert not any(machine.failures for machine in sim.pool_state.machines.values())


def test_while_open_it_tries_one_machine_at_a_time_and_blames_none():
    _, sim = behind_a_dead_switch()

    until(sim, EventKind.FAILED, 10)

    probes = starts(sim)[6:]
    assert all(100 <= later - earlier <= 110 for earlier, later in pairwise(probes))
    assert not any(machine.failures for machine in sim.pool_state.machines.values())


def test_it_recovers_unaided():
    pool, sim = behind_a_dead_switch()

    for node in pool.nodes.values():
        node.deaf = False
    sim.run_until(lambda: not pool.idle, within=200)

    assert reasons(sim, EventKind.BREAKER_CLOSED) == ["wake_succeeded"]


def test_a_few_dead_machines_never_trip_it_however_often_they_fail():
    pool = nodes("n[1-3]", dead=True)
    pool.submit(3)
    sim = start(pool, **SMALL | {"max_failures": 3})

    until(sim, EventKind.QUARANTINED, 3)

    assert not sim.seen(EventKind.BREAKER_OPENED)


def test_many_dead_machines_among_more_good_ones_do_not_trip_it():
    pool = nodes("n[1-4]", dead=True)
    pool.add("good[1-4]")
    pool.submit(8)
    sim = start(pool, **SMALL)

    until(sim, EventKind.QUARANTINED, 4)

    assert not sim.seen(EventKind.BREAKER_OPENED)


def test_it_trips_though_the_fault_began_by_hiding_the_collector():
    pool = nodes("n[1-6]", deaf=True)
    pool.submit(6)
    sim = start(pool, **SMALL)
    pool.collector.down = True
    sim.run(100)
    pool.collector.down = False

    until(sim, EventKind.BREAKER_OPENED, within=600)

    assert not sim.names(State.QUARANTINED)


def test_with_nothing_to_wake_it_closes_and_can_trip_again():
    pool, sim = behind_a_dead_switch()
    pool.remove_idle_jobs()

    assert until(sim, EventKind.BREAKER_CLOSED, within=4000).reason == "nothing_to_wake"
    pool.submit(6)
    until(sim, EventKind.BREAKER_OPENED, 2)

    assert breaker.is_open(sim.pool_state)
    assert not sim.names(State.QUARANTINED)
