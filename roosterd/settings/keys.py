"""The list of all keys, and what to say about one that is not on it."""

import json
from datetime import datetime

from pydantic.fields import FieldInfo

from roosterd.errors import nearest
from roosterd.settings import value_types
from roosterd.settings.machine_models import GroupSettings, HoldSettings, HostSettings
from roosterd.settings.models import Settings
from roosterd.settings.section import Section, keys_of

ARRAYS: dict[str, type[Section]] = {
    "group": GroupSettings,
    "host": HostSettings,
    "hold": HoldSettings,
}
SECTIONS: dict[str, type[Section]] = {
    name: field.annotation
    for name, field in Settings.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
}
TOP = {name: field for name, field in keys_of(Settings).items() if field.description}
KEYS: dict[str, FieldInfo] = TOP | {
    f"{section}.{name}": field
    for section, model in SECTIONS.items()
    for name, field in keys_of(model).items()
}
NEEDS_RESTART = frozenset({"state_dir"})

_TABLES = {"": TOP} | {name: keys_of(model) for name, model in (SECTIONS | ARRAYS).items()}


def heading(table: str) -> str:
    if not table:
        return "the top of the file, above every table"
    return f"[[{table}]]" if table in ARRAYS else f"[{table}]"


def advice(table: str, name: str) -> str:
    """The remedy for an unknown key in this table."""
    word = name.lower().replace("-", "_")
    if f"{word}_file" in _TABLES[table]:
        return f"put the secret in a file of its own, and name that in {word}_file"
    if word in _TABLES[table]:
        return f"did you mean {word}?"
    if homes := _homes(word):
        return f"it belongs in {homes}"
    if near := nearest(word, [*_TABLES[table], *([] if table else [*SECTIONS, *ARRAYS])]):
        return f"did you mean {heading(near) if not table and near in _TABLES else near}?"
    if near := nearest(word, {key for keys in _TABLES.values() for key in keys}):
        return f"did you mean {near}, in {_homes(near)}?"
    return "remove it; `roosterd config show` lists the keys"


def _homes(name: str) -> str:
    return " or ".join(heading(table) for table, keys in _TABLES.items() if name in keys)


def nearest_key(word: str) -> str | None:
    """For a dotted key or a variable's name; one with no table, or the wrong one, is found too."""
    flat = word.lower().replace(".", "_")
    endings = [key for key in KEYS if f"_{flat}".endswith("_" + key.rpartition(".")[2])]
    by_flat = {key.replace(".", "_"): key for key in endings or KEYS}
    near = nearest(flat, by_flat)
    return by_flat[near] if near else next(iter(endings), None)


def shown(value: object, field: FieldInfo | None = None) -> str:
    """A value as text that a variable or `config set` would accept."""
    if isinstance(value, float) and field and value_types.DURATION in field.metadata:
        return value_types.duration_text(value)
    if isinstance(value, float) and field and value_types.INSTANT in field.metadata:
        return datetime.fromtimestamp(value).astimezone().isoformat() if value else ""
    if isinstance(value, tuple):
        return json.dumps([str(item) for item in value], ensure_ascii=False)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.12g}"
    return "" if value is None else str(value)
