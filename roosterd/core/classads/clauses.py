"""Cuts an expression into clauses at its top-level `&&`, and recognises two forms of clause.

This module only scans text that the library has unparsed. Evaluating is left to the library.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from roosterd.core.classads.ad import Ad, evaluate, references

MAX_DEPTH = 16

_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[][(){}]""")
_OWN_ATTRIBUTE = re.compile(r"(?:my\.)?([a-z_]\w*)", re.IGNORECASE)

_NAME = r"(?:(?P<scope>my|target)\.)?(?P<name>\w+)"
_BOUND = r"(?P<bound>[\w.()]+(?: [-+*/] [\w.()]+)*)"
_AT_LEAST = re.compile(rf"{_NAME} >(?P<equal>=?) {_BOUND}", re.IGNORECASE)
_AT_MOST = re.compile(rf"{_BOUND} <(?P<equal>=?) {_NAME}", re.IGNORECASE)
_EVAL = re.compile(r"\beval\(((?:[^()]|\([^()]*\))*)\)", re.IGNORECASE)
_PIN = re.compile(r'(target\.)?(machine|name) (?:==|is|=\?=) "([\w.@-]+)"', re.I | re.ASCII)


class LowerBound(NamedTuple):
    """A clause such as `TARGET.Disk >= RequestDisk`."""

    scope: str  # The scope is "my", "target" or empty.
    name: str
    bound: str
    strict: bool


@lru_cache(maxsize=1024)
def as_lower_bound(clause: str) -> LowerBound | None:
    shape = outline(clause)
    if not (found := _AT_LEAST.fullmatch(shape) or _AT_MOST.fullmatch(shape)):
        return None
    scope, bound = (found["scope"] or "").lower(), clause[slice(*found.span("bound"))]
    return LowerBound(scope, found["name"].lower(), bound, not found["equal"])


def as_pin(job: Ad, clause: str) -> tuple[str, str] | None:
    """Returns ("machine", "n1") for a clause such as `TARGET.Machine == "N1"`."""
    found = _PIN.fullmatch(clause)
    if found and (found[1] or found[2].lower() not in job.attrs):
        return found[2].lower(), found[3].lower()
    return None


def clauses(ad: Ad, name: str = "requirements") -> list[str]:
    """Returns clauses that are all true just when the attribute is. `START` is expanded too."""
    return list(dict.fromkeys(_expanded(ad, ad.attrs.get(name, "undefined"), {name}, MAX_DEPTH)))


def with_flattened(slot: Ad, texts: list[str]) -> list[str]:
    """Adds each clause as the negotiator sees it, if that differs.

    The negotiator flattens a slot's Requirements before it has a job. An `eval` whose argument
    needs no job is then done for good, and finds no attribute of the job.
    """

    def flatten(call: re.Match[str]) -> str:
        reads = references(call[1])
        if reads.theirs or reads.unscoped - slot.attrs.keys():
            return call[0]
        is_lost = isinstance(evaluate(call[1], slot), str) and evaluate(call[0], slot) is None
        return "undefined" if is_lost else call[0]

    flattened = (_EVAL.sub(flatten, text) for text in texts if "eval(" in text)
    return list(dict.fromkeys([*texts, *flattened]))


def _expanded(ad: Ad, text: str, seen: set[str], depth: int) -> list[str]:
    found = []
    for part, name in named_parts(text):
        if name and depth and name in ad.attrs and name not in seen:
            seen.add(name)
            found += _expanded(ad, ad.attrs[name], seen, depth - 1)
        else:
            found.append(part)
    return found


@lru_cache(maxsize=4096)
def named_parts(text: str) -> tuple[tuple[str, str], ...]:
    """Returns each clause, with the name of the attribute that it consists of, or ""."""
    return tuple((part, own_attribute(part)) for part in split(text))


def own_attribute(text: str) -> str:
    """Returns "start" for `START` or `MY.Start`, and the empty string for any other text."""
    reference = _OWN_ATTRIBUTE.fullmatch(text)
    return reference[1].lower() if reference else ""


@lru_cache(maxsize=4096)
def split(text: str, depth: int = MAX_DEPTH) -> tuple[str, ...]:
    shape = outline(text := text.strip())
    if not depth or "||" in shape or "?" in shape.replace("=?=", ""):  # These bind more loosely.
        return (text,)
    if cuts := [found.start() for found in re.finditer("&&", shape)]:
        starts = [0, *(cut + 2 for cut in cuts)]
        parts = (text[start:end] for start, end in zip(starts, [*cuts, None], strict=True))
        return tuple(clause for part in parts for clause in split(part, depth - 1))
    return split(text[1:-1], depth - 1) if re.fullmatch(r"\(_*\)", shape) else (text,)


def outline(text: str) -> str:
    """Overwrites what stands in quotes or brackets with `_`, so that only the top level is left."""
    pieces, level, done = [], 0, 0
    for token in _TOKEN.finditer(text):
        if token[0] in ")]}":
            level -= 1
        elif not level:
            pieces.append(text[done : token.start() + 1])
            done = token.start() + 1
        if token[0] in "([{":
            level += 1
        elif not level:
            pieces.append("_" * (token.end() - 1 - done))
            done = token.end() - 1
    return "".join(pieces) + text[done:]
