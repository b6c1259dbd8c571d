"""What roosterd keeps in its own ad in the collector, for commands on other hosts.

The ad has what the machines' own ads do not tell. Its size is bounded: if it would be too large,
it has fewer details, and says so. Nothing in it is secret, since whoever reads the pool reads it.
"""

import lzma
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from typing import Any

from pydantic import TypeAdapter

from roosterd.control import reports
from roosterd.core.enums import EventKind, GateStage, Limit, State, Want, Why
from roosterd.core.lifecycle import like_machines, outages, windows
from roosterd.core.lifecycle.intent import intent_of
from roosterd.core.lifecycle.macs import usable_methods
from roosterd.core.lifecycle.pool_facts import PoolFacts
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import Event, GlobalState, Machine, Nic, Wake, Window
from roosterd.core.policy import MachineRules, Policy
from roosterd.engine.engine import Engine
from roosterd.engine.read_only_session import LastPlan

MAX_PACKED = 48_000
_MAX_UNPACKED = 32 << 20
_MOST_DETAILS = 400  # So many machines have their whole record, and so many events are there.
_VERDICTS_PER_DETAIL = 10
_OVERVIEW = (
    *("planned_at", "idle_jobs", "disagreements", "may_mark", "pool_in_doubt"),
    *("pool_in_doubt_until", "machine_hours_asleep", "kwh_saved", "caps"),
)
_PRIVATE_EVENTS = (EventKind.CONFIGURED, EventKind.DATABASE_REWRITTEN)
_LONG_AGO = 1.0
_WITHOUT_MAC = attrgetter(*(each.name for each in fields(MachineRules) if each.name != "mac"))


@dataclass(frozen=True)
class Alike:
    """These machines have one record, which has no times and no jobs."""

    record: Machine
    waits_for: Limit | None
    names: Sequence[str]


@dataclass(frozen=True)
class AdvertisedState:
    overview: Mapping[str, Any]  # These fields of `status` need the daemon's plan or database.
    policy: Policy  # Its rules and its calendar are in the next two fields.
    rules: Sequence[tuple[MachineRules, Sequence[str]]] = ()
    windows: Sequence[Window] = ()
    global_state: GlobalState = field(default_factory=GlobalState)
    machines: Sequence[Machine] = ()  # A machine that is simply up or asleep has no record.
    waits: Mapping[str, Limit] = field(default_factory=dict)
    alike: Sequence[Alike] = ()
    # Only the daemon's plan tells why each machine that is up and idle stays so.
    intents: Sequence[tuple[Want, Why, Sequence[str]]] = ()
    last_plan: LastPlan = field(default_factory=LastPlan)
    events: Sequence[tuple[int, Event]] = ()
    events_since: float = 0.0  # Earlier events are left out.
    is_partial: bool = False  # Even the lists of machines had to be left out.


_STATE = TypeAdapter(AdvertisedState)


def of(engine: Engine, troubles: Sequence[Mapping[str, object]]) -> AdvertisedState:
    """Runs on the engine's thread, and leaves the slow work to `pack`."""
    pool = engine.pool_state
    status: Mapping[str, Any] = reports.status(engine, names=())
    first = max(0, engine.store.last_event_id() - _MOST_DETAILS)
    events = engine.store.events(None, 0.0, first, _MOST_DETAILS)
    failed_tries = tuple(each for each in pool.global_state.track_records if each.tried_at)
    notable = sorted(_notable(pool), key=reports.attention)
    return AdvertisedState(
        overview={key: status[key] for key in _OVERVIEW} | {"troubles": list(troubles[:10])},
        policy=replace(pool.policy, rules={}, calendar=(), macs_by_address={}),
        rules=_rules(pool),
        windows=[window for window in windows.not_over(pool) if window.file],
        global_state=replace(
            pool.global_state, ended_wakes=(), results=(), stops=(), track_records=failed_tries
        ),
        machines=[_public(pool, m) if n < _MOST_DETAILS else m for n, m in enumerate(notable)],
        waits=dict(pool.waits),
        intents=_intents(pool),
        last_plan=LastPlan.of(pool.plan),
        events=[(n, _without_message(e)) for n, e in events if e.kind not in _PRIVATE_EVENTS],
        events_since=events[0][1].at if events and events[0][0] > 1 else 0.0,
    )


def _intents(pool: PoolState) -> list[tuple[Want, Why, Sequence[str]]]:
    facts, names = PoolFacts(pool), defaultdict(list)
    for machine in pool.in_state(State.UP):
        if not machine.jobs_running:
            want, why, _ = intent_of(facts, machine)
            names[want, why].append(machine.name)
    return [(want, why, sorted(own)) for (want, why), own in sorted(names.items())]


def _notable(pool: PoolState) -> Iterator[Machine]:
    for machine in pool.machines.values():
        seen = pool.statuses.get(machine.name)
        is_in_its_ad = seen and seen.version and machine.state in (State.UP, State.ASLEEP)
        has_more = machine.holds or machine.power_down or machine.maintenance or machine.diagnosis
        is_ordered = machine.gate_stage is not GateStage.UNTOUCHED or machine.wrong_device
        had_outage = machine.restore_at or outages.may_lack_power(pool, machine)
        if (
            not is_in_its_ad
            or has_more
            or had_outage
            or machine.finding
            or machine.warm_up
            or machine.refusals
            or machine.refused_claims
            or (machine.lost_flags and machine.state is not State.UP)
            or machine.retired_by
            or is_ordered
        ):
            yield machine


def _rules(pool: PoolState) -> list[tuple[MachineRules, Sequence[str]]]:
    """The MACs are left out. A machine that cannot be woken has no methods instead."""
    names: defaultdict[tuple[object, ...], list[str]] = defaultdict(list)
    public: dict[tuple[object, ...], MachineRules] = {}
    for machine in pool.machines.values():
        rules = pool.policy.rules_for(machine.name)
        is_wakeable = machine.name in pool.macs or bool(usable_methods(pool, machine))
        if (key := (_WITHOUT_MAC(rules), is_wakeable)) not in public:
            public[key] = replace(rules, mac=None, methods=rules.methods * is_wakeable)
        names[key].append(machine.name)
    usual = pool.policy.default_rules
    return [(public[key], sorted(names[key])) for key in names if public[key] != usual]


def _public(pool: PoolState, machine: Machine) -> Machine:
    """The output of an administrator's commands is not for everyone."""
    records = (replace(r, output=r.output.partition("\n")[0]) for r in machine.maintenance)
    boot_time = like_machines.usual_boot(pool, machine) or pool.boot_times.get((), 0.0)
    return replace(
        machine,
        maintenance=tuple(records),
        boot_time=boot_time,
        warm_up_time=like_machines.usual_warm_up(pool, machine),
        nic=Nic(),
        startds=(),
    )


def _without_message(event: Event) -> Event:
    """A device's message may name its address and its account."""
    return replace(event, detail={k: v for k, v in event.detail.items() if k != "message"})


def pack(state: AdvertisedState) -> str:
    for smaller in _ever_smaller(state):
        text = _STATE.dump_json(smaller, exclude_defaults=True)
        if len(packed := b64encode(lzma.compress(text, preset=1)).decode()) <= MAX_PACKED:
            break
    return packed


def _ever_smaller(state: AdvertisedState) -> Iterator[AdvertisedState]:
    for details in (_MOST_DETAILS, _MOST_DETAILS // 4, 10):
        whole, events = state.machines[:details], state.events[-details:]
        verdicts = state.last_plan.verdicts[: details * _VERDICTS_PER_DETAIL]
        yield (
            smaller := replace(
                state,
                machines=whole,
                waits={m.name: state.waits[m.name] for m in whole if m.name in state.waits},
                alike=_alike(state.machines[details:], state.waits),
                last_plan=replace(state.last_plan, verdicts=verdicts),
                events=events,
                events_since=events[0][1].at if state.events[details:] else state.events_since,
            )
        )
    yield (smaller := replace(smaller, intents=()))
    yield (smaller := replace(smaller, rules=(), is_partial=True))
    short = replace(state.global_state, windows=(), starts=(), track_records=())
    yield replace(smaller, alike=(), windows=(), global_state=short)


def _alike(machines: Sequence[Machine], waits: Mapping[str, Limit]) -> list[Alike]:
    groups: defaultdict[tuple[object, ...], list[Machine]] = defaultdict(list)
    for m in machines:
        wake = m.wake and (m.wake.cause, m.wake.origin)
        facts = m.holds, m.failures, m.diagnosis, bool(m.slept_at), m.gate_stage, m.retired_by
        more = m.wrong_device, m.restore_at, m.power_due, m.shutting_down
        groups[m.state, wake, waits.get(m.name), *facts, *more].append(m)
    return [
        Alike(_bare(own[0]), waits.get(own[0].name), sorted(m.name for m in own))
        for own in groups.values()
    ]


def _bare(machine: Machine) -> Machine:
    wake = machine.wake
    if wake:
        wake = Wake(0, wake.cause, wake.origin, 0, (), wake.started_at, wake.deadline, wake.methods)
    return Machine(
        "",
        machine.state,
        0.0,
        wake,
        machine.holds,
        failures=machine.failures,
        diagnosis=machine.diagnosis,
        retry_at=machine.retry_at,
        gate_stage=machine.gate_stage,
        slept_at=machine.slept_at and _LONG_AGO,
        retired_by=machine.retired_by,
        wrong_device=machine.wrong_device,
        restore_at=machine.restore_at,
        power_due=machine.power_due,
        shutting_down=machine.shutting_down,
    )


def unpack(packed: str) -> AdvertisedState | None:
    """Returns None for an ad that is damaged, or of a release that differs too much."""
    with suppress(ValueError, lzma.LZMAError):
        reader = lzma.LZMADecompressor(memlimit=_MAX_UNPACKED)
        return _STATE.validate_json(reader.decompress(b64decode(packed), _MAX_UNPACKED))
    return None


def records(state: AdvertisedState) -> tuple[list[Machine], dict[str, Limit]]:
    """Returns the record of each machine that has one, and what its wake waits for."""
    machines, waits = list(state.machines), dict(state.waits)
    for group in state.alike:
        machines += (replace(group.record, name=name) for name in group.names)
        waits |= dict.fromkeys(group.names, group.waits_for) if group.waits_for else {}
    return machines, waits
