"""Builds a Host from [wake], its group, its inventory columns and its own table."""

from collections.abc import Hashable
from typing import Any, TypeVar

from roosterd.core.policy import MachineRules
from roosterd.core.setting_declaration import DEFAULT_GROUP, all_declared, build
from roosterd.inventory import method_needs, templates
from roosterd.inventory.merge import InventoryEntry
from roosterd.inventory.tables import InventoryInput, TomlTable
from roosterd.power.backend import Keys
from roosterd.power.host import Host, is_secret
from roosterd.power.registry import BACKENDS, COLUMN_KEYS, METHOD_KEYS

T = TypeVar("T")

MACHINE_KEYS = [*all_declared(MachineRules, Host), *METHOD_KEYS.values()]
_DEFAULTS = {setting.name: setting.default for setting in MACHINE_KEYS}
# Each key of a secret leads to the key that names the device which gets it, if there is one.
_SECRETS = {
    setting.name: backend.address_key
    for backend in BACKENDS.values()
    for setting in all_declared(backend.settings)
    if is_secret(setting)
}
_RECORDS: list[type] = [MachineRules, *(backend.settings for backend in BACKENDS.values())]
_NAMES = {record: [setting.name for setting in all_declared(record)] for record in _RECORDS}


class HostBuilder:
    """Builds the hosts of one load, which share their equal records."""

    def __init__(self, tables: InventoryInput) -> None:
        self._tables = tables
        # ROOSTER_WAKEUP_CMD is no template, so any braces in it are the script's own.
        self._wakeup_cmd = tuple(map(templates.escape, tables.wakeup_cmd))
        self._records: dict[Hashable, Any] = {}

    def keys(self, *tables: TomlTable | None) -> dict[str, Any]:
        """Returns every key's value. A later table beats an earlier one, and all beat [wake]."""
        given = self._tables.wake.given
        for table in filter(None, tables):
            given = {**given, **table.given}
        for backend in BACKENDS.values():
            given = backend.with_presets(given)
        return {**_DEFAULTS, **given, "command": given.get("command") or self._wakeup_cmd}

    def named(self, entry: InventoryEntry) -> tuple[Host, list[str]]:
        """Returns the host, and all that it lacks for what the settings ask of it."""
        keys = self.keys(entry.group_table, entry.host_table)
        columns = entry.columns()
        own = entry.host_table.given if entry.host_table else {}
        for key in (columns.keys() & COLUMN_KEYS) - own.keys():
            # A template such as https://{bmc} builds on the column; any other gives way to it.
            if key not in templates.placeholders(keys[key]):
                keys[key] = f"{{{key}}}"
        fields = templates.name_fields(entry.spelling, entry.name) | columns
        fields |= {"host": entry.spelling, "group": entry.group, "mac": entry.mac or ""}
        keys, lacks = templates.fill_keys(keys, fields, named=True)
        lacks = lacks or list(method_needs.unmet(keys))
        problem = lacks[0] if lacks else ""
        return self._host(entry.name, keys, entry, mac=entry.mac, problem=problem), lacks

    def unnamed(self, name: str, entry: InventoryEntry | None = None, doubt: str = "") -> Host:
        """Returns a machine known only by its ad's name, which must never lead to a BMC or a plug.

        With a doubt about which machine the name means, commands do not get the name either.
        """
        group = entry.group if entry else DEFAULT_GROUP
        fields = {} if doubt else templates.name_fields(name, name) | {"group": group}
        keys, lacks = templates.fill_keys(
            self.keys(entry.group_table if entry else None), fields, named=False
        )
        if not doubt and (lacks or any(method_needs.unmet(keys))):
            doubt = "no file names it, so it has no BMC, plug or columns; add it to the inventory"
        return self._host(name, keys, entry, mac=None, problem=doubt)

    def _host(
        self, name: str, keys: Keys, entry: InventoryEntry | None, mac: str | None, problem: str
    ) -> Host:
        keys = method_needs.without_unmet(keys)
        status_method = method_needs.status_method(keys)
        can_cut = method_needs.can_cut(keys)
        for key, address_key in _SECRETS.items():
            has_device = not address_key or keys[address_key]  # No other machine gets the secret.
            keys[key] = self._tables.secrets.get(keys[key]) if has_device else None
        group = entry.group if entry else DEFAULT_GROUP
        rules = self._shared(
            MachineRules, keys, group=group, mac=mac, status_method=status_method, can_cut=can_cut
        )
        return build(
            Host,
            lambda setting: keys[setting.name],
            name=name,
            sources=tuple(entry.sources) if entry else (),
            rules=rules,
            problem=problem,
            method_settings=tuple(
                self._shared(backend.settings, keys) for backend in BACKENDS.values()
            ),
        )

    def _shared(self, record: type[T], keys: Keys, **others: Hashable) -> T:
        """Builds each distinct record only once, since thousands of machines are alike."""
        identity: Hashable = (id(record), *map(keys.get, _NAMES[record]), *others.values())
        shared: T | None = self._records.get(identity)
        if shared is None:
            shared = build(record, lambda setting: keys[setting.name], **others)
            self._records[identity] = shared
        return shared
