import asyncio

import pytest
from pydantic import SecretStr

from roosterd.core.enums.power import Method, PowerOp, PowerState
from roosterd.core.enums.wakes import Diagnosis
from roosterd.power.backend import Target
from roosterd.settings.load import load
from tests.devices import Mosquitto, TasmotaPlug, ZigbeePlug, descriptors, wait_until

pytestmark = pytest.mark.peer


@pytest.fixture(params=[False, True], ids=["plain", "tls"])
def broker(tmp_path, request):
    with Mosquitto(tmp_path, tls=request.param, passwords=True) as mosquitto:
        yield mosquitto


def ask(dispatcher, op, plug, login=None, **changes):
    settings = plug.broker.settings(**login or {})
    return dispatcher.perform(
        op, Method.MQTT, Target("node1", plug.host(**changes), broker=settings)
    )


@pytest.mark.parametrize("plug_class", [TasmotaPlug, ZigbeePlug])
async def test_a_plug_is_switched_and_confirms_it(dispatcher, broker, plug_class):
    with plug_class(broker) as plug:
        ops = [PowerOp.STATUS, PowerOp.ON, PowerOp.ON, PowerOp.STATUS, PowerOp.CUT]
        results = [await ask(dispatcher, op, plug) for op in ops]
        assert [o.power for o in results] == ["off", "on", "on", "on", "off"], results
        assert (await ask(dispatcher, PowerOp.SHUTDOWN, plug)).diagnosis is Diagnosis.DEVICE_ERROR
        assert plug.orders == ["ON", "ON", "OFF"]


@pytest.mark.parametrize(
    ("plug_class", "preset"), [(TasmotaPlug, "tasmota"), (ZigbeePlug, "zigbee2mqtt")]
)
async def test_a_preset_in_the_settings_is_all_that_a_plug_needs(
    dispatcher, tmp_path, plug_class, preset
):
    with Mosquitto(tmp_path) as broker, plug_class(broker, "node1-psu"):
        file = tmp_path / "roosterd.toml"
        file.write_text(
            f'[mqtt]\nhost = "127.0.0.1"\nport = {broker.port}\n'
            '[[group]]\nname = "desk"\nhosts = "node1"\nmethods = ["mqtt"]\n'
            f'plug = "{{host}}-psu"\nplug_preset = "{preset}"\n'
        )
        config = load(file)
        target = Target("node1", config.hosts(["node1"])["node1"], broker=config.settings.mqtt)
        ops = [PowerOp.STATUS, PowerOp.ON, PowerOp.CUT]
        results = [await dispatcher.perform(op, Method.MQTT, target) for op in ops]
    assert [result.power for result in results] == ["off", "on", "off"], results


async def test_a_retained_state_confirms_nothing_and_no_order_is_retained(dispatcher, broker):
    with TasmotaPlug(broker) as plug:
        plug.state = "ON"
        plug.report().wait_for_publish()
    result = await ask(dispatcher, PowerOp.ON, plug, device_timeout=1)
    assert (result.power, result.diagnosis) == (None, Diagnosis.BMC_UNREACHABLE)
    assert (await ask(dispatcher, PowerOp.STATUS, plug, plug_query_topic="")).power is PowerState.ON
    with TasmotaPlug(broker) as returned:
        assert (await ask(dispatcher, PowerOp.STATUS, returned)).power is PowerState.OFF
        assert returned.orders == []


@pytest.mark.parametrize("state", ["OFF", "OVERHEATED"])
async def test_a_plug_that_does_not_obey_is_an_error(dispatcher, tmp_path, state):
    with Mosquitto(tmp_path) as broker, ZigbeePlug(broker) as plug:
        plug.state, plug.stuck = state, True
        result = await ask(dispatcher, PowerOp.ON, plug, device_timeout=2)
    assert (result.power, result.diagnosis) == (None, Diagnosis.DEVICE_ERROR)
    assert state in result.detail


async def test_a_wrong_password_certificate_or_topic_is_named(dispatcher, tmp_path):
    with Mosquitto(tmp_path, tls=True, passwords=True) as broker:
        plug = TasmotaPlug(broker)
        refused = await ask(dispatcher, PowerOp.ON, plug, {"password": SecretStr("wr0ng")})
        untrusted = await ask(dispatcher, PowerOp.ON, plug, {"ca_file": None})
        wild = await ask(dispatcher, PowerOp.ON, TasmotaPlug(broker, "+"))
    assert refused.diagnosis is Diagnosis.CREDENTIALS_REFUSED
    assert untrusted.diagnosis is Diagnosis.DEVICE_ERROR and "not trusted" in untrusted.detail
    assert wild.diagnosis is Diagnosis.DEVICE_ERROR and "wildcard" in wild.detail


async def test_a_silent_or_dead_broker_costs_no_descriptor(dispatcher, broker, caplog):
    plug, before = TasmotaPlug(broker), descriptors()
    broker.freeze()
    results = [await ask(dispatcher, PowerOp.ON, plug, device_timeout=0.1) for _ in range(5)]
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(ask(dispatcher, PowerOp.ON, plug, device_timeout=1), 0.1)
    await asyncio.to_thread(wait_until, lambda: descriptors() <= before, 20)
    broker.kill()
    results.append(await ask(dispatcher, PowerOp.ON, plug))
    assert {result.diagnosis for result in results} == {Diagnosis.BMC_UNREACHABLE}
    assert not caplog.records


async def test_a_broker_restarts_in_mid_call(dispatcher, broker):
    with TasmotaPlug(broker) as plug:
        plug.mute = True
        call = asyncio.create_task(ask(dispatcher, PowerOp.ON, plug, device_timeout=600))
        await asyncio.to_thread(wait_until, lambda: plug.orders)
    broker.restart()
    assert (await asyncio.wait_for(call, 60)).diagnosis is Diagnosis.BMC_UNREACHABLE
    with TasmotaPlug(broker) as plug:
        assert (await ask(dispatcher, PowerOp.ON, plug)).power is PowerState.ON
