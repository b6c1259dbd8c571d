"""Merges all that the files say about each machine, and reports where they disagree."""

import ipaddress
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from roosterd.core.addresses import host_name, short_name
from roosterd.errors import HostError
from roosterd.inventory.files import Line, read_inventory
from roosterd.inventory.hostlist import MAX_HOSTS, Names, spellings
from roosterd.settings.config_sources import Document
from roosterd.settings.machine_models import GroupSettings, HostSettings
from roosterd.settings.models import Settings

DEFAULT_GROUP = "default"


class Mention(NamedTuple):
    line: Line
    table: GroupSettings | HostSettings | None = None


@dataclass(slots=True)
class Entry:
    """One machine of the inventory."""

    name: str  # the fullest of its names, in lower case
    spelling: str  # what {host} is
    sources: list[str] = field(default_factory=list)
    cells: dict[str, Line] = field(default_factory=dict)  # the line that gives each column
    clashes: dict[str, Line] = field(default_factory=dict)  # a line that gives another value
    group: str = DEFAULT_GROUP
    shared: GroupSettings | None = None
    own: HostSettings | None = None

    def columns(self) -> dict[str, str]:
        return {column: line.cells[column] for column, line in self.cells.items()}

    @property
    def mac(self) -> str | None:
        if self.own and self.own.mac:
            return self.own.mac
        return self.cells["mac"].cells["mac"] if "mac" in self.cells else None


def ranges(texts: tuple[str, ...], place: str, problems: list[str]) -> list[str]:
    try:
        return spellings(",".join(texts)) if texts else []
    except HostError as error:
        problems.append(f"{place}: hosts: {error}")
        return []


def merge(
    settings: Settings, document: Document, problems: list[str]
) -> tuple[dict[str, Entry], set[str]]:
    """The entries by name, and the names of all columns."""
    mentions: list[Mention] = []
    for mention in _mentions(settings, document, problems):
        mentions.append(mention)
        if len(mentions) > 3 * MAX_HOSTS:
            problems.append(f"{mention.line.source}: too many hosts in all; check the ranges")
            return {}, set()
    names = (mention.line.spelling.lower() for mention in mentions)
    full_names = Names(name for name in names if name != short_name(name))
    entries: dict[str, Entry] = {}
    for line, table in mentions:
        name, *others = full_names.meant_by(line.spelling.lower()) or [line.spelling.lower()]
        if others:
            problems.append(
                f"{line.source}: {line.spelling} may be {name} or {others[0]}; give the full name"
            )
        else:
            _add(entries.setdefault(name, Entry(name, line.spelling)), line, table, problems)
    _join_groups(entries, settings, document, problems)
    _check_macs(entries, problems)
    return entries, {column for mention in mentions for column in mention.line.cells}


def _mentions(settings: Settings, document: Document, problems: list[str]) -> Iterator[Mention]:
    for path in dict.fromkeys(settings.inventory):
        yield from map(Mention, read_inventory(path, problems))
    for index, host in enumerate(settings.host):
        place = document.place("host", index)
        if host_name(host.name):
            yield Mention(Line(host.name.strip().removesuffix("."), place), host)
        else:
            problems.append(f"{place}: {host.name!r} is not one host; for several, use [[group]]")
    for index, group in enumerate(settings.group):
        place = document.place("group", index)
        for name in ranges(group.hosts, place, problems):
            yield Mention(Line(name, place, {"group": group.name}), group)


def _add(
    entry: Entry, line: Line, table: GroupSettings | HostSettings | None, problems: list[str]
) -> None:
    if table:  # the group's spelling comes last, so that a template fills alike for all its hosts
        entry.spelling = line.spelling
    if isinstance(table, HostSettings):
        if entry.own:
            problems.append(
                f"{line.source}: {entry.name} has a [[host]] at {entry.sources[-1]}; merge the two"
            )
        entry.own = table
    if line.source not in entry.sources:
        entry.sources.append(line.source)
    for column, value in line.cells.items():
        if value:
            first = entry.cells.setdefault(column, line).cells[column]
            if first != value and (
                column not in ("group", "bmc") or first.lower() != value.lower()
            ):
                entry.clashes.setdefault(column, line)


def clash(entry: Entry, column: str) -> str:
    first, second = entry.cells[column], entry.clashes[column]
    return (
        f"{second.source}: {entry.name} has the {column} {second.cells[column]}, but "
        f"{first.cells[column]} at {first.source}; keep one"
    )


def _join_groups(
    entries: dict[str, Entry], settings: Settings, document: Document, problems: list[str]
) -> None:
    declared: dict[str, GroupSettings] = {}
    for index, group in enumerate(settings.group):
        place = document.place("group", index)
        if group.name.lower() == DEFAULT_GROUP:
            problems.append(f"{place}: [wake] sets the group default; give this one another name")
        elif declared.setdefault(group.name.lower(), group) is not group:
            problems.append(f"{place}: there is already a group {group.name}; rename one")
    spelled = {DEFAULT_GROUP: DEFAULT_GROUP} | {key: g.name for key, g in declared.items()}
    for entry in entries.values():
        if "group" in entry.clashes:
            problems.append(clash(entry, "group"))
        if line := entry.cells.get("group"):
            entry.group = spelled.setdefault(line.cells["group"].lower(), line.cells["group"])
            entry.shared = declared.get(entry.group.lower())
    used = {entry.group.lower() for entry in entries.values()}
    for index, group in enumerate(settings.group):
        if "hosts" not in group.model_fields_set and group.name.lower() not in used:
            problems.append(
                f"{document.place('group', index)}: the group {group.name} has no machines; give "
                "it hosts, or use its name in an inventory's group column"
            )


def _check_macs(entries: dict[str, Entry], problems: list[str]) -> None:
    owners: dict[str, Entry] = {}
    for entry in entries.values():
        if "mac" in entry.clashes and not (entry.own and entry.own.mac):
            problems.append(clash(entry, "mac") + ", or choose with mac in a [[host]]")
        if not entry.mac or _is_address(entry.name):  # ethers may list a card by name and by IP
            continue
        if (owner := owners.setdefault(entry.mac, entry)) is not entry:
            problems.append(
                f"{', '.join(entry.sources)}: {entry.name} has the MAC {entry.mac}, as has "
                f"{owner.name} at {', '.join(owner.sources)}; correct one"
            )


def _is_address(name: str) -> bool:
    try:
        return name[0].isdigit() and bool(ipaddress.IPv4Address(name))
    except ValueError:
        return False
