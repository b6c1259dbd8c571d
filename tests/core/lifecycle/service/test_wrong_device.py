"""Orders to stop a machine that fail, arrive late, or reach another machine."""

import pytest

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import Method, PowerOp, SleepMethod
from roosterd.core.lifecycle import commands
from tests.core.lifecycle.simulated import (
    POWER_DOWN,
    nodes,
    only,
    reasons,
    requests,
    start,
    until,
)


def ordered_down(pool, **settings):
    sim = start(pool, **POWER_DOWN | settings)
    sim.run_until(lambda: requests(pool, PowerOp.SHUTDOWN))
    return sim


@pytest.mark.parametrize("method", [SleepMethod.IPMI, SleepMethod.COMMAND])
@pytest.mark.parametrize("restart", [False, True])
def test_after_an_order_that_may_have_arrived_no_job_starts(method, restart):
    pool = nodes("n1", up=True, bmc="loses_replies", stop_lag=100)
    sim = ordered_down(pool, sleep_method=method)
    [job] = pool.submit(seconds=200)
    sim.run(20)
    if restart:
        sim.restart()

    sim.run_until(lambda: job.finished)

    assert (pool.evictions, len(pool["n1"].boots)) == ([], 2)


def test_a_machine_that_goes_off_long_after_the_timeout_becomes_a_sleeper():
    pool = nodes("n1", up=True, shutdown=1000)
    sim = ordered_down(pool, sleep_timeout=60)
    until(sim, EventKind.MISSING)
    [job] = pool.submit()
    sim.restart()

    assert sim.run_until(lambda: job.started) < 1400


def test_a_machine_that_somebody_else_switched_off_is_left_off():
    pool = nodes("n1", up=True)
    sim = start(pool, **POWER_DOWN | {"sleep_after": 0})
    pool.shut_down(pool["n1"])
    pool.submit()
    sim.run(1800)

    assert (sim["n1"].state, pool.requests) == (State.MISSING, [])


def test_a_bmc_that_says_off_is_not_believed_while_the_startd_answers():
    pool = nodes("n1", up=True, bmc="says_off", stubborn=True)
    sim = ordered_down(pool, sleep_timeout=60)

    assert until(sim, EventKind.DEVICE_BARRED).reason == "says_off"
    [job] = pool.submit()

    assert sim.run_until(lambda: job.started) <= 30
    assert not sim.seen(EventKind.ASLEEP)


@pytest.mark.parametrize("method", [SleepMethod.IPMI, SleepMethod.COMMAND])
def test_a_device_that_stopped_another_machine_gets_no_order_until_it_is_trusted(method):
    pool = nodes("a,b", up=True)
    pool["a"].device_of = "b"
    pool.submit(seconds=9000, requirements=only("b"))
    sim = ordered_down(pool, sleep_method=method, sleep_timeout=60)

    barred = until(sim, EventKind.DEVICE_BARRED)
    assert (barred.machine, barred.detail["gone"]) == ("a", ["b"])
    pool.power_on(pool["b"])
    sim.restart()
    sim.command(commands.release, "a")
    sim.run(3600)
    assert len(pool.evictions) == len(requests(pool, PowerOp.SHUTDOWN)) == 1
    assert sim.command(commands.sleep, "a") == "wrong_device"

    pool["a"].device_of = ""
    assert sim.command(commands.trust_device, "a") == "trusted"
    sim.run_until(lambda: not pool["a"].power)


def test_a_power_cycle_that_hits_another_machine_is_not_repeated():
    pool = nodes("a", dead=True, device_of="b")
    pool.add("b", up=True)
    pool.submit(requirements=only("a"))
    sim = start(pool, methods=(Method.IPMI,), status_method=Method.IPMI, power_cycle=True)

    sim.run(7200)

    assert reasons(sim, EventKind.DEVICE_BARRED) == ["other_went_away"]
    assert len(requests(pool, PowerOp.CUT)) == 1


def test_a_crash_beside_a_power_down_that_works_bars_nothing():
    pool = nodes("a", up=True, stop_lag=40)
    pool.add("b", up=True)
    pool.submit(seconds=9000, requirements=only("b"))
    sim = ordered_down(pool)

    pool.shut_down(pool["b"])
    sim.run(1800)

    assert (sim["a"].state, sim["b"].state) == (State.ASLEEP, State.MISSING)
    assert not sim.seen(EventKind.DEVICE_BARRED)
