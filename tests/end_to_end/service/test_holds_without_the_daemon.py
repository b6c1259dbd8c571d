"""The collector keeps a held machine from the negotiator while roosterd is down."""

import os
import random

import pytest

from tests.deploy import install_page
from tests.end_to_end.explain.preempting import on, wait_for_cycles, wait_until_running
from tests.end_to_end.helpers import await_plans, await_starts, await_state, settings
from tests.realpool.config import DROP_IN, MANAGER_DROP_IN

FAST_CYCLES = "NEGOTIATOR_INTERVAL = 1\n"
WAKING = install_page.scopes("A token to wake and mark")
DRAINING = install_page.scopes("A token that also drains and powers down")


def hold_file(pool):
    return pool.manager.disk / "spool/roosterd-held-machines"


def listed(pool):
    """Returns the machines of which the collector would keep a slot from the negotiator."""
    knob = pool.condor("condor_config_val", "ROOSTERD_SLOT_IS_HELD").stdout.strip()
    return {ad["Machine"] for ad in pool.ads(knob)}


def collector_start(pool):
    (ad,) = pool.ads(kind="collector")
    return ad["StatsLastUpdateTime"] - ad["StatsLifetime"]


def machines(pool):
    return sorted(start.machine for start in pool.starts())


def test_a_machine_held_while_asleep_takes_no_job_until_it_is_released(make_pool):
    pool = make_pool(FAST_CYCLES + MANAGER_DROP_IN)
    gated = pool.add_node("gated", boot=0, config=f"ROOSTERD_BOOT_DELAY = 0\n{DROP_IN}")
    plain, free = (pool.add_node(name, boot=0, static=True) for name in ("plain", "free"))
    unseen = pool.add_node("unseen", boot=0, on=False)
    pool.put_to_sleep([gated, plain, free])
    toml = settings(more=f'[[host]]\nname = "unseen"\nmac = "{unseen.mac}"')
    daemon = pool.roosterd(toml, pool.token("roosterd", DRAINING))
    await_state(daemon, gated, "asleep")
    daemon.cli("drain", "gated", "plain", "unseen", "--reason", "fan", "--yes", check=False)
    assert daemon.status()["hold_list_in_force"]
    daemon.kill()

    for node in pool.nodes:
        node.power_on()
    pool.wait_until_up()
    pool.wait_until(lambda: pool.ads("RoosterdGateOpen && Offline =!= true"), what="it would run")
    pool.submit(4)
    await_starts(pool, 1)
    wait_for_cycles(pool, 4)
    assert machines(pool) == [free.name]
    assert daemon.json("why", f"1.{len(pool.nodes) - 1}")["reason"] == "held"

    daemon.cli("release", "gated")
    await_starts(pool, 2)
    wait_for_cycles(pool, 2)
    assert machines(pool) == [free.name, gated.name]
    daemon.cli("release", "--all-marks")
    await_starts(pool, 4)


def test_a_held_machine_s_jobs_still_count_and_the_site_s_constraint_still_holds(make_pool):
    site = "NEGOTIATOR_SLOT_CONSTRAINT = Reserved =!= true\nLICENCE_LIMIT = 1\n"
    pool = make_pool(FAST_CYCLES + site + MANAGER_DROP_IN)
    held, other = pool.add_node("held", cpus=2), pool.add_node("other")
    reserved = pool.add_node("reserved", config="Reserved = true\nSTARTD_ATTRS = Reserved")
    pool.submit(extra=on(held, "concurrency_limits = licence"))
    wait_until_running(pool, 1)
    pool.wait_until_up()
    daemon = pool.roosterd(settings(more='[[hold]]\nhosts = "held"\nreason = "fan"'))
    pool.wait_until(lambda: listed(pool) == {held.name}, what="the collector has the list")

    reasons = {
        pool.submit(extra=on(other, "concurrency_limits = licence")): "concurrency_limit",
        pool.submit(extra=on(reserved)): "slot_constraint",
        pool.submit(extra=on(held)): "held",
    }
    wait_for_cycles(pool, 4)
    assert len(pool.starts()) == 1
    assert {job: daemon.json("why", f"{job}.0")["reason"] for job in reasons} == reasons


def test_the_list_follows_quick_orders_and_a_damaged_one_stops_no_match(make_pool):
    pool = make_pool(FAST_CYCLES + MANAGER_DROP_IN)
    nodes = [pool.add_node(name) for name in ("n1", "n2")]
    up = pool.add_node("up", cpus=3)
    pool.put_to_sleep(nodes)
    daemon = pool.roosterd(settings())
    await_state(daemon, nodes[0], "asleep")
    started = collector_start(pool)
    for order, left in (("drain n[1-2] --reason x --yes", nodes), ("release n1", nodes[1:])):
        daemon.cli(order, check=False)  # A node without the drop-in makes `drain` complain.
        assert listed(pool) == {node.name for node in left}
    await_plans(daemon, 2)
    assert [line for line in daemon.log().splitlines() if '"level": "info"' not in line] == []
    assert collector_start(pool) == started  # Otherwise roosterd would suspect a restart.
    assert len(pool.ads("Offline =?= true")) == 2
    daemon.kill()

    whole = hold_file(pool).read_bytes()
    for count, damage in enumerate((b"", whole[:-40], random.Random(1).randbytes(9999)), 1):
        hold_file(pool).write_bytes(damage)
        os.utime(hold_file(pool), (count, count))
        pool.condor("condor_reconfig", "-collector")
        pool.wait_until(lambda n=count: f"ts={n} " in pool.manager.log("CollectorLog"))
        pool.submit(extra=on(up))
        await_starts(pool, count)
    daemon.start()
    pool.wait_until(lambda: listed(pool) == {nodes[1].name}, what="the list is repaired")
    daemon.kill()
    pool.collectors[0].restart()
    assert listed(pool) == {nodes[1].name}

    pool.collectors[0].kill()
    daemon.cli("release", "n2")
    pool.collectors[0].start()
    assert (listed(pool), len(pool.ads("Offline =?= true"))) == (set(), 2)


def test_no_list_is_written_by_a_dry_run_nor_without_the_right_to_end_it(make_pool):
    pool = make_pool(MANAGER_DROP_IN, schedds=0)
    pool.add_sleepers("n1")
    hold = settings(more='[[hold]]\nhosts = "n1"\nreason = "fan"')
    for env in ({"ROOSTERD_DRY_RUN": "true"}, pool.token("roosterd", WAKING)):
        daemon = pool.roosterd(hold, env)
        await_plans(daemon, 3)
        assert daemon.status()["machines"][0]["holds"]
        assert (daemon.status()["hold_list_in_force"], hold_file(pool).exists()) == (False, False)
        daemon.stop()


@pytest.mark.parametrize("name", ["n1.pool.test", "n1"])
def test_the_command_that_a_handover_prints_lifts_the_hold(pool, name):
    node = pool.add_node("n1", config=f"NETWORK_HOSTNAME = {name}\n{DROP_IN}")
    node.name = name
    pool.wait_until_up()
    daemon = pool.roosterd(settings())
    await_state(daemon, node, "up")
    daemon.cli("drain", name, "--reason", "fan")
    daemon.stop()
    pool.submit()

    printed = daemon.cli("release", "--all-marks", check=False).stdout
    _, command = printed.split("while the machine is up: ")
    assert not pool.starts()
    pool.run(["sh", "-c", command.replace("HOST", name)])
    await_starts(pool, 1)
