"""Redfish: find the ComputerSystem, read its PowerState, and post to its Reset action."""

import asyncio
import ssl
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from roosterd.core.actions import PowerResult
from roosterd.core.enums.power import PowerOp, PowerState, SleepMethod
from roosterd.power.backend import (
    DeviceError,
    Keys,
    NotSent,
    PowerSwitch,
    Refused,
    Target,
    Unreachable,
)
from roosterd.power.bmc import BmcBackend, look_up, system_id
from roosterd.power.host import Host
from roosterd.power.redfish_client import RedfishClient
from roosterd.power.redfish_settings import RedfishSettings, tls_context
from roosterd.process import in_thread

_SYSTEMS = "/redfish/v1/Systems"
_MAX_SYSTEMS = 8  # A BMC that lists more serves many machines, and is not searched.
# The button never switches on, because it would stop a machine that has just come on.
_BUTTON = "PushPowerButton"
RESET_TYPES = {
    PowerOp.ON: ("On", "ForceOn"),
    PowerOp.SHUTDOWN: ("GracefulShutdown", _BUTTON),
    PowerOp.CUT: ("ForceOff",),
}
_POWER = {
    "On": PowerState.ON,
    "PoweringOn": PowerState.ON,
    "PoweringOff": PowerState.ON,  # The operating system may still be running.
    "Paused": PowerState.ON,
    "Off": PowerState.OFF,
}


class RedfishBackend(BmcBackend):
    settings = RedfishSettings
    libraries = ("httpx", "httpcore")

    def __init__(self) -> None:
        self._throttle = asyncio.Lock()

    @classmethod
    def contradictions(cls, keys: Keys) -> Iterator[str]:
        if not keys["redfish_verify"] and (keys["redfish_ca_file"] or keys["redfish_fingerprint"]):
            yield "redfish_verify = false contradicts a CA file or a fingerprint; keep one"

    @classmethod
    def fallback_rank(cls, keys: Keys) -> int:
        """Ranks above IPMI if any key shows that the BMC is meant to speak Redfish."""
        meant = (
            keys["bmc"].startswith("https://")
            or keys["sleep_method"] is SleepMethod.REDFISH
            or any(keys[f"redfish_{key}"] for key in ("system", "ca_file", "fingerprint"))
            or not keys["redfish_verify"]
        )
        return 2 if meant else 0

    @classmethod
    def switch_identity(cls, host: Host) -> PowerSwitch:
        bmc = host.settings(RedfishSettings)
        identity = (bmc.url.lower().removesuffix(":443"), bmc.system_name)
        remedy = "give each its own, or its own redfish_system"
        return PowerSwitch(identity, f"BMC {bmc.address}", remedy)

    async def perform(self, op: PowerOp, target: Target) -> PowerResult:
        bmc = target.host.settings(RedfishSettings)
        timeout = target.host.device_timeout
        if not bmc.address:
            raise target.unset("bmc")

        def prepare() -> ssl.SSLContext:
            look_up(bmc.ipmi_address[0])  # httpx uses shared threads, so it gets no dead name.
            return tls_context(bmc)

        client = None
        try:
            async with asyncio.timeout(timeout):
                context = await in_thread(prepare)
                # Threads end in bunches, and a bunch of TLS handshakes stalls the event loop.
                async with self._throttle:
                    await asyncio.sleep(0)
                client = RedfishClient(bmc, context, timeout)
                async with client.http:
                    link = await _find_system(client, bmc)
                    if target.identify:
                        return await _identify(client, link, bmc)
                    if op is PowerOp.METER:
                        return PowerResult(watts=await _watts(client, link))
                    state = await _perform(client, link, op)
        except TimeoutError:
            if client and client.last_error:
                raise client.last_error from None
            raise Unreachable(f"{bmc.address} did not answer in {timeout:g} s") from None
        if state is None:
            return PowerResult(detail=f"{bmc.address} took the order")
        return PowerResult(_POWER[state], detail=f"{bmc.address} reports PowerState {state}")


async def _find_system(client: RedfishClient, bmc: RedfishSettings) -> str:
    """Returns the link of the system that the settings name, or else of the only one to switch."""
    if system := bmc.system:
        return system if system.startswith("/") else f"{_SYSTEMS}/{quote(system, safe='')}"
    page = await client.get(_SYSTEMS)
    links = _member_links(page)
    if not links:
        raise DeviceError(f"{bmc.address} lists no system")
    is_whole_list = "Members@odata.nextLink" not in page and len(links) == len(page["Members"])
    if is_whole_list and 1 < len(links) <= _MAX_SYSTEMS:
        links = await _systems_with_reset(client, links, bmc)
    if is_whole_list and len(links) == 1:
        return links[0]
    raise DeviceError(
        f"{bmc.address} has several systems; set redfish_system to one, such as {links[0]}"
    )


def _member_links(collection: dict[str, Any]) -> list[str]:
    links = []
    match collection:
        case {"Members": list(members)}:
            for member in members:
                match member:
                    case {"@odata.id": str(link)}:
                        links.append(link)
    return links


async def _systems_with_reset(
    client: RedfishClient, links: list[str], bmc: RedfishSettings
) -> list[str]:
    """Leaves out the systems that cannot be reset, such as the GPU board of a server.

    A system that cannot be read is an error, since it may be the machine that is meant.
    """
    with_reset = []
    for link in links:
        try:
            system = await client.get(link)
        except (Unreachable, Refused):
            raise
        except DeviceError as error:
            raise DeviceError(f"{error}; it has several systems, so set redfish_system") from None
        match system:
            case {"Actions": {"#ComputerSystem.Reset": {"target": str()} as action}}:
                if await _allowed_types(client, action) != []:
                    with_reset.append(link)
    if not with_reset:
        raise DeviceError(
            f"{bmc.address} has several systems, and offers to reset none; check the account's "
            f"role, or set redfish_system to one, such as {links[0]}"
        )
    return with_reset


async def _identify(client: RedfishClient, link: str, bmc: RedfishSettings) -> PowerResult:
    """Reads the power, whose BMC this is, and which operations it lacks."""
    system = await client.get(link)
    state = _state(system)
    _, offered = await _reset_action(client, system)
    return PowerResult(
        _POWER[state],
        detail=f"{bmc.address} reports PowerState {state}",
        identity=system_id(str(system.get("UUID") or "")),
        host_name=str(system.get("HostName") or "")[:255],
        unsupported=tuple(op for op in RESET_TYPES if op not in offered),
    )


async def _watts(client: RedfishClient, link: str) -> float | None:
    """Returns the draw of the system's chassis, or None if it has no meter.

    The meter of a chassis that holds several systems says nothing of any one of them.
    """
    chassis: dict[str, Any] = {}
    match await client.get(link):
        case {"Links": {"Chassis": [{"@odata.id": str(chassis_link)}, *_]}}:
            chassis = await client.get(chassis_link)
    match chassis:
        case {"Links": {"ComputerSystems": [_, _, *_]}}:
            return None
    for resource in ("EnvironmentMetrics", "Power"):  # The second is the older of the two.
        match chassis.get(resource):
            case {"@odata.id": str(meter)}:
                match await client.get(meter):
                    case {"PowerWatts": {"Reading": int(watts) | float(watts)}}:
                        return watts
                    case {"PowerControl": [{"PowerConsumedWatts": int(watts) | float(watts)}, *_]}:
                        return watts
    return None


async def _perform(client: RedfishClient, link: str, op: PowerOp) -> str | None:
    """Gives the order unless the machine is so already.

    Returns the PowerState as last read, or None if it is unknown after an order.
    """
    system = await client.get(link)
    state = _state(system)
    wanted = PowerState.ON if op is PowerOp.ON else PowerState.OFF
    if op is PowerOp.STATUS or _POWER[state] is wanted:
        return state
    action, offered = await _reset_action(client, system)
    if op not in offered:
        raise NotSent(f"the BMC does not offer ResetType {' or '.join(RESET_TYPES[op])}")
    if offered[op] == _BUTTON and state == "PoweringOff":
        return state  # The button could switch the machine on again.
    try:
        await client.request("POST", action, {"ResetType": offered[op]})
    except NotSent:
        raise
    except DeviceError:
        # Some BMCs answer 400 or 409 to a request that has just come true.
        after = await _state_after_order(client, link)
        if after and _POWER[after] is wanted:
            return after
        raise
    return await _state_after_order(client, link)


async def _state_after_order(client: RedfishClient, link: str) -> str | None:
    with suppress(DeviceError):
        return _state(await client.get_once(link))
    return None


def _state(system: dict[str, Any]) -> str:
    state = system.get("PowerState")
    if not isinstance(state, str) or state not in _POWER:
        raise DeviceError(f"the BMC reports an unknown PowerState: {state}")
    return state


async def _reset_action(
    client: RedfishClient, system: dict[str, Any]
) -> tuple[str, dict[PowerOp, str]]:
    """Returns the action's link, and the ResetType for each operation that the BMC offers."""
    match system:
        case {"Actions": {"#ComputerSystem.Reset": {"target": str(link)} as action}}:
            allowed = await _allowed_types(client, action)
            offered = {}
            for op, reset_types in RESET_TYPES.items():
                usable = [name for name in reset_types if allowed is None or name in allowed]
                if usable:
                    offered[op] = usable[0]
            return link, offered
    return "", {}


async def _allowed_types(client: RedfishClient, action: Mapping[str, Any]) -> list[object] | None:
    """Returns the ResetTypes that the action allows, or None if the BMC does not say."""
    match action:
        case {"ResetType@Redfish.AllowableValues": list(allowed)}:
            return allowed
        case {"@Redfish.ActionInfo": str(link)}:
            with suppress(DeviceError):
                match await client.get_once(link):
                    case {"Parameters": [{"Name": "ResetType", "AllowableValues": list(allowed)}]}:
                        return allowed
    return None
