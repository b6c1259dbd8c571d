"""Which headers and variables mean the columns that roosterd knows, and which values are empty."""

import re
from collections.abc import Sequence

from roosterd.core.addresses import short_name

BMC = "(bmc|ipmi|idrac|drac|ilo|redfish|oob)"
# These headers, without their punctuation, mean each column. The surest come first.
KNOWN = {
    "name": ("fqdn", "host(name)?s?", "(machine|node|server|computer)(name)?s?", "name"),
    "mac": ("(mac|hw|hardware|ether|ethernet|physical)(addr|address)?",),
    "bmc": (f"{BMC}(ip|host)?(name|addr|address|url)?",),
    "group": ("(host|node)?group(name)?",),
    "plug": ("(smart)?plug(name)?",),
    "redfish_system": ("redfishsystem(id)?",),
}
# A magic packet for the MAC of one of these would wake nothing.
_OTHER_DEVICE = re.compile(f"{BMC}|mgmt|management|switch|gateway|pdu|plug|wi_?fi|wlan|wireless")
_BMC_NAME = re.compile(r"(?<![a-z])(bmc|ipmi|i?drac|ilom?|xcc|imm|cimc)(?![a-z])", re.I)
_INFINIBAND_COLONS = (7, 19)  # A port's GUID has 8 bytes, and its address 20.
# People write these in a cell that has no value.
_NOTHING = {"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "n/a", "#n/a", "na", "none", "null"}


def places(column: str, headers: Sequence[str]) -> list[int]:
    """Returns the places of the headers that may mean a known column."""
    bare = [header.replace("_", "") for header in headers]
    for pattern in KNOWN[column]:
        found = [place for place, header in enumerate(bare) if re.fullmatch(pattern, header)]
        if found:
            return found
    if column == "mac":
        return [place for place, header in enumerate(headers) if _names_the_hosts_mac(header)]
    return []


def _names_the_hosts_mac(header: str) -> bool:
    """Takes a header such as "MAC (eth0)", but not "BMC MAC"."""
    return "mac" in header.split("_") and not names_another_device(header)


def names_another_device(header: str) -> bool:
    return bool(_OTHER_DEVICE.search(header))


def names_a_bmc(name: str) -> bool:
    """Says whether a port or a host is named like a BMC, as are `iDRAC9` and `n1-ipmi`."""
    return bool(_BMC_NAME.search(short_name(name)))


def is_empty(cell: str) -> bool:
    return cell.lower() in _NOTHING


def is_infiniband(address: str) -> bool:
    return address.count(":") in _INFINIBAND_COLONS and bool(re.fullmatch("[0-9a-fA-F:]+", address))
