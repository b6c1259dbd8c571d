"""One negotiation cycle on a copy of the daemon's records. It changes nothing."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

from roosterd.core import holds, waking
from roosterd.core.ledger import Ledger
from roosterd.core.plan import Plan, Situation
from roosterd.daemon.clock import SystemClock
from roosterd.daemon.engine import Engine
from roosterd.pool.client import CondorPool
from roosterd.pool.protocol import Survey
from roosterd.settings import load
from roosterd.settings.config import Config
from roosterd.store.database import Store
from roosterd.store.schema import StoreError


class _Draft(Store):
    def commit(self, ledger: Ledger, meta: Mapping[str, str]) -> None:
        """Nobody would read it back, and for a large pool it takes a second."""


@dataclass
class Rehearsal:
    config: Config
    engine: Engine
    pool: CondorPool
    notes: list[str]  # what could not be taken into account

    async def survey(self) -> Survey:
        survey = await self.pool.survey(self.engine.pending_classes())
        self.engine.observe(survey.census)
        with self.engine.deciding() as ledger:
            holds.follow_configuration(ledger)
            holds.adopt(ledger)
            waking.end_rests(ledger)
        self.notes += [f"schedd {name} is unknown: {why}" for name, why in survey.silent.items()]
        self.notes += [f"skipped {what}" for what in survey.skipped[:20]]
        return survey

    async def plan(self) -> tuple[Situation, Plan]:
        """On the last survey. The ledger is left as it was, so that it can be explained."""
        situation, remembered = self.engine.situation()
        return situation, await self.pool.plan(situation, remembered)


@asynccontextmanager
async def rehearsal(path: Path | None, *, secrets: bool = False) -> AsyncIterator[Rehearsal]:
    notes = []
    try:
        store = _Draft(load.state_dir(path), copy=True)
    except StoreError as error:
        notes.append(f"wakes under way and remembered machines are not counted: {error}")
        store = _Draft(None)
    with closing(store):
        config = load.load(path, store.override_values(), secrets=secrets)
        engine = Engine(store, config.policy, SystemClock())
        pool = CondorPool(engine.ledger.policy.planning, config.settings.pool.timeout)
        async with aclosing(pool):
            yield Rehearsal(config, engine, pool, notes)
