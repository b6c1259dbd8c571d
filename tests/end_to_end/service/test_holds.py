"""Holds beside other holds, later orders and reboots, through the real daemon."""

import shlex

from tests.end_to_end.helpers import (
    await_cycles,
    await_plans,
    await_starts,
    await_state,
    bmc_group,
    logged,
    machine,
    settings,
)
from tests.end_to_end.service.test_maintenance import await_gate
from tests.realpool.config import DROP_IN


def test_what_a_node_was_at_its_boot_does_not_return_with_its_offline_ad(pool):
    node = pool.add_node("n1", bmc=True, boot=1, config=f"START = false\n{DROP_IN}")
    daemon = pool.roosterd(settings(more=bmc_group(node, ["ipmi"], 'sleep_method = "ipmi"')))
    await_gate(daemon, node, "open")
    daemon.cli("drain", "n1", "--reason", "kernel")
    node.reboot()
    pool.wait_until_up(node)
    await_gate(daemon, node, "closed")
    daemon.cli("release", "n1")
    await_gate(daemon, node, "open")
    node.reconfigure("START = TARGET.RequestMemory < 500 && MY.RoosterdGateOpen")
    pool.wait_until(lambda: "500" in node.slots()[0]["Start"], what="its START has changed")
    daemon.cli("sleep", "n1", timeout=120)

    pool.wait_until(lambda: pool.ads("Offline =?= true"), what="it has an offline ad")
    await_plans(daemon, 2)
    assert machine(daemon, node)["holds"] == []
    pool.submit()
    await_starts(pool, 1)
    assert not logged(daemon, "gate_failed")


def test_releasing_the_patched_fleet_leaves_the_node_with_the_bad_gpu_held(pool):
    bad, good = (pool.add_node(name, config=DROP_IN) for name in ("n1", "n2"))
    daemon = pool.roosterd(settings())
    await_gate(daemon, bad, "open")
    await_gate(daemon, good, "open")
    daemon.cli("drain", "n1", "--reason", "bad GPU")
    said = daemon.cli("drain", "n[1-2]", "--reason", "it's patch day").stdout
    assert "n1.pool.test: also held by root: bad GPU" in said
    pool.submit(2)

    printed = said.partition("To lift only this hold: ")[2].splitlines()[0]
    assert "still held by root: bad GPU" in pool.run(shlex.split(printed)).stdout
    await_starts(pool, 1)
    await_cycles(pool, 2)
    assert [start.machine for start in pool.starts()] == [good.name]
    refused = daemon.cli("release", "n1", "--reason", "good GPU", check=False)
    assert (refused.returncode, "no hold with that reason" in refused.stderr) == (1, True)

    daemon.cli("drain", "n1", "--reason", "fan")
    said = daemon.cli("release", "n1").stdout
    assert "lifted the hold of root: bad GPU" in said and "lifted the hold of root: fan" in said
    await_starts(pool, 2)


def test_the_later_order_wins(pool):
    slow, *queued = (pool.add_node(f"n{n}", bmc=True, boot=12, config=DROP_IN) for n in (1, 2, 3))
    pool.put_to_sleep()
    groups = "".join(bmc_group(n, ["wol"], 'sleep_method = "ipmi"') for n in pool.nodes)
    daemon = pool.roosterd(settings(more=f"[rooster]\nmax_booting = 1\n{groups}"))
    await_state(daemon, slow, "asleep")
    daemon.cli("wake", "n1", "--no-wait")
    await_state(daemon, slow, "waking")
    daemon.cli("wake", "n[2-3]", "--no-wait")

    assert "cancelled" in daemon.cli("wake", "n2", "--cancel").stdout
    daemon.cli("drain", "n3", "--reason", "repair")
    daemon.cli("drain", "n1", "--reason", "PSU", "--then", "off", "--wait", timeout=120)
    pool.wait_until(lambda: slow.bmc.actions and slow.state == "off", what="n1 is off again")
    await_plans(daemon, 2)
    assert (len(slow.boots), [node.packets for node in queued]) == (1, [[], []])


def test_a_long_boot_delay_keeps_a_held_sleeper_closed_while_roosterd_is_down(pool):
    config = f"ROOSTERD_BOOT_DELAY = 86400\n{DROP_IN}"
    held, free = (pool.add_node(name, boot=1, config=config) for name in ("held", "free"))
    daemon = pool.roosterd(settings())
    await_gate(daemon, held, "open")
    pool.put_to_sleep()
    await_state(daemon, held, "asleep")
    assert "after its ROOSTERD_BOOT_DELAY" in daemon.cli("drain", "held", "--reason", "fan").stdout
    daemon.stop()
    pool.submit(2)
    for node in (held, free):
        node.power_on()
        pool.wait_until_up(node)
    await_cycles(pool, 3)
    assert not pool.starts()

    daemon.start()
    await_gate(daemon, held, "closed")
    await_starts(pool, 1)
    await_cycles(pool, 2)
    assert [start.machine for start in pool.starts()] == [free.name]


def test_the_first_order_after_a_reboot_that_nobody_noticed_works(pool):
    node = pool.add_node("n1", bmc=True, boot=0, config=DROP_IN)
    daemon = pool.roosterd(settings(more=bmc_group(node, ["ipmi"], 'sleep_method = "ipmi"')))
    await_gate(daemon, node, "open")
    for order in ("drain n1 --reason first", "release n1", "sleep n1"):
        node.reset()
        pool.wait_until_up(node)
        await_plans(daemon, 1)
        daemon.cli(order, timeout=120)
        if order == "release n1":
            await_gate(daemon, node, "open")
    assert logged(daemon, "gate_failed") == logged(daemon, "stop_undone") == []
