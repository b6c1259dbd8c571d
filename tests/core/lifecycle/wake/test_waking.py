from itertools import pairwise

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import Method, PowerOp
from roosterd.core.lifecycle import commands
from tests.core.lifecycle.simulated import (
    WITH_BMC,
    boots,
    nodes,
    reasons,
    requests,
    start,
    starts,
    until,
)


def test_a_packet_that_did_nothing_gives_way_to_the_bmc_in_seconds():
    pool = nodes("n1", deaf=True)
    pool.submit()
    sim = start(pool, **WITH_BMC)

    assert until(sim, EventKind.UP).detail["method"] is Method.IPMI
    assert pool["n1"].boots[0].on <= 10
    assert reasons(sim, EventKind.ESCALATED) == ["still_off"]
    assert not sim.seen(EventKind.FAILED)
    assert not requests(pool, PowerOp.CUT)


def test_what_worked_is_tried_first_next_time_even_after_a_restart():
    pool = nodes("n1", deaf=True, hibernate_after=30)
    pool.submit(seconds=10)
    sim = start(pool, **WITH_BMC)
    until(sim, EventKind.ASLEEP)
    sim.run(60)
    sim.restart()
    pool.requests.clear()

    pool.submit()
    until(sim, EventKind.UP, 2)

    assert [sent.method for sent in requests(pool)] == [Method.IPMI]


def test_methods_that_cannot_report_power_share_the_timeout():
    pool = nodes("n1", deaf=True)
    pool.submit()
    sim = start(pool, methods=(Method.WOL, Method.COMMAND))

    until(sim, EventKind.UP)

    assert [sent.at for sent in pool.requests if sent.method is Method.COMMAND] == [60.5]


def test_the_bmc_gets_no_credit_for_a_slow_boot_that_a_packet_began():
    pool = nodes("n1", boot=100)
    pool.submit()
    sim = start(pool, **WITH_BMC)

    assert until(sim, EventKind.UP).detail["method"] is Method.WOL


def test_a_late_machine_gives_each_of_three_methods_its_turn():
    pool = nodes("n1", hibernate_after=30)
    pool.submit(seconds=10)
    sim = start(pool, methods=(Method.WOL, Method.COMMAND, Method.MQTT), timeout=900)
    until(sim, EventKind.ASLEEP)
    pool["n1"].deaf = True

    pool.submit()

    assert until(sim, EventKind.UP, 2).detail["method"] is Method.COMMAND


def test_packets_repeat_quickly_for_a_minute_and_then_slowly():
    pool = nodes("n1", dead=True)
    pool.submit()
    sim = start(pool, timeout=200)

    until(sim, EventKind.FAILED)

    assert [b.at - a.at for a, b in pairwise(pool.requests)] == [5] * 12 + [30] * 4


def test_a_packet_lost_during_a_shutdown_is_repeated():
    pool = nodes("n1", up=True, shutdown=40)
    sim = start(pool)
    pool.hibernate(pool["n1"])
    [job] = pool.submit()

    sim.run_until(lambda: job.started, within=90)

    assert pool.requests[0].at < 40
    assert not sim.seen(EventKind.FAILED)


def test_a_sites_script_is_called_once_in_each_interval():
    pool = nodes("n1", dead=True)
    pool.submit()
    sim = start(pool, methods=(Method.COMMAND,), interval=120, timeout=200)

    until(sim, EventKind.FAILED)

    assert [sent.at for sent in pool.requests] == [0.5, 120.5]


def test_an_overdue_machine_is_replaced_long_before_its_timeout():
    pool = nodes("n1", hibernate_after=30)
    pool.submit(seconds=10)
    sim = start(pool, timeout=900)
    until(sim, EventKind.ASLEEP)
    pool["n1"].dead = True
    [job] = pool.submit()
    until(sim, EventKind.STARTED, 2)
    pool.add("n2", boot=30)

    assert sim.run_until(lambda: job.started) < 130

    assert (job.machine, sim["n1"].state) == ("n2", State.WAKING)
    assert reasons(sim, EventKind.OVERDUE, "n1") == ["slower_than_usual"]


def test_a_late_arrival_is_welcome():
    pool = nodes("n1", boot=150)
    [job] = pool.submit()
    sim = start(pool, max_failures=1)

    assert until(sim, EventKind.UP).reason == "late"

    assert job.machine == "n1"
    assert (sim["n1"].state, sim["n1"].failures) == (State.UP, 0)


def test_queued_wakes_are_withdrawn_with_their_jobs():
    pool = nodes("n[1-4]")
    pool.submit(4)
    sim = start(pool, max_unhibernate=1, interval=15)

    pool.remove_idle_jobs()
    sim.run(120)

    assert boots(pool) == 1
    assert reasons(sim, EventKind.WITHDRAWN) == ["demand_gone"] * 3


def test_a_restart_sends_the_lost_packet_before_it_has_seen_the_pool():
    pool = nodes("n1")
    sim = start(pool)
    pool.loses_requests = True
    sim.command(commands.wake, "n1")
    sim.run(1)
    deadline = sim["n1"].wake.deadline
    pool.loses_requests, pool.collector.down = False, True

    sim.restart()
    sim.run(0)

    assert pool["n1"].power
    assert sim["n1"].wake.deadline == deadline
    assert len(starts(sim)) == 1
