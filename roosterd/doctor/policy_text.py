"""Finds mistakes that show only in how a policy is spelled: in its macros and in its names."""

import math
import re
from collections.abc import Callable

from roosterd.condor.diagnostics import DaemonConfig
from roosterd.core.classads.ad import Ad, is_literal

_MAX_DEPTH = 8
_MAX_LENGTH = 20_000

_MACRO = re.compile(r"(?<!\$)\$(?:INT|REAL)?\(([\w.]+)(?::([^()]*))?\)")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_NAME = re.compile(r"\b(?:(?:my|target)\.)?([a-z_]\w*)\b(?!\s*\()", re.IGNORECASE)
_HOURS = re.compile(r"hours?(?![a-z]*(?:sec|min))|(?<![a-z])hrs?\b", re.IGNORECASE)
_PRODUCT = re.compile(r"[\w.]+(?:\*[\w.]+)+")
_BRACKETED_PRODUCT = re.compile(r"(?:\b(?:int|real)|(?<!\w))\(([\w.]+(?:\*[\w.]+)*)\)")
_SECONDS = re.compile(
    r"time\(\)|\b(?:CurrentTime|Total(?:Job|Claim)RunTime|KeyboardIdle|ConsoleIdle"
    r"|RemoteWallClockTime|RetirementTimeRemaining)\b",
    re.IGNORECASE,
)


def undefined_macros(config: DaemonConfig, name: str) -> list[str]:
    """Returns the macros that this knob uses, directly or not, and that nothing defines."""
    missing: list[str] = []
    seen, pending = {name.upper()}, [name]
    while pending:
        knob = config.get(pending.pop())
        for use in _MACRO.finditer(knob.raw if knob else ""):
            if use[1].upper() not in seen and (config.get(use[1]) or use[2] is None):
                seen.add(use[1].upper())
                (pending if config.get(use[1]) else missing).append(use[1])
    return missing


def names_in(expression: str) -> list[str]:
    """Returns the attributes that the expression reads, as they are written."""
    return list(dict.fromkeys(_NAME.findall(_STRING.sub("0", expression[:_MAX_LENGTH]))))


def spelled_out(config: DaemonConfig, name: str, slot: Ad) -> str:
    """Expands the knob's macros and the slot's attributes, except those that count hours."""

    def macro(use: re.Match[str]) -> str:
        knob = config.get(use[1])
        if knob is None:
            return use[2] or ""
        counts_hours = _HOURS.search(use[1]) and (_number(knob.value) or 3600) % 3600
        return use[1] if counts_hours else knob.raw

    def attribute(use: re.Match[str]) -> str:
        text = slot.attrs.get(use[1].lower(), "0")
        return use[0] if is_literal(text) or _HOURS.search(use[1]) else f"({text})"

    text = _rewrite(_MACRO, macro, f"$({name})")
    return _rewrite(_NAME, attribute, _STRING.sub("0", text))


def hours_as_minutes(text: str, in_seconds: bool) -> str:
    """Returns a product of hours and 60 that stands where seconds belong, or the empty string.

    `in_seconds` says that the value of the whole expression is taken as seconds.
    """
    text = _rewrite(_BRACKETED_PRODUCT, lambda group: group[1], "".join(text.split()))
    # A sum in brackets may be multiplied, and seconds divided, on the way to the comparison.
    for part in re.split(r"&&|\|\||(?<!=)\?|,", text):
        if not (in_seconds or _SECONDS.search(part)) or re.search(r"/60\b|\)\*60\b|\b60\*\(", part):
            continue
        for product in _PRODUCT.findall(part):
            factors = product.split("*")
            names = [factor for factor in factors if _number(factor) is None]
            scale = math.prod(_number(factor) or 1 for factor in factors)
            if len(names) == 1 and _HOURS.search(names[0]) and scale == 60:
                return " * ".join(factors)
    return ""


def _rewrite(pattern: re.Pattern[str], replace: Callable[[re.Match[str]], str], text: str) -> str:
    """Substitutes a bounded number of times, because definitions may be circular."""
    for _ in range(_MAX_DEPTH):
        text = pattern.sub(replace, text[:_MAX_LENGTH])
    return text[:_MAX_LENGTH]


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
