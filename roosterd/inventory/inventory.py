"""The machines that the administrator's files name, and which pool machines they are."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from roosterd.core.model import Hold
from roosterd.core.policy import Rules
from roosterd.inventory import requirements, validate
from roosterd.inventory.builder import Builder
from roosterd.inventory.devices import COMMANDS
from roosterd.inventory.hostlist import Names, fold
from roosterd.inventory.merge import Entry, merge, ranges
from roosterd.inventory.templates import placeholders
from roosterd.settings.config_sources import Document
from roosterd.settings.host import Host
from roosterd.settings.models import Settings


class Inventory:
    def __init__(
        self, settings: Settings, document: Document, builder: Builder, problems: list[str]
    ) -> None:
        self._builder = builder
        self._entries, columns = merge(settings, document, problems)
        self._index = Names(self._entries)
        self._holds = _holds(settings, document, problems)
        self._held = Names(self._holds)
        self._hosts: dict[str, Host] = {}
        self._unnamed: dict[str, Host] = {}
        commands = (arg for key in COMMANDS for arg in builder.keys()[key])
        # Unless a command takes their names, machines that no file names are all alike.
        self._alike = None if any(map(placeholders, commands)) else builder.unnamed("")
        only_held = {name for name in self._holds if not self._index.fitting(name)}
        self.names: tuple[str, ...] = tuple(sorted(self._entries.keys() | only_held))

        problems += validate.bad_broker(settings, document, builder)
        if bad := list(validate.bad_templates(settings, document, builder, columns)):
            problems += bad
            return
        problems += self._build()
        problems += validate.shared_devices(self._hosts.values())
        if not any(entry.shared or entry.own for entry in self._entries.values()):
            problems += validate.bad_defaults(document, builder, columns)
        problems += (
            f"{validate.wake_place(document)}: {text}"
            for text in requirements.contradictions(builder.keys())
        )

    def _build(self) -> Iterator[str]:
        """One message for all the machines of a table that share a mistake."""
        mistakes: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for name, entry in self._entries.items():
            self._hosts[name], lacks = self._builder.named(entry)
            keys = self._builder.keys(entry.shared, entry.own)
            if entry.clashes:
                yield from validate.used_clashes(entry, keys)
            if entry.shared or entry.own:
                lacks += requirements.contradictions(keys)
            else:
                # An ethers file lists printers too, and they need not fit [wake]'s templates.
                lacks = [text for text in lacks if text.partition(":")[0] in entry.cells]
            for text in lacks:
                mistakes[_blame(entry, text), text].append(name)
        for (place, text), names in mistakes.items():
            yield f"{place}: {fold(names)}: {text}"

    def beyond(self, machines: Collection[str]) -> list[str]:
        """The names in the files that fit none of these pool machines."""
        pool = Names(machines)
        return [name for name in self.names if not pool.fitting(name)]

    def hosts(self, machines: Collection[str]) -> Mapping[str, Host]:
        """Give all the pool's machines at once: only then can a name be seen to fit two."""
        found = {}
        for name, host, rules in self.match(machines):
            same = host.name == name and host.rules is rules
            found[name] = host if same else replace(host, name=name, rules=rules)
        return found

    def match(self, machines: Collection[str]) -> Iterator[tuple[str, Host, Rules]]:
        """Each machine's host, which may bear another spelling, and its rules with its holds."""
        pool = Names(machines)
        shared: dict[Rules, Rules] = {}
        known, self._unnamed = self._unnamed, {}  # so that names that left the pool are let go
        for name in machines:
            host = self._host(name.lower(), pool, known)
            rules = host.rules
            if self._holds and (fits := self._held.fitting(name.lower())):
                holds = dict.fromkeys(hold for held in fits for hold in self._holds[held])
                rules = replace(rules, holds=tuple(holds))
                rules = shared.setdefault(rules, rules)
            yield name, host, rules

    def _host(self, name: str, pool: Names, known: Mapping[str, Host]) -> Host:
        match self._index.meant_by(name):
            case [listed]:
                rivals = pool.meant_by(listed) if "." in listed else pool.fitting(listed)
                if [rival.lower() for rival in rivals] == [name]:
                    return self._hosts[listed]
                return self._doubtful(name, listed, {name, *rivals}, self._entries[listed])
            case [_, *_] as several:
                return self._doubtful(name, name, several, None)
        namesakes = (*self._index.namesakes(name)[:1], *pool.namesakes(name)[:2])
        if others := [other for other in namesakes if other.lower() != name]:
            doubt = f"no file names it, and {others[0]} has the same short name; list it in full"
            return self._builder.unnamed(name, None, doubt)
        if self._alike:
            return self._alike
        host = self._unnamed[name] = known.get(name) or self._builder.unnamed(name)
        return host

    def _doubtful(self, name: str, listed: str, fits: Collection[str], entry: Entry | None) -> Host:
        doubt = (
            f"{listed} may be {' or '.join(sorted(fits)[:3])}, so it has no MAC, BMC or plug from "
            "the inventory; use full names there and in the pool"
        )
        return self._builder.unnamed(name, entry, doubt)

    def default_rules(self) -> Rules:
        return self._builder.unnamed("", None, "it has no name").rules

    def listed(self) -> Mapping[str, Host]:
        """Each host as the files describe it, whatever is in the pool."""
        return self._hosts


def _blame(entry: Entry, text: str) -> str:
    line = entry.cells.get(text.partition(":")[0])
    return line.source if line else entry.sources[-1]


def _holds(settings: Settings, document: Document, problems: list[str]) -> dict[str, list[Hold]]:
    holds: dict[str, list[Hold]] = {}
    for index, table in enumerate(settings.hold):
        place = document.place("hold", index)
        if table.end and table.end <= table.start:
            problems.append(f"{place}: the hold's end is not after its start; correct one")
        hold = Hold(table.reason, table.by, table.start, table.end, str(document.file))
        for name in ranges(table.hosts, place, problems):
            holds.setdefault(name.lower(), []).append(hold)
    return holds
