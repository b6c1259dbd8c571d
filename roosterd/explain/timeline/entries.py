"""The entries of a timeline, and what both kinds of timeline read from events."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, NamedTuple

from roosterd.control.replies.events import EventReport, EventsReply
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.explain.formatting import moment
from roosterd.explain.timeline.event_text import sentence


class TimelineStep(StrEnum):
    """A timeline has these steps, and others that are named as their events are."""

    SUBMITTED = auto()
    ASSIGNED = auto()
    WAKING = auto()
    JOINED = auto()
    JOB_STARTED = auto()
    JOB_HELD = auto()
    FINISHED = auto()
    REMOVED = auto()


_STEPS = {
    EventKind.QUEUED: TimelineStep.ASSIGNED,
    EventKind.STARTED: TimelineStep.WAKING,
    EventKind.UP: TimelineStep.JOINED,
    EventKind.BUSY: TimelineStep.JOB_STARTED,
}


@dataclass(frozen=True)
class TimelineEntry:
    """One thing that happened."""

    at: float
    """When."""
    step: TimelineStep | EventKind
    """The kind of event. `queued`, `started`, `up` and `busy` are here called `assigned`,
    `waking`, `joined` and `job_started`."""
    text: str
    """The same in words."""
    machine: str = ""
    """The machine; empty for an event of the whole pool."""
    job: str = ""
    """The job, as `SCHEDD#12.3`, if the entry comes from a schedd."""
    reason: str = ""
    """The event's reason."""
    wake_id: int | None = None
    """The wake that it belongs to."""
    state: State | None = None
    """The machine's state afterwards."""
    detail: dict[str, Any] = field(default_factory=dict)
    """The event's details, which depend on its kind."""
    event_id: int = 0
    """The event's number; 0 if the entry comes from a schedd."""


class JobSample(NamedTuple):
    """Some jobs of one class that a wake is for."""

    schedd: str
    user: str
    ids: list[tuple[int, int]]  # Each id is a cluster and a proc.


def entry(event: EventReport) -> TimelineEntry:
    return TimelineEntry(
        at=event.at,
        step=_STEPS.get(event.kind) or event.kind,
        text=sentence(event),
        machine=event.machine,
        reason=event.reason,
        wake_id=event.wake_id,
        state=event.state,
        detail=event.detail,
        event_id=event.id,
    )


def in_order(entries: Iterable[TimelineEntry]) -> list[TimelineEntry]:
    return sorted(entries, key=lambda each: (each.at, each.event_id))


def sampled_jobs(event: EventReport) -> Iterator[JobSample]:
    """Yields a sample of each class that the event's wake is for."""
    users = event.detail.get("users", ())
    samples = event.detail.get("job_ids", ())
    for user, sample in zip(users, samples, strict=False):
        schedd, _, listed = sample.rpartition("#")
        ids = [(int(cluster), int(proc)) for cluster, proc in re.findall(r"(\d+)\.(\d+)", listed)]
        if ids:
            yield JobSample(schedd, user, ids)


def notes_on_left_out(history: EventsReply, since: float) -> list[str]:
    """Says which of the events since that time are not shown, and why."""
    notes = []
    if left_out := history.left_out:
        notes.append(f"{left_out:,} earlier events are left out; narrow it down, or raise --max")
    if history.known_since > since:
        known = moment(history.known_since)
        notes.append(f"wakes before {known} are unknown here; the central manager has them")
    return notes
