"""Reads the file, the variables and the overrides as values by dotted key, and validates them."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from roosterd.errors import MAX_PROBLEMS, ConfigError
from roosterd.files import read_text
from roosterd.settings import keys
from roosterd.settings.condor_knobs import Given
from roosterd.settings.keys import ARRAYS, KEYS, SECTIONS, TABLES, heading, nearest_key
from roosterd.settings.validation_model import SCHEMA

# These are the valid values that were given, for each occurrence of each table. A section, and the
# top of the file under the name "", occur exactly once.
Values = dict[str, list[dict[str, Any]]]

OVERRIDE = "config set"
PREFIX = "ROOSTERD_"

_BY_VARIABLE = {PREFIX + key.replace(".", "_").upper(): key for key in KEYS}
_HEADING = re.compile(r"""\s*\[(\[?)\s*["']?(\w+)["']?\s*\]\]?\s*(#|$)""")
_KEY = re.compile(r"""\s*["']?([\w.-]+)["']?\s*=""")
_REMEDIES = {
    "missing": "is missing; add it",
    "string_pattern_mismatch": "is not a name; use up to 64 letters, digits, spaces, . _ and -",
    "string_too_short": "is empty; give a value",
    "too_short": "is empty; give a value",
    "string_type": "needs text; put it in quotes",
    "tuple_type": 'needs a list; write ["one", "two"]',
}


@dataclass(frozen=True)
class Document:
    """The TOML file, with the line of each [[table]] and each key in it."""

    file: Path | None = None
    data: Mapping[str, Any] = field(default_factory=dict)
    lines: Mapping[str, list[int]] = field(default_factory=dict)
    # A key of a [[table]] is found by that table's line and its name, any other by 0 and its path.
    key_lines: Mapping[tuple[int, str], int] = field(default_factory=dict)

    def at_its_key(self, problem: str) -> str:
        """A problem that begins with a place and a key gets the line of that key."""
        found = re.match(rf"{re.escape(str(self.file))}(?::(\d+))?: (.*)", problem, re.DOTALL)
        if not found:
            return problem
        table_line, rest = int(found[1] or 0), found[2]
        section = re.search(r"(?<!\[)\[(\w+)\]", rest.partition(";")[0])
        for part in rest.removeprefix("unknown key ").split(": ")[:2]:
            word = re.split(r"[ ;]", part)[0]
            for key in (word, f"{section[1]}.{word}") if section else (word,):
                if line := self.key_lines.get((table_line, key)):
                    return f"{self.file}:{line}: {rest}"
        return problem

    def place(self, table: str, index: int | None = None) -> str:
        """Says where a section is, or one table of an array."""
        if index is None:
            return f"{self.file}: [{table}]" if self.file else f"[{table}]"
        lines = self.lines.get(table, [])
        inline = len(lines) != len(self.data[table])
        return str(self.file) if inline else f"{self.file}:{lines[index]}"


def read_document(file: Path | None, problems: list[str]) -> Document:
    if file is None:
        return Document()
    try:
        text = read_text(file)
        data = tomllib.loads(text)
    except ConfigError as error:
        problems += error.problems
        return Document(file)
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        problems.append(
            f"{file}{f':{line[1]}' if line else ''}: is not TOML: {error}; give each key and "
            'table once, and put text and durations in straight quotes: timeout = "15m"'
        )
        return Document(file)
    lines: dict[str, list[int]] = {}
    key_lines: dict[tuple[int, str], int] = {}
    table_line, prefix = 0, ""
    for number, content in enumerate(text.split("\n"), 1):
        if found := _HEADING.match(content):
            table_line, prefix = (number, "") if found[1] else (0, f"{found[2]}.")
            if found[1]:
                lines.setdefault(found[2], []).append(number)
        elif found := _KEY.match(content):
            key_lines.setdefault((table_line, prefix + found[1]), number)
    return Document(file, data, lines, key_lines)


def from_document(document: Document, problems: list[str]) -> dict[str, Given]:
    file = str(document.file)
    given = {}

    def unknown(place: str, table: str, name: str) -> None:
        remedy = keys.advice(table, name) if len(problems) < MAX_PROBLEMS else ""  # Advice is slow.
        where = f" in {heading(table)}" if table else ""
        problems.append(f"{place}: unknown key {name}{where}; {remedy}")

    def known(place: str, table: str, content: dict[str, Any]) -> dict[str, Any]:
        for name in content:
            if name not in TABLES[table]:
                unknown(place, table, name)
        return {name: value for name, value in content.items() if name in TABLES[table]}

    for name, value in document.data.items():
        if name in TABLES[""]:
            given[name] = Given(value, file)
        elif name in SECTIONS and isinstance(value, dict):
            given |= {f"{name}.{k}": Given(v, file) for k, v in known(file, name, value).items()}
        elif name in ARRAYS and isinstance(value, list) and all(type(t) is dict for t in value):
            tables = [known(document.place(name, i), name, table) for i, table in enumerate(value)]
            given[name] = Given(tables, file)
        elif name in SECTIONS or name in ARRAYS:
            problems.append(f"{file}: {name} has the wrong form; write it as {heading(name)}")
        else:
            unknown(file, "", name)
    return given


def from_environment(environ: Mapping[str, str], problems: list[str]) -> dict[str, Given]:
    given: dict[str, Given] = {}
    for name, text in sorted(environ.items()):
        flat = re.sub("_+", "_", name.upper())
        if not flat.startswith(PREFIX) or name == "ROOSTERD_CONFIG":
            continue
        if (key := _BY_VARIABLE.get(flat)) is None:
            near = nearest_key(flat.removeprefix(PREFIX))
            meant = near and PREFIX + near.replace(".", "__").upper()
            remedy = f"did you mean {meant}?" if meant else "unset it"
            problems.append(f"{name}: unknown variable; {remedy}")
        elif key in given and given[key].value != text:
            problems.append(f"{name}: contradicts {given[key].source}; unset one of them")
        else:
            given[key] = Given(text, name)
    return given


def from_overrides(overrides: Mapping[str, str], problems: list[str]) -> dict[str, Given]:
    given = {}
    for key, text in overrides.items():
        if key.partition(".")[0] in ARRAYS:
            why = "groups, hosts, holds and windows are set in the file; edit it, and reload"
        elif key not in KEYS:
            near = nearest_key(key)
            remedy = f"did you mean {near}?" if near else "`roosterd config show` lists the keys"
            why = f"unknown key; {remedy}"
        elif key in keys.NEEDS_RESTART:
            why = "needs a restart; edit the file, and restart roosterd"
        elif not KEYS[key].live:
            why = "commands, files, addresses and logins are set in the file; edit it, and reload"
        else:
            given[key] = Given(text, OVERRIDE)
            continue
        problems.append(f"{OVERRIDE}: {key}: {why}")
    return given


def validate(given: Mapping[str, Given], document: Document, problems: list[str]) -> Values:
    """Raises every problem so far, because checks on half-read settings would report false ones."""
    nested: dict[str, Any] = {}
    for key, (value, _) in given.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        valid = SCHEMA.model_validate(nested).model_dump(exclude_unset=True)
    except ValidationError as error:
        problems += [_describe(detail, given, document) for detail in error.errors()]
    if problems:
        raise ConfigError(*problems)
    sections = {section: [valid.pop(section, {})] for section in SECTIONS}
    arrays = {array: list(valid.pop(array, ())) for array in ARRAYS}
    return {"": [valid], **sections, **arrays}


def _describe(detail: ErrorDetails, given: Mapping[str, Given], document: Document) -> str:
    table, *rest = detail["loc"]
    if table in ARRAYS:
        place = f"{document.place(str(table), int(rest[0]))}: {rest[1]} in [[{table}]]"
    else:
        key = f"{table}.{rest[0]}" if table in SECTIONS else str(table)
        place = f"{given[key].source}: {key}"
    if detail["type"] == "value_error":
        return f"{place}: {detail['msg'].removeprefix('Value error, ')}"
    should = detail["msg"].replace("Input should", "it should").partition(", unable to")[0]
    refusal = f"{detail['input']!r} will not do; {should}"
    return f"{place}: {_REMEDIES.get(detail['type'], refusal)}"
