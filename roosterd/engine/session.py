"""One negotiation cycle on a copy of the daemon's records. It changes nothing."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

from roosterd.condor.client import CondorPool
from roosterd.condor.protocol import PoolView
from roosterd.core.lifecycle import failed_wakes, holds
from roosterd.core.lifecycle.stored_state import StoredState
from roosterd.core.planner.plan import Plan, PlannerInput
from roosterd.engine.clock import SystemClock
from roosterd.engine.engine import Engine
from roosterd.errors import StoreError
from roosterd.settings import load
from roosterd.settings.config import Config
from roosterd.store.database import Store


class _UnsavedStore(Store):
    def commit(self, state: StoredState, meta: Mapping[str, str]) -> None:
        """Nobody would read it back, and for a large pool it takes a second."""


@dataclass
class ReadOnlySession:
    config: Config
    engine: Engine
    pool: CondorPool
    notes: list[str]  # what could not be taken into account

    async def query_pool(self) -> PoolView:
        pool_view = await self.pool.query_pool(self.engine.pending_classes())
        self.engine.observe(pool_view.view)
        with self.engine.deciding() as pool_state:
            holds.follow_configuration(pool_state)
            holds.adopt(pool_state)
            failed_wakes.expire_backoffs(pool_state)
        self.notes += [f"schedd {name} is unknown: {why}" for name, why in pool_view.silent.items()]
        self.notes += [f"skipped {what}" for what in pool_view.skipped[:20]]
        return pool_view

    async def plan(self) -> tuple[PlannerInput, Plan]:
        """On the last survey. The ledger is left as it was, so that it can be explained."""
        planner_input, remembered = self.engine.planner_input()
        return planner_input, await self.pool.plan(planner_input, remembered)


@asynccontextmanager
async def read_only_session(
    path: Path | None, *, secrets: bool = False
) -> AsyncIterator[ReadOnlySession]:
    notes = []
    try:
        store = _UnsavedStore(load.state_dir(path), copy=True)
    except StoreError as error:
        notes.append(f"wakes under way and remembered machines are not counted: {error}")
        store = _UnsavedStore(None)
    with closing(store):
        config = load.load(path, store.override_values(), secrets=secrets)
        engine = Engine(store, config.policy, SystemClock())
        pool = CondorPool(engine.pool_state.policy.planning, config.settings.pool.timeout)
        async with aclosing(pool):
            yield ReadOnlySession(config, engine, pool, notes)
