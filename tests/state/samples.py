"""Makes records from their annotations, so that a new field is in every sample at once."""

import collections.abc
import enum
import itertools
import types
import typing
from dataclasses import fields, is_dataclass

from roosterd.core.policy import CalendarEntry

_NUMBERS = itertools.count(1_000_001)
_LISTS = (list, collections.abc.Sequence)
_DICTS = (dict, collections.abc.Mapping)


def filled(annotation, default=None):
    """Returns a value of this type in which no field has its default."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return filled(parts[0], default)
    if isinstance(annotation, typing.NewType):
        return filled(annotation.__supertype__)
    if CalendarEntry in parts:
        return ()  # An entry holds a function, so the image has its times in another field.
    if origin in _LISTS:
        return [filled(parts[0])]
    if origin in _DICTS:
        return {filled(parts[0]): filled(parts[1])}
    if origin in (tuple, frozenset, set):
        return origin(filled(part) for part in parts if part is not ...)
    if is_dataclass(annotation):
        return _record(annotation, {each.name: each.default for each in fields(annotation)})
    if hasattr(annotation, "_fields"):
        return _record(annotation, annotation._field_defaults)
    if annotation is bool:
        return default is not True
    if annotation in (int, float):
        return annotation(next(_NUMBERS))
    if annotation is bytes:
        return b"\xff\n" + filled(str).encode()
    if annotation in (str, typing.Any):
        return f'é "{next(_NUMBERS)}"\\\u2028'
    assert issubclass(annotation, enum.Enum), annotation
    return next(member for member in annotation if member is not default)


def _record(kind, defaults):
    hints = typing.get_type_hints(kind)
    return kind(**{name: filled(hint, defaults.get(name)) for name, hint in hints.items()})
