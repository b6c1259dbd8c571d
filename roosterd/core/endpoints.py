"""Network addresses that may have a port."""

import ipaddress
import re

from roosterd.core.addresses import host_name

_ADDRESS = re.compile(r"(?:\[([^\]%]+)\]|([^:\s\[\]]*))(?::([0-9]{1,5}))?")


def split_address(text: str) -> tuple[str, int | None]:
    """Returns the host, without brackets, and the port of `host`, `host:port` or `[v6]:port`."""
    if found := _ADDRESS.fullmatch(text):
        port = int(found[3]) if found[3] else None
        if port is None or port <= 65535:
            if found[1]:
                return str(ipaddress.IPv6Address(found[1])), port
            if host_name(found[2]):
                return found[2], port
    raise ValueError(f"{text!r} is not an address; write host, host:port or [IPv6]:port")
