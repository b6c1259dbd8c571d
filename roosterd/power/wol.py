"""Wake-on-LAN: one magic packet, with no answer."""

import ipaddress
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from pydantic import SecretStr

from roosterd.core.actions import PowerResult
from roosterd.core.addresses import six_bytes
from roosterd.core.enums import Diagnosis, PowerOp
from roosterd.core.policy import Capabilities
from roosterd.core.setting_declaration import file_key
from roosterd.power.backend import DeviceError, Keys, PowerBackend, Target
from roosterd.power.host import Host, MethodSettings


def _check_ip(text: str) -> str:
    try:
        return text and str(ipaddress.ip_address(text))
    except ValueError:
        raise ValueError(f"{text!r} is not an IP address; write one such as 192.0.2.255") from None


def _check_password(text: str) -> str:
    if not (password := six_bytes(text)):
        raise ValueError("is not a SecureOn password; write six bytes, like a MAC")
    return password


@dataclass(frozen=True)
class WolSettings(MethodSettings):
    broadcast: str = file_key("wake.wol_broadcast", "", check=_check_ip)
    """Where magic packets go; empty takes the subnet from the machine's ad. Routers drop broadcasts
    to other subnets unless told otherwise."""
    source: str = file_key("wake.wol_source", "", check=_check_ip)
    """The local address to send from. Sending fails if this host does not have it."""
    port: int = file_key("wake.wol_port", 0, ge=0, le=65535)
    """The UDP port; 0 takes the ad's, or 9. A firewall may drop others."""
    password: SecretStr | None = file_key("wake.wol_secureon_file", None, check=_check_password)
    """A file with the SecureOn password, spelled like a MAC. It travels unencrypted."""


class WolBackend(PowerBackend):
    settings = WolSettings
    needs: ClassVar = {PowerOp.ON: ()}
    capabilities = Capabilities(needs_mac=True)
    libraries = ("wakeonlan",)

    @classmethod
    def contradictions(cls, keys: Keys) -> Iterator[str]:
        if keys["wol_source"] and (":" in keys["wol_source"]) != (":" in keys["wol_broadcast"]):
            yield "wol_source and wol_broadcast mix IPv4 and IPv6; use one kind"

    @classmethod
    def switch_identity(cls, host: Host) -> None:
        return None  # The inventory checks MACs itself, whichever methods a machine has.

    def lock_key(self, target: Target) -> None:
        return None

    async def perform(self, op: PowerOp, target: Target) -> PowerResult:
        import wakeonlan

        wol, mac = target.host.settings(WolSettings), target.nic.mac
        if op is not PowerOp.ON:
            raise DeviceError(f"wake-on-LAN can only switch on; it has no {op}")
        if not mac:
            cause = target.host.problem or "neither the inventory nor the ad has a usable MAC"
            return PowerResult(diagnosis=Diagnosis.NO_MAC, detail=cause)
        if target.nic.broadcast and not wol.broadcast:
            _check_advertised(target.nic.broadcast, wol)
        address = wol.broadcast or target.nic.broadcast or wakeonlan.BROADCAST_IP
        port, source = wol.port or target.nic.port, wol.source or None
        secureon = f"/{wol.password.get_secret_value()}" if wol.password else ""
        try:
            with wakeonlan.create_socket(host=address, port=port, interface=source) as sock:
                sock.send(wakeonlan.create_magic_packet(mac + secureon), socket.MSG_DONTWAIT)
        except OSError as error:
            origin = f" from {source}" if source else ""
            raise DeviceError(f"cannot send to {address}{origin}: {error.strerror}") from None
        return PowerResult(detail=f"magic packet for {mac} sent to {address} port {port}")


def _check_advertised(address: str, wol: WolSettings) -> None:
    """Raises unless the packet may go to this address, which the node itself wrote in its ad."""
    if not _is_plain_ipv4(address):
        raise DeviceError("the ad gives no usable broadcast address; set wol_broadcast")
    if wol.password and not _is_local_broadcast(address):
        raise DeviceError(
            f"the SecureOn password is not sent to {address}, which only the ad names; "
            "set wol_broadcast"
        )


def _is_plain_ipv4(text: str) -> bool:
    try:
        address = ipaddress.IPv4Address(text)
    except ValueError:
        return False
    return not (address.is_multicast or address.is_unspecified)


def _is_local_broadcast(address: str) -> bool:
    # Without SO_BROADCAST, the kernel refuses to connect to exactly these. Nothing is sent.
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        try:
            sock.connect((address, 9))
        except OSError as error:
            return isinstance(error, PermissionError)
    return False
