"""The history, page by page."""

from dataclasses import dataclass
from typing import Any

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State


@dataclass
class EventReport:
    """An `Event` with its number in the history."""

    id: int
    at: float
    kind: EventKind
    machine: str
    reason: str
    wake_id: int | None
    state: State | None
    detail: dict[str, Any]  # The event's kind decides which details it has.


@dataclass
class EventsReply:
    events: list[EventReport]
    more: bool  # Another page follows.
    left_out: int  # So many earlier events are past the `most` of the request.
    known_since: float = 0.0  # On another host, earlier events are not known.
