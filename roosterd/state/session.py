"""Opens roosterd's state for a command that only reads, from wherever `sources` finds it.

A session works on a copy, and changes nothing.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import dataclass, replace
from pathlib import Path

from roosterd.condor.client import CondorPool
from roosterd.condor.pool_interface import PoolView
from roosterd.condor.worker.calls import Worker
from roosterd.control.chosen_machines import chosen, chosen_by_rules, states_of
from roosterd.control.replies.events import EventsReply
from roosterd.control.replies.machines import IntentReport, MachineReport
from roosterd.control.replies.pool import RemoteReport, StatusReply
from roosterd.control.reports.events import events_report
from roosterd.control.reports.pool import status_report
from roosterd.control.requests import EventsRequest
from roosterd.core.classads.ad import Ad
from roosterd.core.collector_view import CollectorView
from roosterd.core.enums.machines import Why
from roosterd.core.lifecycle.service import holds
from roosterd.core.lifecycle.wake import failed_wakes
from roosterd.core.planner.plan import Plan, PlannerInput
from roosterd.engine import learned
from roosterd.engine.clock import SystemClock
from roosterd.engine.engine import Engine
from roosterd.errors import PoolError, StoreError
from roosterd.settings import load
from roosterd.settings.config import Config
from roosterd.state.image import Assessment, Image, LastPlan, engine_of
from roosterd.state.sources import Source, ask_the_daemon, has_database, look_for_an_ad
from roosterd.store.database import UnsavedStore

_MAX_SKIPPED = 20


@dataclass
class Session:
    """A copy of roosterd's state, and the pool, for one command."""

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

    @property
    def dry_run_remedy(self) -> str:
        """Says how the daemon's dry run is ended, if it makes one."""
        return self.source.image.dry_run_remedy if self.source.image else ""

    async def query_pool(self, only: Sequence[tuple[str, Ad]] | None = None) -> PoolView:
        """Reads the pool into the state. With `only`, these jobs stand for the queues."""
        if only is None:
            # The machines are taken in while the schedds count their jobs.
            view = await self.pool.call(Worker.begin_query, self.engine.pending_classes())
            reading_jobs = asyncio.create_task(self.pool.call(Worker.finish_query))
            await asyncio.sleep(0)
            self.observe(view)
            pool_view = PoolView(view, *await reading_jobs)
        else:
            pool_view = await self.pool.call(Worker.query_for_jobs, only)
            self.observe(pool_view.view)
        self.notes += [f"schedd {name} is unknown: {why}" for name, why in pool_view.silent.items()]
        self.notes += [f"skipped {what}" for what in pool_view.skipped[:_MAX_SKIPPED]]
        return pool_view

    async def read_machines(self) -> None:
        """Reads the machines into the state, or else notes that the pool cannot be read."""
        try:
            self.engine.observe(await self.pool.call(Worker.collector_view))
        except PoolError as error:
            self.notes.append(f"the pool's ads are left out: {error}")

    async def machines_meeting(self, constraint: str) -> set[str]:
        """Returns the machines with a slot that meets it, by their cached ads if they have none."""
        self.observe(await self.pool.call(Worker.collector_view))
        remembered = self.engine.ads_of_the_absent()
        names = await self.pool.call(Worker.machines_meeting, constraint, remembered)
        return names & self.engine.pool_state.machines.keys()

    def observe(self, view: CollectorView) -> None:
        """Brings the state in line with the collector, and with the windows of this moment."""
        before = dict(self.engine.pool_state.machines)
        self.engine.observe(view)
        with self.engine.deciding() as pool_state:
            holds.follow_windows(pool_state)
            holds.adopt(pool_state)
            failed_wakes.expire_backoffs(pool_state)
            for name, seen in pool_state.statuses.items():
                machine = pool_state.machines[name]
                old = before.get(name)
                if old and old.since and old.state is machine.state:
                    continue
                # This is the first sight of the machine's state, and its ad knows when that began.
                began_at = seen.startd if seen.live else seen.heard
                pool_state.update(machine, since=began_at or machine.since)

    async def plan(self) -> tuple[PlannerInput, Plan]:
        """Plans on the last query. The plan is not applied, so the state can still be explained."""
        planner_input, cached_ads = self.engine.planner_input()
        return planner_input, await self.pool.plan(planner_input, cached_ads)

    def chosen(self, patterns: Sequence[str], with_never_seen: bool = True) -> list[str]:
        """Returns the full names of the machines that the patterns mean."""
        pool = self.engine.pool_state
        if self.source.ad:  # An ad has the daemon's groups, and not its inventory.
            return chosen_by_rules(pool, patterns)
        states = states_of(pool, patterns)
        return chosen(self.config, states, patterns, with_never_seen=with_never_seen)

    def status(self, names: Collection[str] | None, most: int | None = None) -> StatusReply:
        """Reports on these machines, with what the daemon's image adds to their records."""
        report = status_report(self.engine, names, most)
        report.running = bool(self.source.running)
        if ad := self.source.ad:
            report.remote = RemoteReport(ad.host, ad.heard, self.notes)
        image = self.source.image
        if image is None:
            return report
        for machine in report.machines:
            if assessment := image.assessments.get(machine.name):
                self._add_assessment(machine, assessment)
        return replace(report, **vars(image.overview))

    def _add_assessment(self, machine: MachineReport, assessment: Assessment) -> None:
        """Puts the daemon's word in the report, unless the machine has changed since."""
        then = self._recorded[machine.name]
        if then.state is not machine.state or then.jobs_running != machine.jobs_running:
            return
        machine.intent = IntentReport(
            assessment.want, assessment.why, assessment.until or None, assessment.detail
        )
        machine.expected_demand = assessment.why is Why.EXPECTED
        machine.condition = assessment.condition
        machine.empty = assessment.is_empty

    def events(self, names: list[str] | None, since: float = 0.0, after_id: int = 0) -> EventsReply:
        """Returns the whole history from a daemon, and else the part that the source has."""
        daemon = self.source.daemon
        if daemon and self._recorded.keys() >= set(names or ()):
            return daemon.history(EventsRequest(names, since, after_id))
        reply = events_report(self.engine, names, since, after_id)
        if self.source.image and not daemon:
            reply.known_since = self.source.image.events_since
        return reply


@asynccontextmanager
async def open_session(
    path: Path | None, *, secrets: bool = False, own_settings: bool = False, ask_daemon: bool = True
) -> AsyncIterator[Session]:
    """Opens a session. State from an ad has its sender's settings, unless `own_settings`."""
    source = ask_the_daemon(path) if ask_daemon else Source()
    overrides = source.image.overrides if source.image else {}
    config = load.load(path, overrides, secrets=secrets)
    settings = config.settings.policy
    async with aclosing(CondorPool(settings.planning, settings.query_timeout)) as pool:
        if not (source.image and source.image.is_active):
            source = await look_for_an_ad(config, pool, source)
        if source.image:
            engine = _open_image(config, source.image, own_settings or not source.ad)
            pool.planner_memory = source.image.memory or pool.planner_memory
        else:
            config, engine = _open_database(path, config, secrets, source.notes)
            learned.load(engine.store, pool.planner_memory)
        pool.settings = pool.settings._replace(
            planning=engine.pool_state.policy.planning, timeout=config.settings.policy.query_timeout
        )
        with closing(engine.store):
            yield Session(config, engine, pool, source, source.notes)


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
