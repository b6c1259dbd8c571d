"""Reads an inventory file in whichever format it is, and checks what it says about each machine."""

import ipaddress
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from roosterd.core.addresses import host_name, is_ipv4, mac_address, six_bytes
from roosterd.errors import ConfigError
from roosterd.inventory.formats import ansible, columns, dhcpd, dnsmasq, ethers, netbox, table, xcat
from roosterd.inventory.formats.cards import one_card_each
from roosterd.inventory.formats.reading import FileReading, Mention
from roosterd.inventory.tables import GROUP_NAME, check_mac

_TABLES = (".csv", ".tsv")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_FORMATS = (
    "roosterd reads CSV with a header such as name,mac, and the files of ethers, dhcpd, dnsmasq, "
    "xCAT and Ansible's INI"
)
# Each of these formats is known by a line that no earlier one has.
_OF_OTHER_PROGRAMS = (
    (dnsmasq.is_configuration, dnsmasq.read),
    (dhcpd.is_dhcpd, dhcpd.read),
    (xcat.is_lsdef, xcat.read_lsdef),
    (ansible.is_inventory, ansible.read),
)


@dataclass(frozen=True, slots=True)
class InventoryRow:
    """What one line of an inventory file, or one table of the TOML file, says about one machine."""

    spelling: str
    source: str
    cells: Mapping[str, str] = field(default_factory=dict)


class _Contents(NamedTuple):
    mentions: Iterable[Mention]
    # Another program's file lists more than machines and their cards, and that is no mistake.
    is_for_another_program: bool = False
    is_a_guess: bool = False  # Nothing shows that the file is of this format.


def read_inventory(
    path: Path, groups: Collection[str], problems: list[str], notes: list[str]
) -> list[InventoryRow]:
    """Returns a file's good rows. Its mistakes go to `problems`, and what it skips to `notes`.

    `groups` are the names, in lower case, that take the members of Ansible's and xCAT's groups.
    """
    reading = FileReading(path)
    try:
        mentions = _good_mentions(reading)
    except ConfigError as error:
        problems += error.problems
        return []
    problems += reading.problems
    notes += reading.notes()
    if not mentions:
        notes.append(f"{path}: names no machine")
    return [row for mention in mentions for row in _rows(mention, groups)]


def _good_mentions(reading: FileReading) -> list[Mention]:
    path = reading.path
    if path.suffix.lower() in _SPREADSHEETS:
        raise ConfigError(f"{path}: is a spreadsheet, which roosterd does not read; save it as CSV")
    text = reading.text_of(path)
    contents = _contents(text, reading)
    given = contents.mentions
    if contents.is_for_another_program:
        given = _machines_only(given, reading)
    mentions = []
    for mention in given:
        try:
            mentions.append(_checked(mention))
        except ValueError as error:
            reading.complain(mention.source, str(error))

    # A line of YAML can pass for a header, and JSON or XML may be one line.
    is_mostly_wrong = len(reading.problems) > max(1, len(mentions))
    is_markup = not mentions and text.lstrip().startswith(("[", "{", "<"))
    if contents.is_a_guess and (is_mostly_wrong or is_markup):
        raise ConfigError(f"{path}: is in a format that is not known; {_FORMATS}")
    if not contents.is_for_another_program:
        return mentions
    if not mentions and not reading.problems and reading.notes():
        raise ConfigError(f"{path}: names no machine that can be used", *reading.notes())
    return list(one_card_each(mentions, reading))


def _contents(text: str, reading: FileReading) -> _Contents:
    """Chooses the format by the text, since these files have all sorts of names."""
    is_named_as_table = reading.path.suffix.lower() in _TABLES
    header = table.find_header(text, may_be_comment=is_named_as_table)
    if not header or not (is_named_as_table or _is_surely_a_table(header, text)):
        for is_of_format, read in _OF_OTHER_PROGRAMS:
            if is_of_format(text):
                return _Contents(read(text, reading), is_for_another_program=True)
    if header:
        return _table_contents(table.split(text, header, reading), reading, is_named_as_table)
    if is_named_as_table:
        raise ConfigError(
            f"{reading.path}: no header in the first {table.MAX_HEADER_LINE} lines has a column "
            "for the host's name; add one, such as name,mac"
        )
    if dnsmasq.is_hosts_file(text):
        return _Contents(dnsmasq.read(text, reading), is_for_another_program=True, is_a_guess=True)
    return _Contents(ethers.read(text, reading), is_a_guess=True)


def _is_surely_a_table(header: table.Header, text: str) -> bool:
    """Says whether the header is more than a lone word, such as Ansible's `[nodes]`."""
    return header.known_columns > 1 or (header.lines_above == 0 and text[0].isalnum())


def _table_contents(
    cells: table.CellTable, reading: FileReading, is_named_as_table: bool
) -> _Contents:
    if xcat.is_tabdump(cells):
        return _Contents(xcat.read_tabdump(cells, reading), is_for_another_program=True)
    if netbox.lists_interfaces(cells):
        return _Contents(netbox.read_interfaces(cells, reading), is_for_another_program=True)
    if netbox.has_name_and_device(cells):
        cause = "`Name` is taken for the host; if the device is meant, rename its column to"
        reading.note(cells.source, cause, "host")
    if netbox.lists_devices(cells):
        return _Contents(netbox.read_devices(cells, reading))
    mentions = list(table.read(cells, reading))
    names_a_host = any(host_name(mention.name) for mention in mentions)
    return _Contents(mentions, is_a_guess=not is_named_as_table and not names_a_host)


def _machines_only(mentions: Iterable[Mention], reading: FileReading) -> Iterator[Mention]:
    """Leaves out, with a note, what the file's own program accepts and roosterd cannot use."""
    for mention in mentions:
        source = mention.source
        mac = mention.cells.get("mac", "")
        if columns.is_infiniband(mac) or (six_bytes(mac) and not mac_address(mac)):
            reading.note(source, "these are no Ethernet card's MACs, and are left out", mac)
            mac = ""
            mention = replace(mention, cells={**mention.cells, "mac": mac})
        if not host_name(mention.name):
            reading.note(source, "these are no host names, and are left out", repr(mention.name))
        elif not is_ipv4(mention.name):
            yield mention
        else:
            if mention.cells.get("bmc") or not mac:
                cause = "these hosts are only addresses, which can be given nothing but a MAC"
                reading.note(source, cause, mention.name)
            if mac:
                yield Mention(source, mention.name, {"mac": mac})


def _checked(mention: Mention) -> Mention:
    """Returns the mention with its values in their usual spelling, or raises ValueError."""
    name = mention.name
    if not name:
        raise ValueError("the row has no host name; add it, or start the row with #")
    if not host_name(name):
        raise ValueError(f"{name!r} is not a host name; correct it, or start the row with #")
    cells = dict(mention.cells)
    for column in cells.keys() & columns.KNOWN.keys():
        if columns.is_empty(cells[column]):
            cells[column] = ""
    if cells.get("mac"):  # A spreadsheet may mark the cell as text with a leading quote.
        cells["mac"] = check_mac(cells["mac"].removeprefix("'"))
    if cells.get("bmc"):
        cells["bmc"] = _without_prefix_length(cells["bmc"])
    if cells.get("group") and not re.fullmatch(GROUP_NAME, cells["group"]):
        raise ValueError(f"{cells['group']!r} is not a group name; use letters, digits, . _ and -")
    return replace(mention, name=name.removesuffix("."), cells=cells)


def _without_prefix_length(address: str) -> str:
    """Turns `192.0.2.7/24` into the address, and leaves any other text as it is."""
    if "/" in address:
        with suppress(ValueError):
            ip = ipaddress.ip_interface(address).ip
            return f"[{ip}]" if ip.version == 6 else str(ip)
    return address


def _rows(mention: Mention, groups: Collection[str]) -> Iterator[InventoryRow]:
    yield InventoryRow(mention.name, mention.source, mention.cells)
    for group in mention.groups:
        if group.lower() in groups:
            yield InventoryRow(mention.name, mention.source, {"group": group})
