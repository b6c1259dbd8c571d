"""Opens roosterd's state for a command that only reads, on whatever host it is given.

The state comes from the first of these that has it:

1. the daemon on this host, unless it is a standby;
2. the database on this host, unless a roosterd on another host has taken its place;
3. the ad that a roosterd keeps in the collector.

A session works on a copy, and changes nothing.
"""

import os
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from roosterd.condor.call_records import DaemonAd
from roosterd.condor.client import CondorPool
from roosterd.condor.pool_interface import PoolView
from roosterd.condor.worker.calls import Worker
from roosterd.control import reports
from roosterd.control.chosen_machines import chosen, chosen_by_rules, states_of
from roosterd.control.client import ControlClient, NoDaemon
from roosterd.control.replies import EventsReply, MachineReport, StatusReply
from roosterd.core.classads.ad import Ad
from roosterd.core.collector_view import CollectorView
from roosterd.core.enums.machines import Why
from roosterd.core.lifecycle.service import holds
from roosterd.core.lifecycle.wake import failed_wakes
from roosterd.core.planner.plan import Plan, PlannerInput
from roosterd.engine import learned
from roosterd.engine.clock import SystemClock
from roosterd.engine.engine import Engine
from roosterd.errors import PoolError, RequestError, StoreError
from roosterd.settings import load
from roosterd.settings.config import Config
from roosterd.state import collector_ad
from roosterd.state.image import Image, LastPlan, engine_of, from_lines
from roosterd.store.database import FILE_NAME, UnsavedStore

_MAX_SKIPPED = 20


@dataclass
class Source:
    """Where the state was found. With no image, it is in the database, or nowhere."""

    image: Image | None = None
    daemon: ControlClient | None = None  # The image is from this host's daemon.
    ad: DaemonAd | None = None  # The image is from this ad.
    running: bool | None = None  # This is None if no roosterd is known, here or elsewhere.
    why_no_ad: str = ""
    notes: list[str] = field(default_factory=list)


@dataclass
class Session:
    config: Config
    engine: Engine
    pool: CondorPool
    source: Source
    notes: list[str]  # Each note names something that could not be taken into account.

    def __post_init__(self) -> None:
        self._recorded = dict(self.engine.pool_state.machines)

    @property
    def last_plan(self) -> LastPlan:
        return self.source.image.last_plan if self.source.image else LastPlan()

    @property
    def may_order(self) -> bool:
        """Says whether the caller is an administrator of a host where roosterd belongs."""
        state_dir = self.config.settings.state_dir
        if self.source.ad and (self.config.role.is_access_point or not has_database(self.config)):
            return False
        return os.geteuid() == 0 or os.access(state_dir, os.W_OK)

    async def query_pool(self, only: Sequence[tuple[str, Ad]] | None = None) -> PoolView:
        """With `only`, the queues are not read, and these jobs stand for them."""
        if only is None:
            pool_view = await self.pool.query_pool(self.engine.pending_classes())
        else:
            pool_view = await self.pool.call(Worker.query_for_jobs, only)
        self.observe(pool_view.view)
        self.notes += [f"schedd {name} is unknown: {why}" for name, why in pool_view.silent.items()]
        self.notes += [f"skipped {what}" for what in pool_view.skipped[:_MAX_SKIPPED]]
        return pool_view

    def observe(self, view: CollectorView) -> None:
        """If this is the first sight of a machine's state, its ad knows when that began."""
        before = dict(self.engine.pool_state.machines)
        self.engine.observe(view)
        with self.engine.deciding() as pool_state:
            holds.follow_windows(pool_state)
            holds.adopt(pool_state)
            failed_wakes.expire_backoffs(pool_state)
            for name, seen in pool_state.statuses.items():
                machine, old = pool_state.machines[name], before.get(name)
                if not (old and old.since and old.state is machine.state):
                    since = (seen.startd if seen.live else seen.heard) or machine.since
                    pool_state.update(machine, since=since)

    async def plan(self) -> tuple[PlannerInput, Plan]:
        """Plans on the last query. The plan is not applied, so the state can still be explained."""
        planner_input, cached_ads = self.engine.planner_input()
        return planner_input, await self.pool.plan(planner_input, cached_ads)

    def chosen(self, patterns: Sequence[str]) -> list[str]:
        """Another host has the daemon's groups, and not its inventory."""
        pool = self.engine.pool_state
        if self.source.ad:
            return chosen_by_rules(pool, patterns)
        return chosen(self.config, states_of(pool, patterns), patterns)

    def status(self, names: Collection[str] | None, most: int | None = None) -> StatusReply:
        report = reports.status(self.engine, names, most)
        report["running"] = bool(self.source.running)
        if ad := self.source.ad:
            report["remote"] = {"host": ad.host, "heard": ad.heard, "notes": self.notes}
        if image := self.source.image:
            for machine in report["machines"]:
                self._add_assessment(image, machine)
            return cast(StatusReply, {**report, **image.overview})
        return report

    def _add_assessment(self, image: Image, machine: MachineReport) -> None:
        """The daemon's word holds unless the machine has changed since."""
        if not (found := image.assessments.get(machine["name"])):
            return
        then = self._recorded[machine["name"]]
        if (then.state, then.jobs_running) == (machine["state"], machine["jobs_running"]):
            machine["intent"] = {
                "want": found.want,
                "why": found.why,
                "until": found.until or None,
                "detail": found.detail,
            }
            machine["expected_demand"] = found.why is Why.EXPECTED
            machine["condition"], machine["empty"] = found.condition, found.is_empty

    def events(self, names: list[str] | None, since: float = 0.0, after_id: int = 0) -> EventsReply:
        daemon, image = self.source.daemon, self.source.image
        if daemon and self._recorded.keys() >= set(names or ()):
            return daemon.history(names, since, after_id)
        reply = reports.events(self.engine, names, since, after_id)
        if image and not daemon:
            reply["known_since"] = image.events_since
        return reply


@asynccontextmanager
async def open_session(
    path: Path | None, *, secrets: bool = False, own_settings: bool = False, ask_daemon: bool = True
) -> AsyncIterator[Session]:
    """State from an ad comes with its sender's settings, unless `own_settings` is given."""
    source = _ask_the_daemon(path) if ask_daemon else Source()
    overrides = source.image.overrides if source.image else {}
    config = load.load(path, overrides, secrets=secrets)
    settings = config.settings.policy
    async with aclosing(CondorPool(settings.planning, settings.query_timeout)) as pool:
        if not (source.image and source.image.is_active):
            source = await _look_for_an_ad(config, pool, source)
        if source.image:
            engine = _open_image(config, source.image, own_settings or not source.ad)
            pool.planner_memory = source.image.memory or pool.planner_memory
        else:
            config, engine = _open_database(path, config, secrets, source.notes)
            learned.load(engine.store, pool.planner_memory)
        policy = engine.pool_state.policy
        pool.settings = pool.settings._replace(
            planning=policy.planning, timeout=config.settings.policy.query_timeout
        )
        with closing(engine.store):
            yield Session(config, engine, pool, source, source.notes)


def has_database(config: Config) -> bool:
    return os.path.lexists(config.settings.state_dir / FILE_NAME)


def may_be_elsewhere(config: Config) -> bool:
    """Says whether an ad could be a better source than this host's database."""
    is_readable = os.access(config.settings.state_dir / FILE_NAME, os.R_OK)
    return config.follows_negotiator or config.role.is_access_point or not is_readable


async def best_ad(config: Config, pool: CondorPool) -> DaemonAd | None:
    """Returns the ad that counts for more than what this host has. May raise PoolError."""
    ads = await pool.call(Worker.daemon_ads, patiently=True)
    if os.access(config.settings.state_dir / FILE_NAME, os.R_OK):
        is_stray = config.role.is_access_point
        ads = [ad for ad in ads if not ad.is_local and (ad.active or is_stray)]
    return max(ads, key=lambda ad: (ad.active, ad.term, ad.running, ad.heard), default=None)


def _ask_the_daemon(path: Path | None) -> Source:
    daemon = ControlClient(load.state_dir(path))
    try:
        return Source(from_lines(daemon.state()["image"]), daemon, running=True)
    except NoDaemon:
        return Source()
    except RequestError as error:
        note = f"what only the running daemon knows is left out: {error}"
        return Source(running=True, notes=[note])


async def _look_for_an_ad(config: Config, pool: CondorPool, here: Source) -> Source:
    """Returns the ad's image, or else what this host has."""
    if here.running is None and has_database(config):
        here.running = False
    if not may_be_elsewhere(config):
        return here
    try:
        ad = await best_ad(config, pool)
        if not ad or (here.image and (ad.is_local or not ad.active)):
            here.why_no_ad = "the collector has no ad of a roosterd on another host"
        elif image := collector_ad.unpack(await pool.call(Worker.daemon_image, ad.name)):
            return Source(image, ad=ad, running=ad.running)
        else:
            here.why_no_ad = collector_ad.unreadable(ad.host)
    except PoolError as error:
        here.why_no_ad = f"the pool cannot be asked: {error}"
    return here


def _open_image(config: Config, image: Image, with_own_settings: bool) -> Engine:
    if with_own_settings:
        return engine_of(image, config.policy_for(image.policy.policy.dry_run))
    policy = image.policy.whole()
    return engine_of(image, lambda _: policy)


def _open_database(
    path: Path | None, config: Config, secrets: bool, notes: list[str]
) -> tuple[Config, Engine]:
    try:
        store = UnsavedStore(config.settings.state_dir, copy=True)
    except StoreError as error:
        notes.append(f"wakes under way and remembered machines are not counted: {error}")
        store = UnsavedStore(None)
    if overrides := store.override_values():
        config = load.load(path, overrides, secrets=secrets)
    return config, Engine(store, config.policy, SystemClock())
