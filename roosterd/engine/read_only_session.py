"""One negotiation cycle on a copy of the daemon's state. It changes nothing.

The copy comes from the running daemon if the caller has fetched one, and else from the database.
"""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import dataclass, replace
from pathlib import Path

from roosterd.condor.client import CondorPool
from roosterd.condor.pool_interface import PoolView
from roosterd.core.enums import Limit
from roosterd.core.lifecycle import failed_wakes, holds
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import GlobalState, Machine
from roosterd.core.planner.plan import Plan, PlannerInput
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
class DaemonState:
    """The running daemon's next plan depends on this, on its cached ads, and on the pool."""

    machines: list[Machine]
    global_state: GlobalState
    waits: dict[str, Limit]
    proven: dict[str, float]
    may_mark: bool
    shared_bmcs: dict[str, str]
    dry_run: bool
    overrides: dict[str, str]
    memory: PlannerMemory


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
        pool.waits, pool.proven, pool.may_mark = state.waits, state.proven, state.may_mark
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

    async def query_pool(self) -> PoolView:
        pool_view = await self.pool.query_pool(self.engine.pending_classes())
        self.engine.observe(pool_view.view)
        with self.engine.deciding() as pool_state:
            holds.follow_windows(pool_state)
            holds.adopt(pool_state)
            failed_wakes.expire_backoffs(pool_state)
        self.notes += [f"schedd {name} is unknown: {why}" for name, why in pool_view.silent.items()]
        self.notes += [f"skipped {what}" for what in pool_view.skipped[:_MAX_SKIPPED]]
        return pool_view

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
        async with aclosing(pool):
            yield ReadOnlySession(config, engine, pool, notes)
