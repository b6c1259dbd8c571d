"""The note that names a machine's holds, on the node or in a mark. It outlasts the database."""

from collections.abc import Sequence

from roosterd.core.model.service import Hold

MAX_NOTE_LENGTH = 300  # The note is kept short, because it is in every slot's ad.
MAX_HOLDS = 30  # With so many, each hold still has some characters of the note.
_BETWEEN = " | "


def note_of(holds: Sequence[Hold], *, with_names: bool = True) -> str:
    share = (MAX_NOTE_LENGTH + len(_BETWEEN)) // len(holds) - len(_BETWEEN)
    lines = (f"{h.by}: {h.reason}" if h.by and with_names else h.reason for h in holds)
    return _BETWEEN.join(plain(line)[: max(1, share)].rstrip() for line in lines)[:MAX_NOTE_LENGTH]


def holds_in_note(note: str, now: float) -> list[Hold]:
    lines = dict.fromkeys(line.strip() or "unknown" for line in note.split(_BETWEEN))
    return [Hold(line, by="", since=now) for line in lines]


def is_for(hold: Hold, reason: str) -> bool:
    """Letter case and spacing do not count. A hold that was read back begins with a name."""
    own = folded(hold.reason)
    return folded(reason) in (own, own if hold.by else own.split(": ", 1)[-1])


def is_same_reason(one: str, other: str) -> bool:
    return folded(one) == folded(other)


def folded(reason: str) -> str:
    """Returns the spelling in which reasons are compared."""
    return plain(reason).casefold()


def plain(text: str) -> str:
    """Returns the text as one line that an ad gives back unchanged."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).replace("\\", "/").split())
