"""Cuts an expression into clauses at its top-level `&&`, and recognises two forms of clause.

This module only scans text that the library has unparsed. Evaluating is left to the library.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from roosterd.core.classads.ad import Ad, Expressions, evaluate, references

MAX_DEPTH = 16  # Brackets, and attributes that name attributes, are opened so many levels deep.

Expandable = tuple[tuple[str, str], ...]  # Each pair is an attribute's name and its text.

# A token is a whole quoted string or name, or one bracket.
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
    """Returns the parts of a clause of the form `name >= bound` or `bound <= name`, or None."""
    shape = outline(clause)
    match = _AT_LEAST.fullmatch(shape) or _AT_MOST.fullmatch(shape)
    if not match:
        return None
    return LowerBound(
        scope=(match["scope"] or "").lower(),
        name=match["name"].lower(),
        bound=clause[match.start("bound") : match.end("bound")],
        strict=not match["equal"],
    )


def as_pin(job: Ad, clause: str) -> tuple[str, str] | None:
    """Returns ("machine", "n1") for a clause such as `TARGET.Machine == "N1"`."""
    match = _PIN.fullmatch(clause)
    if not match:
        return None
    target_scope, name, value = match.groups()
    if not target_scope and name.lower() in job.attrs:
        return None  # The clause reads the job's own attribute of that name.
    return name.lower(), value.lower()


def clauses(ad: Ad, name: str = "requirements") -> list[str]:
    """Returns clauses that are all true just when the attribute is. `START` is expanded too."""
    return list(_clauses_given(expandable(ad, name), name))


@lru_cache(maxsize=1024)
def _clauses_given(attrs: Expandable, name: str) -> tuple[str, ...]:
    ad = Ad(dict(attrs))
    return tuple(dict.fromkeys(_expanded(ad, ad.attrs.get(name, "undefined"), {name}, MAX_DEPTH)))


def expandable(ad: Ad, name: str) -> Expandable:
    """Returns all of the ad that cutting the attribute into clauses reads. Like ads agree on it."""
    names = _names_as_clauses(ad.expressions, name)
    return tuple([(name, ad.attrs[name]) for name in names if name in ad.attrs])


@lru_cache(maxsize=1024)
def _names_as_clauses(expressions: Expressions, name: str) -> tuple[str, ...]:
    """Returns the name, those that stand as a whole clause in its expression, and so on."""
    texts = dict(expressions)
    names = {name: None}  # This dict serves as a set that keeps its order.
    pending = [name]
    while pending:
        for _, inner in named_parts(texts.get(pending.pop(), "true")):
            if inner and inner not in names:
                names[inner] = None
                pending.append(inner)
    return tuple(names)


def with_flattened(slot: Ad, texts: list[str]) -> list[str]:
    """Adds each clause as the negotiator sees it, if that differs.

    The negotiator flattens a slot's Requirements before it has a job. An `eval` whose argument
    needs no job is then done for good, and finds no attribute of the job.
    """
    with_eval = [text for text in texts if "eval(" in text]
    if not with_eval:
        return texts

    def flatten(call: re.Match[str]) -> str:
        whole = call[0]
        argument = call[1]
        reads = references(argument)
        if reads.theirs or reads.unscoped - slot.attrs.keys():
            return whole
        is_lost = isinstance(evaluate(argument, slot), str) and evaluate(whole, slot) is None
        return "undefined" if is_lost else whole

    flattened = (_EVAL.sub(flatten, text) for text in with_eval)
    return list(dict.fromkeys([*texts, *flattened]))


def _expanded(ad: Ad, text: str, seen: set[str], depth: int) -> list[str]:
    """Returns the text's clauses. One that only names an attribute gives way to that one's."""
    expanded = []
    for part, name in named_parts(text):
        if name and depth and name in ad.attrs and name not in seen:
            seen.add(name)
            expanded += _expanded(ad, ad.attrs[name], seen, depth - 1)
        else:
            expanded.append(part)
    return expanded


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
    """Cuts an expression at each `&&` of its top level, and opens the brackets around clauses."""
    text = text.strip()
    shape = outline(text)
    has_looser_operator = "||" in shape or "?" in shape.replace("=?=", "")
    if not depth or has_looser_operator:
        return (text,)
    if "&&" in shape:
        parts: list[str] = []
        start = 0
        for piece in shape.split("&&"):
            parts += split(text[start : start + len(piece)], depth - 1)
            start += len(piece) + len("&&")
        return tuple(parts)
    if re.fullmatch(r"\(_*\)", shape):
        return split(text[1:-1], depth - 1)
    return (text,)


def outline(text: str) -> str:
    """Overwrites what stands in quotes or brackets with `_`, so that only the top level is left.

    The outline is as long as the text: `f(a && b) && "x"` becomes `f(______) && "_"`.
    """
    pieces = []
    level = 0
    done = 0  # The pieces cover the text up to this index.
    for token in _TOKEN.finditer(text):
        if token[0] in ")]}":
            level -= 1
        elif not level:  # A bracket or a quote opens at the top level.
            pieces.append(text[done : token.start() + 1])
            done = token.start() + 1
        if token[0] in "([{":
            level += 1
        elif not level:  # A bracket or a quote closes at the top level.
            pieces.append("_" * (token.end() - 1 - done))
            done = token.end() - 1
    return "".join(pieces) + text[done:]
