"""Reads Ansible's INI inventory, and finds each host's MAC, BMC and plug among its variables."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from roosterd.core.addresses import is_ipv4, short_name, six_bytes
from roosterd.inventory.formats import ansible_ini, columns
from roosterd.inventory.formats.ansible_ini import AnsibleHost
from roosterd.inventory.formats.reading import FileReading, Mention
from roosterd.inventory.templates import column_name

_SIGN = re.compile(r"^[ \t]*(\[[\w.-]+(:\w+)?\][ \t]*([#;].*)?$|\w[^\s#=,]*[ \t]+\w+=)", re.M)
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_MUST_BE_A_MAC = re.compile(r"(^|_)mac(_?addr(ess)?)?$")
_FLAGS = ("true", "false", "yes", "no")  # `ipmi=true` is no address.
_MAX_VALUE = 1000  # A longer value is a key or a script, and is taken as it is.


def is_inventory(text: str) -> bool:
    return bool(_SIGN.search(text))


def read(text: str, reading: FileReading) -> Iterator[Mention]:
    for name in ("host_vars", "group_vars"):
        if os.access(reading.path.with_name(name), os.F_OK):
            reading.note(str(reading.path), "these directories beside it are not read", name)
    for host in ansible_ini.parse(text, reading):
        yield from _mentions(host, reading)


def _mentions(host: AnsibleHost, reading: FileReading) -> Iterator[Mention]:
    """Yields the host once for each variable that may be its MAC, or else once."""
    variables = _filled_in(host)
    target = variables.get("ansible_host", "")
    is_a_name = bool(target) and ":" not in target and not is_ipv4(target)
    if is_a_name and short_name(target.lower()) != short_name(host.name.lower()):
        cause = "these hosts go by their names here, and not by their ansible_host"
        reading.note(host.source, cause, host.name)

    cells = {key: value for key, value in variables.items() if key not in columns.KNOWN}
    for column in ("bmc", "plug", "redfish_system"):
        found = _variables_for(column, variables, host, reading)
        if len(set(found.values())) > 1:
            both = " and ".join(found)
            reading.complain(host.source, f"{both} may each be the {column}; rename all but one")
        elif found:
            cells[column] = next(iter(found.values()))
    groups = tuple(host.groups)
    macs = [
        value
        for key, value in _variables_for("mac", variables, host, reading).items()
        if six_bytes(value) or (_MUST_BE_A_MAC.search(key) and not columns.is_infiniband(value))
    ]
    for mac in macs:
        yield Mention(host.source, host.name, {**cells, "mac": mac}, groups=groups)
    if not macs:
        yield Mention(host.source, host.name, cells, groups=groups)
        for key, value in variables.items():
            if ":" in value and six_bytes(value) and not columns.names_another_device(key):
                cause = "these variables hold MACs, and are not read unless one is renamed to mac"
                reading.note(host.source, cause, key)


def _filled_in(host: AnsibleHost) -> dict[str, str]:
    """Returns the variables as columns, with each plain `{{ variable }}` replaced once."""
    known = host.variables | {
        "inventory_hostname": host.name,
        "inventory_hostname_short": short_name(host.name),
    }

    def value_of(match: re.Match[str]) -> str:
        value = known.get(match[1], match[0])
        return value if len(value) <= _MAX_VALUE else match[0]

    return {
        _column(key): _VARIABLE.sub(value_of, value) if len(value) <= _MAX_VALUE else value
        for key, value in host.variables.items()
    }


_column = lru_cache(maxsize=4096)(column_name)  # Most hosts have the same variables.


def _variables_for(
    column: str, variables: Mapping[str, str], host: AnsibleHost, reading: FileReading
) -> dict[str, str]:
    """Returns the variables that may mean a known column, and have a value that can be used."""
    keys = tuple(
        key
        for key, value in variables.items()
        if not columns.is_empty(value) and value.lower() not in _FLAGS
        if key not in ("hw", "hardware", "physical") or six_bytes(value)
    )
    found = {}
    for key in _keys_for(column, keys):
        if "{{" in variables[key] or "{%" in variables[key]:
            cause = (
                "these variables are templates that roosterd does not work out, and are left out"
            )
            reading.note(host.source, cause, key)
        else:
            found[key] = variables[key]
    return found


@lru_cache(maxsize=256)
def _keys_for(column: str, keys: tuple[str, ...]) -> list[str]:
    return [keys[place] for place in columns.places(column, keys)]
