"""Turns each event into one sentence. `SENTENCES` has the words for each kind of event."""

from collections.abc import Callable

from roosterd.control.replies.events import EventReport
from roosterd.core.durations import duration
from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.power import Method
from roosterd.core.enums.service import GateStage, MaintenanceStage
from roosterd.core.enums.wakes import Cause, UnusedCause
from roosterd.explain import intent_text
from roosterd.explain.formatting import counted, holder, moment, span
from roosterd.explain.messages.service import GATE_STAGE, MAINTENANCE_STAGE
from roosterd.explain.messages.wakes import CAUSE, DIAGNOSIS, UNUSED_CAUSE

_JOB_IDS_SHOWN = 3

# A reason that is not here reads well as it is, with spaces for its underscores.
_EVENT_REASONS = {
    EventReason.HIBERNATED: "by its own HIBERNATE",
    EventReason.POWERED_DOWN: "powered down by roosterd",
    EventReason.SWITCHED_OFF: "switched off by hand",
    EventReason.NO_DEVICE: "it no longer has a device that switches it",
    EventReason.TOO_LATE: "the order could not leave within sleep.timeout",
    EventReason.NOT_OBEYED: "its device has not obeyed within sleep.timeout",
    EventReason.SHUTDOWN_UNCONFIRMED: "its BMC never said that it is off",
    EventReason.AD_STALE: "its ad is no longer renewed",
    EventReason.AD_VANISHED: "its ad left the collector",
    EventReason.IGNORED: "its ad meets pool.ignore_offline",
    EventReason.DEMAND_GONE: "no job needs it any more",
    EventReason.WINDOW_ENDED: "no window asks for it any more",
    EventReason.CHECKED: "it has passed its check",
    EventReason.MAINTAINED: "its maintenance is done",
    EventReason.DRAIN_FAILED: "its startd could not be stopped from taking jobs",
    EventReason.DID_NOT_GO_DOWN: "it did not go down in time",
    EventReason.OTHER_WENT_AWAY: "after an order to stop this machine, another went away",
    EventReason.SAYS_OFF: "it said that the power is off while the startd answered",
    # Two rules of the intent have these codes too, and their words would not fit an event.
    EventReason.HELD: "held",
    EventReason.RETIRED: "retired",
}
# Where two tables have one code, the later one has the words.
_PHRASES: dict[str, str] = {
    **{str(code): text for code, text in intent_text.DOUBT.items()},
    **{str(code): row.text for code, row in intent_text.WHY.items()},
    **{str(code): text for code, text in _EVENT_REASONS.items()},
    **{str(code): row.text for code, row in DIAGNOSIS.items()},
}


def sentence(event: EventReport) -> str:
    words = SENTENCES.get(event.kind, _in_its_own_codes)
    if isinstance(words, str):
        return words.format(why=phrase(event.reason), by=_by(event)) + _message(event)
    return words(event)


def phrase(reason: str) -> str:
    """Returns the words for an event's reason, whichever enum it is from."""
    return _PHRASES.get(reason, reason.replace("_", " "))


def purpose(event: EventReport) -> str:
    """Says what a wake is for, given its `queued` or `started` event."""
    detail = event.detail
    if not detail.get("jobs"):
        by = f" of {detail['by']}" if "by" in detail else ""
        return CAUSE[Cause(event.reason)].text + by
    users = ", ".join(dict.fromkeys(detail["users"]))
    sample = "; ".join(detail["job_ids"][:_JOB_IDS_SHOWN])
    if len(detail["job_ids"]) > _JOB_IDS_SHOWN:
        sample += "; and others"
    return f"for {counted(int(detail['jobs']), 'job')} of {users} ({sample})"


def _by(event: EventReport) -> str:
    return f" by {event.detail['by']}" if event.detail.get("by") else ""


def _message(event: EventReport) -> str:
    return f": {event.detail['message']}" if event.detail.get("message") else ""


def _in_its_own_codes(event: EventReport) -> str:
    """Spells out the kind, the reason and the details of an event that has no words."""
    what = event.kind.replace("_", " ")
    if event.reason:
        what += f": {phrase(event.reason)}"
    details = [f"{name} {value}" for name, value in event.detail.items() if value not in ("", None)]
    return f"{what} ({', '.join(details)})" if details else what


def _discovered(event: EventReport) -> str:
    if event.reason == EventReason.INVENTORY:
        return "named by a command; only the inventory knows it"
    return f"first seen, {event.state}"


def _sent(event: EventReport) -> str:
    attempt = f"attempt {event.detail['attempt']:.0f}"
    if event.reason == Method.WOL:
        return f"magic packet sent, {attempt}"
    return f"order to switch on sent by {event.reason}, {attempt}"


def _method_failed(event: EventReport) -> str:
    return f"{event.detail['method']} failed, {phrase(event.reason)}{_message(event)}"


def _escalated(event: EventReport) -> str:
    return f"{event.detail['after']} gave way to {event.detail['method']}: {phrase(event.reason)}"


def _up(event: EventReport) -> str:
    if event.reason == EventReason.WOKEN:
        return f"joined the pool after {duration(event.detail['seconds'])}"
    return f"joined the pool {phrase(event.reason)}"


def _ready(event: EventReport) -> str:
    if seconds := event.detail.get("seconds"):
        return f"ready for jobs, after a warm-up of {duration(seconds)}"
    return "ready for jobs again"


def _failed(event: EventReport) -> str:
    blame = "not held against it"
    if event.detail["blamed"]:
        blame = f"failure {event.detail['failures']:.0f}"
    return f"the wake failed: {phrase(event.reason)} ({blame}){_message(event)}"


def _quarantined(event: EventReport) -> str:
    return f"quarantined after {counted(int(event.detail['failures']), 'failed wake')}"


def _power_cut(event: EventReport) -> str:
    if event.reason == EventReason.NOT_DONE:
        return f"its power could not be cut{_message(event)}"
    if event.reason == EventReason.COMMAND:
        return f"its power was cut{_by(event)}"
    return f"its power was cut: {phrase(event.reason)}{_message(event)}"


def _power_ordered(event: EventReport) -> str:
    force = " --force" if event.detail.get("force") else ""
    jobs = int(event.detail.get("jobs", 0))
    running = f", with {counted(jobs, 'job')} running" if jobs else ""
    return f"`power {event.reason}{force}` was ordered{_by(event)}{running}"


def _unused(event: EventReport) -> str:
    return f"it ran nothing: {UNUSED_CAUSE[UnusedCause(event.reason)].text}"


def _futile(event: EventReport) -> str:
    pause = duration(event.detail["seconds"])
    return f"wakes for some jobs of {event.detail['user']} ran nothing, and stop for {pause}"


def _futile_ended(event: EventReport) -> str:
    return f"{event.detail['by']} ended the pause of wakes for jobs of {event.detail['user']}"


def _held(event: EventReport) -> str:
    return f"held by {holder(event.detail['by'])}: {event.detail['note']}"


def _released(event: EventReport) -> str:
    if event.reason == EventReason.WAKE_ENDED:
        return f"its wake was ended by {event.detail['by']}"
    if "note" in event.detail:
        return f"a hold was lifted{_by(event)}: {event.detail['note']}"
    return f"its failures were cleared{_by(event)}{_message(event)}"


def _gate_failed(event: EventReport) -> str:
    failure, _, _remedy = GATE_STAGE[GateStage(event.reason)].text.partition(";")
    return failure + _message(event)


def _device_barred(event: EventReport) -> str:
    gone = f" ({', '.join(event.detail['gone'])})" if event.detail["gone"] else ""
    return f"its {event.detail['device']} is no longer used: {phrase(event.reason)}{gone}"


def _maintenance(event: EventReport) -> str:
    stage = MAINTENANCE_STAGE[MaintenanceStage(event.reason)].text
    return f"maintenance for {event.detail['note']}: {stage}{_message(event)}"


def _window(event: EventReport) -> str:
    detail = event.detail
    verb = "set" if event.kind is EventKind.WINDOW_ADDED else "cancelled"
    what = f"{detail['note']}, {span(detail['start'], detail['end'])}"
    return f"{detail['by']} {verb} the {event.reason} of {detail['hosts'] or 'the pool'}: {what}"


# In a text, {why} stands for the event's reason, and {by} for " by" and who did it. The event's
# message, if it has one, follows the text. A function gives the whole sentence.
SENTENCES: dict[EventKind, str | Callable[[EventReport], str]] = {
    # These events tell where a machine is.
    EventKind.DISCOVERED: _discovered,
    EventKind.UP: _up,
    EventKind.READY: _ready,
    EventKind.UNHEALTHY: "unhealthy",
    EventKind.UNREACHABLE: "its startd does not answer",
    EventKind.CONFLICT: "two hosts claim its name",
    EventKind.BUSY: lambda event: f"{counted(int(event.detail['jobs']), 'job')} started",
    EventKind.IDLE: "its last job ended",
    EventKind.ASLEEP: lambda event: f"went to sleep, {phrase(event.reason)}",
    EventKind.MISSING: "went missing: {why}",
    EventKind.FORGOTTEN: "forgotten{by}: {why}",
    # These events follow a wake.
    EventKind.QUEUED: lambda event: f"wanted {purpose(event)}",
    EventKind.WOULD_WAKE: lambda event: f"roosterd would wake it now, {purpose(event)}",
    EventKind.WITHDRAWN: "its wake was withdrawn before anything was sent: {why}",
    EventKind.STARTED: lambda event: f"wake started, by {event.detail['method']}",
    EventKind.SENT: _sent,
    EventKind.METHOD_FAILED: _method_failed,
    EventKind.ESCALATED: _escalated,
    EventKind.POWERED: lambda event: f"power is on, says {event.reason}",
    EventKind.OVERDUE: "its wake is overdue: {why}",
    EventKind.CALLED_OFF: "its wake was called off{by}; it may still come up",
    # These events tell of wakes that failed, or ran nothing.
    EventKind.FAILED: _failed,
    EventKind.POWER_CUT: _power_cut,
    EventKind.BACKOFF_BEGAN: "no job wakes it for a while: {why}",
    EventKind.BACKOFF_ENDED: "jobs can wake it again",
    EventKind.QUARANTINED: _quarantined,
    EventKind.PARDONED: "its failures no longer count, because many machines failed together",
    EventKind.UNWAKEABLE: "it cannot be woken: {why}",
    EventKind.UNUSED: _unused,
    EventKind.FUTILE: _futile,
    EventKind.FUTILE_ENDED: _futile_ended,
    # These events take a machine out of service, or put it back.
    EventKind.HELD: _held,
    EventKind.RELEASED: _released,
    EventKind.GATE_CLOSED: "the node has the hold, and starts no job",
    EventKind.GATE_FAILED: _gate_failed,
    EventKind.EVICTING: "its jobs are evicted, at the deadline of its hold",
    EventKind.EMPTIED: "its last job ended, and it is held",
    EventKind.SURPLUS: "surplus: it takes no new job, so that it empties",
    EventKind.REOPENED: "no longer surplus: it takes jobs again",
    EventKind.SURPLUS_FAILED: "it did not take the order to close as surplus, or to reopen",
    EventKind.MAINTENANCE: _maintenance,
    EventKind.STOPPING: lambda event: f"powering down: {phrase(event.reason)}",
    EventKind.IN_USE: "it is stopped by order while in use",
    EventKind.STOP_UNDONE: "its power-down was called off: {why}",
    EventKind.DEVICE_BARRED: _device_barred,
    EventKind.DEVICE_TRUSTED: "its device was put back in use{by}",
    EventKind.POWER_ORDERED: _power_ordered,
    EventKind.NOT_SWITCHED: "the order{by} to switch it was not carried out: {why}",
    EventKind.KEPT_ON: lambda event: f"kept on{_by(event)} until {moment(event.detail['until'])}",
    EventKind.KEEP_ON_ENDED: "its `wake --for` has been ended{by}",
    EventKind.NOT_KEPT_AWAKE: "not kept awake",
    EventKind.NOT_RETIRED: "not retired",
    EventKind.NOT_RESTORED: "not restored",
    # These events concern the whole pool.
    EventKind.WINDOW_ADDED: _window,
    EventKind.WINDOW_CANCELLED: _window,
    EventKind.BREAKER_OPENED: "many wakes failed together, so roosterd slows down and blames none",
    EventKind.BREAKER_CLOSED: "wakes go at the usual pace again: {why}",
    EventKind.PAUSED: "paused{by}",
    EventKind.RESUMED: "resumed{by}",
    EventKind.TOOK_OVER: "this roosterd became the active one",
    EventKind.STOOD_DOWN: "this roosterd became the standby",
    EventKind.DATABASE_REWRITTEN: (
        lambda event: event.detail["message"] or "the database was written anew"
    ),
}
