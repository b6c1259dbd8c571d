"""Reads a TOML file, and finds the lines that messages about it name."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from roosterd.errors import ConfigError
from roosterd.files import read_text

_HEADING = re.compile(r"""\s*\[(?P<array>\[?)\s*["']?(?P<table>\w+)["']?\s*\]\]?\s*(#|$)""")
_KEY = re.compile(r"""\s*["']?(?P<name>[\w.-]+)["']?\s*=""")
_SECTION_IN_TEXT = re.compile(r"(?<!\[)\[(\w+)\]")  # This fits [wake], and not [[group]].
_NO_ARRAY = 0


@dataclass(frozen=True)
class Document:
    """The TOML file, with the line of each [[table]] and each key in it."""

    file: Path | None = None
    data: Mapping[str, Any] = field(default_factory=dict)
    # Each array's name leads to the lines of its headings.
    lines: Mapping[str, list[int]] = field(default_factory=dict)
    # A key of a [[table]] is found by that table's line and its name, and any other key by
    # _NO_ARRAY and its dotted path.
    key_lines: Mapping[tuple[int, str], int] = field(default_factory=dict)

    def at_its_key(self, problem: str) -> str:
        """Gives a problem that begins with a place in this file and a key the line of that key."""
        parts = re.match(rf"{re.escape(str(self.file))}(?::(\d+))?: (.*)", problem, re.DOTALL)
        if not parts:
            return problem
        table_line = int(parts[1] or _NO_ARRAY)
        message = parts[2]
        for key in _keys_named_in(message):
            if line := self.key_lines.get((table_line, key)):
                return f"{self.file}:{line}: {message}"
        return problem

    def place(self, table: str, index: int | None = None) -> str:
        """Says where a section is, or one table of an array."""
        if index is None:
            return f"{self.file}: [{table}]" if self.file else f"[{table}]"
        lines = self.lines.get(table, [])
        is_inline = len(lines) != len(self.data[table])  # Inline tables have no headings.
        return str(self.file) if is_inline else f"{self.file}:{lines[index]}"


def _keys_named_in(message: str) -> list[str]:
    """Returns the keys that a message may be about: the first word of its first two parts."""
    cause = message.partition(";")[0]
    section = _SECTION_IN_TEXT.search(cause)
    keys = []
    for part in message.removeprefix("unknown key ").split(": ")[:2]:
        word = re.split(r"[ ;]", part)[0]
        keys.append(word)
        if section:
            keys.append(f"{section[1]}.{word}")
    return keys


def read_document(file: Path | None, problems: list[str]) -> Document:
    """Reads the file. One that cannot be read adds to `problems`, and counts as empty."""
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
        place = f"{file}:{line[1]}" if line else str(file)
        problems.append(
            f"{place}: is not TOML: {error}; give each key and "
            'table once, and put text and durations in straight quotes: timeout = "15m"'
        )
        return Document(file)
    return Document(file, data, *_find_lines(text))


def _find_lines(text: str) -> tuple[dict[str, list[int]], dict[tuple[int, str], int]]:
    """Returns a Document's `lines` and `key_lines`, which tomllib does not keep."""
    lines: dict[str, list[int]] = {}
    key_lines: dict[tuple[int, str], int] = {}
    table_line = _NO_ARRAY
    prefix = ""
    for number, content in enumerate(text.split("\n"), 1):
        heading = _HEADING.match(content)
        if heading and heading["array"]:
            lines.setdefault(heading["table"], []).append(number)
            table_line = number
            prefix = ""
        elif heading:
            table_line = _NO_ARRAY
            prefix = f"{heading['table']}."
        elif key := _KEY.match(content):
            key_lines.setdefault((table_line, prefix + key["name"]), number)
    return lines, key_lines
