"""The mistakes that no single key shows."""

from collections.abc import Collection, Hashable, Iterable, Iterator

from roosterd.inventory import method_needs, templates
from roosterd.inventory.merge import InventoryEntry
from roosterd.inventory.tables import InventoryInput
from roosterd.power.backend import Keys, PowerSwitch
from roosterd.power.host import Host
from roosterd.power.registry import COLUMN_KEYS, backends_in_use


def bad_templates(tables: InventoryInput, columns: Collection[str]) -> Iterator[str]:
    """Yields a problem for each template with an unknown placeholder or a bad format."""
    places = [(tables.wake.place, tables.wake.given)]
    places += [(f"{table.place}: [[group]] {table.name}", table.given) for table in tables.groups]
    places += [(f"{table.place}: [[host]] {table.name}", table.given) for table in tables.hosts]
    for place, keys in places:
        for key, template in templates.in_keys(keys):
            try:
                templates.check(template, sorted(columns))
            except ValueError as error:
                yield f"{place}: {key}: {error}"


def unmet_in_wake(keys: Keys, columns: Collection[str]) -> Iterator[str]:
    """Yields what [wake] lacks, counting a device's address as given if a column can give it."""
    stand_ins = {key: keys[key] or key for key in COLUMN_KEYS if key in columns}
    return method_needs.unmet({**keys, **stand_ins})


def used_clashes(entry: InventoryEntry, keys: Keys) -> Iterator[str]:
    """Yields where two files disagree about the machine, unless nothing uses that column."""
    used = COLUMN_KEYS.union(*(templates.placeholders(text) for _, text in templates.in_keys(keys)))
    used -= {"mac", "group", "host"}  # `merge` checks the first two, and no cell gives {host}.
    return map(entry.clash, sorted(entry.clashes.keys() & used))


def switches(host: Host) -> dict[Hashable, PowerSwitch]:
    """Returns what switches the machine, each under a key that no other machine may have."""
    found: dict[Hashable, PowerSwitch] = {}
    for method, backend in backends_in_use(host.rules).items():
        if switch := backend.switch_identity(host):
            found[method, switch.identity] = switch
    return found


def shared_switches(hosts: Iterable[Host]) -> Iterator[str]:
    """Yields each machine that has the BMC or the plug of another."""
    owners: dict[Hashable, Host] = {}
    for host in hosts:
        for key, switch in switches(host).items():
            owner = owners.setdefault(key, host)
            if owner is not host:
                yield (
                    f"{host.sources[-1]}: {host.name} has the {switch.label}, as has {owner.name} "
                    f"at {owner.sources[-1]}; {switch.remedy}"
                )
                break
