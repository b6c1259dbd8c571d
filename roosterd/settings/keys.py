"""Every key by its table, and what to say about a key that is not among them."""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from roosterd.core.durations import duration_text
from roosterd.core.setting_declaration import IdleTime, Seconds, Setting, Timestamp, all_declared
from roosterd.errors import nearest
from roosterd.inventory.builder import MACHINE_KEYS
from roosterd.inventory.tables import GroupTable, HoldTable, HostTable, WindowTable
from roosterd.settings.root_settings import Settings

# These are the valid values that were given, for each occurrence of each table. A section, and the
# top of the file under the name "", occur exactly once.
Values = dict[str, list[dict[str, Any]]]

VARIABLE_PREFIX = "ROOSTERD_"

# A section occurs once in the file, and an array any number of times. Each has its help here.
SECTIONS = {
    "negotiation": "Which sleepers the idle jobs need.",
    "pool": "How far roosterd trusts what it reads from HTCondor.",
    "rooster": "How fast machines are started.",
    "wake": "How machines are woken. A [[group]] beats this, and a [[host]] beats its group.",
    "breaker": "When many wakes fail together, the machines are not blamed.",
    "sleep": "Limits on power-down, which each group opts into with sleep_method.",
    "metrics": "Prometheus metrics and the health check.",
    "log": "The log, on standard error.",
    "history": "The events that `why` and `timeline` read.",
    "report": "What a kilowatt-hour costs, for [`roosterd report`](../guide/report.md).",
    "mqtt": "The broker, for plugs and events.",
    "events": "Where events go besides the log and the history.",
}
ARRAYS = {
    "group": "Machines that are treated alike. Every key of [wake] is valid here too.",
    "host": "One machine's exceptions. Every key of [wake] is valid here too.",
    "hold": "Machines on which no job may start. `release` does not lift this; edit the file.",
    "window": (
        "Times at which other rules hold for some machines: see [calendars](../guide/calendars.md)."
    ),
}
_VERY_ALIKE = 0.85  # A key of another table is suggested only for a slip of a letter or two.
# The daemon reads these keys only at its start. A reload puts every other key in force. The
# messages of `reload` and `config set`, and the reference page, all come from this set.
NEEDS_RESTART = frozenset({"state_dir", "dry_run", "pool.follow_negotiator"})


def by_table(settings: Iterable[Setting], tables: Iterable[str]) -> dict[str, dict[str, Setting]]:
    """Sorts the settings into these tables. A slip in a declaration stops the program here."""
    sorted_in: dict[str, dict[str, Setting]] = {table: {} for table in tables}
    for setting in settings:
        if setting.table not in sorted_in or setting.name in sorted_in[setting.table]:
            raise TypeError(f"{setting.key} is declared twice, or in the wrong class or table")
        sorted_in[setting.table][setting.name] = setting
    return sorted_in


_POOL = by_table(all_declared(Settings), {"", *SECTIONS} - {"wake"})
_MACHINE = by_table(
    [*all_declared(GroupTable, HostTable, HoldTable, WindowTable), *MACHINE_KEYS],
    ["wake", "opt_in", *ARRAYS],
)
# TABLES has each table's keys by name. A [[group]] or [[host]] also takes those of [wake], and the
# opt-ins, which are not valid in [wake] itself.
TABLES = {table: (_POOL | _MACHINE)[table] for table in ("", *SECTIONS, *ARRAYS)}
TABLES["group"] = _MACHINE["wake"] | _MACHINE["opt_in"] | _MACHINE["group"]
TABLES["host"] = _MACHINE["wake"] | _MACHINE["opt_in"] | _MACHINE["host"]
# KEYS has the keys outside the arrays, by their dotted names.
KEYS = {setting.key: setting for table in ("", *SECTIONS) for setting in TABLES[table].values()}


def heading(table: str) -> str:
    """Returns the table as a message names it."""
    if not table:
        return "the top of the file, above every table"
    return f"[[{table}]]" if table in ARRAYS else f"[{table}]"


def advice(table: str, name: str) -> str:
    """Returns the remedy for an unknown key in this table."""
    word = name.lower().replace("-", "_")
    if f"{word}_file" in TABLES[table]:
        return f"put the secret in a file of its own, and name that in {word}_file"
    if word in TABLES[table]:
        return f"did you mean {word}?"
    longer = " or ".join(key for key in TABLES[table] if key.endswith(f"_{word}"))
    if homes := _homes(word):
        if longer:
            return f"did you mean {longer}? Else it belongs in {homes}"
        return f"it belongs in {homes}"
    other_tables = [] if table else [*SECTIONS, *ARRAYS]  # At the top, a table may be meant.
    if near := nearest(word, [*TABLES[table], *other_tables]):
        return f"did you mean {heading(near) if near in other_tables else near}?"
    if near := nearest(word, {key for keys in TABLES.values() for key in keys}, _VERY_ALIKE):
        return f"did you mean {near}, in {_homes(near)}?"
    return "remove it; `roosterd config show` lists the keys"


def _homes(name: str) -> str:
    """Names the tables that have this key, or returns ""."""
    return " or ".join(heading(table) for table, keys in TABLES.items() if name in keys)


def nearest_key(word: str) -> str | None:
    """Finds the key that a dotted key or a variable may mean, even if its table is wrong."""
    flat = word.lower().replace(".", "_")
    endings = [key for key, setting in KEYS.items() if f"_{flat}".endswith(f"_{setting.name}")]
    by_flat = {key.replace(".", "_"): key for key in endings or KEYS}
    near = nearest(flat, by_flat)
    return by_flat[near] if near else next(iter(endings), None)


def shown(value: object, setting: Setting | None = None) -> str:
    """Returns the value as text that a variable or `config set` would accept."""
    match value:
        case float() if setting and setting.annotation in (Seconds, IdleTime):
            return duration_text(value)
        case float() if setting and setting.annotation == Timestamp:
            return datetime.fromtimestamp(value).astimezone().isoformat() if value else ""
        case float():
            return f"{value:.12g}"
        case tuple():
            return json.dumps([str(item) for item in value], ensure_ascii=False)
        case bool():
            return str(value).lower()
    return "" if value is None else str(value)
