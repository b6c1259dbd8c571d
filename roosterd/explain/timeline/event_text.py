"""Turns each event into a timeline entry: one sentence, and the name of the step."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum, auto

from roosterd.control.replies import EventDetail, EventReport, EventsReply
from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import Method
from roosterd.core.enums.service import GateStage, MaintenanceStage
from roosterd.core.enums.wakes import Cause, UnusedCause
from roosterd.explain import intent_text, messages
from roosterd.explain.formatting import counted, duration, holder, moment, span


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
# Where two tables have one code, the later one has the words.
_PHRASES: dict[str, str] = {
    **{str(code): text for code, text in intent_text.DOUBT.items()},
    **{code: row.text for code, row in intent_text.WHY.items()},
    **{code: row.text for code, row in messages.EVENT_REASON.items()},
    **{code: row.text for code, row in messages.DIAGNOSIS.items()},
}
_PLAIN = {
    EventKind.MISSING: "went missing: {why}",
    EventKind.FORGOTTEN: "forgotten{by}: {why}",
    EventKind.WITHDRAWN: "its wake was withdrawn before anything was sent: {why}",
    EventKind.CALLED_OFF: "its wake was called off{by}; it may still come up",
    EventKind.OVERDUE: "its wake is overdue: {why}",
    EventKind.POWER_CUT: "its power was cut: {why}",
    EventKind.UNHEALTHY: "unhealthy",
    EventKind.UNREACHABLE: "its startd does not answer",
    EventKind.BACKOFF_BEGAN: "no job wakes it for a while: {why}",
    EventKind.BACKOFF_ENDED: "jobs can wake it again",
    EventKind.PARDONED: "its failures no longer count, because many machines failed together",
    EventKind.RELEASED: "its failures were cleared{by}",
    EventKind.UNWAKEABLE: "it cannot be woken: {why}",
    EventKind.GATE_CLOSED: "the node has the hold, and starts no job",
    EventKind.EVICTING: "its jobs are evicted, at the deadline of its hold",
    EventKind.CONFLICT: "two hosts claim its name",
    EventKind.IN_USE: "it is stopped by order while in use",
    EventKind.STOP_UNDONE: "its power-down was called off: {why}",
    EventKind.DEVICE_TRUSTED: "its device was put back in use{by}",
    EventKind.BREAKER_OPENED: "many wakes failed together, so roosterd slows down and blames none",
    EventKind.BREAKER_CLOSED: "wakes go at the usual pace again: {why}",
    EventKind.TOOK_OVER: "this roosterd became the active one",
    EventKind.STOOD_DOWN: "this roosterd became the standby",
    EventKind.PAUSED: "paused{by}",
    EventKind.RESUMED: "resumed{by}",
}


@dataclass(frozen=True)
class TimelineEntry:
    """The names of these fields appear in JSON."""

    at: float
    step: TimelineStep | EventKind
    text: str
    machine: str = ""
    job: str = ""
    reason: str = ""
    wake_id: int | None = None
    state: State | None = None  # The machine was in this state afterwards.
    detail: EventDetail = field(default_factory=lambda: EventDetail())
    event_id: int = 0  # The id is 0 if the entry comes from a schedd.


def entry(event: EventReport) -> TimelineEntry:
    return TimelineEntry(
        at=event["at"],
        step=_STEPS.get(event["kind"], event["kind"]),
        text=sentence(event),
        machine=event["machine"],
        reason=event["reason"],
        wake_id=event["wake_id"],
        state=event["state"],
        detail=event["detail"],
        event_id=event["id"],
    )


def in_order(entries: Iterable[TimelineEntry]) -> list[TimelineEntry]:
    return sorted(entries, key=lambda each: (each.at, each.event_id))


def phrase(code: str) -> str:
    return _PHRASES.get(code, code.replace("_", " "))


def purpose(event: EventReport) -> str:
    """Says what a wake is for, given its `queued` or `started` event."""
    detail = event["detail"]
    if not detail.get("jobs"):
        by = f" of {detail['by']}" if "by" in detail else ""
        return messages.CAUSE[Cause(event["reason"])].text + by
    users, ids = ", ".join(dict.fromkeys(detail["users"])), detail["job_ids"]
    sample = "; ".join(ids[:3]) + ("; and others" if ids[3:] else "")
    return f"for {counted(int(detail['jobs']), 'job')} of {users} ({sample})"


def sampled_jobs(event: EventReport) -> Iterator[tuple[str, str, list[tuple[int, int]]]]:
    """Yields the schedd, the user and some job ids of each class that a wake is for."""
    detail = event["detail"]
    for user, text in zip(detail.get("users", ()), detail.get("job_ids", ()), strict=False):
        schedd, _, listed = text.rpartition("#")
        if ids := [(int(c), int(p)) for c, p in re.findall(r"(\d+)\.(\d+)", listed)]:
            yield schedd, user, ids


def sentence(event: EventReport) -> str:
    detail, reason, why = event["detail"], event["reason"], phrase(event["reason"])
    message = f": {detail['message']}" if detail.get("message") else ""
    match event["kind"]:
        case EventKind.DISCOVERED:
            if reason == EventReason.INVENTORY:
                return "named by a command; only the inventory knows it"
            return f"first seen, {event['state']}"
        case EventKind.QUEUED:
            return f"wanted {purpose(event)}"
        case EventKind.WOULD_WAKE:
            return f"roosterd would wake it now, {purpose(event)}"
        case EventKind.STARTED:
            return f"wake started, by {detail['method']}"
        case EventKind.SENT if reason == Method.WOL:
            return f"magic packet sent, attempt {detail['attempt']:.0f}"
        case EventKind.SENT:
            return f"order to switch on sent by {reason}, attempt {detail['attempt']:.0f}"
        case EventKind.METHOD_FAILED:
            return f"{detail['method']} failed, {why}{message}"
        case EventKind.ESCALATED:
            return f"{detail['after']} gave way to {detail['method']}: {why}"
        case EventKind.POWERED:
            return f"power is on, says {reason}"
        case EventKind.UP if reason == EventReason.WOKEN:
            return f"joined the pool after {duration(detail['seconds'])}"
        case EventKind.UP:
            return f"joined the pool {why}"
        case EventKind.READY if detail.get("seconds"):
            return f"ready for jobs, after a warm-up of {duration(detail['seconds'])}"
        case EventKind.READY:
            return "ready for jobs again"
        case EventKind.FAILED if detail["blamed"]:
            return f"the wake failed: {why} (failure {detail['failures']:.0f}){message}"
        case EventKind.FAILED:
            return f"the wake failed: {why} (not held against it){message}"
        case EventKind.QUARANTINED:
            return f"quarantined after {counted(int(detail['failures']), 'failed wake')}"
        case EventKind.BUSY:
            return f"{counted(int(detail['jobs']), 'job')} started"
        case EventKind.IDLE:
            return "its last job ended"
        case EventKind.EMPTIED:
            return "its last job ended, and it is held"
        case EventKind.UNUSED:
            return f"it ran nothing: {messages.UNUSED_CAUSE[UnusedCause(reason)].text}"
        case EventKind.FUTILE:
            pause = duration(detail["seconds"])
            return f"wakes for some jobs of {detail['user']} ran nothing, and stop for {pause}"
        case EventKind.FUTILE_ENDED:
            return f"{detail['by']} ended the pause of wakes for jobs of {detail['user']}"
        case EventKind.RELEASED if reason == EventReason.WAKE_ENDED:
            return f"its wake was ended by {detail['by']}"
        case EventKind.ASLEEP:
            return f"went to sleep, {why}"
        case EventKind.HELD:
            return f"held by {holder(detail['by'])}: {detail['note']}"
        case EventKind.RELEASED if "note" in detail:
            by = f" by {detail['by']}" if detail["by"] else ""
            return f"a hold was lifted{by}: {detail['note']}"
        case EventKind.DEVICE_BARRED:
            gone = f" ({', '.join(detail['gone'])})" if detail["gone"] else ""
            return f"its {detail['device']} is no longer used: {why}{gone}"
        case EventKind.DATABASE_REWRITTEN:
            return detail["message"] or "the database was written anew"
        case EventKind.MAINTENANCE:
            stage = messages.MAINTENANCE_STAGE[MaintenanceStage(reason)].text
            return f"maintenance for {detail['note']}: {stage}{message}"
        case EventKind.WINDOW_ADDED | EventKind.WINDOW_CANCELLED:
            verb = "set" if event["kind"] == EventKind.WINDOW_ADDED else "cancelled"
            what = f"{detail['note']}, {span(detail['start'], detail['end'])}"
            return f"{detail['by']} {verb} the {reason} of {detail['hosts'] or 'the pool'}: {what}"
        case EventKind.NOT_KEPT_AWAKE | EventKind.NOT_RETIRED | EventKind.NOT_RESTORED:
            return f"{event['kind'].replace('_', ' ')}{message}"
        case EventKind.GATE_FAILED:
            return messages.GATE_STAGE[GateStage(reason)].text.partition(";")[0] + message
        case EventKind.POWER_CUT if reason == EventReason.NOT_DONE:
            return f"its power could not be cut{message}"
        case EventKind.STOPPING:
            return f"powering down: {why}"
        case kind if kind in _PLAIN:
            by = f" by {detail['by']}" if detail.get("by") else ""
            return _PLAIN[kind].format(why=why, by=by) + message
    what = event["kind"].replace("_", " ") + (f": {why}" if reason else "")
    details = [f"{name} {value}" for name, value in detail.items() if value not in ("", None)]
    return f"{what} ({', '.join(details)})" if details else what


def gaps(history: EventsReply, since: float) -> list[str]:
    """Says which of the events since that time are not shown, and why."""
    notes = []
    if left_out := history["left_out"]:
        notes.append(f"{left_out:,} earlier events are left out; narrow it down, or raise --max")
    if (known := history.get("known_since", 0.0)) > since:
        notes.append(f"wakes before {moment(known)} are unknown here; the central manager has them")
    return notes
