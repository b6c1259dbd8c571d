"""Tells a machine's last wakes, from its events."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from roosterd.control.replies.events import EventReport
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.wakes import UnusedCause
from roosterd.explain.messages.message import Message
from roosterd.explain.messages.wakes import UNUSED_CAUSE
from roosterd.explain.timeline import event_text
from roosterd.explain.timeline.entries import TimelineEntry, entry

_WAKES_SHOWN = 5
_OUTCOMES = {
    EventKind.UP: "joined",
    EventKind.FAILED: "failed",
    EventKind.WITHDRAWN: "withdrawn",
    EventKind.UNUSED: "unused",
}


@dataclass
class PastWake:
    """One wake of a machine."""

    id: int
    """Its number."""
    cause: str | None
    """Why the machine was woken; null if its start is no longer on record."""
    purpose: str
    """The same in words."""
    users: list[str]
    """The user of each job class that it was for."""
    job_ids: list[str]
    """A sample of each of those classes."""
    outcome: str
    """`under_way`, `joined`, `failed`, `withdrawn`, or `unused` if it ran no job."""
    reason: str | None
    """The reason of the event that ended it."""
    steps: list[TimelineEntry]
    """Its events."""


def last_wakes(events: Sequence[EventReport]) -> list[PastWake]:
    """Returns the last few wakes, the oldest first."""
    by_wake = defaultdict(list)
    for event in events:
        if event.wake_id:
            by_wake[event.wake_id].append(event)
    return [_past_wake(number, by_wake[number]) for number in list(by_wake)[-_WAKES_SHOWN:]]


def _past_wake(number: int, events: Sequence[EventReport]) -> PastWake:
    cause = None
    end = None
    for event in events:
        # The plan may give a queued machine other jobs before it starts.
        starts_for_jobs = event.kind is EventKind.STARTED and "jobs" in event.detail
        if event.kind is EventKind.QUEUED or starts_for_jobs:
            cause = event
        elif event.kind in _OUTCOMES:
            end = event
    return PastWake(
        id=number,
        cause=cause.reason if cause else None,
        purpose=event_text.purpose(cause) if cause else "whose start is no longer on record",
        users=cause.detail.get("users", []) if cause else [],
        job_ids=cause.detail.get("job_ids", []) if cause else [],
        outcome=_OUTCOMES[end.kind] if end else "under_way",
        reason=end.reason if end else None,
        steps=[entry(event) for event in events if event.kind is not EventKind.QUEUED],
    )


def why_unused(wake: PastWake | None) -> Message | None:
    """Returns the words for why the wake ran no job, if that is how it ended."""
    if wake and wake.reason and wake.outcome == _OUTCOMES[EventKind.UNUSED]:
        return UNUSED_CAUSE[UnusedCause(wake.reason)]
    return None
