"""One sentence for each event, and the step of the story that it is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from roosterd.core.enums import EventKind
from roosterd.explain import messages, remedies
from roosterd.explain.answer import Json
from roosterd.explain.phrases import counted, duration

# The other steps are named as their events are.
_STEPS = {"queued": "assigned", "started": "waking", "up": "joined", "busy": "job_started"}
_CODES: dict[str, str] = {
    **messages.REFUSALS,
    **{str(code): phrase for code, phrase in messages.DIAGNOSES.items()},
    "demand_gone": "no job needs it any more",
    "ad_stale": "its ad is no longer renewed",
    "ad_vanished": "its ad left the collector",
    "shutdown_unconfirmed": "its BMC never said that it is off",
    "hibernated": "by its own HIBERNATE",
    "powered_down": "powered down by roosterd",
}


@dataclass(frozen=True)
class Entry:
    at: float
    step: str
    text: str
    machine: str = ""
    job: str = ""
    reason: str = ""
    wake_id: int | None = None
    state: str | None = None  # the machine's, afterwards
    detail: Json = field(default_factory=dict)
    event_id: int = 0  # 0 if a schedd tells it


def paged(ask: Callable[..., Json], after_id: int = 0) -> Iterator[Json]:
    while True:
        page = ask(after_id=after_id)
        yield from page.get("events", ())
        if not page.get("more"):
            return
        after_id = page["events"][-1]["id"]


def entry(event: Json) -> Entry:
    kind: str = event["kind"]
    return Entry(
        at=event["at"],
        step=_STEPS.get(kind, kind),
        text=_SENTENCES.get(kind, _plainly)(event),
        event_id=event["id"],
        **{name: event[name] for name in ("machine", "reason", "wake_id", "state", "detail")},
    )


def phrase(code: str) -> str:
    return _CODES.get(code, code.replace("_", " "))


def purpose(event: Json) -> str:
    """What a wake is for, from its `queued` or `started` event."""
    detail = event["detail"]
    if not detail.get("jobs"):
        return messages.CAUSES[event["reason"]] + (f" of {detail['by']}" if "by" in detail else "")
    users, ids = ", ".join(dict.fromkeys(detail["users"])), detail["job_ids"]
    sample = "; ".join(ids[:3]) + ("; and others" if ids[3:] else "")
    return f"for {counted(int(detail['jobs']), 'job')} of {users} ({sample})"


def _plainly(event: Json) -> str:
    what = phrase(event["kind"]) + (f": {phrase(event['reason'])}" if event["reason"] else "")
    details = [
        f"{name} {value}" for name, value in event["detail"].items() if value not in ("", None)
    ]
    return f"{what} ({', '.join(details)})" if details else what


def _sent(event: Json) -> str:
    method = event["reason"]
    what = "magic packet sent" if method == "wol" else f"order to switch on sent by {method}"
    return f"{what}, attempt {event['detail']['attempt']:.0f}"


def _method_failed(event: Json) -> str:
    detail = event["detail"]
    message = f": {detail['message']}" if detail["message"] else ""
    return f"{detail['method']} failed, {phrase(event['reason'])}{message}"


def _joined(event: Json) -> str:
    if event["reason"] == "woken":
        return f"joined the pool after {duration(event['detail']['seconds'])}"
    return f"joined the pool {phrase(event['reason'])}"


def _failed(event: Json) -> str:
    detail = event["detail"]
    count = f"failure {detail['failures']:.0f}" if detail["blamed"] else "not held against it"
    return f"the wake failed: {phrase(event['reason'])} ({count})"


def _held(event: Json) -> str:
    return f"held by {event['detail']['by'] or 'an earlier order'}: {event['detail']['note']}"


def _gate_failed(event: Json) -> str:
    message = event["detail"]["message"]
    return f"its gate failed: {phrase(event['reason'])}" + (f": {message}" if message else "")


def _futile(event: Json) -> str:
    detail = event["detail"]
    return (
        f"wakes for some jobs of {detail['user']} were futile, and stop for "
        f"{duration(detail['seconds'])}"
    )


_SENTENCES: dict[str, Callable[[Json], str]] = {
    EventKind.DISCOVERED: lambda e: f"first seen, {e['state']}",
    EventKind.QUEUED: lambda e: f"wanted {purpose(e)}",
    EventKind.STARTED: lambda e: f"wake started, by {e['detail']['method']}",
    EventKind.SENT: _sent,
    EventKind.METHOD_FAILED: _method_failed,
    EventKind.ESCALATED: lambda e: (
        f"{e['detail']['after']} gave way to {e['detail']['method']}: {phrase(e['reason'])}"
    ),
    EventKind.POWERED: lambda e: f"power is on, says {e['reason']}",
    EventKind.UP: _joined,
    EventKind.FAILED: _failed,
    EventKind.QUARANTINED: lambda e: (
        f"quarantined after {counted(int(e['detail']['failures']), 'failed wake')}"
    ),
    EventKind.BUSY: lambda e: f"{counted(int(e['detail']['jobs']), 'job')} started",
    EventKind.IDLE: lambda _: "its last job ended",
    EventKind.DRAINED: lambda _: "its last job ended, and it is held",
    EventKind.UNUSED: lambda e: f"it ran nothing: {remedies.UNUSED[e['reason']][0]}",
    EventKind.FUTILE: _futile,
    EventKind.ASLEEP: lambda e: f"went to sleep, {phrase(e['reason'])}",
    EventKind.HELD: _held,
    EventKind.GATE_FAILED: _gate_failed,
}
