"""Placeholders such as `{host}` and `{number:03}`. Other braces, as in JSON, stay as they are."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache

from roosterd.core.addresses import short_name
from roosterd.errors import did_you_mean

BUILT_IN = ("host", "short", "domain", "number", "group", "mac", "bmc", "plug")

_FIELD = re.compile(r"\{\{([^\W\d][^{}]*)\}\}|\{([^\W\d][^{}]*)\}")
_SPEC = re.compile(r"(?:0[1-9][0-9]?)?[dxX]?")


class TemplateError(ValueError):
    pass


def column_name(header: str) -> str:
    """`Rack U` is `rack_u`, in a header as in a placeholder."""
    return "_".join(re.findall(r"[^\W_]+", header.casefold()))


def name_fields(spelling: str, full_name: str) -> dict[str, str]:
    short = short_name(spelling)
    runs = re.findall("[0-9]+", short)
    fields = {"host": spelling, "short": short, "domain": full_name[len(short) + 1 :]}
    fields |= {f"number{place}": str(int(run)) for place, run in enumerate(runs, 1)}
    return fields | {"number": str(int(runs[-1])) if runs else ""}


@lru_cache(maxsize=1024)
def placeholders(template: str) -> frozenset[str]:
    return frozenset(_split(m[2])[0] for m in _FIELD.finditer(template) if m[2])


@lru_cache(maxsize=1024)
def _split(field: str) -> tuple[str, str]:
    name, _, spec = field.partition(":")
    return column_name(name) if re.fullmatch(r"[\w -]+", name) else name, spec


def check(template: str, columns: Collection[str]) -> None:
    for found in _FIELD.finditer(template):
        if not found[2]:
            continue
        name, spec = _split(found[2])
        if name not in BUILT_IN and name not in columns and not re.fullmatch("number[1-9]", name):
            known = [f"{{{field}}}" for field in (*BUILT_IN, *columns)]
            hint = did_you_mean(found[0], known, f"use one of {', '.join(known)}")
            raise TemplateError(
                f"{found[0]} is not a placeholder; {hint} (to keep it as text, double the braces)"
            )
        if not _SPEC.fullmatch(spec):
            raise TemplateError(f"{found[0]} has a bad format; write it like :03, :d or :02x")


def fill(template: str, fields: Mapping[str, str]) -> str:
    """Fills a template that passed `check`. The values are not searched for placeholders."""

    def value(found: re.Match[str]) -> str:
        if found[1]:
            return f"{{{found[1]}}}"
        name, spec = _split(found[2])
        text = fields.get(name)
        if not text:
            raise TemplateError(f"there is no value for {{{name}}}; supply one, or do not use it")
        if spec and not re.fullmatch("[0-9]{1,30}", text):
            raise TemplateError(f"{found[0]} needs a whole number, not {text!r}; drop the format")
        return format(int(text), spec) if spec else text

    return _FIELD.sub(value, template) if "{" in template else template
