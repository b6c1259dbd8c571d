import pytest

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import Mark, State
from roosterd.core.enums.service import Gate
from roosterd.core.lifecycle import commands
from roosterd.core.model.service import Hold
from roosterd.simulation.clock import EPOCH
from tests.core.lifecycle.simulated import POWER_DOWN, boots, declared, nodes, reasons, start, until

REPAIR = Hold("bad fan", "admin", EPOCH)


def busy(**settings):
    pool = nodes("n1", up=True)
    jobs = pool.submit(2, seconds=200)
    sim = start(pool, **settings)
    until(sim, EventKind.BUSY)
    return pool, sim, jobs


def test_a_drain_lets_the_job_finish_and_starts_no_other_until_release():
    pool, sim, (first, second) = busy()

    assert sim.command(commands.drain, "n1", REPAIR) == "held"
    until(sim, EventKind.EMPTIED)
    sim.run(30)
    assert (first.finished, second.started, pool.evictions) == (200, None, [])

    sim.command(commands.release, "n1")
    assert sim.run_until(lambda: second.started) <= 15


def test_only_a_deadline_evicts():
    pool, sim, _ = busy()

    sim.command(commands.drain, "n1", Hold("now", "admin", EPOCH, evict_at=EPOCH + 100))
    until(sim, EventKind.EMPTIED)

    assert [eviction.at for eviction in pool.evictions] == [100 + pool.delays.startd / 2]


def test_then_off_waits_for_the_job_and_does_not_cut_a_repair_short():
    pool, sim, (first, _) = busy(**POWER_DOWN)
    sim.command(commands.drain, "n1", Hold("fan", "admin", EPOCH, then_off=True))
    sim.run_until(lambda: sim["n1"].state is State.ASLEEP)
    assert (first.finished, pool.evictions) == (200, [])

    pool.power_on(pool["n1"])
    sim.run(300)

    assert (pool["n1"].up, pool.running) == (True, 0)


def test_a_held_sleeper_is_no_supply_and_takes_no_job_when_switched_on_by_hand():
    pool = nodes("n1", gate_delay=60)
    sim = start(pool)
    sim.command(commands.drain, "n1", REPAIR)
    pool.submit()
    sim.run(60)
    assert (boots(pool), sim.pool_state.plan.idle_jobs()) == (0, {Reason.HELD: 1})

    pool.power_on(pool["n1"])
    sim.run(150)

    assert (sim["n1"].state, pool.running) == (State.UP, 0)


def test_a_hold_calls_off_a_wake_and_the_machine_is_not_blamed():
    pool = nodes("n1", dead=True)
    pool.submit()
    sim = start(pool)

    sim.command(commands.drain, "n1", REPAIR)
    until(sim, EventKind.FAILED)

    assert (len(pool.requests), sim["n1"].failures) == (1, 0)
    assert pool["n1"].marking.mark is Mark.HELD


def test_holds_are_read_back_from_the_pool_when_the_database_is_lost():
    pool = nodes("asleep")
    pool.add("awake", up=True)
    sim = start(pool)
    for name in pool.nodes:
        sim.command(commands.drain, name, REPAIR)
    sim.run(10)
    pool.submit(2)

    sim.restart(lose_database=True)
    sim.run(60)

    assert reasons(sim, EventKind.HELD)[2:] == ["found_on_node"] * 2
    assert (boots(pool), pool.running) == (0, 0)


def test_a_declared_hold_begins_and_ends_by_itself_and_release_cannot_lift_it():
    pool = nodes("n1", up=True)
    sim = start(
        pool, calendar=declared(Hold("disks", "admin", EPOCH + 60, EPOCH + 180, "site.toml"))
    )
    sim.run(55)
    assert pool["n1"].takes_jobs

    sim.run(15)
    [job] = pool.submit()
    assert sim.command(commands.release, "n1") == "declared"
    sim.run_until(lambda: job.started)

    assert job.started == 190
    assert reasons(sim, EventKind.RELEASED) == ["hold_ended"]


def test_a_node_without_the_gate_is_reported_and_keeps_its_job():
    pool, sim, _ = busy()
    pool["n1"].gate = False
    pool.collector.hear(pool["n1"])
    sim.negotiate()

    hold = Hold("now", "admin", EPOCH, evict_at=EPOCH)
    assert sim.command(commands.drain, "n1", hold) == "held_without_gate"
    sim.run(60)

    assert reasons(sim, EventKind.GATE_FAILED) == ["not_installed"]
    assert not pool.evictions


@pytest.mark.parametrize("pause", [0, 0.25, 0.5, 0.75, 1, 2, 5, 12])
def test_a_hold_right_after_a_release_closes_the_gate_though_the_ads_never_showed_it_open(
    pause, monkeypatch
):
    pool, sim, _ = busy()
    sim.command(commands.drain, "n1", REPAIR)
    sim.run(30)
    monkeypatch.setattr(pool.collector, "hear", lambda _: None)

    sim.command(commands.release, "n1")
    sim.run(pause)
    sim.command(commands.drain, "n1", REPAIR)
    for _ in range(40):
        is_shown_closed = sim.pool_state.machines["n1"].gate is Gate.CLOSED
        assert pool["n1"].hold_note or not is_shown_closed
        sim.run(0.25)

    assert pool["n1"].hold_note == "admin: bad fan"
    assert is_shown_closed


def test_a_gate_that_someone_opened_is_closed_again():
    pool, sim, _ = busy()
    sim.command(commands.drain, "n1", REPAIR)
    sim.run(60)

    pool["n1"].hold_note = None
    pool.collector.hear(pool["n1"])
    sim.run(10)

    assert pool["n1"].hold_note == "admin: bad fan"
