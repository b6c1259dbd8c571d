"""Redfish: find the ComputerSystem, read its PowerState, and post to its Reset action."""

import asyncio
import contextlib
from typing import Any
from urllib.parse import quote

from roosterd.core.actions import PowerResult
from roosterd.core.enums import PowerOp, PowerState
from roosterd.power.backend import DeviceError, Target, Unreachable, unset
from roosterd.power.lookup import Resolver
from roosterd.power.redfish_client import Declined, RedfishClient
from roosterd.power.tls import tls_context
from roosterd.process import in_thread
from roosterd.settings.host import Host

_SYSTEMS = "/redfish/v1/Systems"
# PushPowerButton is no fallback: it would stop a machine that has just come on.
_RESET_TYPES = {
    PowerOp.ON: ("On", "ForceOn"),
    PowerOp.SHUTDOWN: ("GracefulShutdown",),
    PowerOp.CUT: ("ForceOff",),
}
_POWER = {
    "On": PowerState.ON,
    "PoweringOn": PowerState.ON,
    "PoweringOff": PowerState.ON,  # its operating system may still be running
    "Paused": PowerState.ON,
    "Off": PowerState.OFF,
}


class Redfish:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._door = asyncio.Lock()

    def device(self, target: Target) -> object:
        return target.host.ipmi_address if target.host.bmc else None  # one BMC, either protocol

    async def perform(self, order: PowerOp, target: Target) -> PowerResult:
        host = target.host
        if not host.bmc:
            raise unset(host, "bmc")
        try:
            async with contextlib.AsyncExitStack() as stack, asyncio.timeout(host.device_timeout):
                addresses = await self._resolver.addresses(host.ipmi_address[0])
                context = await in_thread(lambda: tls_context(host))
                # Threads end in bunches, and a bunch of TLS handshakes stalls the event loop.
                async with self._door:
                    await asyncio.sleep(0)
                client = RedfishClient(host, addresses, context)
                stack.push_async_callback(client.aclose)
                state = await _obey(client, await _find_system(client, host), order)
        except TimeoutError:
            raise Unreachable(f"{host.bmc} did not answer in {host.device_timeout:g} s") from None
        return PowerResult(_POWER[state], detail=f"{host.bmc} reports PowerState {state}")


async def _find_system(client: RedfishClient, host: Host) -> str:
    if system := host.redfish_system:
        return system if system.startswith("/") else f"{_SYSTEMS}/{quote(system, safe='')}"
    match await client.get(_SYSTEMS):
        case {"Members": [{"@odata.id": str(link)}]} as page if (
            "Members@odata.nextLink" not in page
        ):
            return link
        case {"Members": [{"@odata.id": str(link)}, *_]}:
            raise DeviceError(
                f"{host.bmc} has several systems; set redfish_system to one, such as {link}"
            )
    raise DeviceError(f"{host.bmc} lists no system")


async def _obey(client: RedfishClient, link: str, order: PowerOp) -> str:
    """The PowerState as last read."""
    system = await client.get(link)
    wanted = PowerState.ON if order is PowerOp.ON else PowerState.OFF
    if order is PowerOp.STATUS or _POWER[_state(system)] is wanted:
        return _state(system)
    action, reset_type = _reset_action(system, order)
    try:
        await client.post(action, {"ResetType": reset_type})
    except Declined:
        # Some BMCs answer 400 or 409 to an order that has just come true.
        if _POWER[state := _state(await client.get(link))] is wanted:
            return state
        raise
    return _state(await client.get(link))


def _state(system: dict[str, Any]) -> str:
    state = system.get("PowerState")
    if not isinstance(state, str) or state not in _POWER:
        raise DeviceError(f"the BMC reports an unknown PowerState: {state}")
    return state


def _reset_action(system: dict[str, Any], order: PowerOp) -> tuple[str, str]:
    match system:
        case {"Actions": {"#ComputerSystem.Reset": {"target": str(link)} as action}}:
            allowed = action.get("ResetType@Redfish.AllowableValues")
            for reset_type in _RESET_TYPES[order]:
                if not isinstance(allowed, list) or reset_type in allowed:
                    return link, reset_type
    raise DeviceError(f"the BMC does not offer ResetType {_RESET_TYPES[order][0]}")
