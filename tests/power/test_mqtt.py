import asyncio

import pytest
from pydantic import SecretStr

from roosterd.core.enums import Diagnosis, Method, PowerOp, PowerState
from roosterd.power.backend import Target
from roosterd.settings.load import load
from tests.devices import Mosquitto, TasmotaPlug, ZigbeePlug, descriptors, wait_until

pytestmark = pytest.mark.peer


@pytest.fixture(params=[False, True], ids=["plain", "tls"])
def broker(tmp_path, request):
    with Mosquitto(tmp_path, tls=request.param, passwords=True) as mosquitto:
        yield mosquitto


def ask(board, order, plug, login=None, **changes):
    settings = plug.broker.settings(**login or {})
    return board.perform(order, Method.MQTT, Target("node1", plug.host(**changes), broker=settings))


@pytest.mark.parametrize("kind", [TasmotaPlug, ZigbeePlug])
async def test_a_plug_is_switched_and_confirms_it(board, broker, kind):
    with kind(broker) as plug:
        orders = [PowerOp.STATUS, PowerOp.ON, PowerOp.ON, PowerOp.STATUS, PowerOp.CUT]
        outcomes = [await ask(board, order, plug) for order in orders]
        assert [o.power for o in outcomes] == ["off", "on", "on", "on", "off"], outcomes
        assert (await ask(board, PowerOp.SHUTDOWN, plug)).diagnosis is Diagnosis.DEVICE_ERROR
        assert plug.orders == ["ON", "ON", "OFF"]


@pytest.mark.parametrize(
    ("kind", "preset"), [(TasmotaPlug, "tasmota"), (ZigbeePlug, "zigbee2mqtt")]
)
async def test_a_preset_in_the_settings_is_all_that_a_plug_needs(board, tmp_path, kind, preset):
    with Mosquitto(tmp_path) as broker, kind(broker, "node1-psu"):
        file = tmp_path / "roosterd.toml"
        file.write_text(
            f'[mqtt]\nhost = "127.0.0.1"\nport = {broker.port}\n'
            '[[group]]\nname = "desk"\nhosts = "node1"\nmethods = ["mqtt"]\n'
            f'plug = "{{host}}-psu"\nplug_preset = "{preset}"\n'
        )
        config = load(file)
        target = Target("node1", config.hosts(["node1"])["node1"], broker=config.settings.mqtt)
        orders = [PowerOp.STATUS, PowerOp.ON, PowerOp.CUT]
        outcomes = [await board.perform(order, Method.MQTT, target) for order in orders]
    assert [outcome.power for outcome in outcomes] == ["off", "on", "off"], outcomes


async def test_a_retained_state_confirms_nothing_and_no_order_is_retained(board, broker):
    with TasmotaPlug(broker) as plug:
        plug.state = "ON"
        plug.report().wait_for_publish()
    outcome = await ask(board, PowerOp.ON, plug, device_timeout=1)
    assert (outcome.power, outcome.diagnosis) == (None, Diagnosis.BMC_UNREACHABLE)
    assert (await ask(board, PowerOp.STATUS, plug, plug_query_topic="")).power is PowerState.ON
    with TasmotaPlug(broker) as returned:
        assert (await ask(board, PowerOp.STATUS, returned)).power is PowerState.OFF
        assert returned.orders == []


@pytest.mark.parametrize("state", ["OFF", "OVERHEATED"])
async def test_a_plug_that_does_not_obey_is_an_error(board, tmp_path, state):
    with Mosquitto(tmp_path) as broker, ZigbeePlug(broker) as plug:
        plug.state, plug.stuck = state, True
        outcome = await ask(board, PowerOp.ON, plug, device_timeout=2)
    assert (outcome.power, outcome.diagnosis) == (None, Diagnosis.DEVICE_ERROR)
    assert state in outcome.detail


async def test_a_wrong_password_certificate_or_topic_is_named(board, tmp_path):
    with Mosquitto(tmp_path, tls=True, passwords=True) as broker:
        plug = TasmotaPlug(broker)
        refused = await ask(board, PowerOp.ON, plug, {"password": SecretStr("wr0ng")})
        untrusted = await ask(board, PowerOp.ON, plug, {"ca_file": None})
        wild = await ask(board, PowerOp.ON, TasmotaPlug(broker, "+"))
    assert refused.diagnosis is Diagnosis.CREDENTIALS_REFUSED
    assert untrusted.diagnosis is Diagnosis.DEVICE_ERROR and "not trusted" in untrusted.detail
    assert wild.diagnosis is Diagnosis.DEVICE_ERROR and "wildcard" in wild.detail


async def test_a_silent_or_dead_broker_costs_no_descriptor(board, broker, caplog):
    plug, before = TasmotaPlug(broker), descriptors()
    broker.freeze()
    outcomes = [await ask(board, PowerOp.ON, plug, device_timeout=0.1) for _ in range(5)]
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(ask(board, PowerOp.ON, plug, device_timeout=1), 0.1)
    await asyncio.to_thread(wait_until, lambda: descriptors() <= before, 20)
    broker.kill()
    outcomes.append(await ask(board, PowerOp.ON, plug))
    assert {outcome.diagnosis for outcome in outcomes} == {Diagnosis.BMC_UNREACHABLE}
    assert not caplog.records


async def test_a_broker_restarts_in_mid_call(board, broker):
    with TasmotaPlug(broker) as plug:
        plug.mute = True
        call = asyncio.create_task(ask(board, PowerOp.ON, plug, device_timeout=600))
        await asyncio.to_thread(wait_until, lambda: plug.orders)
    broker.restart()
    assert (await asyncio.wait_for(call, 60)).diagnosis is Diagnosis.BMC_UNREACHABLE
    with TasmotaPlug(broker) as plug:
        assert (await ask(board, PowerOp.ON, plug)).power is PowerState.ON
