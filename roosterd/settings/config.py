"""The loaded configuration: settings, inventory and secrets, and where each value came from."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import SecretStr

from roosterd.core.actions import PowerRequest
from roosterd.core.enums.power import Method
from roosterd.core.policy import Policy
from roosterd.core.setting_declaration import CommandLine, Setting, build
from roosterd.errors import ConfigError
from roosterd.inventory.hostlist import fold
from roosterd.inventory.inventory import Inventory
from roosterd.inventory.selection import Selectable
from roosterd.inventory.tables import (
    GroupTable,
    HoldTable,
    HostTable,
    InventoryInput,
    TomlTable,
    WindowTable,
)
from roosterd.power.backend import Keys, Target
from roosterd.power.broker_settings import TLS_PORT, is_loopback
from roosterd.power.host import Host, is_secret
from roosterd.power.registry import CAPABILITIES
from roosterd.settings.condor_knobs import KNOBS, HostRole
from roosterd.settings.document import Document
from roosterd.settings.keys import ARRAYS, KEYS, NEEDS_RESTART, TABLES, Values, shown
from roosterd.settings.named_files import NamedFiles
from roosterd.settings.root_settings import Settings

T = TypeVar("T")

MAX_HOST_CHANGES = 50
SECRET_CHANGED = "secret changed"
_COMMANDS = {setting.name for setting in KEYS.values() if setting.annotation == CommandLine}
_SECRETS = {name for name, setting in TABLES["wake"].items() if is_secret(setting)}


class Row(NamedTuple):
    key: str
    value: str
    source: str


class Change(NamedTuple):
    key: str
    old: str
    new: str
    needs_restart: bool = False


@dataclass(frozen=True, eq=False)
class Config:
    file: Path | None
    settings: Settings
    inventory: Inventory
    role: HostRole
    _rows: tuple[Row, ...]
    _secrets: Mapping[Path, SecretStr]

    @property
    def follows_negotiator(self) -> bool:
        setting = self.settings.follow_negotiator
        return self.role.has_had if setting == "auto" else setting == "always"

    def hosts(self, names: Collection[str]) -> Mapping[str, Host]:
        """Takes all the pool's machines at once, since only then can a name be seen to fit two."""
        return {name: replace(host, name=name) for name, host in self.inventory.match(names)}

    def all_hosts(self, names: Collection[str]) -> Mapping[str, Host]:
        """Adds the hosts that only the inventory knows."""
        return self.hosts([*names, *self.inventory.not_in_pool(names)])

    def target(self, names: Collection[str], request: PowerRequest, ad: str) -> Target:
        host = self.inventory.host(request.machine, names)
        return Target(request.machine, host, request.nic, ad, self.settings.mqtt)

    def policy(self, names: Collection[str]) -> Policy:
        rules = {name: host.rules for name, host in self.inventory.match(names)}
        machines = [Selectable(n, r.group) for n, r in rules.items() if self.inventory.calendar]
        calendar = tuple(self.inventory.calendar.entries(machines))
        return replace(self.settings.policy, rules=rules, calendar=calendar)

    def policy_for(self, dry_run: bool) -> Callable[[Collection[str]], Policy]:
        return lambda names: replace(self.policy(names), dry_run=dry_run)

    def caps_without_watts(self) -> Iterator[str]:
        """Such a cap does nothing. Only `config check` refuses it, so that the daemon starts."""
        policy, sources = self.policy(self.inventory.names), {r.key: r.source for r in self._rows}
        with_watts = {name for name, r in policy.rules.items() if r.watts or r.busy_watts}
        by_group = self.inventory.group_rules()
        groups = {group for group, rules in by_group.items() if rules.watts or rules.busy_watts}
        groups |= {policy.rules[name].group for name in with_watts}
        keys = ["rooster.max_watts"] if policy.max_watts and not groups else []
        keys += [
            f"group.{g}.max_watts"
            for g, rules in by_group.items()
            if rules.max_watts and g not in groups
        ]
        for window, _ in policy.calendar:
            has_watts = any(map(window.covers, with_watts)) if window.machines else groups
            if window.max_watts and not has_watts:
                keys.append(f"window.{window.name}.max_watts")
        remedy = "set watts in [wake] or in their [[group]]"
        return (f"{sources[k]}: {k}: no machine under this cap has watts; {remedy}" for k in keys)

    def rows(self) -> list[Row]:
        return [row._replace(value=_public(row.key, row.value)) for row in self._rows]

    def changes_from(self, old: "Config") -> list[Change]:
        before, after = ({row.key: row.value for row in config._rows} for config in (old, self))  # noqa: SLF001
        changes = [
            Change(key, before.get(key, ""), after.get(key, ""), key in NEEDS_RESTART)
            for key in after | before
            if before.get(key) != after.get(key)
        ]
        changes += [
            Change(str(path), "", SECRET_CHANGED)
            for path, secret in self._secrets.items()
            if old._secrets.get(path, secret) != secret  # noqa: SLF001
        ]
        changes += _inventory_changes(old.inventory.listed(), self.inventory.listed())
        return [c._replace(old=_public(c.key, c.old), new=_public(c.key, c.new)) for c in changes]


def _public(key: str, value: str) -> str:
    """Hides a program's arguments, which may hold a token, because any local user may read this."""
    argv = json.loads(value) if value and key.rpartition(".")[2] in _COMMANDS else []
    return shown((argv[0], "...")) if argv[1:] else value


def _inventory_changes(old: Mapping[str, Host], new: Mapping[str, Host]) -> Iterator[Change]:
    if added := new.keys() - old.keys():
        yield Change("inventory.added", "", fold(added))
    if removed := old.keys() - new.keys():
        yield Change("inventory.removed", fold(removed), "")
    alike: dict[tuple[str, object, object], list[str]] = {}
    for name in sorted(name for name in old.keys() & new.keys() if old[name] != new[name]):
        was, now = (
            {"group": host.rules.group, "mac": host.rules.mac, **host.values()}
            for host in (old[name], new[name])
        )
        for key in was:
            if was[key] != now[key] and key not in _SECRETS:
                alike.setdefault((key, was[key], now[key]), []).append(name)
    for (key, before, after), names in list(alike.items())[:MAX_HOST_CHANGES]:
        yield Change(f"inventory.{fold(names)}.{key}", shown(before), shown(after))
    if len(alike) > MAX_HOST_CHANGES:
        yield Change("inventory.more", "", f"{len(alike) - MAX_HOST_CHANGES} more changes")


def assemble(
    values: Values, document: Document, sources: Mapping[str, str], role: HostRole, *, secrets: bool
) -> Config:
    """Makes the configuration from valid values. Without `secrets`, no `*_file` is opened."""
    named = NamedFiles(document.file, sources, read=secrets)
    values = {table: [named.located(table, each) for each in values[table]] for table in values}
    (mqtt,) = values["mqtt"]
    if mqtt.get("password_file") and not is_loopback(mqtt.get("host", "localhost")):
        mqtt.setdefault("tls", True)
    if mqtt.get("tls"):
        mqtt.setdefault("port", TLS_PORT)

    def value_of(setting: Setting) -> object:
        value = values[setting.table][0].get(setting.name, setting.default)
        return named.secrets.get(value) if is_secret(setting) else value

    def array(record: type[T], table: str) -> list[T]:
        return [
            build(record, _value_in(given), place=document.place(table, index), given=given)
            for index, given in enumerate(values[table])
        ]

    settings, wake = build(Settings, value_of), dict(values["wake"][0])
    from_condor = sources.get("wake.command") in (KNOBS["wake.command"], "default")
    tables = InventoryInput(
        toml_file=document.file,
        files=settings.inventory,
        wakeup_cmd=wake.pop("command") if from_condor else (),
        wake=TomlTable(place=document.place("wake"), given=wake),
        groups=array(GroupTable, "group"),
        hosts=array(HostTable, "host"),
        holds=array(HoldTable, "hold"),
        windows=array(WindowTable, "window"),
        secrets=named.secrets,
    )
    problems = named.problems + [f"{document.place('mqtt')}: {p}" for p in _bad_broker(values)]
    inventory = Inventory(tables, problems)
    if problems:
        raise ConfigError(*problems)
    policy = replace(
        settings.policy,
        capabilities=CAPABILITIES,
        macs_by_address=inventory.macs_by_address,
        default_rules=inventory.default_rules(),
    )
    settings, rows = replace(settings, policy=policy), tuple(_rows(values, document, sources))
    return Config(document.file, settings, inventory, role, rows, named.secrets)


def _value_in(given: Keys) -> Callable[[Setting], object]:
    return lambda setting: given.get(setting.name, setting.default)


def _bad_broker(values: Values) -> Iterator[str]:
    (mqtt,), (events,) = values["mqtt"], values["events"]
    machine_tables = (*values["wake"], *values["group"], *values["host"])
    has_plugs = any(Method.MQTT in table.get("methods", ()) for table in machine_tables)
    if (has_plugs or events.get("mqtt")) and not mqtt.get("host"):
        yield "events.mqtt and the method mqtt need a broker; set host"
    if mqtt.get("password_file") and not mqtt.get("user"):
        yield "password_file needs a user; set one"
    if mqtt.get("key_file") and not mqtt.get("cert_file"):
        yield "key_file needs a cert_file; set one"
    if (mqtt.get("ca_file") or mqtt.get("cert_file")) and not mqtt.get("tls"):
        yield "certificates do nothing without TLS; set tls = true"


def _rows(values: Values, document: Document, sources: Mapping[str, str]) -> Iterator[Row]:
    for key, setting in KEYS.items():
        value = _value_in(values[setting.table][0])(setting)
        yield Row(key, shown(value, setting), sources.get(key, "default"))
    for array in ARRAYS:
        for index, given in enumerate(values[array]):
            label, place = given.get("name", index + 1), document.place(array, index)
            for name, setting in TABLES[array].items():
                if name in given and name != "name":
                    yield Row(f"{array}.{label}.{name}", shown(given[name], setting), place)
