"""The image: all that a running roosterd knows, and that no query of the pool would tell.

The same image goes over the control socket to commands, and through the collector to access points
and the standby. It holds the records whole, so a new field of a record travels with no change here.
`core/privacy.py` says how a field is kept from those who may not read it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter

from roosterd.control.replies.pool import Overview
from roosterd.control.reports.machines import SHARED_BMC
from roosterd.control.reports.pool import overview
from roosterd.core.collector_view import LAST_GOOD, CachedAds
from roosterd.core.enums.machines import Condition, State, Want, Why
from roosterd.core.enums.wakes import Limit
from roosterd.core.lifecycle import emptiness
from roosterd.core.lifecycle.condition import condition
from roosterd.core.lifecycle.intent import intent_of
from roosterd.core.lifecycle.pool_facts import PoolFacts
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake.planner_input import is_unready
from roosterd.core.model.event import Event
from roosterd.core.model.machine import Machine
from roosterd.core.model.pool import GlobalState
from roosterd.core.model.service import Window
from roosterd.core.planner.plan import JobVerdict, Plan
from roosterd.core.planner.planner import PlannerMemory
from roosterd.core.policy import CalendarEntry, MachineRules, Policy, TimeSpan
from roosterd.core.privacy import Private
from roosterd.engine.clock import SystemClock
from roosterd.engine.engine import Engine, PolicyFor
from roosterd.store.database import Override, UnsavedStore

MOST_EVENTS = 400
_JUST_SLEPT = 300.0  # A clean shutdown may take a machine's ads away so long after it fell asleep.
_WITHOUT_MAC = attrgetter(*(each.name for each in fields(MachineRules) if each.name != "mac"))


@dataclass(frozen=True)
class LastPlan:
    """`why` uses this part of the daemon's last plan where it cannot plan for the whole queue."""

    at: float = 0.0
    idle_jobs: int = 0
    wait_for_a_cycle: float = 0.0
    verdicts: Sequence[JobVerdict] = ()

    @classmethod
    def of(cls, plan: Plan | None) -> "LastPlan":
        if not plan:
            return cls()
        return cls(plan.at, plan.idle_jobs().total(), plan.wait_for_a_cycle, plan.verdicts)


class Assessment(NamedTuple):
    """These facts about a machine depend on the daemon's plan and on its inspections."""

    want: Want
    why: Why
    until: float
    detail: str
    condition: Condition | None
    is_empty: bool


@dataclass(frozen=True)
class PlainPolicy:
    """A policy as plain data. Its rules, MACs and calendar are in the fields beside it."""

    policy: Policy
    rules: Sequence[tuple[MachineRules, Sequence[str]]] = ()  # Each has the machines' names.
    macs: Mapping[str, str] = field(default_factory=dict)
    windows: Sequence[tuple[Window, Sequence[TimeSpan]]] = ()  # Each has its next two times.

    @classmethod
    def of(cls, pool: PoolState) -> "PlainPolicy":
        policy = pool.policy
        alike = defaultdict(list)  # Most machines differ in their MAC alone.
        for name, rules in policy.rules.items():
            alike[_WITHOUT_MAC(rules)].append(name)
        # An ethers file lists other devices too, which are none of the pool's business.
        addresses = {machine.nic.address for machine in pool.machines.values()}
        by_address = {ip: mac for ip, mac in policy.macs_by_address.items() if ip in addresses}
        return cls(
            policy=replace(policy, rules={}, calendar=(), macs_by_address=by_address),
            rules=[(replace(policy.rules[names[0]], mac=None), names) for names in alike.values()],
            macs={name: rules.mac for name, rules in policy.rules.items() if rules.mac},
            windows=[(entry.window, _next_two(entry, pool.now)) for entry in policy.calendar],
        )

    def whole(self) -> Policy:
        """Returns the policy that this was made of, with only the next times of its windows."""
        rules = {name: shared for shared, names in self.rules for name in names}
        rules |= {name: replace(rules[name], mac=mac) for name, mac in self.macs.items()}
        calendar = tuple(
            CalendarEntry(window, partial(_first_ending_after, spans))
            for window, spans in self.windows
        )
        return replace(self.policy, rules=rules, calendar=calendar)


def _next_two(entry: CalendarEntry, now: float) -> list[TimeSpan]:
    if not (first := entry.first_ending_after(now)):
        return []
    second = entry.first_ending_after(first.end) if first.end else None
    return [first, second] if second else [first]


def _first_ending_after(spans: Sequence[TimeSpan], now: float) -> TimeSpan | None:
    for span in spans:
        if not span.end or span.end > now:
            return span
    return None


def _without_addresses(image: "Image") -> dict[str, str]:
    return dict.fromkeys(image.shared_bmcs, SHARED_BMC)


@dataclass(frozen=True)
class Image:
    __pydantic_config__ = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    policy: PlainPolicy
    overview: Overview
    overrides: Mapping[str, str] = field(default_factory=dict)
    is_active: bool = True
    dry_run_remedy: str = ""  # This says how the dry run is ended, if the daemon makes one.

    # The database has these too.
    global_state: GlobalState = field(default_factory=GlobalState)
    machines: Sequence[Machine] = ()
    events: Sequence[tuple[int, Event]] = ()  # These are the latest, each with its id.
    # These are the ads that the planner needs, and that the collector lacks.
    cached_ads: Mapping[str, bytes] = field(default_factory=dict)
    ads_left_out: Sequence[str] = ()  # The image has no room for those of these machines.

    # Each of these is the attribute of PoolState with the same name.
    waits: Mapping[str, Limit] = field(default_factory=dict)
    may_mark: bool = True
    released_at: float = 0.0
    watts_read: Mapping[str, tuple[float, float, bool]] = field(default_factory=dict)
    shared_bmcs: Annotated[Mapping[str, str], Private(_without_addresses)] = field(
        default_factory=dict
    )

    # These come from the daemon's plans.
    last_plan: LastPlan = LastPlan()
    assessments: Mapping[str, Assessment] = field(default_factory=dict)
    # The planner's memory names the programs that each user has run.
    memory: Annotated[PlannerMemory | None, Private(lambda _: None)] = None

    @property
    def events_since(self) -> float:
        """Returns the time before which events are left out."""
        if not self.events:
            return 0.0
        first_id, first = self.events[0]
        return first.at if first_id > 1 else 0.0


OF_THE_POOL_STATE = ("waits", "may_mark", "released_at", "watts_read", "shared_bmcs")


@cache
def _adapters() -> tuple[TypeAdapter[Image], TypeAdapter[Machine]]:
    """Makes the converters at their first use, since that is slow and some commands need none."""
    return TypeAdapter(Image), TypeAdapter(Machine)


def take(engine: Engine, most_ad_bytes: int | None = None) -> Image:
    """Takes an image, on the engine's thread. It shares nothing that the engine will change."""
    pool = engine.pool_state
    store = engine.store
    pool.now = engine.clock.now()
    cached_ads, left_out = _cached_ads(engine, most_ad_bytes)
    attributes: dict[str, Any] = {name: copy(getattr(pool, name)) for name in OF_THE_POOL_STATE}
    return Image(
        policy=PlainPolicy.of(pool),
        overview=overview(engine),
        overrides=store.override_values(),
        global_state=pool.global_state,
        machines=list(pool.machines.values()),
        events=store.events(None, 0.0, max(0, store.last_event_id() - MOST_EVENTS), MOST_EVENTS),
        cached_ads=cached_ads,
        ads_left_out=left_out,
        last_plan=LastPlan.of(pool.plan),
        assessments=_assessments(pool) if pool.plan else {},
        **attributes,
    )


def _assessments(pool: PoolState) -> dict[str, Assessment]:
    """Assesses every machine but those that are simply busy or asleep, whose records tell all."""
    facts = PoolFacts(pool)
    found = {}
    idle = [machine for machine in pool.in_state(State.UP) if not machine.jobs_running]
    for machine in [*idle, *pool.pending()]:
        want, why, terms = intent_of(facts, machine)
        is_empty = emptiness.is_proven_empty(pool, machine)
        found[machine.name] = Assessment(
            want, why, terms.until, terms.detail, condition(pool, machine), is_empty
        )
    return found


def _cached_ads(engine: Engine, most_bytes: int | None) -> tuple[dict[str, bytes], list[str]]:
    """Returns as many cached ads as fit, and the machines that are then left with no ad at all."""
    pool = engine.pool_state
    size = 0
    found: dict[str, bytes] = {}
    left_out = []
    wanting = [machine for machine in pool.machines.values() if _may_need_ads(pool, machine)]
    for machine in _unlike_ones_first(pool, wanting):
        if most_bytes is None or size < most_bytes:
            own = engine.store.cached_ads([machine.name, LAST_GOOD + machine.name])
            found |= own
            size += sum(map(len, own.values()))
        elif not _has_an_ad(pool, machine):
            left_out.append(machine.name)
    return found, left_out


def _may_need_ads(pool: PoolState, machine: Machine) -> bool:
    if machine.state is State.UP:
        return bool(machine.awaiting_job) or is_unready(pool, machine)
    has_just_slept = pool.now - machine.slept_at < _JUST_SLEPT
    return not _has_an_ad(pool, machine) or has_just_slept or bool(machine.refusals)


def _has_an_ad(pool: PoolState, machine: Machine) -> bool:
    seen = pool.statuses.get(machine.name)
    return bool(seen and seen.version)


def _unlike_ones_first(pool: PoolState, machines: Iterable[Machine]) -> list[Machine]:
    """Sorts one machine of each kind first, which is enough to show that a job fits that kind."""
    seen: defaultdict[object, int] = defaultdict(int)
    turns = []
    for machine in machines:
        kind = pool.rules(machine).group, machine.hardware, machine.state, bool(machine.holds)
        seen[kind] += 1
        turns.append((seen[kind], machine))
    return [machine for _, machine in sorted(turns, key=lambda pair: pair[0])]


def engine_of(image: Image, policy_for: PolicyFor) -> Engine:
    """Returns an engine that has the image's state, and stores nothing. Close its store."""
    store = UnsavedStore(None)
    store.copy_events(image.events)
    store.save_cached_ads({key: CachedAds("", ads) for key, ads in image.cached_ads.items()})
    for key, value in image.overrides.items():
        store.set_override(key, Override(value, "", 0.0))
    pool = PoolState(policy_for({}), image.global_state, image.machines)
    for name in OF_THE_POOL_STATE:
        setattr(pool, name, getattr(image, name))
    return Engine(store, policy_for, SystemClock(), pool)


def to_lines(image: Image) -> list[str]:
    """Returns JSON with a line for each machine, so that the event loop gets turns in between."""
    of_image, of_machine = _adapters()
    rest = of_image.dump_json(replace(image, machines=()), exclude_defaults=True)
    machines = (of_machine.dump_json(each, exclude_defaults=True) for each in image.machines)
    return [line.decode() for line in (rest, *machines)]


def from_lines(lines: Sequence[str]) -> Image:
    """Reads what `to_lines` returns, and raises ValueError if the lines are no image."""
    of_image, of_machine = _adapters()
    machines = [of_machine.validate_json(line) for line in lines[1:]]
    return replace(of_image.validate_json(lines[0]), machines=machines)
