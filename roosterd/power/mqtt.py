"""Smart plugs and PDUs behind an MQTT broker. Only the plug's own fresh word counts."""

import asyncio
import json

import aiomqtt

from roosterd import broker
from roosterd.core.actions import PowerResult
from roosterd.core.enums import PowerOp, PowerState
from roosterd.power.backend import DeviceError, Refused, Target, Unreachable, unset
from roosterd.settings.host import Host

_MAX_PAYLOAD = 65536
_WANTED = {PowerOp.ON: PowerState.ON, PowerOp.CUT: PowerState.OFF}


class Mqtt:
    def device(self, target: Target) -> object:
        return target.host.plug_command_topic or None

    async def perform(self, order: PowerOp, target: Target) -> PowerResult:
        host, settings = target.host, target.broker
        topic, payload = _message(order, host)
        if not settings.host:
            raise DeviceError("mqtt.host is not set")
        where = f"the broker {settings.host} port {settings.port}"
        failure: DeviceError = Unreachable(f"{where} did not answer")
        try:
            async with (
                asyncio.timeout(host.device_timeout),
                broker.connect(settings, timeout=host.device_timeout + 1) as client,
            ):
                await _subscribe(client, host.plug_state_topic)
                # Retained, or queued at QoS 1, an order would switch the plug when it next joins.
                if topic:
                    await client.publish(topic, payload, qos=0, retain=False)
                failure = Unreachable(f"the plug said nothing on {host.plug_state_topic}")
                async for message in client.messages:
                    # A retained state may be years old. It serves only a plug that cannot be asked.
                    if (message.retain and topic) or (
                        state := _state(host, message.payload)
                    ) is None:
                        continue
                    power = _power(host, state)
                    if power and power is _WANTED.get(order, power):
                        return PowerResult(power, detail=f"{host.plug_state_topic} reports {state}")
                    # This may be a report that crossed the order, so listen on.
                    failure = DeviceError(f"the plug answered {order} with {state[:80]!r}")
        except TimeoutError:
            pass
        except broker.LoginRefused as error:
            failure = Refused(f"{where} refused the account: {error}")
        except broker.TlsFailed as error:
            failure = DeviceError(f"{where}: {error}")
        except aiomqtt.MqttError as error:
            failure = Unreachable(f"{where}: {error}")
        raise failure


def _message(order: PowerOp, host: Host) -> tuple[str, str]:
    if not (host.plug_command_topic and host.plug_state_topic):
        raise unset(host, "plug")
    if order is PowerOp.SHUTDOWN:
        raise DeviceError("a plug cannot shut a machine down; it can only cut its power")
    if order is PowerOp.STATUS:
        topic, payload = host.plug_query_topic, host.plug_query_payload
    else:
        topic = host.plug_command_topic
        payload = host.plug_on if order is PowerOp.ON else host.plug_off
    for name in (topic, host.plug_state_topic):
        if set(name) & set("+#\0"):  # another machine's plug could confirm the order
            raise DeviceError(f"the plug's topic {name} has a wildcard")
    return topic, payload


async def _subscribe(client: aiomqtt.Client, topic: str) -> None:
    (granted,) = await client.subscribe(topic)
    if getattr(granted, "is_failure", False):
        raise Refused(f"the broker does not let the account read {topic}")


def _state(host: Host, payload: bytes) -> str | None:
    """The state in a message; None if it is about something else, such as a meter reading."""
    text = payload[:_MAX_PAYLOAD].decode(errors="replace").strip()
    if not host.plug_state_key:
        return text
    try:
        value = json.loads(text)[host.plug_state_key]
    except KeyError:
        return None
    except (ValueError, TypeError, RecursionError):
        return text
    return value if isinstance(value, str) else json.dumps(value)


def _power(host: Host, state: str) -> PowerState | None:
    states = {
        host.plug_state_on.casefold(): PowerState.ON,
        host.plug_state_off.casefold(): PowerState.OFF,
    }
    return states.get(state.casefold()) if state else None
