"""The note that names a machine's holds, on the node or in a mark. It outlasts the database."""

from collections.abc import Sequence

from roosterd.core.model.service import Hold

MAX_NOTE_LENGTH = 300  # The note is kept short, because it is in every slot's ad.
_BETWEEN = " | "


def note_of(holds: Sequence[Hold], *, with_names: bool = True) -> str:
    """Returns one line that names all the holds. Each gets an equal share of its length."""
    share = max(1, (MAX_NOTE_LENGTH + len(_BETWEEN)) // len(holds) - len(_BETWEEN))
    parts = []
    for hold in holds:
        text = f"{hold.by}: {hold.reason}" if hold.by and with_names else hold.reason
        parts.append(plain(text)[:share].rstrip())
    return _BETWEEN.join(parts)[:MAX_NOTE_LENGTH]


def holds_in_note(note: str, now: float) -> list[Hold]:
    """Returns the holds that a note names, for when the database has lost them."""
    lines = dict.fromkeys(line.strip() or "unknown" for line in note.split(_BETWEEN))
    return [Hold(line, by="", since=now) for line in lines]


def is_for(hold: Hold, reason: str) -> bool:
    """Says whether the hold has this reason. Letter case and spacing do not count."""
    own = folded(hold.reason)
    if hold.by:
        return folded(reason) == own
    # A hold that was read back from a note may begin with its author's name.
    return folded(reason) in (own, own.split(": ", 1)[-1])


def is_same_reason(one: str, other: str) -> bool:
    return folded(one) == folded(other)


def folded(reason: str) -> str:
    """Returns the spelling in which reasons are compared."""
    return plain(reason).casefold()


def plain(text: str) -> str:
    """Returns the text as one line that an ad gives back unchanged."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    return " ".join(printable.replace("\\", "/").split())
