"""Redfish and plugs through the real daemon, and devices that fail, lie or are another's."""

import sys
import threading
from contextlib import ExitStack

import pytest

from tests.end_to_end import edited_ads
from tests.end_to_end.edited_ads import advertise
from tests.end_to_end.fault_helpers import submit_for
from tests.end_to_end.helpers import (
    await_cycles,
    await_logged,
    await_plans,
    await_starts,
    await_state,
    logged,
    machine,
    settings,
    start_broker,
)
from tests.end_to_end.test_doctor import examine
from tests.realpool import cloned_sleepers
from tests.redfish_mock import ILO4_TYPES, RedfishMock

PLUG = """
import sys, paho.mqtt.client as paho
def obey(client, _, message):
    if message.payload:
        print(message.payload.decode(), flush=True)
        state[0] = message.payload
    client.publish("stat/n1-plug/POWER", state[0])
state, client = [b"OFF"], paho.Client(paho.CallbackAPIVersion.VERSION2)
client.on_message, client.on_subscribe = obey, lambda *_: print("ready", flush=True)
client.connect("127.0.0.1")
client.subscribe("cmnd/n1-plug/POWER")
client.loop_forever()
"""


class WiredRedfish(RedfishMock):
    """Switches a node. If `is_slow`, a shutdown waits for the test. A `lie` is its power."""

    def __init__(self, node, **options):
        self.node, self.is_slow, self.lie = node, False, None
        super().__init__(node.dir / "redfish", **options)

    def new_socket(self):
        return self.node.pool.sandbox.socket()

    def power_state(self):
        return self.lie or ("Off" if self.node.state == "off" else "On")

    def obey(self, reset_type):
        if reset_type == "On":
            self.node.power_on()
        elif reset_type == "ForceOff":
            threading.Timer(3, self.node.cut).start()
        elif not self.is_slow:
            self.node.begin_shutdown()

    def group(self, node=None):
        name = (node or self.node).short_name
        secret = self.node.pool.sandbox.write("redfish.secret", "s3cret", 0o600)
        return (
            f'[[group]]\nname = "{name}"\nhosts = "{name}"\nmethods = ["redfish"]\n'
            f'sleep_method = "redfish"\nbmc = "localhost:{self.port}"\nbmc_user = "admin"\n'
            f'bmc_password_file = "{secret}"\nredfish_ca_file = "{self.cert}"\n'
        )


@pytest.fixture
def wire():
    with ExitStack() as bmcs:
        yield lambda node, **options: bmcs.enter_context(WiredRedfish(node, **options))


def test_an_ilo_4_with_old_ciphers_takes_a_node_down_and_up(pool, wire):
    node = pool.add_node("n1", boot=1)
    bmc = wire(node, types=ILO4_TYPES, ciphers="AES256-GCM-SHA384")
    daemon = pool.roosterd(settings(more=f"{bmc.group()}redfish_old_ciphers = true"))
    await_state(daemon, node, "up")
    daemon.cli("sleep", "n1", timeout=120)
    assert node.state == "off"
    pool.submit()
    await_starts(pool, 1)
    assert (bmc.actions, node.packets) == (["PushPowerButton", "On"], [])


def test_a_plug_wakes_a_node_for_a_job(pool):
    (node,) = pool.add_sleepers("n1", boot=1)
    start_broker(pool)
    plug = pool.spawn([sys.executable, "-c", PLUG])
    pool.wait_until(lambda: "ready" in plug.log(), what="the plug listens")
    host = '[[host]]\nname = "n1"\nmethods = ["mqtt"]\nplug = "n1-plug"\nplug_preset = "tasmota"'
    daemon = pool.roosterd(settings(more=f'[mqtt]\nhost = "127.0.0.1"\n{host}'))
    pool.submit()
    pool.wait_until(lambda: "ON" in plug.log(), what="the plug is switched on")
    node.power_on()
    await_starts(pool, 1)
    assert await_logged(daemon, "up")[0]["method"] == "mqtt"
    assert not node.packets and not logged(daemon, "method_failed")


def test_the_power_switch_works_by_redfish_by_a_plug_and_by_scripts(pool, wire):
    (plugged,) = pool.add_sleepers("n1")
    by_redfish, scripted = pool.add_node("n2", boot=1), pool.add_node("n3", boot=1, bmc=True)
    start_broker(pool)
    plug = pool.spawn([sys.executable, "-c", PLUG.replace('[b"OFF"]', '[b"ON"]')])
    pool.wait_until(lambda: "ready" in plug.log(), what="the plug listens")
    bmc = wire(by_redfish)
    toml = f"""
        [mqtt]
        host = "127.0.0.1"
        [[host]]
        name = "n1"
        methods = ["mqtt"]
        plug = "n1-plug"
        plug_preset = "tasmota"
        [[host]]
        name = "n3"
        methods = ["command"]
        command = ["sh", "-c", "echo bmc on > {scripted.dir}/wire"]
        cut_command = ["sh", "-c", "echo bmc off > {scripted.dir}/wire"]
        status_command = ["sed", "s/power:1/on/; s/power:0/off/", "{scripted.dir}/power"]
    """
    daemon = pool.roosterd(settings(more=toml + bmc.group()))
    for node, state in ((plugged, "asleep"), (by_redfish, "up"), (scripted, "up")):
        await_state(daemon, node, state)
    status = daemon.json("power status")["machines"].values()
    assert [(each["power"], each["disagrees"]) for each in status] == [("on", False)] * 3

    assert set(daemon.json("power cycle", "--all")["results"].values()) == {"on"}

    assert plug.log().split()[1:3] == ["OFF", "ON"]
    assert (bmc.actions, scripted.bmc.actions) == (["ForceOff", "On"], ["off", "on"])
    await_state(daemon, by_redfish, "up")
    await_state(daemon, scripted, "up")


def test_no_job_starts_after_a_shutdown_whose_next_read_fails(pool, wire):
    node = pool.add_node("n1", boot=1)
    bmc = wire(node)
    bmc.is_slow, bmc.after_order = True, [503] * 5
    daemon = pool.roosterd(settings(more=bmc.group()))
    await_state(daemon, node, "up")
    daemon.cli("sleep", "n1", "--no-wait")
    pool.wait_until(lambda: bmc.orders, what="the BMC has the order")
    pool.submit()
    await_cycles(pool, 4)
    assert not pool.starts()
    node.shut_down()
    await_starts(pool, 1)
    assert (bmc.actions, pool.evictions()) == (["GracefulShutdown", "On"], [])


def test_a_bmc_that_stopped_another_machine_is_barred_until_it_is_trusted(pool, wire):
    meant, hit = pool.add_node("meant"), pool.add_node("hit", boot=1)
    bmc = wire(hit)
    daemon = pool.roosterd(settings(more=f'[sleep]\ntimeout = "20s"\n{bmc.group(meant)}'))
    await_state(daemon, meant, "up")
    await_state(daemon, hit, "up")
    daemon.cli("sleep", "meant", check=False, timeout=120)
    assert await_logged(daemon, "device_barred")[0]["machine"] == meant.name
    assert machine(daemon, meant)["state"] == "up"
    submit_for(pool, meant, seconds=1)
    pool.wait_until(pool.completions, what="the machine takes jobs again")

    hit.power_on()
    daemon.kill()
    daemon.start()
    refused = daemon.cli("sleep", "meant", check=False)
    assert "release --device" in refused.stderr
    assert meant.name in examine(daemon)["wrong_device"]
    assert bmc.actions == ["GracefulShutdown"]

    daemon.configure(settings(more=wire(meant).group()))
    daemon.cli("reload")
    daemon.cli("release", "meant", "--device")
    pool.wait_until(lambda: not machine(daemon, meant)["jobs_running"], what="it is idle")
    daemon.cli("sleep", "meant", timeout=120)
    assert (meant.state, hit.state) == ("off", "running")


def test_a_bmc_that_says_off_is_not_believed_while_the_startd_answers(pool, wire):
    node = pool.add_node("n1")
    bmc = wire(node)
    bmc.lie = "Off"
    daemon = pool.roosterd(settings(more=bmc.group()))
    await_state(daemon, node, "up")
    assert daemon.cli("sleep", "n1", check=False, timeout=120).returncode == 1
    pool.submit()
    await_starts(pool, 1)
    assert not logged(daemon, "asleep") and not pool.ads("Offline =?= true")


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_power_down_that_roosterd_left_is_reported_and_undone(pool, wire, end):
    node = pool.add_node("n1")
    bmc = wire(node)
    bmc.is_slow = True
    daemon = pool.roosterd(settings(more=f'[sleep]\ntimeout = "30s"\n{bmc.group()}'))
    await_state(daemon, node, "up")
    daemon.cli("sleep", "n1", "--no-wait")
    pool.wait_until(lambda: bmc.orders, what="the BMC has the order")
    getattr(daemon, end)()
    pool.submit()

    early = daemon.cli("release", "--all-marks", check=False)
    assert (early.returncode, "n1.pool.test: still drained" in early.stderr) == (1, True)
    pool.wait_until(lambda: pool.ads("Draining"), what="the collector hears of the drain")
    assert node.name in examine(daemon)["power_down"]
    assert bool(logged(daemon, "power_down_unfinished")) == (end == "stop")

    def undone():
        return "Cancelled" in daemon.cli("release", "--all-marks", check=False).stdout

    pool.wait_until(undone, what="the drain is cancelled")
    await_starts(pool, 1)
    assert "power_down" not in examine(daemon)


def test_a_drain_that_the_collector_has_not_heard_of_is_reported_too(pool, wire):
    node = pool.add_node("n1")
    bmc = wire(node)
    bmc.is_slow = True
    daemon = pool.roosterd(settings(more=bmc.group()))
    await_state(daemon, node, "up")
    daemon.cli("sleep", "n1", "--no-wait")
    pool.wait_until(lambda: bmc.orders and pool.ads("Draining"), what="the BMC has the order")
    daemon.kill()
    (slot,) = node.slots()
    undrained = {"MyType": '"Machine"', "Draining": "false", "DrainReason": '""'}
    undrained |= {name: f'"{slot[name]}"' for name in ("Name", "MyAddress")}
    advertise(pool, "MERGE_STARTD_AD", [undrained])
    pool.wait_until(lambda: not pool.ads("Draining"), what="the ad is as before the drain")

    handover = daemon.cli("release", "--all-marks", check=False)
    assert (handover.returncode, "n1.pool.test: still drained" in handover.stderr) == (1, True)


def test_sleepers_whose_ads_have_no_mac_are_woken_by_the_files_of_other_programs(pool):
    n1, n2, n3 = nodes = pool.add_sleepers("n1 n2 n3", boot=1)
    for node in nodes:
        slot = node.slots()[0]
        merged = {"MyType": '"Machine"', "Name": f'"{slot["Name"]}"'}
        merged |= {"MyAddress": f'"{slot["MyAddress"]}"', "HardwareAddress": '"00:00:00:00:00:00"'}
        advertise(pool, "MERGE_STARTD_AD", [merged])
    pool.wait_until(
        lambda: all(node.slots()[0]["HardwareAddress"] != node.mac for node in nodes),
        what="the ads are edited",
    )
    daemon = pool.roosterd(settings(), start=False)
    assert [each["mac"] for each in daemon.json("inventory")["machines"]] == [None] * 3

    texts = {
        "dhcpd.conf": f"group {{ host n1 {{ hardware ethernet {n1.mac}; }} }}",
        "interfaces.csv": f"Name,Device,MAC Address\nipmi,n2,02:77:00:00:00:98\neno1,n2,{n2.mac}",
        "dnsmasq.conf": (
            f"dhcp-host=02:77:00:00:00:99,n3,192.0.2.3\ndhcp-host={n3.mac},n3,{n3.address}"
        ),
    }
    files = [str(pool.sandbox.write(name, text)) for name, text in texts.items()]
    daemon.configure(f"inventory = {files}\n{settings()}")
    note = "dnsmasq.conf:1: these machines have several cards"
    assert note in daemon.cli("config", "check").stderr
    assert note in "".join(daemon.json("inventory")["notes"])
    daemon.start()
    pool.submit(3)
    await_starts(pool, 3)
    assert [len(node.boots) for node in nodes] == [1, 1, 1]


def test_a_mask_of_32_bits_still_wakes_and_doctor_names_what_would_not(pool):
    (node,) = pool.add_sleepers("n1", boot=1)
    merged = {"MyType": '"Machine"', "Name": f'"{node.slots()[0]["Name"]}"'}
    merged |= {"MyAddress": f'"{node.slots()[0]["MyAddress"]}"', "SubnetMask": '"255.255.255.255"'}
    advertise(pool, "MERGE_STARTD_AD", [merged | {"IsWakeAble": "false"}])
    pool.wait_until(lambda: node.slots()[0]["SubnetMask"].endswith("255"), what="it is edited")
    ethers = pool.sandbox.write("ethers", f"02:77:00:00:00:99 {node.address}\n")
    daemon = pool.roosterd(f'inventory = ["{ethers}"]\n{settings()}', start=False)

    faults = examine(daemon)
    assert node.name in faults["wake_on_lan"]
    assert f"02:77:00:00:00:99, which is used, and {node.mac}" in faults["mac_differs"]
    ethers.write_text(f"{node.mac} {node.address}\n")
    assert "mac_differs" not in examine(daemon)
    assert [each["name"] for each in daemon.json("inventory")["machines"]] == [node.name]
    packet = daemon.json("why", "n1")["magic_packet"]
    assert (packet["mac"], packet["mac_from"]) == (node.mac, "the inventory")
    assert packet["addresses"][0].endswith(".255")
    assert f"Magic packets for {node.mac}" in daemon.cli("why", "n1").stdout

    daemon.start()
    pool.submit()
    await_starts(pool, 1)


def test_offline_ads_that_a_site_names_are_left_alone(pool):
    (node,) = pool.add_sleepers("n1", config="START = false")
    cloned_sleepers.advertise(pool, node, {"cloud": {"IsCloud": "true"}})
    daemon = pool.roosterd(settings('timeout = "3s"\nmax_failures = 1'))
    pool.submit()
    await_logged(daemon, "quarantined")
    pool.wait_until(lambda: pool.ads("isString(RoosterdMark)"), what="the ad is marked")

    daemon.configure(settings(more='[pool]\nignore_offline = "IsCloud"'))
    daemon.cli("reload")
    pool.wait_until(lambda: not pool.ads("isString(RoosterdMark)"), what="the mark is gone")
    await_plans(daemon, 3)
    assert [each["name"] for each in daemon.status()["machines"]] == [node.name]
    assert len(pool.ads("IsCloud && Start")) == len(logged(daemon, "quarantined")) == 1


def test_stand_ins_get_no_mark_and_a_dead_machine_that_was_never_seen_up_does(pool):
    donor = pool.add_node("donor", config="START = false")
    (dead,) = pool.add_sleepers("dead", dead=True)
    (aliased,) = pool.add_sleepers("aliased", dead=True, config="HOST_ALIAS = www.pool.test")
    pool.wait_until_up(donor)
    live = edited_ads.attributes_of(pool, donor) | {"Offline": "true", "Start": "true"}
    own_address = live["MyAddress"].replace("donor", "mac").replace(donor.address, "10.77.0.200")
    borrowed = {
        "both": {},
        "address": {"HardwareAddress": '"02:78:00:00:00:01"'},
        "mac": {"MyAddress": own_address, "StartdIpAddr": own_address},
    }
    names = {n: {"Name": f'"slot1@{n}.pool.test"', "Machine": f'"{n}.pool.test"'} for n in borrowed}
    ads = [live | names[name] | own for name, own in borrowed.items()]
    edited_ads.advertise(pool, "UPDATE_STARTD_AD", ads)
    script = 'methods = ["command"]\ncommand = ["true"]\ntimeout = "3s"\nmax_failures = 1'
    daemon = pool.roosterd(settings(script, "[breaker]\nfailures = 0"))
    pool.submit(5)

    await_logged(daemon, "quarantined", 5)
    await_plans(daemon, 3)
    assert {ad["Machine"] for ad in pool.ads("Offline && Start =?= false")} == {
        dead.name,
        aliased.name,
    }
