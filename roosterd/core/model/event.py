"""The record of one thing that happened, for the timeline, the log, MQTT and the hook."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.privacy import Private, first_line

Detail = Mapping[str, str | int | float | bool | list[str] | None]
# The message of each of these events begins with a line that quotes no device and no program.
_WITH_ROOSTERDS_OWN_WORDS = frozenset(
    {
        EventKind.MAINTENANCE,
        EventKind.UNHEALTHY,
        EventKind.UNREACHABLE,
        EventKind.CONFLICT,
        EventKind.IN_USE,
        EventKind.GATE_FAILED,
        EventKind.NOT_KEPT_AWAKE,
        EventKind.NOT_RESTORED,
        EventKind.NOT_RETIRED,
        EventKind.TOOK_OVER,
        EventKind.STOOD_DOWN,
    }
)


def _public_detail(event: "Event") -> Detail:
    """Returns the detail without what only the administrator may read.

    A device or a program may say anything, and a changed setting may be a BMC's address.
    """
    hidden = {key: "" for key in ("message", "old", "new") if key in event.detail}
    if hidden and event.kind in _WITH_ROOSTERDS_OWN_WORDS:
        hidden["message"] = first_line(str(event.detail["message"]))
    return {**event.detail, **hidden}


@dataclass(frozen=True, slots=True)
class Event:
    at: float
    kind: EventKind
    machine: str = ""  # An event of the whole pool names no machine.
    reason: str = ""  # The reason is a code from `enums`, or a power-down's "command by USER".
    wake_id: int | None = None
    state: State | None = None  # The machine was in this state afterwards.
    detail: Annotated[Detail, Private(_public_detail)] = field(default_factory=dict)
