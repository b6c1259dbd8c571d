"""Several orders for one machine: holds stack, and otherwise the later order wins."""

import pytest

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import PowerOp
from roosterd.core.enums.service import MAX_HOLDS, Gate
from roosterd.core.lifecycle import commands
from roosterd.core.model.service import Hold
from roosterd.simulation.clock import EPOCH
from tests.core.lifecycle.simulated import (
    BMC_ONLY,
    POWER_DOWN,
    boots,
    declared,
    nodes,
    reasons,
    requests,
    start,
    until,
)


def drain(sim, reason, name="n1", **options):
    return sim.command(commands.drain, name, Hold(reason, "admin", sim.clock.now(), **options))


def lift(sim, reason):
    return sim.command(commands.release_hold, "n1", "admin", reason)


def held_for(sim):
    return [hold.reason for hold in sim["n1"].holds]


@pytest.mark.parametrize("up", [True, False])
@pytest.mark.parametrize("lose_database", [False, True])
def test_a_machine_takes_no_job_until_its_last_hold_is_lifted(up, lose_database):
    pool = nodes("n1", up=up)
    sim = start(pool)
    drain(sim, "bad GPU")
    drain(sim, "kernel patch")
    sim.run(20)
    [job] = pool.submit()
    sim.restart(lose_database=lose_database)
    sim.run(40)

    assert lift(sim, "kernel") == "no_such_hold"
    assert lift(sim, " Kernel  PATCH") == "still_held"
    sim.run(120)
    assert (job.started, boots(pool), len(held_for(sim))) == (None, 0, 1)

    assert lift(sim, "bad GPU") == "released"
    assert sim.run_until(lambda: job.started) <= 60


def test_a_plain_release_lifts_every_hold_by_command_and_names_each():
    pool = nodes("n1", up=True)
    sim = start(pool, calendar=declared(Hold("RMA", "configuration", EPOCH, file="site.toml")))
    for reason in ("bad GPU", "kernel patch", "bad gpu"):
        drain(sim, reason)
    assert held_for(sim) == ["RMA", "kernel patch", "bad gpu"]

    assert lift(sim, "RMA") == sim.command(commands.release, "n1") == "declared"

    assert held_for(sim) == ["RMA"]
    assert [e.detail["note"] for e in sim.seen(EventKind.RELEASED)] == ["kernel patch", "bad gpu"]


def test_the_most_holds_all_fit_in_the_nodes_note():
    pool = nodes("n1", up=True)
    sim = start(pool)
    results = [drain(sim, f"{number} {'x' * 400}") for number in range(MAX_HOLDS + 1)]
    sim.run(30)

    assert results == ["held"] * MAX_HOLDS + ["too_many_holds"]
    assert pool["n1"].hold_note.count(" | ") == MAX_HOLDS - 1


def test_a_second_hold_keeps_the_deadline_and_the_then_off_of_the_first():
    pool = nodes("n1", up=True)
    pool.submit(seconds=900)
    sim = start(pool, **POWER_DOWN)
    drain(sim, "PSU", then_off=True, evict_at=EPOCH + 100)
    drain(sim, "kernel patch")

    assert sim.run_until(lambda: not pool["n1"].power) < 200


def test_lifting_a_hold_takes_its_deadline_and_its_then_off_along():
    pool = nodes("n1", up=True)
    [job] = pool.submit(seconds=300)
    sim = start(pool, **POWER_DOWN)
    drain(sim, "PSU", then_off=True, evict_at=EPOCH + 100)
    drain(sim, "kernel patch")
    lift(sim, "PSU")
    sim.run(600)

    assert (job.finished, pool["n1"].up, pool.evictions) == (300, True, [])


def test_then_off_waits_for_a_machine_that_is_waking():
    pool = nodes("n1", gate_delay=60)
    pool.submit()
    sim = start(pool, **POWER_DOWN | {"sleep_after": 0})
    sim.run(10)

    drain(sim, "fan", then_off=True)
    until(sim, EventKind.ASLEEP)

    assert (boots(pool), pool["n1"].power, pool.running) == (1, False, 0)


def test_a_wake_after_then_off_keeps_the_machine_on():
    pool = nodes("n1")
    sim = start(pool, **POWER_DOWN)
    sim.command(commands.wake, "n1")
    sim.run(10)
    drain(sim, "fan", then_off=True)
    sim.command(commands.wake, "n1")
    sim.run(600)

    assert (pool["n1"].up, requests(pool, PowerOp.SHUTDOWN)) == (True, [])


@pytest.mark.parametrize("order", ["drain", "cancel"])
def test_a_later_order_takes_back_a_manual_wake_that_is_queued_or_under_way(order):
    pool = nodes("n[1-2]", dead=True)
    sim = start(pool, **BMC_ONLY, max_booting=1)
    for name in pool.nodes:
        sim.command(commands.wake, name)
    sim.run(20)
    assert [sim[name].state for name in pool.nodes] == [State.WAKING, State.QUEUED]

    for name in pool.nodes:
        drain(sim, "PSU", name) if order == "drain" else sim.command(commands.cancel_wake, name)
    sim.run(2)
    for node in pool.nodes.values():
        node.dead = False
    sim.restart()
    sim.run(600)

    assert (boots(pool), sim["n1"].failures) == (0, 0)


def test_a_wake_for_jobs_cannot_be_cancelled():
    pool = nodes("n1")
    pool.submit()
    sim = start(pool)

    assert sim.command(commands.cancel_wake, "n1") == "not_waking"
    assert until(sim, EventKind.UP).reason == "woken"


def test_a_hold_from_before_a_reboot_does_not_return_with_the_restored_ad():
    pool = nodes("n1", up=True)
    sim = start(pool, **POWER_DOWN | {"sleep_after": 0})
    drain(sim, "DIMMs")
    sim.run(20)
    pool.cut(pool["n1"])
    pool.power_on(pool["n1"])
    sim.run(90)
    pool.reconfigure(pool["n1"], HasNewDimms="true")
    sim.command(commands.release, "n1")
    sim.run(20)
    sim.command(commands.sleep, "n1")
    until(sim, EventKind.ASLEEP)
    sim.run(60)

    [job] = pool.submit(requirements="HasNewDimms")
    assert sim.run_until(lambda: job.started) <= 90
    assert reasons(sim, EventKind.HELD) == ["command"]


def test_a_drain_of_500_nodes_reports_no_gate_as_failing():
    pool = nodes("n[1-500]", up=True)
    pool.delays.startd = 8
    sim = start(pool)

    def drain_all(state):
        for machine in list(state.machines.values()):
            commands.drain(state, machine, Hold("kernel patch", "admin", EPOCH))

    sim.command(lambda state, _: drain_all(state))
    seconds = sim.run_until(lambda: all(sim[name].gate is Gate.CLOSED for name in pool.nodes))

    assert seconds > 120  # The last orders wait far longer than a gate may take.
    assert not sim.seen(EventKind.GATE_FAILED)


def test_a_gate_that_takes_the_order_and_stays_open_is_reported():
    pool = nodes("n1", up=True)
    sim = start(pool)
    pool.collector.hear = lambda *_: None

    drain(sim, "fan")

    assert until(sim, EventKind.GATE_FAILED, within=60).reason == "not_closing"


@pytest.mark.parametrize("away", [60, 800, 1000])
def test_a_hold_that_a_node_saved_as_it_crashed_does_not_return_after_release(away):
    pool = nodes("n1", up=True)
    sim = start(pool)
    pool["n1"].link = "loses_requests"
    sim.command(commands.drain, "n1", Hold("patches", "admin"))
    sim.run(5)
    pool.cut(pool["n1"])
    pool["n1"].hold_note, pool["n1"].link = "admin: patches", "ok"
    sim.command(commands.release, "n1")
    sim.run(away)
    pool.power_on(pool["n1"])
    [job] = pool.submit()

    sim.run_until(lambda: job.started)

    assert sim["n1"].holds == ()
