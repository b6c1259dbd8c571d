"""Merges all that the files say about each machine, and reports where they disagree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from roosterd.core.addresses import host_name, is_ipv4, short_name
from roosterd.core.setting_declaration import DEFAULT_GROUP
from roosterd.errors import HostError
from roosterd.inventory.files import InventoryRow, read_inventory
from roosterd.inventory.hostlist import MAX_HOSTS, NameIndex
from roosterd.inventory.selection import Selectable, Selection, in_settings
from roosterd.inventory.tables import GroupTable, HostTable, InventoryInput, TomlTable

MAX_ROWS = 3 * MAX_HOSTS
_ANY_CASE = ("group", "bmc")  # Letter case makes no difference in these columns.


@dataclass(slots=True)
class InventoryEntry:
    """One machine of the inventory."""

    name: str  # The name is the fullest of the machine's names, in lower case.
    spelling: str  # The spelling is what {host} gives.
    sources: list[str] = field(default_factory=list)
    cells: dict[str, InventoryRow] = field(default_factory=dict)  # These rows give the columns.
    clashes: dict[str, InventoryRow] = field(default_factory=dict)  # These give other values.
    group: str = DEFAULT_GROUP
    group_table: GroupTable | None = None
    host_table: HostTable | None = None

    def columns(self) -> dict[str, str]:
        """Returns the machine's value in each column that has one."""
        return {column: row.cells[column] for column, row in self.cells.items()}

    @property
    def mac(self) -> str | None:
        if self.host_table and self.host_table.mac:
            return self.host_table.mac
        return self.cells["mac"].cells["mac"] if "mac" in self.cells else None

    def clash(self, column: str) -> str:
        """Returns the message for two rows that differ in this column."""
        first = self.cells[column]
        second = self.clashes[column]
        return (
            f"{second.source}: {self.name} has the {column} {second.cells[column]}, but "
            f"{first.cells[column]} at {first.source}; keep one"
        )


class GroupHosts:
    """The `hosts` of each [[group]]: names, which add machines, and globs, which only sort them."""

    def __init__(self, groups: Sequence[GroupTable], problems: list[str]) -> None:
        self.selections: list[tuple[GroupTable, Selection]] = []
        for group in groups:
            try:
                if group.hosts:
                    self.selections.append((group, in_settings(group.hosts, None)))
            except HostError as error:
                problems.append(f"{group.place}: hosts: {error}")
        self._with_globs = [
            (group, selection) for group, selection in self.selections if selection.has_globs
        ]

    def by_glob(self, name: str) -> GroupTable | None:
        """Returns the first group with globs whose selection has this machine."""
        for group, selection in self._with_globs:
            if selection.has(Selectable(name)):
                return group
        return None


def merge(
    tables: InventoryInput, group_hosts: GroupHosts, problems: list[str], notes: list[str]
) -> tuple[dict[str, InventoryEntry], set[str]]:
    """Returns the entries by name, and the names of all columns."""
    rows = list(islice(_rows(tables, group_hosts, problems, notes), MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        last_row, _ = rows[-1]
        problems.append(f"{last_row.source}: too many hosts in all; check the ranges")
        return {}, set()
    names = (row.spelling.lower() for row, _ in rows)
    full_names = NameIndex(name for name in names if name != short_name(name))
    entries: dict[str, InventoryEntry] = {}
    for row, table in rows:
        name, *others = full_names.meant_by(row.spelling.lower()) or [row.spelling.lower()]
        if others:
            problems.append(
                f"{row.source}: {row.spelling} may be {name} or {others[0]}; give the full name"
            )
        else:
            _add(entries.setdefault(name, InventoryEntry(name, row.spelling)), row, table, problems)
    for entry in entries.values():
        is_free = "group" not in entry.cells and not is_ipv4(entry.name)
        if is_free and (group := group_hosts.by_glob(entry.name)):
            row = InventoryRow(entry.spelling, group.place, {"group": group.name})
            _add(entry, row, group, problems)
    _join_groups(entries, tables.groups, problems)
    _check_macs(entries, problems)
    return entries, {column for row, _ in rows for column in row.cells}


def _rows(
    tables: InventoryInput, group_hosts: GroupHosts, problems: list[str], notes: list[str]
) -> Iterator[tuple[InventoryRow, TomlTable | None]]:
    """Yields every mention of a machine, with its table if it is in the TOML file."""
    from_files = {
        group.name.lower()
        for group in tables.groups
        if "hosts" not in group.given and not group.constraint
    }
    for path in dict.fromkeys(tables.files):
        yield from ((row, None) for row in read_inventory(path, from_files, problems, notes))
    for host in tables.hosts:
        if host_name(host.name):
            yield InventoryRow(host.name.strip().removesuffix("."), host.place), host
        else:
            problems.append(
                f"{host.place}: {host.name!r} is not one host; for several, use [[group]]"
            )
    for group, selection in group_hosts.selections:
        for name in selection.spellings():
            yield InventoryRow(name, group.place, {"group": group.name}), group


def _add(
    entry: InventoryEntry, row: InventoryRow, table: TomlTable | None, problems: list[str]
) -> None:
    """Adds what one row says to the machine's entry. A value that differs is kept as a clash."""
    if table:  # The group's spelling comes last, so that a template fills alike for all its hosts.
        entry.spelling = row.spelling
    if isinstance(table, HostTable):
        if entry.host_table:
            problems.append(
                f"{row.source}: {entry.name} has a [[host]] at {entry.sources[-1]}; merge the two"
            )
        entry.host_table = table
    if row.source not in entry.sources:
        entry.sources.append(row.source)
    for column, value in row.cells.items():
        if not value:
            continue
        first = entry.cells.setdefault(column, row).cells[column]
        is_same = first.lower() == value.lower() if column in _ANY_CASE else first == value
        if not is_same:
            entry.clashes.setdefault(column, row)


def _join_groups(
    entries: dict[str, InventoryEntry], groups: Sequence[GroupTable], problems: list[str]
) -> None:
    """Gives each entry its group and that group's table, and checks the groups' names."""
    declared: dict[str, GroupTable] = {}
    for group in groups:
        if group.name.lower() == DEFAULT_GROUP:
            problems.append(
                f"{group.place}: [wake] sets the group default; give this one another name"
            )
        elif declared.setdefault(group.name.lower(), group) is not group:
            problems.append(f"{group.place}: there is already a group {group.name}; rename one")
    spelled = {DEFAULT_GROUP: DEFAULT_GROUP} | {key: group.name for key, group in declared.items()}
    for entry in entries.values():
        if "group" in entry.clashes:
            problems.append(entry.clash("group"))
        if row := entry.cells.get("group"):
            entry.group = spelled.setdefault(row.cells["group"].lower(), row.cells["group"])
            entry.group_table = declared.get(entry.group.lower())
    used = {entry.group.lower() for entry in entries.values()}
    for group in groups:
        if not ("hosts" in group.given or group.constraint) and group.name.lower() not in used:
            problems.append(
                f"{group.place}: the group {group.name} has no machines; give it hosts or a "
                "constraint, or use its name in an inventory's group column"
            )


def _check_macs(entries: dict[str, InventoryEntry], problems: list[str]) -> None:
    """Reports a machine with two MACs, and a MAC with two machines."""
    owners: dict[str, InventoryEntry] = {}
    for entry in entries.values():
        if "mac" in entry.clashes and not (entry.host_table and entry.host_table.mac):
            problems.append(entry.clash("mac") + ", or choose with mac in a [[host]]")
        if not entry.mac or is_ipv4(entry.name):  # An ethers file may list a card by IP too.
            continue
        if (owner := owners.setdefault(entry.mac, entry)) is not entry:
            problems.append(
                f"{', '.join(entry.sources)}: {entry.name} has the MAC {entry.mac}, as has "
                f"{owner.name} at {', '.join(owner.sources)}; correct one"
            )


def take_addresses(entries: dict[str, InventoryEntry]) -> dict[str, str]:
    """Removes the entries that only give an IP address its MAC, and returns those MACs."""
    macs = {
        name: entry.mac
        for name, entry in entries.items()
        if entry.mac and is_ipv4(name) and _has_only_a_mac(entry)
    }
    for name in macs:
        del entries[name]
    return macs


def _has_only_a_mac(entry: InventoryEntry) -> bool:
    return entry.cells.keys() == {"mac"} and not entry.host_table
