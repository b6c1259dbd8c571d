"""`why HOST`: a machine's state, its last wakes, and what happens next."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TypedDict

from roosterd.control.replies import EventReport, MachineReport, StatusReply
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import Condition, Mark, State, Want, Why
from roosterd.core.enums.power import Method
from roosterd.core.enums.service import MaintenanceStage
from roosterd.core.enums.wakes import Diagnosis, Limit, UnusedCause
from roosterd.core.lifecycle.wake import macs
from roosterd.core.policy import MachineRules
from roosterd.errors import PoolError, RequestError
from roosterd.explain import intent_text, messages, window_text
from roosterd.explain.answer import Answer
from roosterd.explain.formatting import counted, duration, holder, hosts, moment
from roosterd.explain.jobs.why_job import availability
from roosterd.explain.timeline import event_text
from roosterd.power import wol
from roosterd.state.session import Session

_WAKES_SHOWN = 5
_WITHOUT_A_WAKE = (Diagnosis.NO_MAC, Diagnosis.WRONG_DEVICE)
_OUTCOMES = {
    EventKind.UP: "joined",
    EventKind.FAILED: "failed",
    EventKind.WITHDRAWN: "withdrawn",
    EventKind.UNUSED: "unused",
}
_CONDITIONS: dict[str | None, messages.Message] = {
    Condition.STARTING: messages.Message("it has just booted, and takes no jobs yet", ""),
    Condition.UNHEALTHY: messages.Message(
        remedy="See its health check and its StartLog. It takes jobs again once that is mended; "
        "`roosterd release {host}` ends any pause."
    ),
    Condition.DRAINED: messages.Message(
        remedy="Wait for the drain to end, or run `condor_drain -cancel {host}`."
    ),
    Condition.UNREACHABLE: messages.Message(
        "its ad is in the collector, but its startd does not answer",
        "See whether it has crashed, or whether a firewall keeps roosterd from it.",
    ),
}


class MagicPacket(TypedDict):
    mac: str
    mac_from: str
    addresses: list[str]
    port: int
    doubt: str
    relays: list[str]


@dataclass(frozen=True)
class HostFacts:
    machine: MachineReport
    status: StatusReply
    events: Sequence[EventReport]
    rules: MachineRules
    availability: Reason | None  # The availability is None if the pool could not be read.
    daemon_running: bool | None  # With None, no daemon is known, here or elsewhere.
    magic_packet: MagicPacket | None = None


class PastWake(TypedDict):
    id: int
    cause: str | None
    purpose: str
    users: list[str]
    job_ids: list[str]
    outcome: str
    reason: str | None
    steps: list[dict[str, object]]


async def why_host(session: Session, pattern: str) -> tuple[dict[str, str], Answer]:
    """Returns the machine's full name as a field for JSON, and the answer."""
    pool, source, available = session.engine.pool_state, session.source, {}
    try:
        await session.query_pool(only=())
        planner_input, pool.plan = await session.plan()
        available = availability(planner_input, pool.plan)
    except PoolError as error:
        if not (source.running or pool.machines):
            raise
        session.notes.append(f"this is what roosterd last knew: {error}")
    names = session.chosen([pattern])
    if len(names) != 1:
        raise RequestError("`why` takes one host; for several, use `status` or `timeline`", 2)
    if (name := names[0]) not in pool.machines:
        return {"host": name}, _never_seen(name)
    status, history = session.status(names), session.events(names)
    if since := history.get("known_since"):
        session.notes.append(f"its wakes before {moment(since)} are unknown on this host")
    facts = HostFacts(
        machine=status["machines"][0],
        status=status,
        events=history["events"],
        rules=pool.policy.rules_for(name),
        availability=available.get(name),
        daemon_running=source.running,
        magic_packet=None if source.ad else await _magic_packet(session, name),
    )
    return {"host": name}, explain(facts)


async def _magic_packet(session: Session, name: str) -> MagicPacket | None:
    pool = session.engine.pool_state
    machine = pool.machines[name]
    if Method.WOL not in pool.rules(machine).methods or not (mac := macs.mac_of(pool, machine)):
        return None
    settings = session.config.inventory.host(name, pool.machines).settings(wol.WolSettings)
    addresses, port, doubt = await wol.route(settings, name, machine.nic)
    source = "the inventory" if macs.listed_mac(pool, machine) else "its ad"
    return MagicPacket(
        mac=mac,
        mac_from=source,
        addresses=list(addresses),
        port=port,
        doubt=doubt,
        relays=list(settings.relays),
    )


def _never_seen(name: str) -> Answer:
    return Answer(
        "never_seen",
        f"{name} is in the inventory, but roosterd has never seen it in the pool.",
        ["No job can wake it until roosterd has seen its ads once."],
        f"Run `roosterd wake {name}`.",
    )


def explain(host: HostFacts) -> Answer:
    by_wake = defaultdict(list)
    for event in host.events:
        if event["wake_id"]:
            by_wake[event["wake_id"]].append(event)
    evidence, wakes = list(_evidence(host)), []
    for number, events in list(by_wake.items())[-_WAKES_SHOWN:]:
        steps = [event_text.entry(event) for event in events if event["kind"] != EventKind.QUEUED]
        wakes.append(_past_wake(number, events, steps))
        evidence.append(f"Wake {number}, {wakes[-1]['purpose']}:")
        evidence += [f"  {moment(step.at)}  {step.text}" for step in steps]
    last = wakes[-1] if wakes else None
    facts = {
        "machine": host.machine,
        "wakes": wakes,
        "magic_packet": host.magic_packet,
        "windows": host.status["windows"],
    }
    verdict, remedy = _verdict(host, last), _remedy(host, last)
    is_fine = remedy == messages.NOTHING_TO_DO
    for_users = "" if is_fine else "Only the pool's administrator can change this."
    state = host.machine["state"]
    return Answer(state, verdict, evidence, remedy, facts, _next(host), for_users=for_users)


def _past_wake(
    number: int, events: Sequence[EventReport], steps: Sequence[event_text.TimelineEntry]
) -> PastWake:
    cause = end = None
    for event in events:
        kind = event["kind"]
        # The plan may give a queued machine other jobs before it starts.
        if kind == EventKind.QUEUED or (kind == EventKind.STARTED and "jobs" in event["detail"]):
            cause = event
        elif kind in _OUTCOMES:
            end = event
    return {
        "id": number,
        "cause": cause["reason"] if cause else None,
        "purpose": event_text.purpose(cause) if cause else "whose start is no longer on record",
        "users": cause["detail"].get("users", []) if cause else [],
        "job_ids": cause["detail"].get("job_ids", []) if cause else [],
        "outcome": _OUTCOMES[end["kind"]] if end else "under_way",
        "reason": end["reason"] if end else None,
        "steps": [asdict(step) for step in steps],
    }


def _why_unused(wake: PastWake | None) -> messages.Message | None:
    if wake and wake["reason"] and wake["outcome"] == _OUTCOMES[EventKind.UNUSED]:
        return messages.UNUSED_CAUSE[UnusedCause(wake["reason"])]
    return None


def _verdict(host: HostFacts, last: PastWake | None) -> str:
    machine, state = host.machine, host.machine["state"]
    word = "in backoff" if state == State.BACKOFF else state
    at = machine["since"]
    since = f" since {moment(at)} ({duration(host.status['now'] - at)})" if at else ""
    lead = f"{machine['name']} is {word}{since}{', and is held' if machine['hold'] else ''}"
    if machine["wake"] and last:
        return f"{lead}, {last['purpose']}."
    if machine["condition"] in _CONDITIONS:
        lead += f", and {machine['condition']}"
        return f"{lead}: {machine['refusal'] or _CONDITIONS[machine['condition']].text}."
    if machine["diagnosis"]:
        if machine["diagnosis"] in _WITHOUT_A_WAKE and not machine["failures"]:
            return f"{lead}, and cannot be woken: {messages.DIAGNOSIS[machine['diagnosis']].text}."
        cut = " roosterd has since cut its power." if machine["power_cut"] else ""
        why = messages.DIAGNOSIS[machine["diagnosis"]].text
        return f"{lead}: its last wake failed, {why}.{cut}"
    if machine["condition"] == Condition.CONFLICT:
        return f"{lead}, in a conflict: two hosts claim its name."
    if machine["jobs_running"]:
        return f"{lead}, with {counted(machine['jobs_running'], 'job')} running."
    if state == State.MISSING:
        return f"{lead}: it vanished without going to sleep."
    if state == State.UP and (window := machine["kept_on_by"]):
        return f"{lead}, with no job: the window {window} keeps it on."
    if machine["expected_demand"]:
        return f"{lead}, with no job: it is up for expected demand."
    if unused := _why_unused(last):
        return f"{lead}. Its last wake ran nothing: {unused.text}."
    return f"{lead}{', with no job' if state == State.UP else ''}."


def _evidence(host: HostFacts) -> Iterator[str]:
    def latest(kind: EventKind, since: float = 0.0) -> list[str]:
        found = [e for e in host.events if e["kind"] == kind and e["at"] >= since][-1:]
        return [f"At {moment(event['at'])}: {event_text.sentence(event)}" for event in found]

    machine = host.machine
    if (failed := machine["failed_wakes"]) > machine["failures"]:
        boots = counted(machine["boots"], "boot")
        yield f"In all it has had {counted(failed, 'failed wake')} and {boots}."
    for hold in machine["holds"]:
        where = f", in {hold['file']}" if hold["file"] else ""
        until = f", until {moment(hold['until'])}" if hold["until"] else ""
        yield f"Held by {holder(hold['by'])}{where}{until}: {hold['reason']}"
    if machine["refusal"] and machine["state"] != State.UP:
        yield f"When it was last up, {machine['refusal']}. So it is woken after other machines."
    elif machine["refusal"] and machine["condition"] not in _CONDITIONS:
        yield f"For now, {machine['refusal']}."
    if machine["in_use_by"]:
        yield f"In use: {machine['in_use_by']}."
    if machine["doubt"]:
        yield f"Not proven empty: {intent_text.doubt_text(machine['doubt'])}."
    for record in machine["maintenance"]:
        yield f"Under {window_text.maintenance_line(record)}"
        yield from (f"  {line}" for line in record["output"].splitlines()[1:])
    for window in host.status["windows"]:
        yield window_text.window_line(window, host.status["now"])
    if machine["wake"] and machine["wake"]["waits_for"] == Limit.MAX_WATTS:
        yield from map(window_text.cap_line, host.status["caps"])
    if machine["kept_on_by"] and not machine["stays_awake"]:
        yield from latest(EventKind.NOT_KEPT_AWAKE)
    yield from latest(EventKind.NOT_RETIRED, machine["since"])
    yield from latest(EventKind.NOT_RESTORED, machine["since"])
    if machine["gate_failure"]:
        yield from latest(EventKind.GATE_FAILED)
    if doubt := machine["device_doubt"]:
        yield f"In doubt: {doubt}."
        yield from latest(EventKind.DEVICE_BARRED)
    if packet := host.magic_packet:
        where = f"{' and '.join(packet['addresses'])} port {packet['port']}"
        where += f", through the relay on {hosts(packet['relays'])}" if packet["relays"] else ""
        doubt = f", but {packet['doubt']}" if packet["doubt"] else ""
        yield f"Magic packets for {packet['mac']}, from {packet['mac_from']}, go to {where}{doubt}."
    if machine["state"] == State.UP:
        yield from latest(EventKind.STOP_UNDONE, machine["since"])
    if machine["state"] in (State.ASLEEP, State.MISSING):
        yield from latest(EventKind(machine["state"]))
    if machine["mark"] == Mark.SHADOWING:
        yield "It is hidden from the negotiator, so that jobs go to machines that are up."
    if machine["mark"] in (Mark.UNUSABLE, Mark.REFUSES_CLAIMS):
        yield "Its ad is hidden from the jobs that it would not start, so that they go elsewhere."


def _next(host: HostFacts) -> str:
    machine, now, wake = host.machine, host.status["now"], host.machine["wake"]
    if host.daemon_running is None:
        return "Unknown: roosterd is not running on this host, and the collector has no ad of it."
    if not host.daemon_running:
        return "roosterd does nothing with it, because it is not running."
    end_it = f"`roosterd release {machine['name']}` ends the wake."
    if machine["holds"]:
        end_it = ""  # That command would lift its holds.
    if warm_up := machine["warm_up"]:
        left = duration(warm_up["deadline"] - now)
        return f"It has {left} left to get ready, or it counts as unhealthy. {end_it}".rstrip()
    if wake and wake["called_off"]:
        return "Its wake is called off, so nothing more is sent. It may still come up."
    if wake and wake["due_at"] and wake["deadline"]:
        sent = f"The order to switch on has gone out {counted(wake['attempt'], 'time')}."
        due = f"is due in {duration(wake['due_at'] - now)}" if wake["due_at"] > now else "is late"
        left = duration(wake["deadline"] - now)
        return (
            f"{sent} It {due}, and the wake fails if it has not joined in {left}. {end_it}".rstrip()
        )
    if wake:
        return f"The wake waits: {messages.LIMIT[wake['waits_for'] or Limit.NEXT_PLAN].text}."
    if machine["retiring"]:
        return "roosterd removes its ads, and then forgets it."
    if machine["state"] == State.UP:
        return " ".join(filter(None, [_next_for_jobs(machine), _next_when_up(machine)]))
    return _next_for_jobs(machine) or _next_when_down(host)


def _next_for_jobs(machine: MachineReport) -> str:
    if holds := machine["holds"]:
        if machine["gate_failure"]:
            return "Jobs may still start on it, because the hold is not in force."
        which = "every hold" if holds[1:] else "the hold"
        return f"No job starts on it or wakes it until {which} ends."
    if machine["gate_failure"]:
        return "No job starts on it until its gate opens; roosterd keeps asking."
    return ""


def _next_when_up(machine: MachineReport) -> str:
    if not (intent := machine["intent"]):
        return "Whether it stays on is not known yet."
    if machine["stopping"] and intent["want"] == Want.OFF:
        return f"roosterd is powering it down, because {intent_text.because(intent)}."
    return "" if intent["why"] == Why.HELD else f"It {intent_text.while_up(intent)}."


def _next_when_down(host: HostFacts) -> str:
    machine, state = host.machine, host.machine["state"]
    wait = machine["retry_at"] and duration(machine["retry_at"] - host.status["now"])
    if (intent := machine["intent"]) and intent["want"] == Want.ON and not wait:
        return f"roosterd wakes it as soon as it can, because {intent_text.because(intent)}."
    if state == State.QUARANTINED:
        return f"No job wakes it. It gets {f'a trial wake in {wait}' if wait else 'no trial wake'}."
    if state == State.BACKOFF:
        left = counted(max(1, host.rules.max_failures - machine["failures"]), "more failed wake")
        return f"Jobs can wake it again in {wait or '0s'}. After {left} it is quarantined."
    if host.availability is Reason.EXCLUDED:
        return "No job wakes it: ROOSTER_UNHIBERNATE, or its own UNHIBERNATE, excludes it."
    if host.availability is Reason.UNWAKEABLE:
        return "No job wakes it: it has no usable MAC and no other method."
    if state == State.MISSING and not host.rules.wake_missing:
        return "No job wakes it, since someone may be at work on it."
    if host.status["paused"]:
        return "No job wakes it while roosterd is paused."
    return "It wakes when an idle job needs it."


def _remedy(host: HostFacts, last: PastWake | None) -> str:
    machine, wake = host.machine, host.machine["wake"]
    release = f"run `roosterd release {machine['name']}`"
    if failure := machine["gate_failure"]:
        return messages.GATE_STAGE[failure].remedy or f"{messages.GATE_STAGE[failure].text}."
    if machine["device_doubt"]:
        return messages.DIAGNOSIS[Diagnosis.WRONG_DEVICE].remedy
    if (intent := machine["intent"]) and (remedy := intent_text.WHY[intent["why"]].remedy):
        return remedy
    if wake and wake["waits_for"]:
        return messages.LIMIT[wake["waits_for"]].remedy
    if machine["power_cut"] and not wake:
        return f"Open its console, and switch it on with `roosterd wake {machine['name']}`."
    if diagnosis := (wake["diagnosis"] if wake else None) or machine["diagnosis"]:
        then = f" Then {release}." if machine["state"] == State.QUARANTINED else ""
        return messages.DIAGNOSIS[diagnosis].remedy + then
    if hold := machine["hold"]:
        if hold["source"]:
            return "Nothing, unless that is wrong: the hold ends with its window or its cap."
        if any(each["stage"] == MaintenanceStage.FAILED for each in machine["maintenance"]):
            return f"Mend it, then run the same `roosterd maintain` again, or {release}."
        if machine["holds"][1:]:
            release = f"run `roosterd release {machine['name']} --reason TEXT` for each hold"
        end = f"end the hold in {hold['file']}" if hold["file"] else release
        return f"When the work is done, {end}."
    if (found := _CONDITIONS.get(machine["condition"])) and found.remedy:
        return found.remedy.format(host=machine["name"])
    if host.availability in (Reason.EXCLUDED, Reason.UNWAKEABLE, Reason.MISSING):
        return messages.REASON[host.availability].remedy.format(host=machine["name"])
    if (unused := _why_unused(last)) and not machine["jobs_running"]:
        return unused.remedy
    return messages.NOTHING_TO_DO if host.daemon_running else messages.START_DAEMON
