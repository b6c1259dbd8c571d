"""The machines that the administrator's files name, and which pool machines they are."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from roosterd.core.policy import MachineRules, Roster
from roosterd.core.setting_declaration import DEFAULT_GROUP
from roosterd.errors import ConfigError
from roosterd.inventory import method_needs, templates, validate
from roosterd.inventory.builder import HostBuilder
from roosterd.inventory.calendar import Calendar
from roosterd.inventory.hostlist import NameIndex, fold
from roosterd.inventory.merge import GroupHosts, InventoryEntry, merge, take_addresses
from roosterd.inventory.selection import too_many_in_settings
from roosterd.inventory.tables import GroupTable, InventoryInput
from roosterd.power.host import Host
from roosterd.power.registry import ADDRESS_KEYS


class Inventory:
    """Gives each of the pool's machines its Host.

    A machine gets a MAC, a BMC or a plug from the files only if exactly one entry fits it, and that
    entry fits no other machine. Its ad can choose its group, by a constraint, and never its entry.
    """

    def __init__(self, tables: InventoryInput, problems: list[str]) -> None:
        """Reads the files, and adds every mistake in them or in the tables to `problems`."""
        selections = [group.hosts for group in tables.groups]
        selections += [hold.hosts for hold in tables.holds]
        selections += [window.hosts for window in tables.windows]
        names = [group.name for group in tables.groups]
        if too_many := too_many_in_settings(selections, names):
            raise ConfigError(*problems, f"{tables.toml_file}: {too_many}")
        self._builder = builder = HostBuilder(tables)
        self._group_tables = tables.groups
        self._with_constraint = {table.name: table for table in tables.groups if table.constraint}
        self._group_hosts = GroupHosts(tables.groups, problems)
        self.notes: list[str] = []  # These say what the files hold that roosterd does not use.
        self._entries, columns = merge(tables, self._group_hosts, problems, self.notes)
        self.columns = columns
        self.macs_by_address = take_addresses(self._entries)
        self._index = NameIndex(self._entries)
        self.groups = {entry.group for entry in self._entries.values()} | set(names)
        self.calendar = Calendar(tables, self.groups, problems)
        only_held = {name for name in self.calendar.names() if not self._index.fitting(name)}
        self.names = tuple(sorted(self._entries.keys() | only_held))
        self._listed: dict[str, Host] = {}
        self._unnamed: dict[str, Host] = {}  # These hosts are kept from one `match` to the next.
        self._joined: dict[tuple[str, str], Host] = {}  # The key is an entry's name and a group.
        # Every request of a burst comes with the same roster.
        self._hosts_of = lru_cache(maxsize=1)(lambda roster: dict(self.match(dict(roster))))

        if bad := list(validate.bad_templates(tables, columns)):
            problems += bad
            return
        wake = builder.keys()
        # Unless a command takes their names, the machines that no file names are all alike.
        _, needs_name = templates.fill_keys(wake, {}, named=False)
        self._alike = None if needs_name else builder.unnamed("")

        problems += self._build()
        problems += validate.shared_switches(self._listed.values())
        if not any(entry.group_table or entry.host_table for entry in self._entries.values()):
            for problem in validate.unmet_in_wake(wake, columns):
                problems.append(f"{tables.wake.place}: {problem}")
        for problem in method_needs.contradictions(wake):
            problems.append(f"{tables.wake.place}: {problem}")
        for table in self._with_constraint.values():
            if not any(entry.group_table is table for entry in self._entries.values()):
                found = method_needs.contradictions(builder.keys(table))
                problems += (f"{table.place}: {problem}" for problem in found)

    def _build(self) -> Iterator[str]:
        """Builds the hosts, and yields one message for all of a table that share a mistake."""
        mistakes: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for name, entry in self._entries.items():
            self._listed[name], lacks = self._builder.named(entry)
            keys = self._builder.keys(entry.group_table, entry.host_table)
            if entry.clashes:
                yield from validate.used_clashes(entry, keys)
            in_toml = entry.group_table or entry.host_table
            if in_toml:
                lacks += method_needs.contradictions(keys)
            for text in lacks:
                row = entry.cells.get(text.partition(":")[0])  # A text may begin with its column.
                # An ethers file lists printers too, and they need not fit [wake]'s templates.
                if row or in_toml:
                    place = row.source if row else entry.sources[-1]
                    mistakes[place, text].append(name)
        for (place, text), names in mistakes.items():
            yield f"{place}: {fold(names)}: {text}"

    def listed(self) -> Mapping[str, Host]:
        """Returns each host as the files describe it, whatever is in the pool."""
        return self._listed

    def group_of(self, name: str) -> str:
        """Returns the group of one of `names`."""
        entry = self._entries.get(name) or self._unlisted(name)
        return entry.group if entry else DEFAULT_GROUP

    def fields(self, machines: Roster) -> Iterator[tuple[str, dict[str, str]]]:
        """Yields each pool machine's values for placeholders. Its {host} is its name there."""
        for name, host in self.match(machines):
            entry = self._entries.get(host.name)
            values = host.values()
            fields = entry.columns() if entry else {}
            fields |= templates.name_fields(name, name)
            fields |= {key: str(values[key]) for key in ADDRESS_KEYS if values[key]}
            yield name, fields | {"group": host.rules.group, "mac": host.rules.mac or ""}

    def group_rules(self) -> dict[str, MachineRules]:
        """Returns the rules of each declared group, and of the default one."""
        default = self.default_rules()
        by_group = {default.group: default}
        for table in self._group_tables:
            entry = InventoryEntry(name="", spelling="", group=table.name, group_table=table)
            by_group[table.name] = self._builder.unnamed("", entry, "it has no name").rules
        return by_group

    def default_rules(self) -> MachineRules:
        """Returns the rules of a machine that is in no group."""
        return self._builder.unnamed("", None, "it has no name").rules

    def not_in_pool(self, machines: Collection[str]) -> list[str]:
        """Returns the names in the files that fit none of these pool machines."""
        pool = NameIndex(machines)
        return [name for name in self.names if not pool.fitting(name)]

    def with_never_seen(self, machines: Roster) -> Roster:
        """Adds the names in the files that fit none of the pool's machines."""
        return {**machines, **dict.fromkeys(self.not_in_pool(machines), "")}

    def host(self, name: str, machines: Roster) -> Host:
        """Returns the host of one of the pool's machines. Any other name gets no device."""
        if name not in machines:
            return Host(name)
        pool = _index_of(tuple(machines))
        host = self._host(name.lower(), pool, self._group_by_ad(name, machines), {})
        if self._has_joined_by_its_ad(host):  # Its devices have to be compared with the others'.
            host = self._hosts_of(tuple(machines.items()))[name]
        return replace(host, name=name)

    def match(self, machines: Roster) -> Iterator[tuple[str, Host]]:
        """Yields each machine's host, which may be spelled otherwise."""
        pool = NameIndex(machines)
        known = self._unnamed
        self._unnamed = {}  # Names that have left the pool are let go.
        hosts = {
            name: self._host(name.lower(), pool, self._group_by_ad(name, machines), known)
            for name in machines
        }
        if self._with_constraint:
            hosts |= self._without_shared_switches(hosts)
        return iter(hosts.items())

    def _group_by_ad(self, name: str, machines: Roster) -> GroupTable | None:
        return self._with_constraint.get(machines[name]) if self._with_constraint else None

    def _host(
        self, name: str, pool: NameIndex, by_ad: GroupTable | None, known: Mapping[str, Host]
    ) -> Host:
        """Returns one machine's host. `known` has the unnamed hosts that were built before."""
        match self._index.meant_by(name):
            case [listed]:
                entry = self._entries[listed]
                joins = by_ad if "group" not in entry.cells else None
                if joins:
                    entry = replace(entry, group=joins.name, group_table=joins)
                rivals = pool.meant_by(listed) if "." in listed else pool.fitting(listed)
                if [rival.lower() for rival in rivals] != [name]:
                    return self._ambiguous(name, listed, {name, *rivals}, entry)
                return self._in_its_new_group(entry) if joins else self._listed[listed]
            case [_, *_] as several:
                return self._ambiguous(name, name, several, self._unlisted(name, by_ad))
        unlisted = self._unlisted(name, by_ad)
        namesakes = (*self._index.namesakes(name)[:1], *pool.namesakes(name)[:2])
        if others := [other for other in namesakes if other.lower() != name]:
            doubt = f"no file names it, and {others[0]} has the same short name; list it in full"
            return self._builder.unnamed(name, unlisted, doubt)
        if self._alike and not unlisted:
            return self._alike
        host = known.get(name)
        if not host or host.rules.group != (unlisted.group if unlisted else DEFAULT_GROUP):
            host = self._builder.unnamed(name, unlisted)
        self._unnamed[name] = host
        return host

    def _unlisted(self, name: str, by_ad: GroupTable | None = None) -> InventoryEntry | None:
        """Returns an entry for a machine that no file names, if a glob or its ad gives a group."""
        table = self._group_hosts.by_glob(name) or by_ad
        return InventoryEntry(name, name, group=table.name, group_table=table) if table else None

    def _in_its_new_group(self, entry: InventoryEntry) -> Host:
        """Returns the host of a machine that the files name, and that its ad puts in a group."""
        key = entry.name, entry.group
        if key not in self._joined:
            self._joined[key], _ = self._builder.named(entry)
        return self._joined[key]

    def _has_joined_by_its_ad(self, host: Host) -> bool:
        return self._joined.get((host.name, host.rules.group)) is host

    def _without_shared_switches(self, hosts: Mapping[str, Host]) -> dict[str, Host]:
        """Takes the devices from each machine whose ad has led it to another's BMC or plug.

        A load refuses that for the groups that the files give, but cannot know of these.
        """
        joined = {name: host for name, host in hosts.items() if self._has_joined_by_its_ad(host)}
        if not joined:
            return {}
        everyone = self._listed | {host.name: host for host in joined.values()}
        users = Counter(key for host in everyone.values() for key in validate.switches(host))
        stripped = {}
        for name, host in joined.items():
            for key, switch in validate.switches(host).items():
                if users[key] > 1:
                    doubt = f"its group gives it another's {switch.label}; {switch.remedy}"
                    entry = self._unlisted(host.name, self._with_constraint[host.rules.group])
                    stripped[name] = self._builder.unnamed(host.name, entry, doubt)
        return stripped

    def _ambiguous(
        self, name: str, listed: str, fits: Collection[str], entry: InventoryEntry | None
    ) -> Host:
        """Returns a host without devices, because the name `listed` fits several machines."""
        doubt = (
            f"{listed} may be {' or '.join(sorted(fits)[:3])}, so it has no MAC, BMC or plug from "
            "the inventory; use full names there and in the pool"
        )
        return self._builder.unnamed(name, entry, doubt)


_index_of = lru_cache(maxsize=1)(NameIndex)  # Every request of a burst comes with the same names.
