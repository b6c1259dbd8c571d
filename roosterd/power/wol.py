"""Wake-on-LAN: one magic packet, with no answer."""

import asyncio
import ipaddress
import socket

import wakeonlan

from roosterd.core.actions import PowerResult
from roosterd.core.enums import Diagnosis, PowerOp
from roosterd.power.backend import DeviceError, Target, Unreachable
from roosterd.power.lookup import Resolver


class WakeOnLan:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver

    def device(self, target: Target) -> None:
        return None

    async def perform(self, order: PowerOp, target: Target) -> PowerResult:
        host, mac = target.host, target.nic.mac
        if order is not PowerOp.ON:
            raise DeviceError(f"wake-on-LAN can only switch on; it has no {order}")
        if not mac:
            cause = host.problem or "neither the inventory nor the ad has a usable MAC"
            return PowerResult(diagnosis=Diagnosis.NO_MAC, detail=cause)
        address, port = await self._destination(target), host.wol_port or target.nic.port
        secureon = f"/{host.wol_secureon.get_secret_value()}" if host.wol_secureon else ""
        try:
            with wakeonlan.create_socket(
                host=address, port=port, interface=host.wol_source or None
            ) as sock:
                sock.send(wakeonlan.create_magic_packet(mac + secureon), socket.MSG_DONTWAIT)
        except OSError as error:
            source = f" from {host.wol_source}" if host.wol_source else ""
            raise DeviceError(f"cannot send to {address}{source}: {error.strerror}") from None
        return PowerResult(detail=f"magic packet for {mac} sent to {address} port {port}")

    async def _destination(self, target: Target) -> str:
        host, advertised = target.host, target.nic.broadcast
        if host.wol_broadcast:
            try:
                async with asyncio.timeout(host.device_timeout):
                    return (await self._resolver.addresses(host.wol_broadcast))[0]
            except (TimeoutError, Unreachable):
                raise DeviceError(f"cannot look up wol_broadcast {host.wol_broadcast}") from None
        if not advertised:
            return wakeonlan.BROADCAST_IP
        if not _is_plain_ipv4(advertised):
            raise DeviceError("the ad gives no usable broadcast address; set wol_broadcast")
        if host.wol_secureon and not _is_local_broadcast(advertised):
            raise DeviceError(
                f"the SecureOn password is not sent to {advertised}, which only the ad names; "
                "set wol_broadcast"
            )
        return advertised


def _is_plain_ipv4(text: str) -> bool:
    try:
        address = ipaddress.IPv4Address(text)
    except ValueError:
        return False
    return not (address.is_multicast or address.is_unspecified)


def _is_local_broadcast(address: str) -> bool:
    """Without SO_BROADCAST, the kernel refuses to connect to exactly these. Nothing is sent."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        try:
            sock.connect((address, wakeonlan.DEFAULT_PORT))
        except OSError as error:
            return isinstance(error, PermissionError)
    return False
