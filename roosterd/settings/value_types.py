"""The kinds of value that keys take, each from TOML or from the text of a variable."""

import ipaddress
import json
import re
import shlex
from datetime import date, datetime, time
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from roosterd.core.addresses import host_name, mac_address
from roosterd.core.enums import Method, OnFailure, SleepMethod

_UNITS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_SPELLED = {"week": "w", "day": "d", "hour": "h", "hr": "h", "minute": "m", "min": "m"}
_SPELLED |= {"second": "s", "sec": "s"}
_TERM = r"(\d{1,12}(?:\.\d{1,9})?) *([a-z]{1,8}) *"
_ADDRESS = re.compile(r"(?:\[([^\]%]+)\]|([^:\s\[\]]*))(?::([0-9]{1,5}))?")
MAX_EXPRESSION = 65536
YEAR = 365 * 86400
GROUP_NAME = r"^\w([\w .-]{0,62}\w)?$"


def seconds(value: object) -> float:
    """From `90`, `"90"`, `"1.5m"` or `"1h30m"`."""
    text = str(value).strip().lower()
    if re.fullmatch(r"[-+]?\d{1,12}(\.\d*)?", text):
        return float(text)
    if re.fullmatch(f"-?(?:{_TERM}){{1,6}}", text):
        terms = [(n, _SPELLED.get(u.removesuffix("s"), u)) for n, u in re.findall(_TERM, text)]
        if all(unit in _UNITS for _, unit in terms):
            total = sum(float(n) * _UNITS[unit] for n, unit in terms)
            return -total if text.startswith("-") else total
    raise ValueError(f'{value!r} is not a duration; write seconds, or "15s", "5m", "1h30m", "2d"')


def duration_text(total: float) -> str:
    if total <= 0 or total % 1:
        return f"{total:.12g}s"
    text, rest = "", int(total)
    for unit in "dhms":
        count, rest = divmod(rest, int(_UNITS[unit]))
        text += f"{count}{unit}" if count else ""
    return text


def split_address(text: str) -> tuple[str, int | None]:
    """The host, without brackets, and the port of `host`, `host:port` or `[v6]:port`."""
    if found := _ADDRESS.fullmatch(text):
        port = int(found[3]) if found[3] else None
        if port is None or port <= 65535:
            if found[1]:
                return str(ipaddress.IPv6Address(found[1])), port
            if host_name(found[2]):
                return found[2], port
    raise ValueError(f"{text!r} is not an address; write host, host:port or [IPv6]:port")


def _listen(text: str) -> str:
    if text and split_address(text)[1] is None:
        raise ValueError(f'{text!r} has no port; write "127.0.0.1:9400", or "" for off')
    return text


def _no_flag(value: object) -> object:
    if isinstance(value, bool):  # pydantic would read `true` as 1
        raise ValueError("needs a number, not true or false")
    return value


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _json_list(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError('is not a list; write ["one", "two"]') from None


def _items(value: object) -> object:
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("["):
        return _json_list(value)
    return [item.strip() for item in value.split(",") if item.strip()]


def _argv(value: object) -> object:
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
    if "\0" in text or any("\ud800" <= c <= "\udfff" for c in text):
        raise ValueError("holds a character that is not text; remove it")
    return text


def _path(value: object) -> object:
    if not isinstance(value, str | Path | None):
        raise ValueError("needs a path, in quotes")
    return _text(value.strip()) or None if isinstance(value, str) else value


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
    if not isinstance(text, str) or not text.strip():
        return "" if isinstance(text, str) else text
    if len(text) > MAX_EXPRESSION:
        raise ValueError(f"is over {MAX_EXPRESSION:,} characters; shorten it")
    from roosterd.core.classads.ad import is_expression

    if not is_expression(_text(text)):
        raise ValueError(f"{text!r} is not a ClassAd expression; check its brackets and quotes")
    return text.strip()


def _ip(text: str) -> str:
    try:
        return text and str(ipaddress.ip_address(text))
    except ValueError:
        raise ValueError(f"{text!r} is not an IP address; write one such as 192.0.2.255") from None


def _host(text: str) -> str:
    if text and not host_name(text):
        try:
            ipaddress.IPv6Address(text)
        except ValueError:
            raise ValueError(f"{text!r} is not a host; give a name or an address alone") from None
    return text


def mac(text: str) -> str:
    if found := mac_address(text):
        return found
    raise ValueError(
        f"{text!r} is not a network card's MAC; write six bytes such as 02:00:5e:10:00:01, "
        "not all zero and with an even first byte"
    )


def _fingerprint(text: str) -> str:
    digits = re.sub(r"^sha-?256( fingerprint)?[=:]|[: ]", "", text.strip().lower())
    if digits and not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ValueError("needs the 64 hex digits from `openssl x509 -fingerprint -sha256`")
    return digits


def topic(text: str) -> str:
    if "+" in text or "#" in text or not text.isprintable():
        raise ValueError(f"{text!r} is no MQTT topic; remove +, # and control characters")
    return text


def _instant(value: object) -> float:
    """A time with no zone is local time, and a date alone is its midnight."""
    try:
        if isinstance(value, str):
            value = datetime.fromisoformat(value.strip().upper())
        if isinstance(value, date) and 1971 <= value.year <= 9998:
            moment = value if isinstance(value, datetime) else datetime.combine(value, time())
            return moment.timestamp()
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{value!r} is not a time; write 2030-03-01T08:00:00, with a zone if you like")


DURATION = BeforeValidator(seconds)
INSTANT = BeforeValidator(_instant)
LOWER = BeforeValidator(_lower)

Duration = Annotated[float, DURATION]
Count = Annotated[int, BeforeValidator(_no_flag)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_flag)]
Text = Annotated[str, Field(max_length=4096), AfterValidator(_text)]
File = Annotated[Path | None, BeforeValidator(_path)]
Directory = Annotated[Path, BeforeValidator(_needed_path)]
Files = Annotated[tuple[Directory, ...], BeforeValidator(_items)]
Argv = Annotated[tuple[Text, ...], BeforeValidator(_argv), AfterValidator(_program)]
Expression = Annotated[str, BeforeValidator(_expression)]
Methods = Annotated[
    tuple[Annotated[Method, LOWER], ...], BeforeValidator(_items), AfterValidator(_distinct)
]
Failure = Annotated[OnFailure, LOWER]
Sleeping = Annotated[SleepMethod | None, BeforeValidator(lambda value: _lower(value) or None)]
Ranges = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Listen = Annotated[str, AfterValidator(_listen)]
Ip = Annotated[str, AfterValidator(_ip)]
HostName = Annotated[str, AfterValidator(_host)]
Mac = Annotated[str, AfterValidator(mac)]
Fingerprint = Annotated[str, AfterValidator(_fingerprint)]
Topic = Annotated[Text, AfterValidator(topic)]
Instant = Annotated[float, INSTANT]
