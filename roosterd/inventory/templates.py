"""Placeholders such as `{host}` and `{number:03}`. Other braces, as in JSON, stay as they are."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

from roosterd.core.addresses import short_name
from roosterd.core.setting_declaration import Setting
from roosterd.errors import did_you_mean
from roosterd.power.backend import Keys
from roosterd.power.registry import ADDRESS_KEYS, BACKENDS, TEMPLATE_KEYS

BUILT_IN = ("host", "short", "domain", "number", "group", "mac", *ADDRESS_KEYS)

_FIELD = re.compile(r"\{\{(?P<escaped>[^\W\d][^{}]*)\}\}|\{(?P<field>[^\W\d][^{}]*)\}")
_SPEC = re.compile(r"(?:0[1-9][0-9]?)?[dxX]?")
_EMPTY = {name: setting.default for name, setting in TEMPLATE_KEYS.items()}


def column_name(header: str) -> str:
    """Turns `Rack U` into `rack_u`, in a header as in a placeholder."""
    return "_".join(re.findall(r"[^\W_]+", header.casefold()))


def name_fields(spelling: str, full_name: str) -> dict[str, str]:
    """Returns the values of the placeholders that come from a machine's name."""
    short = short_name(spelling)
    runs = re.findall("[0-9]+", short)
    fields = {"host": spelling, "short": short, "domain": full_name[len(short) + 1 :]}
    fields |= {f"number{place}": str(int(run)) for place, run in enumerate(runs, 1)}
    return fields | {"number": str(int(runs[-1])) if runs else ""}


@lru_cache(maxsize=1024)
def placeholders(template: str) -> frozenset[str]:
    """Returns the names of the template's placeholders."""
    fields = [match["field"] for match in _FIELD.finditer(template) if match["field"]]
    return frozenset(name for name, _ in map(_split, fields))


@lru_cache(maxsize=1024)
def _split(field: str) -> tuple[str, str]:
    """Returns a placeholder's name, spelled as a column's is, and its format."""
    name, _, spec = field.partition(":")
    if re.fullmatch(r"[\w -]+", name):
        name = column_name(name)
    return name, spec


def escape(text: str) -> str:
    """Returns the template that gives exactly this text."""
    return re.sub(r"\{[^\W\d][^{}]*\}", r"{\g<0>}", text)


def in_keys(keys: Keys) -> Iterator[tuple[str, str]]:
    """Yields each template with its key. Every argument of a command is a template."""
    for key in TEMPLATE_KEYS:
        value = keys.get(key, ())
        texts = [value] if isinstance(value, str) else value
        for text in texts:
            yield key, text


def check(template: str, columns: Collection[str]) -> None:
    """Raises ValueError for a placeholder that is unknown or has a bad format."""
    for match in _FIELD.finditer(template):
        if not match["field"]:
            continue
        name, spec = _split(match["field"])
        if name not in BUILT_IN and name not in columns and not re.fullmatch("number[1-9]", name):
            known = [f"{{{field}}}" for field in (*BUILT_IN, *columns)]
            hint = did_you_mean(match[0], known, f"use one of {', '.join(known)}")
            raise ValueError(
                f"{match[0]} is not a placeholder; {hint} (to keep it as text, double the braces)"
            )
        if not _SPEC.fullmatch(spec):
            raise ValueError(f"{match[0]} has a bad format; write it like :03, :d or :02x")


def fill(template: str, fields: Mapping[str, str]) -> str:
    """Fills a template that passed `check`. The values are not searched for placeholders."""

    def value(match: re.Match[str]) -> str:
        if match["escaped"]:
            return "{" + match["escaped"] + "}"
        name, spec = _split(match["field"])
        text = fields.get(name)
        if not text:
            raise ValueError(f"there is no value for {{{name}}}; supply one, or do not use it")
        if spec and not re.fullmatch("[0-9]{1,30}", text):
            raise ValueError(f"{match[0]} needs a whole number, not {text!r}; drop the format")
        return format(int(text), spec) if spec else text

    return _FIELD.sub(value, template) if "{" in template else template


def fill_keys(
    keys: Keys, fields: Mapping[str, str], *, named: bool
) -> tuple[dict[str, Any], list[str]]:
    """Returns a machine's keys with its templates filled in or emptied, and the problems."""
    fields = dict(fields)  # A key that is filled in is a placeholder for the later ones.
    problems = []
    filled: dict[str, object] = {}
    dropped: set[str] = set()
    for together in _sets_of_templates(keys, named):
        for setting in together:
            key = setting.name
            if key in dropped:  # Two methods may have a key in common, as IPMI and Redfish do.
                break
            if not keys[key] or key in filled:
                continue
            try:
                if isinstance(keys[key], tuple):
                    filled[key] = tuple(fill(argument, fields) for argument in keys[key])
                else:
                    filled[key] = fields[key] = setting.check(fill(keys[key], fields))
            except ValueError as error:
                problems.append(f"{key}: {error}")
                dropped.update(member.name for member in together)
    kept = {key: value for key, value in filled.items() if key not in dropped}
    return {**keys, **_EMPTY, **kept}, problems


def _sets_of_templates(keys: Keys, named: bool) -> Iterator[list[Setting]]:
    for backend in BACKENDS.values():
        yield from backend.templates(keys, named)
