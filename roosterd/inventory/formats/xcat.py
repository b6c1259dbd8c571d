"""Reads xCAT's nodes: a table from `tabdump`, such as `mac` or `ipmi`, or stanzas from `lsdef`."""

import re
from collections.abc import Iterator
from dataclasses import replace

from roosterd.core.addresses import short_name
from roosterd.inventory.formats import columns, table
from roosterd.inventory.formats.reading import FileReading, Mention
from roosterd.inventory.formats.table import CellTable
from roosterd.inventory.templates import column_name

_SIGN = re.compile(
    r"^(Object name: *\S+|[\w.-]+: *\n+[ \t]+\w+ ?=.*|[\w.-]+: (mac|bmc)=.*)[ \t]*$", re.M | re.I
)
_OBJECT = re.compile(r"Object name: *(\S+)|([^\s:=]+):", re.I)
_ATTRIBUTE = re.compile(r"(?:(?P<node>[^\s:=]+): +)?(?P<key>[\w.]+) *=(?P<value>.*)")
_NO_MACHINES = {"switch", "pdu", "mp"}  # These values of `nodetype` run no jobs.
_DISABLED = ("1", "yes", "true")
_RANK_OF_OWN_NAME = 2
_RANK_OF_NO_NAME = 1  # xCAT binds a MAC without a name to the node's own.


def is_tabdump(cells: CellTable) -> bool:
    return "node" in cells.headers and "disable" in cells.headers


def read_tabdump(cells: CellTable, reading: FileReading) -> Iterator[Mention]:
    """Yields the nodes. A row may also hold the defaults of a group, which look no different."""
    for row in table.read(cells, reading, name_header="node"):
        values = [row.cells[column] for column in ("mac", "bmc") if column in row.cells]
        if row.cells.get("disable", "").lower() in _DISABLED:
            reading.note(row.source, "these rows are disabled, and are left out", row.name)
        elif values and not any(values):
            reading.note(row.source, "these rows have no MAC or BMC, and are left out", row.name)
        else:
            yield from _cards(row, reading)


def is_lsdef(text: str) -> bool:
    return bool(_SIGN.search(text))


def read_lsdef(text: str, reading: FileReading) -> Iterator[Mention]:
    """Reads the plain output, the stanzas of `-z` and the lines of `-c`."""
    objects: dict[str, tuple[str, dict[str, str]]] = {}
    attributes: dict[str, str] | None = None
    for number, padded in enumerate(text.split("\n"), 1):
        source = f"{reading.path}:{number}"
        line = padded.strip()
        if not line or line.startswith("#"):
            continue
        if heading := _OBJECT.fullmatch(line):
            _, attributes = objects.setdefault(heading[1] or heading[2], (source, {}))
            continue
        attribute = _ATTRIBUTE.fullmatch(line)
        if attribute and attribute["node"]:
            _, attributes = objects.setdefault(attribute["node"], (source, {}))
        if attribute and attributes is not None:
            attributes[column_name(attribute["key"])] = attribute["value"].strip().strip('"')
        else:
            reading.complain(source, "is no object's name and no attribute=value; correct it")

    for name, (source, cells) in objects.items():
        is_node = cells.get("objtype", "node") == "node" and not name.startswith("default-")
        if is_node and not _NO_MACHINES.intersection(cells.get("nodetype", "").split(",")):
            yield from _cards(Mention(source, name, cells), reading)
        else:
            reading.note(source, "these objects are no machines, and are left out", name)


def _cards(node: Mention, reading: FileReading) -> Iterator[Mention]:
    """Yields the node once for each MAC of a list such as `MAC!name|MAC!*NOIP*`."""
    if any(node.cells.get(column, "").startswith(("|", "/")) for column in ("mac", "bmc")):
        cause = (
            "these rows hold patterns, which roosterd does not work out, but `lsdef -z NODES` does"
        )
        reading.note(node.source, cause, node.name)
        return
    node = replace(node, groups=tuple(node.cells.get("groups", "").split(",")))
    has_card = False
    for card in filter(None, node.cells.get("mac", "").split("|")):
        mac, _, name = map(str.strip, card.partition("!"))
        if short_name(name.lower()) == short_name(node.name.lower()):
            rank = _RANK_OF_OWN_NAME
        elif name.upper() == "*NOIP*" or columns.names_a_bmc(name):
            continue
        else:
            rank = 0 if name else _RANK_OF_NO_NAME
        has_card = True
        yield replace(node, cells={**node.cells, "mac": mac}, rank=rank)
    if has_card:
        return
    if node.cells.get("mac"):
        reading.note(
            node.source, "these nodes get no MAC, since each is *NOIP* or a BMC's", node.name
        )
        node = replace(node, cells={**node.cells, "mac": ""})
    yield node
