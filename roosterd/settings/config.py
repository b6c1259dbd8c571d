"""The loaded configuration: settings, inventory and secrets, and where each value came from."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, SecretStr

from roosterd.core.addresses import six_bytes
from roosterd.core.policy import Planning, Policy
from roosterd.errors import ConfigError
from roosterd.inventory.builder import Builder
from roosterd.inventory.hostlist import fold
from roosterd.inventory.inventory import Inventory
from roosterd.power.registry import CAPABILITIES
from roosterd.settings import files
from roosterd.settings.config_sources import PREFIX, Document
from roosterd.settings.host import Host
from roosterd.settings.keys import ARRAYS, KEYS, NEEDS_RESTART, SECTIONS, shown
from roosterd.settings.models import Settings

MAX_CHANGES = 50  # of single machines
SECRET_CHANGED = "secret changed"
_SECRET_KEYS = ("bmc_password_file", "wol_secureon_file", "password_file")
_Table = TypeVar("_Table", bound=BaseModel)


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
    _rows: tuple[Row, ...]
    _secrets: Mapping[Path, SecretStr]

    def hosts(self, names: Collection[str]) -> Mapping[str, Host]:
        """Give all the pool's machines at once: only then can a name be seen to fit two."""
        return self.inventory.hosts(names)

    def policy(self, names: Collection[str]) -> Policy:
        s = self.settings
        return Policy(
            planning=Planning(
                unhibernate=s.rooster.unhibernate,
                rank=s.rooster.rank,
                run_time=s.negotiation.run_time,
                patience=s.negotiation.patience,
                budget=s.negotiation.budget,
                stale_after=s.pool.stale_after,
            ),
            negotiation_interval=s.negotiation.interval,
            tick=s.rooster.tick,
            interval=s.rooster.interval,
            max_unhibernate=s.rooster.max_unhibernate,
            max_booting=s.rooster.max_booting,
            max_powered=s.rooster.max_powered,
            max_watts=s.rooster.max_watts,
            breaker_failures=s.breaker.failures,
            breaker_share=s.breaker.share,
            breaker_probe=s.breaker.probe,
            unused_after=s.negotiation.unused_after,
            futile_retry=s.negotiation.futile_retry,
            settle=s.pool.settle,
            forget_after=s.pool.forget_after,
            min_awake=s.sleep.min_awake,
            max_sleeps=s.sleep.max_sleeps,
            sleep_timeout=s.sleep.timeout,
            query_timeout=s.pool.timeout,
            max_events=s.history.max_events,
            max_event_age=s.history.max_age,
            capabilities=CAPABILITIES,
            default_rules=self.inventory.default_rules(),
            rules={name: rules for name, _, rules in self.inventory.match(names)},
        )

    def rows(self) -> list[Row]:
        return [row._replace(value=_public(row.key, row.value)) for row in self._rows]

    def changes_from(self, old: "Config") -> list[Change]:
        before, after = ({row.key: row.value for row in config._rows} for config in (old, self))
        changes = [
            Change(key, before.get(key, ""), after.get(key, ""), key in NEEDS_RESTART)
            for key in after | before
            if before.get(key) != after.get(key)
        ]
        changes += [
            Change(str(path), "", SECRET_CHANGED)
            for path, secret in self._secrets.items()
            if old._secrets.get(path, secret) != secret
        ]
        changes += _inventory_changes(old.inventory.listed(), self.inventory.listed())
        return [c._replace(old=_public(c.key, c.old), new=_public(c.key, c.new)) for c in changes]


def _public(key: str, value: str) -> str:
    """Any local user may read the settings, and a program's arguments may hold a token."""
    argv = json.loads(value) if key.endswith(("command", "hook")) and value[:1] == "[" else []
    return shown((argv[0], "...")) if argv[1:] else value


def _inventory_changes(old: Mapping[str, Host], new: Mapping[str, Host]) -> list[Change]:
    changes = []
    if added := new.keys() - old.keys():
        changes.append(Change("inventory.added", "", fold(added)))
    if removed := old.keys() - new.keys():
        changes.append(Change("inventory.removed", fold(removed), ""))
    unshown = ("sources", "rules", "problem", "bmc_password", "wol_secureon")
    keys = [field.name for field in fields(Host) if field.name not in unshown]
    alike: dict[tuple[str, Any, Any], list[str]] = {}
    for name in sorted(old.keys() & new.keys()):
        for key in keys:
            if (was := getattr(old[name], key)) != (now := getattr(new[name], key)):
                alike.setdefault((key, was, now), []).append(name)
    for (key, was, now), names in list(alike.items())[:MAX_CHANGES]:
        changes.append(Change(f"inventory.{fold(names)}.{key}", shown(was), shown(now)))
    if len(alike) > MAX_CHANGES:
        changes.append(Change("inventory.more", "", f"{len(alike) - MAX_CHANGES} more changes"))
    return changes


class _Paths:
    """Makes the settings' paths absolute, and reads the secrets among them."""

    def __init__(self, document: Document, sources: Mapping[str, str], read: bool) -> None:
        self.secrets: dict[Path, SecretStr] = {}
        self.problems: list[str] = []
        self._document, self._sources, self._read = document, sources, read

    def base(self, key: str) -> Path:
        file = self._document.file
        return (
            Path.cwd() if not file or self._sources.get(key, "").startswith(PREFIX) else file.parent
        )

    def located(self, table: _Table, name: str) -> _Table:
        update = {}
        for key in sorted(table.model_fields_set):
            if key.endswith("_file") and (path := getattr(table, key)):
                update[key] = files.locate_credential(path, self.base(f"{name}.{key}"))
                try:
                    self._open(key, update[key])
                except ConfigError as error:
                    self.problems.append(f"{name}.{key}: {error}")
        return table.model_copy(update=update) if update else table

    def _open(self, key: str, path: Path) -> None:
        if not self._read:
            return
        if key not in _SECRET_KEYS:
            files.read_text(path)
            return
        secret = files.read_secret(path)
        if key == "wol_secureon_file" and not (secret := six_bytes(secret) or ""):
            raise ConfigError(f"{path}: is not a SecureOn password; write six bytes, like a MAC")
        self.secrets[path] = SecretStr(secret)


def assemble(
    settings: Settings, document: Document, sources: Mapping[str, str], *, secrets: bool
) -> Config:
    paths = _Paths(document, sources, secrets)
    mqtt = paths.located(settings.mqtt, "mqtt")
    tls_port = {"port": 8883} if mqtt.tls and "port" not in mqtt.model_fields_set else {}
    password = paths.secrets.get(mqtt.password_file) if mqtt.password_file else None
    settings = settings.model_copy(
        update={
            "state_dir": files.locate(settings.state_dir, paths.base("state_dir")),
            "inventory": tuple(
                files.locate(p, paths.base("inventory")) for p in settings.inventory
            ),
            "mqtt": mqtt.model_copy(update={"password": password, **tls_port}),
            "wake": paths.located(settings.wake, "wake"),
            "group": tuple(paths.located(g, f"group.{g.name}") for g in settings.group),
            "host": tuple(paths.located(h, f"host.{h.name}") for h in settings.host),
        }
    )
    command_is_knob = sources.get("wake.command") in ("ROOSTER_WAKEUP_CMD", "default")
    builder = Builder(settings.wake, paths.secrets, command_is_knob)
    inventory = Inventory(settings, document, builder, paths.problems)
    if paths.problems:
        raise ConfigError(*paths.problems)
    rows = tuple(_rows(settings, document, sources))
    return Config(document.file, settings, inventory, rows, paths.secrets)


def _rows(settings: Settings, document: Document, sources: Mapping[str, str]) -> Iterator[Row]:
    for key, field in KEYS.items():
        section, _, name = key.rpartition(".")
        value = getattr(getattr(settings, section) if section in SECTIONS else settings, name)
        yield Row(key, shown(value, field), sources.get(key, "default"))
    for array, model in ARRAYS.items():
        for index, table in enumerate(getattr(settings, array)):
            label = getattr(table, "name", index + 1)
            for name, field in model.model_fields.items():
                if name in table.model_fields_set and name != "name":
                    value = shown(getattr(table, name), field)
                    yield Row(f"{array}.{label}.{name}", value, document.place(array, index))
