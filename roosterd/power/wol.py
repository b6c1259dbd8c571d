"""Wake-on-LAN: one magic packet, with no answer."""

import asyncio
import ipaddress
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from pydantic import SecretStr

from roosterd.core.actions import PowerResult
from roosterd.core.addresses import six_bytes
from roosterd.core.enums.power import PowerOp
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.model.machine import Nic
from roosterd.core.policy import Capabilities
from roosterd.core.setting_declaration import HostNames, file_key
from roosterd.power import relay
from roosterd.power.backend import DeviceError, Keys, PowerBackend, Target
from roosterd.power.host import Host, MethodSettings
from roosterd.power.relay_client import RelayClient
from roosterd.process import in_thread

NO_SUBNET = "its ad names no subnet that this host is on, or that the machine's name leads to"
_USUAL_PORTS = (7, 9)  # These are echo and discard, so a stray packet reaches no service.
_SMALLEST_SUBNET = 29  # This is the length of its prefix.
_LOOKUP_TIMEOUT = 3.0


def _check_ip(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text)) if text else ""
    except ValueError:
        raise ValueError(f"{text!r} is not an IP address; write one such as 192.0.2.255") from None


def _check_password(text: str) -> str:
    if not (password := six_bytes(text)):
        raise ValueError("is not a SecureOn password; write six bytes, like a MAC")
    return password


def _check_key(text: str) -> str:
    if len(key := text.strip()) < relay.MIN_KEY_LENGTH:
        raise ValueError(f"has under {relay.MIN_KEY_LENGTH} characters; use `openssl rand -hex 32`")
    return key


@dataclass(frozen=True)
class WolSettings(MethodSettings):
    broadcast: str = file_key("wake.wol_broadcast", "", check=_check_ip)
    """Where magic packets go; empty takes the subnet from the machine's ad. Routers drop broadcasts
    to other subnets unless told otherwise."""
    source: str = file_key("wake.wol_source", "", check=_check_ip)
    """The local address to send from. Sending fails if this host does not have it."""
    port: int = file_key("wake.wol_port", 0, ge=0, le=65535)
    """The UDP port; 0 is 9, or 7 if the ad says so. A firewall may drop others."""
    password: SecretStr | None = file_key("wake.wol_secureon_file", None, check=_check_password)
    """A file with the SecureOn password, spelled like a MAC. It travels unencrypted."""
    relays: HostNames = file_key("wake.wol_relay", ())
    """Hosts in the machines' subnet that run the relay, by name or range. One of them must be up,
    or nothing there wakes."""
    relay_port: int = file_key("wake.wol_relay_port", relay.PORT, ge=1, le=65535)
    """The relays' TCP port. A firewall must let this host reach it."""
    relay_key: SecretStr | None = file_key("wake.wol_relay_key_file", None, check=_check_key)
    """A file with the key that the relays have. Whoever reads it can send magic packets there."""


class WolBackend(PowerBackend):
    settings = WolSettings
    needs: ClassVar = {PowerOp.ON: ()}
    capabilities = Capabilities(needs_mac=True)
    libraries = ("wakeonlan",)

    def __init__(self) -> None:
        self._relays = RelayClient()

    @classmethod
    def contradictions(cls, keys: Keys) -> Iterator[str]:
        if keys["wol_relay"] and not keys["wol_relay_key_file"]:
            yield "wol_relay needs the relays' key; set wol_relay_key_file"
        if keys["wol_relay"] and ":" in keys["wol_broadcast"]:
            yield "a relay sends only IPv4 broadcasts; take out wol_broadcast"
        if keys["wol_source"] and (":" in keys["wol_source"]) != (":" in keys["wol_broadcast"]):
            yield "wol_source and wol_broadcast mix IPv4 and IPv6; use one kind"

    @classmethod
    def switch_identity(cls, host: Host) -> None:
        return None  # The inventory checks MACs itself, whichever methods a machine has.

    def lock_key(self, target: Target) -> None:
        return None

    async def perform(self, op: PowerOp, target: Target) -> PowerResult:
        wol = target.host.settings(WolSettings)
        mac = target.nic.mac
        if op is PowerOp.STATUS and wol.relays:  # `doctor` tests the key in this way.
            return await self._ask_relays(target, relay.CHECK)
        if op is not PowerOp.ON:
            raise DeviceError(f"wake-on-LAN can only switch on; it has no {op}")
        if not mac:
            cause = target.host.problem or "neither the inventory nor the ad has a usable MAC"
            return PowerResult(diagnosis=Diagnosis.NO_MAC, detail=cause)
        addresses, port, doubt = await route(wol, target.name, target.nic)
        if wol.relays:
            password = wol.password.get_secret_value() if wol.password else ""
            digits = (mac + password).replace(":", "")
            return await self._ask_relays(target, f"wake {digits} {addresses[0]} {port}")
        if wol.password and not (wol.broadcast or relay.is_local_broadcast(addresses[0])):
            raise DeviceError(
                f"the SecureOn password is not sent to {addresses[0]}, which only the ad names; "
                "set wol_broadcast"
            )
        sent = _send(wol, mac, addresses, port)
        detail = f"magic packet for {mac} sent to {' and '.join(sent)} port {port}"
        warning = f"{detail}, but {doubt}; set wol_broadcast" if doubt else ""
        return PowerResult(detail=detail, warning=warning)

    async def _ask_relays(self, target: Target, request: str) -> PowerResult:
        wol = target.host.settings(WolSettings)
        timeout = target.host.device_timeout
        key = wol.relay_key.get_secret_value() if wol.relay_key else ""
        said = await self._relays.ask(wol.relays, wol.relay_port, key, request, timeout)
        return PowerResult(detail=said)


def _send(wol: WolSettings, mac: str, addresses: tuple[str, ...], port: int) -> list[str]:
    """Sends the packet to each address, and returns those that it left for. One must succeed."""
    import wakeonlan

    secureon = f"/{wol.password.get_secret_value()}" if wol.password else ""
    packet = wakeonlan.create_magic_packet(mac + secureon)
    source = wol.source or None
    sent = []
    failure = ""
    for address in addresses:
        try:
            with wakeonlan.create_socket(host=address, port=port, interface=source) as sock:
                sock.send(packet, socket.MSG_DONTWAIT)
            sent.append(address)
        except OSError as error:
            origin = f" from {source}" if source else ""
            failure = f"cannot send to {address}{origin}: {error.strerror}"
    if not sent:
        raise DeviceError(failure)
    return sent


class PacketRoute(NamedTuple):
    """Where a machine's magic packets go."""

    addresses: tuple[str, ...]
    port: int
    doubt: str = ""  # The doubt says why no sleeper may hear the packet.


async def route(wol: WolSettings, name: str, nic: Nic) -> PacketRoute:
    """Returns where a machine's magic packets go.

    A node writes its own ad, so the ad only chooses among addresses where a packet does no harm.
    """
    ads_port = nic.port if nic.port in _USUAL_PORTS else Nic().port
    port = wol.port or ads_port
    if wol.broadcast or not nic.broadcast:
        return PacketRoute((wol.broadcast or relay.EVERYONE,), port)
    names_a_subnet = nic.broadcast != nic.address
    if wol.relays:  # A relay sends only to its own broadcast addresses.
        return PacketRoute((nic.broadcast if names_a_subnet else relay.EVERYONE,), port)
    if relay.is_local_broadcast(nic.broadcast):
        return PacketRoute((nic.broadcast,), port)
    if names_a_subnet and await _is_its_subnet(name, nic):
        return PacketRoute((nic.broadcast,), port)
    if local := _local_broadcast(nic.address or nic.broadcast):
        return PacketRoute((local,), port)
    # A router with a static ARP entry can still deliver a packet to the machine's own address.
    if nic.address and await _leads_to(name, nic.address):
        return PacketRoute((nic.address, relay.EVERYONE), port, NO_SUBNET)
    return PacketRoute((relay.EVERYONE,), port, NO_SUBNET)


async def _is_its_subnet(name: str, nic: Nic) -> bool:
    """Says whether the ad's broadcast address can be believed.

    A sleeper's name may have left the DNS with its lease, so a private .255 needs no proof.
    """
    broadcast = ipaddress.IPv4Address(nic.broadcast)
    if broadcast.is_private and str(broadcast).endswith(".255"):
        return True
    smallest = ipaddress.IPv4Network((broadcast, _SMALLEST_SUBNET), strict=False)
    return broadcast == smallest.broadcast_address and await _leads_to(name, nic.address or "")


def _local_broadcast(address: str) -> str:
    """Returns the broadcast address of this host's subnet that has the address, or ""."""
    subnets = (ipaddress.IPv4Network((address, bits), strict=False) for bits in range(30, 7, -1))
    candidates = (str(subnet.broadcast_address) for subnet in subnets)
    return next(filter(relay.is_local_broadcast, candidates), "")


async def _leads_to(name: str, address: str) -> bool:
    """Says whether the machine's name resolves to the address, and is not that address itself."""
    with suppress(OSError, UnicodeError):
        async with asyncio.timeout(_LOOKUP_TIMEOUT):
            _, _, addresses = await in_thread(lambda: socket.gethostbyname_ex(name))
            return address in addresses and address != name
    return False
