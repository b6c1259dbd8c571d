"""One negotiation cycle on a copy of the daemon's state. It changes nothing.

The copy comes from the running daemon if the caller has fetched one, and else from the database.
"""

from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import dataclass, replace
from pathlib import Path

from roosterd.condor.client import CondorPool
from roosterd.condor.pool_interface import PoolView
from roosterd.core.classads.ad import Ad
from roosterd.core.collector_view import CollectorView
from roosterd.core.enums import Limit
from roosterd.core.lifecycle import failed_wakes, holds
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import GlobalState, Machine
from roosterd.core.planner.plan import JobVerdict, Plan, PlannerInput
from roosterd.core.planner.planner import PlannerMemory
from roosterd.core.policy import Policy
from roosterd.engine import learned
from roosterd.engine.clock import SystemClock
from roosterd.engine.engine import Engine, PolicyFor
from roosterd.errors import StoreError
from roosterd.settings import load
from roosterd.settings.config import Config
from roosterd.store.database import UnsavedStore

_MAX_SKIPPED = 20


@dataclass(frozen=True)
class LastPlan:
    """`why` uses this part of the daemon's last plan where it cannot plan for the whole queue."""

    at: float = 0.0
    idle_jobs: int = 0
    negotiator_period: float = 0.0
    verdicts: Sequence[JobVerdict] = ()

    @classmethod
    def of(cls, plan: Plan | None) -> "LastPlan":
        if not plan:
            return cls()
        return cls(plan.at, plan.idle_jobs().total(), plan.negotiator_period, plan.verdicts)


@dataclass(frozen=True)
class DaemonState:
    """The running daemon's next plan depends on this, on its cached ads, and on the pool."""

    machines: list[Machine]
    global_state: GlobalState
    waits: dict[str, Limit]
    may_mark: bool
    shared_bmcs: dict[str, str]
    dry_run: bool
    overrides: dict[str, str]
    memory: PlannerMemory
    last_plan: LastPlan = LastPlan()


class DaemonStore(UnsavedStore):
    """This store holds the running daemon's state. It has no events and no counters."""

    def __init__(
        self, state: DaemonState, fetch_ads: Callable[[list[str]], dict[str, bytes]]
    ) -> None:
        super().__init__(None)
        self.state, self._fetch_ads = state, fetch_ads

    def load(self, policy: Policy) -> PoolState:
        state = self.state
        pool = PoolState(policy, state.global_state, state.machines)
        pool.waits, pool.may_mark = state.waits, state.may_mark
        pool.shared_bmcs = state.shared_bmcs
        return pool

    def override_values(self) -> dict[str, str]:
        return self.state.overrides

    def cached_ads(self, machines: Collection[str]) -> dict[str, bytes]:
        return self._fetch_ads(list(machines))


@dataclass
class ReadOnlySession:
    config: Config
    engine: Engine
    pool: CondorPool
    notes: list[str]  # Each note names something that could not be taken into account.
    last_plan: LastPlan = LastPlan()

    async def query_pool(self, only: Sequence[tuple[str, Ad]] | None = None) -> PoolView:
        """With `only`, the queues are not read, and these jobs stand for them."""
        if only is None:
            pool_view = await self.pool.query_pool(self.engine.pending_classes())
        else:
            pool_view = await self.pool.query_for_jobs(only)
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


def policy_for(config: Config, dry_run: bool) -> PolicyFor:
    return lambda names: replace(config.policy(names), dry_run=dry_run)


@asynccontextmanager
async def read_only_session(
    path: Path | None, *, secrets: bool = False, daemon: DaemonStore | None = None
) -> AsyncIterator[ReadOnlySession]:
    notes = []
    try:
        store = daemon or UnsavedStore(load.state_dir(path), copy=True)
    except StoreError as error:
        notes.append(f"wakes under way and remembered machines are not counted: {error}")
        store = UnsavedStore(None)
    with closing(store):
        config = load.load(path, store.override_values(), secrets=secrets)
        dry_run = daemon is not None and daemon.state.dry_run
        engine = Engine(store, policy_for(config, dry_run), SystemClock())
        pool = CondorPool(engine.pool_state.policy.planning, config.settings.policy.query_timeout)
        if daemon:
            pool.planner_memory = daemon.state.memory
        else:
            learned.load(store, pool.planner_memory)
        last_plan = daemon.state.last_plan if daemon else LastPlan()
        async with aclosing(pool):
            yield ReadOnlySession(config, engine, pool, notes, last_plan)
