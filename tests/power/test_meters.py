"""Reading a machine's draw from its BMC or plug."""

import json
from types import SimpleNamespace

import pytest

from roosterd.core.enums.power import Method, PowerOp
from roosterd.power.backend import Target
from roosterd.power.ipmi_session import read_watts
from roosterd.settings.load import load
from tests.devices import IpmiSim, Mosquitto
from tests.redfish_mock import RedfishMock

pytestmark = pytest.mark.peer


def link(path):
    return {"@odata.id": path}


@pytest.mark.parametrize(
    ("chassis", "watts"),
    [
        ({"EnvironmentMetrics": link("/new"), "Power": link("/old")}, 212.5),
        ({"EnvironmentMetrics": link("/empty"), "Power": link("/old")}, 180),
        ({"Power": link("/empty")}, None),
        ({"Power": link("/old"), "Links": {"ComputerSystems": [link("/1"), link("/2")]}}, None),
    ],
)
async def test_redfish_reads_a_chassis_that_holds_one_system(dispatcher, tmp_path, chassis, watts):
    with RedfishMock(tmp_path, "On") as bmc:
        bmc.system = {"Links": {"Chassis": [link("/chassis")]}}
        bmc.resources = {
            "/chassis": chassis,
            "/new": {"PowerWatts": {"Reading": 212.5}},
            "/old": {"PowerControl": [{"PowerConsumedWatts": 180}]},
            "/empty": {"PowerWatts": {"Reading": None}, "PowerControl": []},
        }
        result = await dispatcher.perform(PowerOp.METER, Method.REDFISH, Target("n", bmc.host()))
    assert (result.watts, result.diagnosis, bmc.actions) == (watts, None, [])


async def test_a_bmc_without_dcmi_has_no_reading_and_no_fault(dispatcher, tmp_path):
    with IpmiSim(tmp_path) as bmc:
        result = await dispatcher.perform(PowerOp.METER, Method.IPMI, Target("n", bmc.host()))
    assert (result.watts, result.diagnosis) == (None, None)


@pytest.mark.parametrize(("state", "watts"), [("40", 300), ("00", None)])
def test_a_dcmi_reading_counts_only_if_the_bmc_measures(state, watts):
    data = bytes.fromhex(f"dc 2c01 1000 f401 c800 00000000 e8030000 {state}")
    assert read_watts(SimpleNamespace(raw_command=lambda **_: {"data": data})) == watts


@pytest.mark.parametrize(
    ("preset", "asked", "told", "report"),
    [
        ("tasmota", "cmnd/p/STATUS", "stat/p/STATUS10", {"StatusSNS": {"ENERGY": {"Power": 57}}}),
        ("zigbee2mqtt", "zigbee2mqtt/p/get", "zigbee2mqtt/p", {"state": "ON", "power": 57}),
    ],
)
async def test_a_plug_is_asked_for_its_draw(dispatcher, tmp_path, preset, asked, told, report):
    with Mosquitto(tmp_path) as broker:
        plug = broker.subscribe([asked], lambda _: plug.publish(told, json.dumps(report)))
        file = tmp_path / "roosterd.toml"
        file.write_text(
            f'[mqtt]\nhost = "127.0.0.1"\nport = {broker.port}\n'
            f'[[host]]\nname = "n"\nmethods = ["mqtt"]\nplug = "p"\nplug_preset = "{preset}"\n'
        )
        config = load(file)
        target = Target("n", config.hosts(["n"])["n"], broker=config.settings.mqtt)
        result = await dispatcher.perform(PowerOp.METER, Method.MQTT, target)
        plug.disconnect()
        plug.loop_stop()
    assert result.watts == 57
