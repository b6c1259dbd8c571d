"""Refuses ads that would take too long to evaluate, since nothing can interrupt the library.

It remembers no value: with `A0 = A1 + A1; A1 = A2 + A2; ...`, sixty short lines never finish.
"""

import math
import re
from collections import Counter
from functools import lru_cache

from roosterd.core.classads.ad import Ad

MAX_VISITS = 5000  # to attributes, in evaluating each attribute of an ad once
MAX_TEXT = 1 << 20  # characters in all those visits

_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_OWN_NAME = re.compile(r"(?<![\w.])target\.(?!target\b|other\b)\w+|([a-z_]\w*)( = )?", re.ASCII)
_TOO_COSTLY = "its attributes refer to each other too often to be evaluated in good time"


def require_affordable(ad: Ad) -> None:
    """Raises ValueError with the reason."""
    visits = _visits(ad.expressions)
    if sum([len(ad.attrs.get(name, "")) * times for name, times in visits]) > MAX_TEXT:
        raise ValueError(_TOO_COSTLY)


@lru_cache(maxsize=1024)
def _visits(expressions: frozenset[tuple[str, str]]) -> tuple[tuple[str, int], ...]:
    """How often each name is looked up at most. The library does not follow a circle twice."""
    texts = dict(expressions)
    visits: Counter[str] = Counter()
    total = 0
    pending = [(name, 1, frozenset[str]()) for name in texts]
    while pending:
        name, times, above = pending.pop()
        repeats, mentions = _mentions(texts[name])
        visits[name] += times * repeats
        if (total := total + times * repeats) > MAX_VISITS:
            raise ValueError(_TOO_COSTLY)
        above |= {name}
        for other, count in mentions:
            if other not in texts:
                visits[other] += times * repeats * count
            elif other not in above:
                pending.append((other, times * repeats * count, above))
    return tuple(visits.items())


@lru_cache(maxsize=4096)
def _mentions(text: str) -> tuple[int, tuple[tuple[str, int], ...]]:
    """How often ads nested in the text may repeat its work, and the names that it uses."""
    used: Counter[str] = Counter()
    defined = set()
    text = text.lower()
    for name, definition in _OWN_NAME.findall(text if "eval(" in text else _STRING.sub("", text)):
        if definition:
            defined.add(name)
        elif name:
            used[name] += 1
    return math.prod(max(1, used[name]) for name in defined), tuple(used.items())
