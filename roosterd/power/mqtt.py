"""Smart plugs and PDUs behind an MQTT broker. Only a fresh report from the plug itself counts."""

import asyncio
import json
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from roosterd.core.actions import PowerResult
from roosterd.core.enums.power import READ_ONLY, Device, Method, PowerOp, PowerState
from roosterd.core.policy import Capabilities
from roosterd.core.setting_declaration import Setting, file_key, template_key
from roosterd.power.backend import (
    DeviceError,
    Keys,
    PowerBackend,
    PowerSwitch,
    Refused,
    Target,
    Unreachable,
)
from roosterd.power.broker_settings import check_topic
from roosterd.power.host import Host, MethodSettings

_MAX_PAYLOAD = 65536
_WANTED = {PowerOp.ON: PowerState.ON, PowerOp.CUT: PowerState.OFF}
# A plug cannot be used without these keys.
_PLUG = ("plug_command_topic", "plug_state_topic", "plug_on", "plug_state_on", "plug_state_off")
_PRESETS = {
    "tasmota": {
        "plug_command_topic": "cmnd/{plug}/POWER",
        "plug_state_topic": "stat/{plug}/POWER",
        "plug_query_topic": "cmnd/{plug}/POWER",
        "plug_on": "ON",
        "plug_off": "OFF",
        "plug_state_on": "ON",
        "plug_state_off": "OFF",
    },
    "zigbee2mqtt": {
        "plug_command_topic": "zigbee2mqtt/{plug}/set",
        "plug_state_topic": "zigbee2mqtt/{plug}",
        "plug_query_topic": "zigbee2mqtt/{plug}/get",
        "plug_query_payload": '{"state": ""}',
        "plug_on": '{"state": "ON"}',
        "plug_off": '{"state": "OFF"}',
        "plug_state_key": "state",
        "plug_state_on": "ON",
        "plug_state_off": "OFF",
    },
}
# These keys belong to the presets too, for plugs that report their draw.
_METERS = {
    "tasmota": {
        "plug_watts_topic": "stat/{plug}/STATUS10",
        "plug_watts_query_topic": "cmnd/{plug}/STATUS",
        "plug_watts_query_payload": "10",
        "plug_watts_key": "StatusSNS.ENERGY.Power",
    },
    "zigbee2mqtt": {
        "plug_watts_topic": "zigbee2mqtt/{plug}",
        "plug_watts_query_topic": "zigbee2mqtt/{plug}/get",
        "plug_watts_query_payload": '{"state": ""}',
        "plug_watts_key": "power",
    },
}


@dataclass(frozen=True)
class PlugSettings(MethodSettings):
    name: str = template_key("wake.plug", "", column=True)
    """A template for the name of the MQTT plug. A wrong name switches another machine."""
    preset: Literal["", "tasmota", "zigbee2mqtt"] = file_key("wake.plug_preset", "")
    """tasmota or zigbee2mqtt: fills in the plug keys that you leave out. It fits only devices that
    keep their stock topics."""
    command_topic: str = template_key("wake.plug_command_topic", "", check=check_topic)
    """A template for the topic that switches the plug. Every device on it obeys."""
    state_topic: str = template_key("wake.plug_state_topic", "", check=check_topic)
    """A template for the topic where the plug reports. If wrong, no order is confirmed."""
    query_topic: str = template_key("wake.plug_query_topic", "", check=check_topic)
    """A template for the topic that asks for a report. Without it, a retained one must do."""
    query_payload: str = template_key("wake.plug_query_payload", "")
    """The payload that asks. It must not switch the plug."""
    on: str = template_key("wake.plug_on", "")
    """The payload that switches on. It is repeated, so never a toggle."""
    off: str = template_key("wake.plug_off", "")
    """The payload that cuts power, with no shutdown first."""
    state_key: str = template_key("wake.plug_state_key", "")
    """The JSON field with the state; empty compares the whole payload, which JSON fails."""
    state_on: str = template_key("wake.plug_state_on", "")
    """The state that means on. An unknown state is an error."""
    state_off: str = template_key("wake.plug_state_off", "")
    """The state that means off. An unknown state is an error."""
    watts_topic: str = template_key("wake.plug_watts_topic", "", check=check_topic)
    """A template for the topic where the plug reports its draw. It is read only under a cap."""
    watts_query_topic: str = template_key("wake.plug_watts_query_topic", "", check=check_topic)
    """A template for the topic that asks for that report. Without it, a retained one must do."""
    watts_query_payload: str = template_key("wake.plug_watts_query_payload", "")
    """The payload that asks. It must not switch the plug."""
    watts_key: str = template_key("wake.plug_watts_key", "")
    """The JSON field with the watts, with dots between levels; empty takes the whole payload."""


class MqttBackend(PowerBackend):
    settings = PlugSettings
    needs: ClassVar = {PowerOp.ON: _PLUG, PowerOp.STATUS: _PLUG, PowerOp.CUT: (*_PLUG, "plug_off")}
    capabilities = Capabilities(Device.PLUG, reads_watts=True)
    address_key = "plug"
    libraries = ("roosterd.power.broker",)

    @classmethod
    def lacking(cls, keys: Keys, op: PowerOp) -> str:
        if not any(keys[key] for key in _PLUG):
            return "plug and plug_preset (or the plug's topics and payloads)"
        return super().lacking(keys, op)

    @classmethod
    def with_presets(cls, given: Keys) -> Keys:
        """Fills in the preset's keys that are not given.

        A plug with a state topic of its own does not report its draw on the stock one.
        """
        preset = given.get("plug_preset", "")
        meter = {} if "plug_state_topic" in given else _METERS.get(preset, {})
        return {**_PRESETS.get(preset, {}), **meter, **given, "plug_preset": ""}

    @classmethod
    def templates(cls, keys: Keys, named: bool) -> list[list[Setting]]:
        # A preset in [wake] must not demand a plug of the machines that use none.
        has_plug = keys["plug"] or Method.MQTT in keys["methods"]
        return super().templates(keys, named) if has_plug else []

    @classmethod
    def switch_identity(cls, host: Host) -> PowerSwitch:
        plug = host.settings(PlugSettings)
        return PowerSwitch((plug.command_topic, plug.on), f"plug {plug.command_topic}")

    def lock_key(self, target: Target) -> Hashable:
        return target.host.settings(PlugSettings).command_topic or None

    async def perform(self, op: PowerOp, target: Target) -> PowerResult:
        plug = target.host.settings(PlugSettings)
        if not (plug.command_topic and plug.state_topic):
            raise target.unset("plug")
        if op is PowerOp.METER:  # The draw is asked for just as the state is, on other topics.
            if not plug.watts_topic:
                return PowerResult()
            plug = replace(
                plug,
                state_topic=plug.watts_topic,
                query_topic=plug.watts_query_topic,
                query_payload=plug.watts_query_payload,
            )
        return await _ask_plug(op, plug, target)


async def _ask_plug(op: PowerOp, plug: PlugSettings, target: Target) -> PowerResult:
    """Publishes the order or the query, and waits for the report that settles it."""
    from roosterd.power import broker

    topic, payload = _message(op, plug)
    if not target.broker.host:
        raise DeviceError("mqtt.host is not set")
    timeout = target.host.device_timeout
    where = f"the broker {target.broker.host} port {target.broker.port}"
    # The failure is what to report if the time runs out at the step that has been reached.
    failure: DeviceError = Unreachable(f"{where} did not answer")
    try:
        async with (
            asyncio.timeout(timeout),
            broker.connect(target.broker, timeout=timeout + 1) as client,
        ):
            if not await client.subscribe(plug.state_topic):
                raise Refused(f"the broker does not let the account read {plug.state_topic}")
            # Retained, or queued at QoS 1, a message would switch the plug when it next joins.
            if topic:
                await client.publish(topic, payload, qos=0, retain=False)
            failure = Unreachable(f"the plug said nothing on {plug.state_topic}")
            async for message in client.messages():
                # A retained state may be years old. It serves only a plug that cannot be asked.
                if message.retain and topic:
                    continue
                if op is PowerOp.METER:
                    return PowerResult(watts=_watts(plug, message.payload))
                if (state := _state(plug, message.payload)) is None:
                    continue
                power = _power(plug, state)
                if power and (op not in _WANTED or power is _WANTED[op]):
                    return PowerResult(power, detail=f"{plug.state_topic} reports {state}")
                # The report may have crossed the request, so a later one can still confirm it.
                failure = DeviceError(f"the plug answered {op} with {state[:80]!r}")
    except TimeoutError:
        pass
    except broker.LoginRefused as error:
        failure = Refused(f"{where} refused the account: {error}")
    except broker.TlsFailed as error:
        failure = DeviceError(f"{where}: {error}")
    except broker.BrokerError as error:
        failure = Unreachable(f"{where}: {error}")
    raise failure


def _message(op: PowerOp, plug: PlugSettings) -> tuple[str, str]:
    """Returns the topic and the payload to publish."""
    if op is PowerOp.SHUTDOWN:
        raise DeviceError("a plug cannot shut a machine down; it can only cut its power")
    if op in READ_ONLY:
        topic = plug.query_topic
        payload = plug.query_payload
    else:
        topic = plug.command_topic
        payload = plug.on if op is PowerOp.ON else plug.off
    for name in (topic, plug.state_topic):
        if set(name) & set("+#\0"):  # With a wildcard, another machine's plug could confirm.
            raise DeviceError(f"the plug's topic {name} has a wildcard")
    return topic, payload


def _state(plug: PlugSettings, payload: bytes) -> str | None:
    """Returns the state in a message, or None if it is about something else, such as a meter."""
    text = payload[:_MAX_PAYLOAD].decode(errors="replace").strip()
    if not plug.state_key:
        return text
    try:
        value = json.loads(text)[plug.state_key]
    except KeyError:
        return None
    except (ValueError, TypeError, RecursionError):
        return text
    return value if isinstance(value, str) else json.dumps(value)


def _watts(plug: PlugSettings, payload: bytes) -> float | None:
    """Returns the draw in a message, or None if it has none."""
    try:
        value = json.loads(payload[:_MAX_PAYLOAD])
        for key in filter(None, plug.watts_key.split(".")):
            value = value[key]
        return float(value)
    except (KeyError, ValueError, TypeError, OverflowError, RecursionError):
        return None


def _power(plug: PlugSettings, state: str) -> PowerState | None:
    states = {plug.state_on.casefold(): PowerState.ON, plug.state_off.casefold(): PowerState.OFF}
    return states.get(state.casefold()) if state else None
