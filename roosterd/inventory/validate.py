"""The mistakes that no single key shows."""

from collections.abc import Collection, Hashable, Iterable, Iterator

from roosterd.inventory import method_needs, templates
from roosterd.inventory.merge import InventoryEntry
from roosterd.inventory.tables import InventoryInput
from roosterd.power.backend import Keys
from roosterd.power.host import Host
from roosterd.power.registry import COLUMN_KEYS, backends_in_use


def bad_templates(tables: InventoryInput, columns: Collection[str]) -> Iterator[str]:
    places = [(tables.wake.place, tables.wake.given)]
    places += [(f"{each.place}: [[group]] {each.name}", each.given) for each in tables.groups]
    places += [(f"{each.place}: [[host]] {each.name}", each.given) for each in tables.hosts]
    for place, keys in places:
        for key, template in templates.in_keys(keys):
            try:
                templates.check(template, sorted(columns))
            except ValueError as error:
                yield f"{place}: {key}: {error}"


def unmet_in_wake(keys: Keys, columns: Collection[str]) -> Iterator[str]:
    """Yields what [wake] lacks, counting a device's address as given if a column can give it."""
    return method_needs.unmet({**keys, **{k: keys[k] or k for k in COLUMN_KEYS if k in columns}})


def used_clashes(entry: InventoryEntry, keys: Keys) -> Iterator[str]:
    """Yields where two files disagree about the machine, unless nothing uses that column."""
    used = COLUMN_KEYS.union(*(templates.placeholders(text) for _, text in templates.in_keys(keys)))
    return map(entry.clash, sorted(entry.clashes.keys() & used - {"mac", "group", "host"}))


def shared_switches(hosts: Iterable[Host]) -> Iterator[str]:
    """Yields each machine that has the BMC or the plug of another."""
    owners: dict[Hashable, Host] = {}
    for host in hosts:
        for method, backend in backends_in_use(host.rules).items():
            switch = backend.switch_identity(host)
            if switch and (owner := owners.setdefault((method, switch.identity), host)) is not host:
                yield (
                    f"{host.sources[-1]}: {host.name} has the {switch.label}, as has {owner.name} "
                    f"at {owner.sources[-1]}; {switch.remedy}"
                )
                break
