"""Reads NetBox's CSV exports of devices, of interfaces and of MAC addresses."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from roosterd.core.addresses import host_name
from roosterd.errors import ConfigError
from roosterd.inventory.formats import columns, table
from roosterd.inventory.formats.reading import FileReading, Mention
from roosterd.inventory.formats.table import DEVICE_HEADERS, CellTable

_OF_DEVICES = {"status", "tenant", "site", "location", "rack", "role", "manufacturer", "type"}
_OF_INTERFACES = {"enabled", "management_only", "mgmt_only", "mtu", "primary_mac", "mac_addresses"}
# A card's own MAC is in the first of these columns that is filled.
_MAC_HEADERS = ("primary_mac", "primary_mac_address", "mac_address", "mac", "mac_addresses")
_CABLE_HEADERS = ("cable", "connection", "link_peer", "link_peers")
_YES = ("true", "yes", "1")
_NO = ("false", "no", "0")

# Sites name their roles freely, and these are the usual words for what runs no jobs.
_OTHER_ROLE = re.compile(
    r"\b(\w*panel|blank|pdu|ups|power (distribution|strip)|switch|leaf|spine|tor|router|firewall"
    r"|console|access point|shelf|enclosure|chassis|cable)(e?s)?\b|^(power|network)$",
    re.I,
)
_MACHINE_ROLE = re.compile(r"\b(node|worker|host|(?<!console )server)s?$", re.I)
_INTERFACE_NAME = re.compile(
    r"(eth|en[opsx]|em|ibp?|bond|br|nic|lan|lom|mgmt|port|\w*ethernet)[ _-]?\d\S*"
    rf"|p\d+p\d+|{columns.BMC}\d*",
    re.I,
)
_NO_ETHERNET_PORT = re.compile(
    r"virtual|bridge|\blag\b|802\.?11|wireless|infiniband|\b[sdqfehnx]dr(10)? \(|gfc", re.I
)
_ASSET_TAG = re.compile(r" \(.*\)$")  # NetBox adds this to the name of an interface's device.


def lists_devices(cells: CellTable) -> bool:
    headers = set(cells.headers)
    return "name" in headers and ("oob_ip" in headers or len(headers & _OF_DEVICES) >= 3)


def read_devices(cells: CellTable, reading: FileReading) -> Iterator[Mention]:
    """Yields the devices that may be machines. A PDU's OOB IP must not get a BMC's password."""
    for device in table.read(cells, reading):
        role = device.cells.get("role") or device.cells.get("device_role", "")
        words = re.sub("[_-]", " ", role)
        if _OTHER_ROLE.search(words) and not _MACHINE_ROLE.search(words):
            cause = "devices with these roles are no machines, and are left out"
            reading.note(device.source, cause, role)
        elif not host_name(device.name) and not device.cells.get("mac"):
            cause = "these devices have no host name, and are left out"
            reading.note(device.source, cause, device.name or "(no name)")
        else:
            yield device


def lists_interfaces(cells: CellTable) -> bool:
    """Tells such a list from a table of machines whose `Device` is a model or a kind."""
    headers = set(cells.headers)
    if not columns.places("name", cells.headers):
        return True  # The header was found by its device and its interface.
    if not has_name_and_device(cells):
        return False
    if headers & _OF_INTERFACES and headers & {"type", "label", "virtual_machine"}:
        return True
    device_header = _device_header(cells)
    pairs = {(row["name"], row[device_header]) for _, row in cells.rows_by_header()}
    names = [name for name, _ in pairs if name]
    if len(set(names)) < len(names):
        return True
    return 2 * sum(bool(_INTERFACE_NAME.fullmatch(name)) for name in names) >= len(names) > 0


def has_name_and_device(cells: CellTable) -> bool:
    """Says whether either of two columns may name the machine."""
    name_headers = [cells.headers[place] for place in columns.places("name", cells.headers)]
    return name_headers == ["name"] and _device_header(cells) not in ("", "parent")


def _device_header(cells: CellTable) -> str:
    return next((header for header in DEVICE_HEADERS if header in cells.headers), "")


def read_interfaces(cells: CellTable, reading: FileReading) -> Iterator[Mention]:
    """Yields each card that a magic packet can wake, and the address of each BMC's port."""
    if not any(header in cells.headers for header in _MAC_HEADERS):
        raise ConfigError(
            f"{cells.source}: lists interfaces without their MACs; export them with the column "
            "MAC Address or Primary MAC"
        )
    device_header = _device_header(cells)
    by_device: defaultdict[str, list[tuple[str, dict[str, str]]]] = defaultdict(list)
    for source, row in cells.rows_by_header():
        by_device[_ASSET_TAG.sub("", row[device_header])].append((source, row))

    for device, interfaces in by_device.items():
        cards: list[Mention] = []
        for source, row in interfaces:
            try:
                cards += _cards(source, device, row)
            except ValueError as error:
                reading.complain(source, str(error))
            if columns.names_a_bmc(_interface(row)) and len(addresses := _addresses(row)) == 1:
                yield Mention(source, device, {"bmc": addresses[0]})
        yield from cards
        if not cards:
            cause = "these devices have no MAC on an Ethernet port that is enabled and no BMC's"
            reading.note(interfaces[0][0], cause, device)
        elif len({card.rank for card in cards}) > 1:
            cause = "of these devices' cards, those with an address or a cable are preferred"
            reading.note(cards[0].source, cause, device)


def _cards(source: str, device: str, row: Mapping[str, str]) -> list[Mention]:
    """Returns a mention for each MAC of the interface, or none if it cannot wake the machine."""
    is_for_management = _flag(row, "management_only") or _flag(row, "mgmt_only")
    if (
        is_for_management
        or not _flag(row, "enabled", default=True)
        or columns.names_a_bmc(_interface(row))
        or _NO_ETHERNET_PORT.search(row.get("type", ""))
    ):
        return []
    macs = next((row[key] for key in _MAC_HEADERS if not columns.is_empty(row.get(key, ""))), "")
    addresses = _addresses(row)
    has_cable = any(not columns.is_empty(row.get(header, "")) for header in _CABLE_HEADERS)
    rank = int(bool(addresses)) + int(has_cable or _flag(row, "mark_connected"))
    return [
        Mention(source, device, {"mac": mac, "interface": _interface(row)}, addresses, rank)
        for mac in _items(macs)
    ]


def _interface(row: Mapping[str, str]) -> str:
    return row.get("name") or row.get("interface", "")


def _addresses(row: Mapping[str, str]) -> tuple[str, ...]:
    """Returns the interface's IPv4 addresses, without their prefix lengths."""
    with_prefix = _items(row.get("ip_addresses", ""))
    return tuple(address.partition("/")[0] for address in with_prefix if ":" not in address)


def _items(cell: str) -> list[str]:
    return [item.strip() for item in cell.split(",") if not columns.is_empty(item.strip())]


def _flag(row: Mapping[str, str], header: str, default: bool = False) -> bool:
    value = row.get(header, "").lower()
    if columns.is_empty(value):
        return default
    if value not in _YES + _NO:
        raise ValueError(f"{header} is {row[header]!r}; write True or False")
    return value in _YES
