"""The parser of each type of value, which takes it from TOML or from the text of a variable."""

import json
import re
import shlex
from datetime import date, datetime, time
from enum import EnumType
from pathlib import Path
from typing import Annotated, Literal, get_origin

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from roosterd.core.enums.power import Method, SleepMethod
from roosterd.core.setting_declaration import (
    YEAR,
    ClassAdText,
    CommandLine,
    HostNames,
    HostRanges,
    IdleTime,
    Seconds,
    Timestamp,
    TimeText,
    TimeTexts,
)
from roosterd.errors import HostError
from roosterd.inventory.hostlist import expand

_UNITS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_SPELLED = {"week": "w", "day": "d", "hour": "h", "hr": "h", "minute": "m", "min": "m"}
_SPELLED |= {"second": "s", "sec": "s"}
_TERM = r"(\d{1,12}(?:\.\d{1,9})?) *([a-z]{1,8}) *"
MAX_EXPRESSION = 65536
MAX_HOST_NAMES = 64


def seconds(value: object) -> float:
    """Reads `90`, `"90"`, `"1.5m"` or `"1h30m"`."""
    text = str(value).strip().lower()
    if re.fullmatch(r"[-+]?\d{1,12}(\.\d*)?", text):
        return float(text)
    if re.fullmatch(f"-?(?:{_TERM}){{1,6}}", text):
        terms = [
            (float(number), _SPELLED.get(unit.removesuffix("s"), unit))
            for number, unit in re.findall(_TERM, text)
        ]
        if all(unit in _UNITS for _, unit in terms):
            total = sum(number * _UNITS[unit] for number, unit in terms)
            return -total if text.startswith("-") else total
    raise ValueError(f'{value!r} is not a duration; write seconds, or "15s", "5m", "1h30m", "2d"')


def _idle_time(value: object) -> float | str:
    if _lower(value) == "auto":
        return "auto"
    if not 0 <= (total := seconds(value)) <= YEAR:
        raise ValueError('needs a duration of up to a year, or "auto"')
    return total


def _no_flag(value: object) -> object:
    if isinstance(value, bool):  # pydantic would read `true` as 1.
        raise ValueError("needs a number, not true or false")
    return value


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _json_list(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError('is not a list; write ["one", "two"]') from None


def _items(value: object) -> object:
    """Reads text as a JSON list, or as items between commas."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("["):
        return _json_list(value)
    return [item.strip() for item in value.split(",") if item.strip()]


def _argv(value: object) -> object:
    """Reads text as a JSON list, or as words that are quoted as in a shell."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("["):
        return _json_list(value)
    try:
        return shlex.split(value)
    except ValueError:
        raise ValueError("has an unclosed quote; close it, or write a list of arguments") from None


def _program(argv: tuple[str, ...]) -> tuple[str, ...]:
    if argv and not argv[0]:
        raise ValueError("starts with an empty argument; put the program first")
    return argv


def _text(text: str) -> str:
    if "\0" in text or any("\ud800" <= char <= "\udfff" for char in text):
        raise ValueError("holds a character that is not text; remove it")
    return text


def _path(value: object) -> object:
    if not isinstance(value, str | Path | None):
        raise ValueError("needs a path, in quotes")
    if isinstance(value, str):
        return _text(value.strip()) or None
    return value


def _needed_path(value: object) -> object:
    if path := _path(value):
        return path
    raise ValueError("needs a path; give one, or leave the key out")


def _distinct(methods: tuple[Method, ...]) -> tuple[Method, ...]:
    if not methods or len(set(methods)) < len(methods):
        raise ValueError(f"needs one or more of {', '.join(Method)}, each once")
    return methods


def _expression(value: object) -> object:
    text = str(value).lower() if isinstance(value, int | float) else value
    return classad_text(text) if isinstance(text, str) else text  # pydantic refuses the latter.


def classad_text(text: str) -> str:
    """Returns the expression, or "" for a blank text. Raises ValueError for any other text."""
    if not text.strip():
        return ""
    if len(text) > MAX_EXPRESSION:
        raise ValueError(f"is over {MAX_EXPRESSION:,} characters; shorten it")
    from roosterd.core.classads.ad import is_expression

    if not is_expression(_text(text)):
        raise ValueError(f"{text!r} is not a ClassAd expression; check its brackets and quotes")
    return text.strip()


def _timestamp(value: object) -> float:
    """Reads a time. One with no zone is local time, and a date alone is its midnight."""
    try:
        if isinstance(value, str):
            value = datetime.fromisoformat(value.strip().upper())
        if isinstance(value, date) and 1971 <= value.year <= 9998:
            moment = value if isinstance(value, datetime) else datetime.combine(value, time())
            return moment.timestamp()
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{value!r} is not a time; write 2030-03-01T08:00:00, with a zone if you like")


def _time_text(value: object) -> object:
    """Turns TOML's own dates and times, which need no quotes, into text."""
    return value.isoformat() if isinstance(value, date | time) else value


def _one_or_more(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _items_of_text(value: object) -> object:
    """Works like `_items`, but leaves commas alone, since a range may hold them."""
    is_json = isinstance(value, str) and value.lstrip().startswith("[")
    return _items(value) if is_json else _one_or_more(value)


def _hosts(patterns: tuple[str, ...]) -> tuple[str, ...]:
    try:
        names = expand(",".join(patterns)) if any(patterns) else []
    except HostError as error:
        raise ValueError(str(error)) from None
    if len(names) > MAX_HOST_NAMES:
        raise ValueError(f"names over {MAX_HOST_NAMES} hosts; a few that stay up are enough")
    return tuple(names)


_TimeText = Annotated[str, Field(max_length=65536), BeforeValidator(_time_text)]
_LOWER = BeforeValidator(_lower)
Duration = Annotated[float, BeforeValidator(seconds)]
Count = Annotated[int, BeforeValidator(_no_flag)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_flag)]
Text = Annotated[str, Field(max_length=4096), AfterValidator(_text)]
Expression = Annotated[str, BeforeValidator(_expression)]
_NeededPath = Annotated[Path, BeforeValidator(_needed_path)]
_File = Annotated[Path | None, BeforeValidator(_path)]

_PARSERS: dict[object, object] = {
    bool: bool,
    int: Count,
    float: Number,
    str: Text,
    str | None: Text,
    Seconds: Duration,
    IdleTime: Annotated[float | Literal["auto"], BeforeValidator(_idle_time)],
    Timestamp: Annotated[float, BeforeValidator(_timestamp)],
    ClassAdText: Expression,
    CommandLine: Annotated[tuple[Text, ...], BeforeValidator(_argv), AfterValidator(_program)],
    HostRanges: Annotated[tuple[str, ...], BeforeValidator(_one_or_more)],
    HostNames: Annotated[tuple[str, ...], BeforeValidator(_items_of_text), AfterValidator(_hosts)],
    TimeText: _TimeText,
    TimeTexts: Annotated[tuple[_TimeText, ...], BeforeValidator(_one_or_more)],
    Path: _NeededPath,
    tuple[Path, ...]: Annotated[tuple[_NeededPath, ...], BeforeValidator(_items)],
    Path | None: _File,
    SecretStr | None: _File,
    tuple[Method, ...]: Annotated[
        tuple[Annotated[Method, _LOWER], ...], BeforeValidator(_items), AfterValidator(_distinct)
    ],
    SleepMethod | None: Annotated[
        SleepMethod | None, BeforeValidator(lambda value: _lower(value) or None)
    ],
}


def parser_of(annotation: object) -> object:
    """Returns the pydantic type that reads a setting with this annotation."""
    is_choice = isinstance(annotation, EnumType) or get_origin(annotation) is Literal
    return Annotated[annotation, _LOWER] if is_choice else _PARSERS[annotation]
