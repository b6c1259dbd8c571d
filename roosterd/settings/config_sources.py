"""The sources of the settings, which pydantic-settings merges and validates.

Each `from_` function checks the names in one source, and returns its values by dotted key. The
library's stock sources cannot take their place: they pass over a misspelt variable, fail on a
byte-order mark, and do not say where a value came from.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from roosterd.errors import MAX_PROBLEMS, ConfigError
from roosterd.settings.condor_knobs import Given
from roosterd.settings.document import Document
from roosterd.settings.keys import (
    ARRAYS,
    KEYS,
    NEEDS_RESTART,
    SECTIONS,
    TABLES,
    VARIABLE_PREFIX,
    Values,
    advice,
    heading,
    nearest_key,
)
from roosterd.settings.validation_model import SCHEMA

OVERRIDE = "config set"

_KEY_OF_VARIABLE = {VARIABLE_PREFIX + key.replace(".", "_").upper(): key for key in KEYS}
_REMEDIES = {
    "missing": "is missing; add it",
    "string_pattern_mismatch": "is not a name; use up to 64 letters, digits, spaces, . _ and -",
    "string_too_short": "is empty; give a value",
    "too_short": "is empty; give a value",
    "string_type": "needs text; put it in quotes",
    "tuple_type": 'needs a list; write ["one", "two"]',
}


class Sources(NamedTuple):
    """What each source gives, by dotted key. An earlier source beats a later one."""

    overrides: Mapping[str, Given] = {}
    variables: Mapping[str, Given] = {}
    file: Mapping[str, Given] = {}
    condor: Mapping[str, Given] = {}

    def origins(self) -> dict[str, str]:
        """Says for each key that is given where the value in force comes from."""
        return {key: given.source for source in reversed(self) for key, given in source.items()}


class _DottedKeys(PydanticBaseSettingsSource):
    """Hands one source to pydantic-settings, with each key in its section."""

    def __init__(self, settings_cls: type[BaseSettings], source: Mapping[str, Given]) -> None:
        super().__init__(settings_cls)
        self._tables: dict[str, Any] = {}
        for key, given in source.items():
            section, _, name = key.rpartition(".")
            table = self._tables.setdefault(section, {}) if section else self._tables
            table[name] = given.value

    def get_field_value(self, field: FieldInfo, field_name: str) -> tuple[Any, str, bool]:
        return self._tables.get(field_name), field_name, False

    def __call__(self) -> dict[str, Any]:
        return self._tables


class MergedSettings(BaseSettings, SCHEMA):  # type: ignore[misc, valid-type]
    """The valid value of every key. It is made as `MergedSettings(sources=Sources(...))`."""

    # A section that no source has is None, which is no valid section.
    model_config = SettingsConfigDict(validate_default=False)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Returns the sources that the constructor was given, in place of the stock ones."""
        assert isinstance(init_settings, InitSettingsSource)
        sources: Sources = init_settings.init_kwargs["sources"]
        return tuple(_DottedKeys(settings_cls, source) for source in sources)


def merge(sources: Sources, document: Document, problems: list[str]) -> Values:
    """Returns the valid values that the sources give, without the defaults.

    It raises every problem so far, because checks on half-read settings would report false ones.
    """
    try:
        valid = MergedSettings(sources=sources).model_dump(exclude_unset=True)
    except ValidationError as error:
        origins = sources.origins()
        problems += [_describe(detail, origins, document) for detail in error.errors()]
    if problems:
        raise ConfigError(*problems)
    sections = {section: [valid.pop(section, {})] for section in SECTIONS}
    arrays = {array: list(valid.pop(array, ())) for array in ARRAYS}
    return {"": [valid], **sections, **arrays}


def validate(given: Mapping[str, Given], document: Document, problems: list[str]) -> Values:
    """Works like `merge`, for a file that is the only source."""
    return merge(Sources(file=given), document, problems)


def _describe(detail: ErrorDetails, origins: Mapping[str, str], document: Document) -> str:
    """Turns one of pydantic's errors into a message with a place, a cause and a remedy."""
    table, *rest = detail["loc"]
    if table in ARRAYS:
        index, name = rest[:2]
        place = f"{document.place(str(table), int(index))}: {name} in [[{table}]]"
    else:
        key = f"{table}.{rest[0]}" if table in SECTIONS else str(table)
        place = f"{origins[key]}: {key}"
    if detail["type"] == "value_error":
        return f"{place}: {detail['msg'].removeprefix('Value error, ')}"
    should = detail["msg"].replace("Input should", "it should").partition(", unable to")[0]
    refusal = f"{detail['input']!r} will not do; {should}"
    return f"{place}: {_REMEDIES.get(detail['type'], refusal)}"


def from_document(document: Document, problems: list[str]) -> dict[str, Given]:
    """Returns the file's values. An array of tables is one value, under the array's name."""
    file = str(document.file)
    given = {}
    for name, value in document.data.items():
        if name in TABLES[""]:
            given[name] = Given(value, file)
        elif name in SECTIONS and isinstance(value, dict):
            for key, content in _known_keys(file, name, value, problems).items():
                given[f"{name}.{key}"] = Given(content, file)
        elif name in ARRAYS and _is_array_of_tables(value):
            tables = [
                _known_keys(document.place(name, index), name, table, problems)
                for index, table in enumerate(value)
            ]
            given[name] = Given(tables, file)
        elif name in SECTIONS or name in ARRAYS:
            problems.append(f"{file}: {name} has the wrong form; write it as {heading(name)}")
        else:
            _add_unknown_key(file, "", name, problems)
    return given


def _is_array_of_tables(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(table, dict) for table in value)


def _known_keys(
    place: str, table: str, content: Mapping[str, Any], problems: list[str]
) -> dict[str, Any]:
    """Returns the table without its unknown keys, each of which adds a problem."""
    known = {}
    for name, value in content.items():
        if name in TABLES[table]:
            known[name] = value
        else:
            _add_unknown_key(place, table, name, problems)
    return known


def _add_unknown_key(place: str, table: str, name: str, problems: list[str]) -> None:
    remedy = advice(table, name) if len(problems) < MAX_PROBLEMS else ""  # Advice is slow.
    where = f" in {heading(table)}" if table else ""
    problems.append(f"{place}: unknown key {name}{where}; {remedy}")


def from_environment(environ: Mapping[str, str], problems: list[str]) -> dict[str, Given]:
    """Returns the values of ROOSTERD_* variables, in any case, and with single or double _."""
    given: dict[str, Given] = {}
    for name, text in sorted(environ.items()):
        flat_name = re.sub("_+", "_", name.upper())
        if not flat_name.startswith(VARIABLE_PREFIX) or name == "ROOSTERD_CONFIG":
            continue
        key = _KEY_OF_VARIABLE.get(flat_name)
        if key is None:
            problems.append(f"{name}: unknown variable; {_advice_on_variable(flat_name)}")
        elif key in given and given[key].value != text:
            problems.append(f"{name}: contradicts {given[key].source}; unset one of them")
        else:
            given[key] = Given(text, name)
    return given


def _advice_on_variable(flat_name: str) -> str:
    if key := nearest_key(flat_name.removeprefix(VARIABLE_PREFIX)):
        return f"did you mean {VARIABLE_PREFIX}{key.replace('.', '__').upper()}?"
    return "unset it"


def from_overrides(overrides: Mapping[str, str], problems: list[str]) -> dict[str, Given]:
    """Returns the values of `roosterd config set`."""
    given = {}
    for key, text in overrides.items():
        if why := _why_not_settable(key):
            problems.append(f"{OVERRIDE}: {key}: {why}")
        else:
            given[key] = Given(text, OVERRIDE)
    return given


def _why_not_settable(key: str) -> str:
    if key.partition(".")[0] in ARRAYS:
        return "groups, hosts, holds and windows are set in the file; edit it, and reload"
    if key not in KEYS:
        near = nearest_key(key)
        remedy = f"did you mean {near}?" if near else "`roosterd config show` lists the keys"
        return f"unknown key; {remedy}"
    if key in NEEDS_RESTART:
        return "needs a restart; edit the file, and restart roosterd"
    if not KEYS[key].live:
        return "commands, files, addresses and logins are set in the file; edit it, and reload"
    return ""
