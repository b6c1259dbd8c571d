"""`why HOST`: a machine's state, its last wakes, and what happens next."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from roosterd.core.enums import Limit, Reason
from roosterd.core.policy import Rules
from roosterd.explain import event_text, messages, remedies
from roosterd.explain.answer import NOTHING_TO_DO, Answer, Json
from roosterd.explain.phrases import counted, duration, moment

NEVER_SEEN = "never_seen"

_WAKES_SHOWN = 5
_ENDINGS = {"up": "joined", "failed": "failed", "withdrawn": "withdrawn", "unused": "unused"}


@dataclass(frozen=True)
class Case:
    machine: Json  # as `status` shows it
    status: Json
    events: Sequence[Json]
    rules: Rules
    offers: Reason | None  # None if the pool could not be read
    running: bool  # the daemon


def never_seen(name: str) -> Answer:
    return Answer(
        NEVER_SEEN,
        f"{name} is in the inventory, but roosterd has never seen it in the pool.",
        ["No job can wake it until roosterd has seen its ads once."],
        f"Run `roosterd wake {name}`.",
    )


def explain(case: Case) -> Answer:
    machine, wakes = case.machine, _wakes(case.events)[-_WAKES_SHOWN:]
    evidence = list(_hold_and_gate(case))
    for wake in wakes:
        evidence.append(f"Wake {wake['id']}, {wake['purpose']}:")
        evidence += [f"  {moment(step['at'])}  {step['text']}" for step in wake["steps"]]
    facts = {"machine": machine, "wakes": wakes, "next": _next(case)}
    return Answer(machine["state"], _verdict(case, wakes), evidence, _remedy(case, wakes), facts)


def _wakes(events: Sequence[Json]) -> list[Json]:
    by_id = defaultdict(list)
    for event in events:
        if event["wake_id"]:
            by_id[event["wake_id"]].append(event)
    return [_wake(number, own) for number, own in by_id.items()]


def _wake(number: int, events: Sequence[Json]) -> Json:
    # The plan may give a queued machine other jobs before it starts.
    causes = [
        e
        for e in events
        if e["kind"] == "queued" or (e["kind"] == "started" and "jobs" in e["detail"])
    ]
    end = next((event for event in reversed(events) if event["kind"] in _ENDINGS), None)
    detail = causes[-1]["detail"] if causes else {}
    return {
        "id": number,
        "cause": causes[-1]["reason"] if causes else None,
        "purpose": event_text.purpose(causes[-1])
        if causes
        else "whose start is no longer on record",
        "users": detail.get("users", []),
        "job_ids": detail.get("job_ids", []),
        "outcome": _ENDINGS[end["kind"]] if end else "under_way",
        "reason": end and end["reason"],
        "steps": [asdict(event_text.entry(event)) for event in events if event["kind"] != "queued"],
    }


def _verdict(case: Case, wakes: Sequence[Json]) -> str:
    machine, last = case.machine, wakes[-1] if wakes else {}
    state = "in backoff" if machine["state"] == "backoff" else machine["state"]
    since = f"since {moment(machine['since'])} ({duration(case.status['now'] - machine['since'])})"
    lead = f"{machine['name']} is {state} {since}{', and is held' if machine['hold'] else ''}"
    if machine["wake"] and last:
        return f"{lead}, {last['purpose']}."
    if machine["diagnosis"]:
        return f"{lead}: its last wake failed, {messages.DIAGNOSES[machine['diagnosis']]}."
    if machine["jobs_running"]:
        return f"{lead}, with {counted(machine['jobs_running'], 'job')} running."
    if machine["state"] == "missing":
        return f"{lead}: it vanished without going to sleep."
    if last.get("outcome") == "unused":
        return f"{lead}. Its last wake ran nothing: {remedies.UNUSED[last['reason']][0]}."
    return f"{lead}{', with no job' if machine['state'] == 'up' else ''}."


def _hold_and_gate(case: Case) -> Iterator[str]:
    machine = case.machine
    if hold := machine["hold"]:
        where = f", in {hold['file']}" if hold["file"] else ""
        until = f", until {moment(hold['until'])}" if hold["until"] else ""
        yield f"Held by {hold['by'] or 'an earlier order'}{where}{until}: {hold['reason']}"
    if machine["gate_failure"]:
        yield from _latest(case, "gate_failed")
    if machine["state"] == "up":
        yield from _latest(case, "stop_undone", machine["since"])
    if machine["state"] in ("asleep", "missing"):
        yield from _latest(case, machine["state"])
    if machine["mark"] == "shadowing":
        yield "It is hidden from the negotiator, so that jobs go to machines that are up."


def _latest(case: Case, kind: str, since: float = 0.0) -> list[str]:
    found = [e for e in case.events if e["kind"] == kind and e["at"] >= since][-1:]
    return [f"At {moment(event['at'])}: {event_text.entry(event).text}" for event in found]


def _next(case: Case) -> str:
    machine, now = case.machine, case.status["now"]
    wake, state = machine["wake"], machine["state"]
    if not case.running:
        return "roosterd does nothing with it, because it is not running."
    if wake and wake["started_at"]:
        sent = f"The order to switch on has gone out {counted(wake['attempt'], 'time')}."
        due = f"is due in {duration(wake['due_at'] - now)}" if wake["due_at"] > now else "is late"
        left = duration(wake["deadline"] - now)
        return f"{sent} It {due}, and the wake fails if it has not joined in {left}."
    if wake:
        return f"The wake waits: {messages.LIMITS[wake['waits_for'] or Limit.NEXT_PLAN]}."
    if machine["stopping"]:
        return "roosterd is powering it down."
    if hold := machine["hold"]:
        if machine["gate_failure"]:
            return "Jobs may still start on it, because the hold is not in force."
        off = " It is powered down once it is empty." if hold["then_off"] else ""
        return f"No job starts on it or wakes it until the hold ends.{off}"
    if machine["gate_failure"]:
        return "No job starts on it until its gate opens; roosterd keeps asking."
    return _next_when_up(case) if state == "up" else _next_when_down(case)


def _next_when_up(case: Case) -> str:
    if case.rules.sleep_method and case.rules.sleep_after:
        return f"roosterd powers it down after {duration(case.rules.sleep_after)} with no job."
    return "It stays up until its own HIBERNATE puts it to sleep."


def _next_when_down(case: Case) -> str:
    machine, state = case.machine, case.machine["state"]
    wait = machine["retry_at"] and duration(machine["retry_at"] - case.status["now"])
    if state == "quarantined":
        return f"No job wakes it. It gets {f'a trial wake in {wait}' if wait else 'no trial wake'}."
    if state == "backoff":
        left = counted(max(1, case.rules.max_failures - machine["failures"]), "more failed wake")
        return f"Jobs can wake it again in {wait or '0s'}. After {left} it is quarantined."
    if case.offers is Reason.EXCLUDED:
        return "No job wakes it: ROOSTER_UNHIBERNATE, or its own UNHIBERNATE, excludes it."
    if case.offers is Reason.UNWAKEABLE:
        return "No job wakes it: it has no usable MAC and no other method."
    if state == "missing" and not case.rules.wake_missing:
        return "No job wakes it, since someone may be at work on it."
    if case.status["paused"]:
        return "No job wakes it while roosterd is paused."
    return "It wakes when an idle job needs it."


def _remedy(case: Case, wakes: Sequence[Json]) -> str:
    machine, name = case.machine, case.machine["name"]
    wake, hold = machine["wake"] or {}, machine["hold"]
    if failure := machine["gate_failure"]:
        return remedies.GATES.get(failure) or f"{messages.GATE_FAILURES[failure]}."
    if wake.get("waits_for"):
        return remedies.LIMITS[wake["waits_for"]]
    if diagnosis := wake.get("diagnosis") or machine["diagnosis"]:
        release = (
            f" Then run `roosterd release {name}`." if machine["state"] == "quarantined" else ""
        )
        return remedies.DIAGNOSES[diagnosis] + release
    if hold:
        end = (
            f"end the hold in {hold['file']}" if hold["file"] else f"run `roosterd release {name}`"
        )
        return f"When the work is done, {end}."
    if case.offers in (Reason.EXCLUDED, Reason.UNWAKEABLE, Reason.MISSING):
        return remedies.OBSTACLES[case.offers][1].format(host=name)
    if wakes and wakes[-1]["outcome"] == "unused" and not machine["jobs_running"]:
        return remedies.UNUSED[wakes[-1]["reason"]][1]
    return NOTHING_TO_DO if case.running else remedies.START_DAEMON
