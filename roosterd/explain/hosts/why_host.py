"""`why HOST`: gathers what is known about a machine, and gives the evidence."""

from collections.abc import Iterator, Sequence

from roosterd.control.replies.events import EventReport
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import Method
from roosterd.core.enums.wakes import Limit
from roosterd.core.lifecycle.wake import macs
from roosterd.errors import PoolError, RequestError
from roosterd.explain import machine_facts, window_text
from roosterd.explain.answer import Answer, HostSubject
from roosterd.explain.answer_fields import MagicPacket
from roosterd.explain.formatting import hosts, moment
from roosterd.explain.hosts.past_wakes import last_wakes
from roosterd.explain.hosts.verdict import HostFacts, remedy, verdict, what_is_next
from roosterd.explain.jobs.why_job import availability
from roosterd.explain.messages.message import NOTHING_TO_DO
from roosterd.explain.timeline import event_text
from roosterd.power import wol
from roosterd.state.session import Session


async def why_host(session: Session, pattern: str) -> tuple[HostSubject, Answer]:
    """Returns the machine's full name, and the answer."""
    pool = session.engine.pool_state
    source = session.source
    available = {}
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
    name = names[0]
    if name not in pool.machines:
        return HostSubject(name), _never_seen(name)
    status = session.status(names)
    history = session.events(names)
    if since := history.known_since:
        session.notes.append(f"its wakes before {moment(since)} are unknown on this host")
    host = HostFacts(
        machine=status.machines[0],
        status=status,
        rules=pool.policy.rules_for(name),
        availability=available.get(name),
        daemon_running=source.running,
        dry_run_remedy=session.dry_run_remedy,
    )
    packet = None if source.ad else await _magic_packet(session, name)
    return HostSubject(name), explain(host, history.events, packet)


async def _magic_packet(session: Session, name: str) -> MagicPacket | None:
    pool = session.engine.pool_state
    machine = pool.machines[name]
    if Method.WOL not in pool.rules(machine).methods or not (mac := macs.mac_of(pool, machine)):
        return None
    settings = session.config.inventory.host(name, pool.roster()).settings(wol.WolSettings)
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


def explain(
    host: HostFacts, events: Sequence[EventReport], packet: MagicPacket | None = None
) -> Answer:
    evidence = list(_evidence(host, events))
    if packet:
        evidence.append(_packet_line(packet))
    wakes = last_wakes(events)
    for wake in wakes:
        evidence.append(f"Wake {wake.id}, {wake.purpose}:")
        evidence += [f"  {moment(step.at)}  {step.text}" for step in wake.steps]
    last = wakes[-1] if wakes else None
    advice = remedy(host, last)
    is_fine = advice == NOTHING_TO_DO
    return Answer(
        reason=host.machine.state,
        verdict=verdict(host, last),
        evidence=evidence,
        remedy=advice,
        facts={
            "machine": host.machine,
            "wakes": wakes,
            "magic_packet": packet,
            "windows": host.status.windows,
        },
        next=what_is_next(host),
        for_users="" if is_fine else "Only the pool's administrator can change this.",
    )


def _evidence(host: HostFacts, events: Sequence[EventReport]) -> Iterator[str]:
    """Yields the machine's own facts, the windows and caps on it, and what has lately failed."""
    machine = host.machine
    for fact in machine_facts.facts(machine, host.status.now):
        yield from fact.lines
        if fact.event:
            yield from _latest(events, fact.event)
    for window in host.status.windows:
        yield window_text.window_line(window, host.status.now)
    if machine.wake and machine.wake.waits_for is Limit.MAX_WATTS:
        yield from map(window_text.cap_line, host.status.caps)
    in_this_state = [event for event in events if event.at >= machine.since]
    yield from _latest(in_this_state, EventKind.NOT_RETIRED)
    yield from _latest(in_this_state, EventKind.NOT_RESTORED)
    if machine.state is State.UP:
        yield from _latest(in_this_state, EventKind.STOP_UNDONE)
        yield from _latest(in_this_state, EventKind.SURPLUS_FAILED)


def _latest(events: Sequence[EventReport], kind: EventKind) -> Iterator[str]:
    """Yields a line for the last event of this kind, if there is one."""
    for event in reversed(events):
        if event.kind is kind:
            yield f"At {moment(event.at)}: {event_text.sentence(event)}"
            return


def _packet_line(packet: MagicPacket) -> str:
    where = f"{' and '.join(packet.addresses)} port {packet.port}"
    if packet.relays:
        where += f", through the relay on {hosts(packet.relays)}"
    doubt = f", but {packet.doubt}" if packet.doubt else ""
    return f"Magic packets for {packet.mac}, from {packet.mac_from}, go to {where}{doubt}."
