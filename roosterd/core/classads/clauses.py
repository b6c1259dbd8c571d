"""Cuts a Requirements expression at its top-level `&&`, so that each part can be judged alone.

This reads only the brackets of text that the library has unparsed. Evaluating is the library's job.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from roosterd.core.classads.ad import Ad

_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|=\?=|=!=|&&|\|\||[][(){}?]""")
_OWN_ATTRIBUTE = re.compile(r"(?:my\.)?([a-z_]\w*)", re.IGNORECASE)
_MAX_DEPTH = 16


def clauses(ad: Ad, name: str = "requirements") -> list[str]:
    """Expressions that are all true just when the attribute is. `START` and its like are opened."""
    return list(dict.fromkeys(_opened(ad, ad.attrs.get(name, "undefined"), {name}, _MAX_DEPTH)))


def _opened(ad: Ad, text: str, seen: set[str], depth: int) -> Iterator[str]:
    for part in split(text):
        reference = _OWN_ATTRIBUTE.fullmatch(part)
        name = reference[1].lower() if reference else ""
        if depth and name in ad.attrs and name not in seen:
            seen.add(name)
            yield from _opened(ad, ad.attrs[name], seen, depth - 1)
        else:
            yield part


@lru_cache(maxsize=4096)
def split(text: str, depth: int = _MAX_DEPTH) -> tuple[str, ...]:
    text = text.strip()
    level, cuts, first_close = 0, [], 0
    for token in _TOKEN.finditer(text):
        if token[0] in ("(", "[", "{"):
            level += 1
        elif token[0] in (")", "]", "}"):
            level -= 1
            first_close = first_close or (0 if level else token.end())
        elif level == 0 and token[0] == "&&":
            cuts.append(token.start())
        elif level == 0 and token[0] in ("||", "?"):  # these bind more loosely than `&&`
            return (text,)
    if depth and cuts:
        starts = [0, *(cut + 2 for cut in cuts)]
        parts = (text[start:end] for start, end in zip(starts, [*cuts, None], strict=True))
        return tuple(clause for part in parts for clause in split(part, depth - 1))
    if depth and text.startswith("(") and first_close == len(text):
        return split(text[1:-1], depth - 1)
    return (text,)
