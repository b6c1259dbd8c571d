"""Selections, priorities, a machine's life and other subnets, on a real pool."""

import sys

import pytest

from tests.end_to_end.helpers import (
    await_plans,
    await_starts,
    await_state,
    bmc_group,
    machine,
    settings,
)
from tests.end_to_end.service.test_maintenance import await_gate
from tests.realpool.config import DROP_IN

KEY = "5f0e" * 16


def names(daemon, *selection):
    return daemon.cli("status", "--names", *selection).stdout.strip()


def test_selections_choose_the_machines_of_an_order_and_a_fulfilled_one_succeeds(pool):
    nodes = [pool.add_node(name, bmc=True, config=DROP_IN) for name in ("a1", "a2", "b1")]
    groups = "".join(bmc_group(node, ["ipmi"], 'sleep_method = "ipmi"') for node in nodes)
    daemon = pool.roosterd(settings(more=groups))
    for node in nodes:
        await_gate(daemon, node, "open")

    assert "Would power down 2 machines" in daemon.cli("sleep", "a*", "--dry-run").stdout
    assert names(daemon, "--state", "up") == "a[1-2].pool.test,b1.pool.test"
    assert daemon.json("sleep", "@a1")["followed"] == {
        nodes[0].name: {"ok": True, "text": "asleep"}
    }
    results = daemon.json("sleep", "--all", "!b1")["results"]
    assert results == {nodes[0].name: "already_asleep", nodes[1].name: "stopping"}
    daemon.cli("drain", "?2", "@b1", "--reason", "cable")
    assert names(daemon, "--held", "--state", "asleep") == nodes[1].name
    daemon.cli("release", "--all", "--reason", "cable")
    assert "nothing to do" in daemon.cli("release", "--held").stdout
    daemon.cli("wake", "--state", "asleep")
    assert [node.bmc.actions for node in nodes] == [["shutdown", "on"], ["shutdown", "on"], []]


def test_priority_wakes_the_server_first_and_a_late_rank_keeps_packing(make_pool):
    pool = make_pool("ROOSTER_UNHIBERNATE_RANK = time() - LastHeardFrom")
    (large,) = pool.add_sleepers(["server1"], cpus=8)
    (desktop,) = pool.add_sleepers(["desktop"])
    (small,) = pool.add_sleepers(["server2"], cpus=2)
    group = '[[group]]\nname = "servers"\nhosts = "server*"\npriority = 10\n'
    daemon = pool.roosterd(settings(more=group), start=False)
    assert "rank_after_packing = true" in daemon.cli("doctor", check=False).stdout
    pool.submit()
    assert [each["name"] for each in daemon.json("plan")["wake"]] == [large.name]

    daemon.configure(settings(more=f"[rooster]\nrank_after_packing = true\n{group}"))
    assert "rank_after_packing" not in daemon.cli("doctor", check=False).stdout
    daemon.start()
    await_starts(pool, 1)
    assert [bool(node.packets) for node in (large, desktop, small)] == [False, False, True]


@pytest.mark.parametrize("absent", [False, True], ids=["plain", "with absent ads"])
def test_a_retired_machine_is_gone_for_good_and_one_never_seen_is_shown(make_pool, absent):
    pool = make_pool("ABSENT_REQUIREMENTS = true\nEXPIRE_INVALIDATED_ADS = true" * absent)
    old, kept = pool.add_sleepers(["old", "kept"], cpus=2, static=True)
    up = pool.add_node("up")
    hosts = '[[host]]\nname = "new"\nmac = "02:77:00:00:09:09"\n'
    daemon = pool.roosterd(settings(more=hosts))
    await_state(daemon, up, "up")
    assert daemon.json("status")["never_seen"] == [{"name": "new", "group": "default"}]
    assert "never_seen" in daemon.cli("status", "new").stdout
    assert "never" in daemon.cli("why", "new", check=False).stdout

    assert "drain it and switch it off" in daemon.cli("retire", "up", check=False).stderr
    assert f"{old.name}: retired" in daemon.cli("retire", "old").stdout
    constraint = f'Machine == "{old.name}"'
    assert not pool.ads(constraint)
    assert not pool.condor("condor_status", "-absent", "-af", "Name", "-const", constraint).stdout
    daemon.kill()
    daemon.start()
    await_plans(daemon, 2)
    assert machine(daemon, old) == {"state": None}
    assert machine(daemon, kept)["state"] == "asleep"


def test_a_machine_that_was_woken_by_its_short_name_has_one_lane(pool):
    node = pool.add_node("fresh", on=False)
    daemon = pool.roosterd(settings(more=f'[[host]]\nname = "fresh"\nmac = "{node.mac}"\n'))
    daemon.cli("wake", "fresh")
    for name in ("fresh", node.name):
        entries = daemon.json("timeline", name)["entries"]
        assert {entry["machine"] for entry in entries} == {node.name}
        assert len(entries) >= 3


def move_behind_a_router(pool, node):
    """The node and a host named `relay` get a subnet of their own. The router is as Linux is."""
    port = f"port{node.address.split('.')[3]}"
    node.move("10.78.0.10")
    script = f"""
        ip link add br1 up type bridge
        ip link set {port} master br1
        plug() {{
            ip link add $1-$2 master $2 up type veth peer name $2 netns $1
            ip -n $1 link set $2 up
            ip -n $1 address add $3/24 broadcast + dev $2
        }}
        ip netns add router; plug router br0 10.77.0.254; plug router br1 10.78.0.1
        ip netns add relay; plug relay br1 10.78.0.2
        ip route add 10.78.0.0/24 via 10.77.0.254
        for host in relay {node.network}; do ip -n $host route add default via 10.78.0.1; done
    """
    pool.sandbox.run(["sh", "-ec", script])
    pool.sandbox.run(["sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward"], network="router")
    pool.sandbox.resolve("relay", "10.78.0.2")


def test_a_relay_wakes_a_machine_behind_a_router_that_drops_broadcasts(pool):
    node = pool.add_node("lab1", on=False)
    move_behind_a_router(pool, node)
    node.power_on()
    pool.put_to_sleep(node)
    daemon = pool.roosterd(settings('timeout = "10s"'))
    await_state(daemon, node, "asleep")
    assert daemon.cli("wake", "lab1", check=False).returncode == 1
    assert not node.packets

    daemon.cli("release", "lab1")
    pool.run([daemon.executable, "config", "files", pool.dir / "shipped"])
    key = pool.sandbox.write("relay.key", KEY + "\n", 0o600)
    relay = [sys.executable, "-IS", pool.dir / "shipped/relay/roosterd-relay.py", "--key-file", key]
    pool.sandbox.spawn(relay, pool.dir / "relay.log", network="relay")

    def configure(key_file):
        daemon.configure(settings(f'wol_relay = "relay"\nwol_relay_key_file = "{key_file}"'))
        daemon.reload()
        return daemon.cli("doctor", check=False).stdout

    assert "the key is wrong" in configure(pool.sandbox.write("other.key", "0" * 64, 0o600))
    assert "the key is right" in configure(key)
    pool.submit()
    await_starts(pool, 1)
    assert node.packets
