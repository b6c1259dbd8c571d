"""Refuses ads that would take too long to evaluate, since nothing can interrupt the library.

The library caches no value, so sixty lines like `A0 = A1 + A1; A1 = A2 + A2; ...` never finish.
"""

import math
import re
from collections import Counter
from functools import lru_cache

from roosterd.core.classads.ad import Ad, Expressions

MAX_LOOKUPS = 5000  # Evaluating each attribute of an ad once may look up so many attributes.
MAX_TEXT = 1 << 20  # The attributes that are looked up may hold so many characters in all.

_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
# This skips the other ad's attributes. Its groups are a name, and the ` = ` that would define it.
_OWN_NAME = re.compile(r"(?<![\w.])target\.(?!target\b|other\b)\w+|([a-z_]\w*)( = )?", re.ASCII)
_TOO_COSTLY = "its attributes refer to each other too often to be evaluated in good time"


def check_complexity(ad: Ad) -> None:
    """Raises ValueError, with the reason, if the ad is too costly to evaluate."""
    lookups = _lookups(ad.expressions)
    if sum([len(ad.attrs.get(name, "")) * times for name, times in lookups]) > MAX_TEXT:
        raise ValueError(_TOO_COSTLY)


@lru_cache(maxsize=1024)
def _lookups(expressions: Expressions) -> tuple[tuple[str, int], ...]:
    """Returns how often each name may be looked up. The library stops at a circular reference."""
    texts = dict(expressions)
    lookups: Counter[str] = Counter()
    total = 0
    # Each entry is an attribute, how often it is reached, and the attributes on the way to it.
    pending = [(name, 1, frozenset[str]()) for name in texts]
    while pending:
        name, reached, above = pending.pop()
        repeats, mentions = _mentions(texts[name])
        times = reached * repeats
        lookups[name] += times
        total += times
        if total > MAX_LOOKUPS:
            raise ValueError(_TOO_COSTLY)
        above |= {name}
        for other, count in mentions:
            if other not in texts:
                lookups[other] += times * count
            elif other not in above:
                pending.append((other, times * count, above))
    return tuple(lookups.items())


@lru_cache(maxsize=4096)
def _mentions(text: str) -> tuple[int, tuple[tuple[str, int], ...]]:
    """Returns how often ads nested in the text may repeat its work, and the names that it uses."""
    used: Counter[str] = Counter()
    defined = set()
    text = text.lower()
    if "eval(" not in text:  # Only `eval` can turn a string into a reference.
        text = _STRING.sub("", text)
    for name, definition in _OWN_NAME.findall(text):
        if definition:
            defined.add(name)
        elif name:
            used[name] += 1
    return math.prod(max(1, used[name]) for name in defined), tuple(used.items())
