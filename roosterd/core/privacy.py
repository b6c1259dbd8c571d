"""Which fields of the records only the administrator may read.

A field is public unless its annotation has `Private`:

    output: Annotated[str, Private(lambda record: first_line(record.output))] = ""

Local users, and whoever may read the collector, get every record through `public`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache
from typing import Any, TypeVar, get_args

T = TypeVar("T")


@dataclass(frozen=True)
class Private:
    """This annotation makes a field private, and says what others see in its place."""

    public_part: Callable[[Any], object]  # It is given the record, and returns the field's value.


def first_line(text: str) -> str:
    return text.partition("\n")[0]


def public(record: T) -> T:
    """Returns the record, and all that it contains, as anyone may read it."""
    changes = {}
    for name, private in _fields_to_check(type(record)):  # type: ignore[arg-type]
        value = getattr(record, name)
        shown = private.public_part(record) if private else _public_parts(value)
        if shown != value:
            changes[name] = shown
    return replace(record, **changes) if changes else record  # type: ignore[type-var]


def _public_parts(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _public_parts(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_public_parts, value))
    return public(value)


@cache
def _fields_to_check(record_type: type) -> list[tuple[str, Private | None]]:
    """Returns the private fields, and those that may hold a record with some."""
    if not is_dataclass(record_type):
        return []
    to_check: list[tuple[str, Private | None]] = []
    for field in fields(record_type):
        marks = [
            annotation for annotation in get_args(field.type) if isinstance(annotation, Private)
        ]
        if marks:
            to_check.append((field.name, marks[0]))
        elif _has_private_fields(field.type):
            to_check.append((field.name, None))
    return to_check


def _has_private_fields(annotation: object) -> bool:
    if isinstance(annotation, type) and _fields_to_check(annotation):
        return True
    return any(map(_has_private_fields, get_args(annotation)))
