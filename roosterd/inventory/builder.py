"""Builds a Host from [wake], its group, its inventory columns and its own table."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from roosterd.core.policy import Rules
from roosterd.inventory import devices, requirements, templates
from roosterd.inventory.merge import DEFAULT_GROUP, Entry
from roosterd.settings.host import Host
from roosterd.settings.machine_models import GroupSettings, SleeperSettings, WakeSettings

_KEYS = GroupSettings.model_fields.keys() - {"name", "hosts"}
_RULE_KEYS = [field.name for field in fields(Rules) if field.name in _KEYS]
_HOST_KEYS = [field.name for field in fields(Host) if field.name in _KEYS]
_NOT_IN_WAKE = {key: GroupSettings.model_fields[key].default for key in _KEYS}


def given_in(table: WakeSettings | None) -> dict[str, Any]:
    return {key: getattr(table, key) for key in table.model_fields_set & _KEYS} if table else {}


class Builder:
    def __init__(
        self, wake: WakeSettings, secrets: Mapping[Path, SecretStr], command_is_knob: bool
    ) -> None:
        self._secrets = secrets
        self._pool = given_in(wake)
        # ROOSTER_WAKEUP_CMD is no template: braces in it are the script's own.
        self._knob = self._pool.pop("command", ()) if command_is_knob else ()
        self._rules: dict[Rules, Rules] = {}

    def keys(self, *tables: SleeperSettings | None) -> dict[str, Any]:
        """Each key's value, with the later table beating the earlier and presets beneath all."""
        given = dict(self._pool)
        for table in tables:
            given |= given_in(table)
        return _NOT_IN_WAKE | devices.PRESETS.get(given.get("plug_preset", ""), {}) | given

    def named(self, entry: Entry) -> tuple[Host, list[str]]:
        """The host, and all that it lacks for what the settings ask of it."""
        keys, columns = self.keys(entry.shared, entry.own), entry.columns()
        for key in columns.keys() & devices.COLUMNS:
            # A template such as https://{bmc} builds on the column; any other gives way to it.
            if key not in given_in(entry.own) and key not in templates.placeholders(keys[key]):
                keys[key] = f"{{{key}}}"
        names = templates.name_fields(entry.spelling, entry.name)
        own = {"host": entry.spelling, "group": entry.group, "mac": entry.mac or ""}
        lacks: list[str] = []
        keys = self._filled(keys, names | columns | own, True, lacks)
        lacks = lacks or list(requirements.unmet(keys))
        problem = lacks[0] if lacks else ""
        return self._host(entry.name, keys, entry, entry.mac, problem), lacks

    def unnamed(self, name: str, entry: Entry | None = None, doubt: str = "") -> Host:
        """A machine known only by its ad's name, which must never lead to a BMC or a plug.

        With a doubt about which machine the name means, commands do not get the name either.
        """
        names = {} if doubt else templates.name_fields(name, name) | {"group": DEFAULT_GROUP}
        lacks: list[str] = []
        keys = self._filled(self.keys(entry.shared if entry else None), names, False, lacks)
        if not doubt and (lacks or any(requirements.unmet(keys))):
            doubt = "no file names it, so it has no BMC, plug or columns; add it to the inventory"
        return self._host(name, keys, entry, None, doubt)

    def _filled(
        self, keys: dict[str, Any], names: Mapping[str, str], named: bool, lacks: list[str]
    ) -> dict[str, Any]:
        filled = keys | devices.fill(keys, names, named, lacks)
        return filled if keys["command"] else filled | {"command": self._knob}

    def _host(
        self, name: str, keys: dict[str, Any], entry: Entry | None, mac: str | None, problem: str
    ) -> Host:
        keys |= requirements.possible(keys)
        group = entry.group if entry else DEFAULT_GROUP
        rules = Rules(
            group=group,
            mac=mac,
            reporter=requirements.reporter(keys),
            **{k: keys[k] for k in _RULE_KEYS},
        )
        return Host(
            name=name,
            group=group,
            mac=mac,
            sources=tuple(entry.sources) if entry else (),
            rules=self._rules.setdefault(rules, rules),
            problem=problem,
            bmc_password=self._secrets.get(keys["bmc_password_file"]) if keys["bmc"] else None,
            wol_secureon=self._secrets.get(keys["wol_secureon_file"]),
            **{key: keys[key] for key in _HOST_KEYS},
        )

    @property
    def pool_keys(self) -> Mapping[str, Any]:
        return self._pool

    @property
    def knob_command(self) -> tuple[str, ...]:
        return tuple(self._knob)
