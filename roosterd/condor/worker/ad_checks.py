"""Checks the ads that users and nodes write, so that one bad ad does not cost the others."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from classad2 import ClassAd

from roosterd.core.classads.ad import MAX_AD_SIZE, Ad
from roosterd.core.classads.complexity import check_complexity


def read(classad: ClassAd, text: str | None = None) -> Ad:
    """Checks and converts an ad, whose `repr` may be passed as `text`.

    Raises ValueError, with the reason, for an ad that is unreadable, too large or too costly.
    """
    text = text or repr(classad)
    if len(text) > MAX_AD_SIZE:
        raise ValueError(f"what roosterd reads of it is over {MAX_AD_SIZE} bytes")
    ad = Ad.of(classad, text)
    check_complexity(ad)
    return ad


def readable(classads: Iterable[ClassAd]) -> Iterator[Ad]:
    """Converts the ads that pass the checks, and silently leaves out the others."""
    for classad in classads:
        with suppress(ValueError):
            yield read(classad)


def label(classad: ClassAd, attribute: str, length: int = 100) -> str:
    """Returns the text of an attribute of an unchecked ad, and evaluates nothing in that ad."""
    try:
        return repr(classad.lookup(attribute))[:length].strip('"')
    except (KeyError, ValueError):
        return f"an ad with no {attribute}"
