"""Host names, ports and MAC addresses, in the one spelling that roosterd compares."""

import ipaddress
import re

_MAX_PORT = 65535
_HOST = re.compile(r"[a-z0-9_][a-z0-9_.-]{0,252}(?<!\.)")
_ADDRESS = re.compile(r"(?:\[([^\]%]+)\]|([^:\s\[\]]*))(?::([0-9]{1,5}))?")
_MAC_AS_COMPARED = re.compile(r"[0-9a-f]{2}(?::[0-9a-f]{2}){5}")
_MAC_BY_BYTE = re.compile(r"[0-9a-f]{1,2}([:. -])(?:[0-9a-f]{1,2}\1){4}[0-9a-f]{1,2}")
_MAC_IN_RUNS = re.compile(
    r"[0-9a-f]{4}([:. -]?)[0-9a-f]{4}\1[0-9a-f]{4}|[0-9a-f]{6}[:-][0-9a-f]{6}"
)


def host_name(text: str) -> str | None:
    """Returns the name in lower case, or None if it could pass for an option, a path or markup."""
    name = text.strip().lower().removesuffix(".")
    return name if _HOST.fullmatch(name) else None


def short_name(name: str) -> str:
    """Returns a host's name without its domain. An IPv4 address stays whole."""
    is_ip_address = name.replace(".", "").isdigit()
    return name if is_ip_address else name.partition(".")[0]


def is_ipv4(name: str) -> bool:
    try:
        return name[:1].isdigit() and bool(ipaddress.IPv4Address(name))
    except ValueError:
        return False


def split_address(text: str) -> tuple[str, int | None]:
    """Returns the host, without brackets, and the port of `host`, `host:port` or `[v6]:port`."""
    if match := _ADDRESS.fullmatch(text):
        ipv6, host, digits = match.groups()
        port = int(digits) if digits else None
        if port is None or port <= _MAX_PORT:
            if ipv6:
                return str(ipaddress.IPv6Address(ipv6)), port
            if host_name(host):
                return host, port
    raise ValueError(f"{text!r} is not an address; write host, host:port or [IPv6]:port")


def six_bytes(text: str) -> str | None:
    """Returns any usual spelling of a MAC or a SecureOn password as `02:0a:...`, or None."""
    text = text.strip().lower().removeprefix("0x")
    if _MAC_AS_COMPARED.fullmatch(text):
        return text
    if by_byte := _MAC_BY_BYTE.fullmatch(text):
        return ":".join(byte.zfill(2) for byte in text.split(by_byte[1]))
    if _MAC_IN_RUNS.fullmatch(text):
        return bytes.fromhex(re.sub(r"[:. -]", "", text)).hex(":")
    return None


def mac_address(text: str) -> str | None:
    """Works like `six_bytes`, but refuses zeros and group addresses, which no card has."""
    mac = six_bytes(text)
    if not mac or mac == "00:00:00:00:00:00":
        return None
    is_group_address = int(mac[:2], 16) & 1
    return None if is_group_address else mac
