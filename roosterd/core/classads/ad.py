"""A ClassAd as plain data: each attribute's unparsed text, evaluated by the library on demand.

Text is cheap to hold, compare and pass between processes; a parsed ad is none of these.

Unscoped references reach the other ad, and `CurrentTime` exists, only in a process that has
imported `htcondor2`. The module that supplies the ads must import it.
"""

import math
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import classad2

MAX_AD_SIZE = 256 * 1024  # Only the attributes that roosterd reads count toward this size.

Attributes = Mapping[str, str]
Expressions = frozenset[tuple[str, str]]  # Each pair is an attribute's name and its text.

_NUMBER = (int, float)
_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_WORD = re.compile(r"\b[a-z_]\w*\b(?!\()", re.ASCII)  # The name of a function is no such word.
_LITERAL = re.compile(r'-?[\d.]+(?:E[+-]\d+)?|"[^"]*"|true|false|undefined|error')
_VOLATILE = re.compile(r"\b(?:currenttime\b|(?:time|random|currenttime|daytime|usermap)\()")
_TIME_OF_NOW = re.compile(r"\b(?:formattime|abstime|splittime|timezoneoffset)\(\)")
_SCOPES = ("my", "target", "other")
_BY_NAME = re.compile(r"\b(?:eval\(|(?:my|target|other|self)\[)")
_STRCAT = re.compile(r"\bstrcat\([^()]{1,200}\)", re.IGNORECASE)


class Ad:
    """One ClassAd. Attribute names are lower case, and values are text in the new syntax."""

    __slots__ = ("_expressions", "_parsed", "attrs")

    def __init__(self, attrs: Attributes) -> None:
        self.attrs = attrs
        self._parsed: classad2.ClassAd | None = None
        self._expressions: Expressions | None = None

    def __reduce__(self) -> tuple[type["Ad"], tuple[Attributes]]:
        """Pickles the text alone, without the parsed ad."""
        return Ad, (self.attrs,)

    @classmethod
    def of(cls, classad: classad2.ClassAd, text: str | None = None) -> "Ad":
        """Converts the library's ad, whose `repr` may be passed as `text`. May raise ValueError."""
        text = text or repr(classad)
        pieces = text[2:-2].split("; ")
        if len(pieces) == len(classad) and "'" not in text:  # No value holds the separator.
            return cls(dict(map(_attribute, pieces)))
        names = filter(_PLAIN_NAME.fullmatch, _names(classad))
        return cls(dict(_attribute(f"{name} = {classad.lookup(name)!r}") for name in names))

    @classmethod
    def parse(cls, text: str) -> "Ad":
        return cls.of(classad2.ClassAd(text))

    def source(self) -> str:
        """Returns the whole ad as text that `parse` reads."""
        return "[" + "; ".join(f"{name} = {text}" for name, text in self.attrs.items()) + "]"

    @property
    def classad(self) -> classad2.ClassAd:
        """Returns the library's form of the ad, which is parsed once and then kept."""
        if self._parsed is None:
            self._parsed = classad2.ClassAd(self.source())
        return self._parsed

    @property
    def expressions(self) -> Expressions:
        """Returns the attributes that are more than a literal."""
        if self._expressions is None:
            pairs = [pair for pair in self.attrs.items() if not is_literal(pair[1])]
            self._expressions = _one_copy(frozenset(pairs))
        return self._expressions

    def replace(self, changes: Attributes, without: tuple[str, ...] = ()) -> "Ad":
        """Returns a copy with these attributes added or changed, and without those others."""
        attrs = {**self.attrs, **changes}
        for name in without:
            attrs.pop(name, None)
        copy = Ad(attrs)
        if self._expressions is not None:  # This spares the copy a look at every attribute.
            copy._expressions = _changed(self._expressions, tuple(changes.items()), without)
        return copy

    def string(self, name: str) -> str:
        """Returns the attribute's value if it is a string, and else the empty string."""
        text = self.attrs.get(name)
        if text is None:
            return ""
        if text[0] == '"' and text.count('"') == 2 and text[-1] == '"' and "\\" not in text:
            return text[1:-1]  # A literal without escapes needs no evaluation.
        value = self._value(text)
        return value if isinstance(value, str) else ""

    def number(self, name: str, default: float = 0.0) -> float:
        """Returns the attribute's value if it is a finite number, and else the default."""
        text = self.attrs.get(name)
        if text is None:
            return default
        try:
            literal = float(text)
        except ValueError:
            value = as_number(self._value(text))
            return default if value is None else value
        return literal if math.isfinite(literal) else default

    def flag(self, name: str) -> bool:
        """Says whether the attribute is there and true."""
        text = self.attrs.get(name, "false")
        if text == "false":
            return False
        return text == "true" or is_true(self._value(text))

    def satisfies(self, constraint: str) -> bool:
        """Says whether the expression is true of this ad, as a collector would judge it."""
        return is_true(self._value(constraint))

    def _value(self, text: str) -> object:
        """Evaluates the text on only the attributes that it reads, since parsing an ad is slow."""
        read: dict[str, str] = {}
        is_volatile = False
        pending = [text]
        while pending:
            names = references(pending.pop())
            if names.by_name:
                return evaluate(text, Ad(self.attrs))
            is_volatile |= names.volatile
            for name in names.mine | names.unscoped:
                if name in self.attrs and name not in read:
                    read[name] = self.attrs[name]
                    pending.append(read[name])
        if is_volatile:
            return evaluate(text, Ad(read))
        return _lasting_value(text, tuple(read.items()))


@lru_cache(maxsize=1024)
def _lasting_value(text: str, attrs: tuple[tuple[str, str], ...]) -> object:
    """Evaluates once for all the ads that agree on these attributes. A list or an ad gives None."""
    value = evaluate(text, Ad(dict(attrs)))
    return value if isinstance(value, int | float | str) else None


@lru_cache(maxsize=4096)  # Most lines of a machine's ad are in every other machine's too.
def _attribute(line: str) -> tuple[str, str]:
    name, _, text = line.partition(" = ")
    return sys.intern(name.lower()), sys.intern(text)


@lru_cache(maxsize=1024)
def _one_copy(expressions: Expressions) -> Expressions:
    """Lets the ads of like slots share one set."""
    return expressions


@lru_cache(maxsize=1024)
def _changed(
    expressions: Expressions, changes: tuple[tuple[str, str], ...], without: tuple[str, ...]
) -> Expressions:
    """Returns the expressions that an ad has after `Ad.replace`."""
    texts = dict(expressions) | dict(changes)
    pairs = [pair for pair in texts.items() if pair[0] not in without and not is_literal(pair[1])]
    return _one_copy(frozenset(pairs))


def all_expressions(ads: Iterable[Ad]) -> Expressions:
    """Returns every attribute of these ads that is more than a literal."""
    return frozenset().union(*{ad.expressions for ad in ads})


def _names(classad: classad2.ClassAd) -> list[str]:
    try:
        return list(classad)
    except SystemError:
        raise ValueError("an attribute's name is not UTF-8") from None


def quote(text: str) -> str:
    """Returns a ClassAd string literal that stays text, whatever is in it."""
    return repr(classad2.ClassAd({"s": text.replace("\0", "")}).lookup("s"))


@lru_cache(maxsize=4096)
def expression(text: str) -> classad2.ExprTree:
    return classad2.ExprTree(text)


def is_expression(text: str) -> bool:
    """Says whether the text is one whole expression. The library reads `true; x` as `true`."""
    try:
        expression(text)
        expression(f"({text})")
    except (classad2.ClassAdException, ValueError):
        return False
    return True


def evaluate(text: str, my: Ad, target: Ad | None = None) -> object:
    """Returns the value, or None for undefined, an error, or text that the library gives up on."""
    try:
        value: object = expression(text).eval(my.classad, target.classad if target else None)
    except (classad2.ClassAdException, ValueError, OverflowError, SystemError):
        return None
    return None if isinstance(value, classad2.Value) else value


def is_true(value: object) -> bool:
    """Says whether a value counts as true, which in a ClassAd any number but zero does."""
    return isinstance(value, _NUMBER) and bool(value)


def as_number(value: object) -> float | None:
    return float(value) if isinstance(value, _NUMBER) and math.isfinite(value) else None


class References(NamedTuple):
    """The attributes that an expression may read directly."""

    mine: frozenset[str] = frozenset()
    theirs: frozenset[str] = frozenset()
    unscoped: frozenset[str] = frozenset()
    volatile: bool = False  # Two evaluations of the expression may differ.
    by_name: bool = False  # The expression computes a name, so it may read any attribute.


_NO_REFERENCES = References()


@lru_cache(maxsize=4096)
def is_literal(text: str) -> bool:
    return text.isdigit() or bool(_LITERAL.fullmatch(text))


def references(text: str) -> References:
    """Returns the attributes that the text names, without following them."""
    return _NO_REFERENCES if is_literal(text) else _references(text)


def wanted_from_target(ad: Ad) -> set[str]:
    """Returns the attributes of the other ad that this ad's expressions may read."""
    wanted: set[str] = set()
    for _, text in ad.expressions:
        names = _references(text)
        wanted |= names.theirs | names.unscoped.difference(ad.attrs)
        if names.by_name:
            # In `eval(Wish)`, the string in Wish may name attributes too.
            for name in names.mine.intersection(ad.attrs):
                wanted.update(_PLAIN_NAME.findall(ad.attrs[name].lower()))
            wanted.update(_PLAIN_NAME.findall(_joined_strings(text, ad).lower()))
    return wanted


def _joined_strings(text: str, ad: Ad) -> str:
    """Works out names such as `strcat("Has", Experiment)`, from the ad's literals alone."""
    literals = Ad({name: value for name, value in ad.attrs.items() if is_literal(value)})
    values = (evaluate(call, literals) for call in _STRCAT.findall(text))
    return " ".join(value for value in values if isinstance(value, str))


@lru_cache(maxsize=16384)
def _references(text: str) -> References:
    lower = text.lower()
    paths: list[str] = []
    with suppress(classad2.ClassAdException, ValueError, SystemError):
        paths = classad2.ClassAd().externalRefs(expression(text))
    mine = set()
    theirs = set()
    unscoped = set()
    by_name = bool(_BY_NAME.search(lower))
    for path in filter(None, paths):  # With no reference at all, the library lists one empty name.
        head, *rest = path.lower().split(".")
        name = rest[0] if rest else head
        if not _PLAIN_NAME.fullmatch(head) or name in _SCOPES:
            by_name = True  # A whole ad is a value here, as in `(x ? MY : TARGET).Memory`.
        elif rest and head == "my":
            mine.add(name)
        elif rest and head in ("target", "other"):
            theirs.add(name)
        else:
            unscoped.add(head)
    if by_name:  # Any word of the text, even inside a string, may name an attribute of either ad.
        words = _WORD.findall(lower)
        mine.update(words)
        theirs.update(words)
    volatile = by_name or bool(_VOLATILE.search(lower) or _TIME_OF_NOW.search(lower))
    return References(frozenset(mine), frozenset(theirs), frozenset(unscoped), volatile, by_name)
