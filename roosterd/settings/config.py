"""The loaded configuration: settings, inventory and secrets, and where each value came from."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import SecretStr

from roosterd.core.actions import PowerRequest
from roosterd.core.enums.power import Method
from roosterd.core.policy import MachineRules, Policy, Roster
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
    """One line of `config show`."""

    key: str
    value: str
    source: str


class Change(NamedTuple):
    """One difference that a reload, a `set` or an `unset` has made."""

    key: str
    old: str
    new: str
    needs_restart: bool = False


@dataclass(frozen=True, eq=False)
class Config:
    """The result of one load. A reload makes a new one."""

    file: Path | None
    settings: Settings
    inventory: Inventory
    role: HostRole
    _rows: tuple[Row, ...]
    _secrets: Mapping[Path, SecretStr]

    @property
    def follows_negotiator(self) -> bool:
        """Says whether roosterd stands by unless this host's negotiator runs."""
        setting = self.settings.follow_negotiator
        return self.role.has_had if setting == "auto" else setting == "always"

    def hosts(self, names: Roster) -> Mapping[str, Host]:
        """Returns the host of each of the pool's machines.

        `names` must be all of them, since only then can a name be seen to fit two.
        """
        return {name: replace(host, name=name) for name, host in self.inventory.match(names)}

    def all_hosts(self, names: Roster) -> Mapping[str, Host]:
        """Works like `hosts`, and adds the hosts that only the inventory knows."""
        return self.hosts(self.inventory.with_never_seen(names))

    def target(self, names: Roster, request: PowerRequest, ad: str) -> Target:
        """Returns what a power method needs for the request. `names` are the pool's machines."""
        host = self.inventory.host(request.machine, names)
        return Target(request.machine, host, request.nic, ad, self.settings.mqtt)

    def policy(self, names: Roster) -> Policy:
        """Returns the policy with the rules and the calendar of these machines."""
        rules = {name: host.rules for name, host in self.inventory.match(names)}
        machines = []
        if self.inventory.calendar:
            machines = [Selectable(name, own.group) for name, own in rules.items()]
        calendar = tuple(self.inventory.calendar.entries(machines))
        return replace(self.settings.policy, rules=rules, calendar=calendar)

    def policy_for(self, dry_run: bool) -> Callable[[Roster], Policy]:
        """Returns the function that gives the engine its policy when the machines change."""
        return lambda names: replace(self.policy(names), dry_run=dry_run)

    def caps_without_watts(self) -> Iterator[str]:
        """Yields a problem for each power cap under which no machine has watts.

        Such a cap does nothing. Only `config check` refuses it, so that the daemon starts.
        """
        sources = {row.key: row.source for row in self._rows}
        remedy = "set watts in [wake] or in their [[group]]"
        for key in self._keys_of_caps_without_watts():
            yield f"{sources[key]}: {key}: no machine under this cap has watts; {remedy}"

    def _keys_of_caps_without_watts(self) -> Iterator[str]:
        policy = self.policy(self.inventory.with_never_seen({}))
        by_group = self.inventory.group_rules()
        machines_with_watts = {name for name, rules in policy.rules.items() if _has_watts(rules)}
        groups_with_watts = {group for group, rules in by_group.items() if _has_watts(rules)}
        groups_with_watts |= {policy.rules[name].group for name in machines_with_watts}
        if policy.max_watts and not groups_with_watts:
            yield "rooster.max_watts"
        for group, rules in by_group.items():
            if rules.max_watts and group not in groups_with_watts:
                yield f"group.{group}.max_watts"
        for window, _ in policy.calendar:
            if window.machines:
                has_watts = any(map(window.covers, machines_with_watts))
            else:
                has_watts = bool(groups_with_watts)
            if window.max_watts and not has_watts:
                yield f"window.{window.name}.max_watts"

    def rows(self) -> list[Row]:
        """Returns every key with its value and source, in a form that any user may see."""
        return [row._replace(value=_public(row.key, row.value)) for row in self._rows]

    def commands(self) -> dict[str, list[str]]:
        """Returns each command that is set, by its key. An argument may hold a secret."""
        rows = (row for row in self._rows if row.value and row.key.rpartition(".")[2] in _COMMANDS)
        return {row.key: argv for row in rows if (argv := json.loads(row.value))}

    def changes_from(self, old: "Config") -> list[Change]:
        """Returns what differs in the keys, the secrets and the inventory. It shows no secret."""
        before = {row.key: row.value for row in old._rows}  # noqa: SLF001
        after = {row.key: row.value for row in self._rows}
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
        return [
            change._replace(
                old=_public(change.key, change.old), new=_public(change.key, change.new)
            )
            for change in changes
        ]


def _has_watts(rules: MachineRules) -> bool:
    return bool(rules.watts or rules.busy_watts)


def _public(key: str, value: str) -> str:
    """Hides a program's arguments, which may hold a token, because any local user may read this."""
    if not value or key.rpartition(".")[2] not in _COMMANDS:
        return value
    argv = json.loads(value)
    return shown((argv[0], "...")) if len(argv) > 1 else value


def _inventory_changes(old: Mapping[str, Host], new: Mapping[str, Host]) -> Iterator[Change]:
    """Yields the hosts added and removed, and one change for all hosts that changed alike."""
    if added := new.keys() - old.keys():
        yield Change("inventory.added", "", fold(added))
    if removed := old.keys() - new.keys():
        yield Change("inventory.removed", fold(removed), "")
    alike: dict[tuple[str, object, object], list[str]] = {}
    for name in sorted(name for name in old.keys() & new.keys() if old[name] != new[name]):
        was = _compared_values(old[name])
        now = _compared_values(new[name])
        for key in was:
            if was[key] != now[key] and key not in _SECRETS:
                alike.setdefault((key, was[key], now[key]), []).append(name)
    for (key, before, after), names in list(alike.items())[:MAX_HOST_CHANGES]:
        yield Change(f"inventory.{fold(names)}.{key}", shown(before), shown(after))
    if len(alike) > MAX_HOST_CHANGES:
        yield Change("inventory.more", "", f"{len(alike) - MAX_HOST_CHANGES} more changes")


def _compared_values(host: Host) -> dict[str, object]:
    return {"group": host.rules.group, "mac": host.rules.mac, **host.values()}


def assemble(
    values: Values, document: Document, sources: Mapping[str, str], role: HostRole, *, secrets: bool
) -> Config:
    """Makes the configuration from valid values. Without `secrets`, no `*_file` is opened."""
    named = NamedFiles(document.file, sources, read=secrets)
    values = {
        table: [named.locate_and_read(table, given) for given in values[table]] for table in values
    }
    _add_broker_defaults(values["mqtt"][0])

    def value_of(setting: Setting) -> object:
        value = values[setting.table][0].get(setting.name, setting.default)
        return named.secrets.get(value) if is_secret(setting) else value

    def array(record: type[T], table: str) -> list[T]:
        return [
            build(record, _value_in(given), place=document.place(table, index), given=given)
            for index, given in enumerate(values[table])
        ]

    settings = build(Settings, value_of)
    wake = dict(values["wake"][0])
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
    problems = named.problems + [
        f"{document.place('mqtt')}: {problem}" for problem in _bad_broker(values)
    ]
    inventory = Inventory(tables, problems)
    if problems:
        raise ConfigError(*problems)
    constraints = tuple((each.name, each.constraint) for each in tables.groups if each.constraint)
    policy = replace(
        settings.policy,
        planning=replace(settings.policy.planning, group_constraints=constraints),
        capabilities=CAPABILITIES,
        macs_by_address=inventory.macs_by_address,
        default_rules=inventory.default_rules(),
    )
    return Config(
        file=document.file,
        settings=replace(settings, policy=policy),
        inventory=inventory,
        role=role,
        _rows=tuple(_rows(values, document, sources)),
        _secrets=named.secrets,
    )


def _add_broker_defaults(mqtt: dict[str, Any]) -> None:
    """Adds the defaults of [mqtt] that depend on its other keys."""
    if mqtt.get("password_file") and not is_loopback(mqtt.get("host", "localhost")):
        mqtt.setdefault("tls", True)
    if mqtt.get("tls"):
        mqtt.setdefault("port", TLS_PORT)


def _value_in(given: Keys) -> Callable[[Setting], object]:
    return lambda setting: given.get(setting.name, setting.default)


def _bad_broker(values: Values) -> Iterator[str]:
    """Yields the problems of [mqtt] that no single key shows."""
    (mqtt,) = values["mqtt"]
    (events,) = values["events"]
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
            label = given.get("name", index + 1)
            place = document.place(array, index)
            for name, setting in TABLES[array].items():
                if name in given and name != "name":
                    yield Row(f"{array}.{label}.{name}", shown(given[name], setting), place)
