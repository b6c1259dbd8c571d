"""The negotiation cycle and the rooster cycle. Neither ever waits for the other."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from roosterd.core import rooster
from roosterd.core.acts import Act
from roosterd.core.model import Event
from roosterd.daemon.acting import Hands, Power
from roosterd.daemon.engine import Engine
from roosterd.daemon.keeper import Keeper
from roosterd.pool.errors import PoolError
from roosterd.pool.protocol import Pool
from roosterd.settings.config import Config
from roosterd.store.schema import StoreError
from roosterd.telemetry.logs import Troubles, log
from roosterd.telemetry.readings import Cycle, Health

_MOST_SKIPPED = 20
_PRUNE_EVERY = 100  # negotiation cycles
_LEAST_REST = 0.05
_FIRST_LOOK = 10.0


class Cycles:
    def __init__(
        self,
        engine: Engine,
        pool: Pool,
        power: Power,
        config: Config,
        publish: Callable[[Sequence[Event]], None],
    ) -> None:
        self.health = Health({"negotiation": Cycle(), "rooster": Cycle()})
        self.troubles = Troubles()
        self.keeper = Keeper(engine, self._committed)
        self._pool, self._publish = pool, publish
        self._acting = not engine.ledger.policy.dry_run
        self._plan_now, self._turn_now = asyncio.Event(), asyncio.Event()
        self._looked = asyncio.Event()
        self._hands = Hands(
            self.keeper, pool, power, config, self.health, self.troubles, self._turn_now.set
        )
        self._came_round = dict.fromkeys(self.health.cycles, time.monotonic())

    @property
    def config(self) -> Config:
        return self._hands.config

    @config.setter
    def config(self, config: Config) -> None:
        self._hands.config = config

    async def first_look(self) -> None:
        """A command given right after the start should not find the pool's machines unknown."""
        await _wait(self._looked, _FIRST_LOOK)

    def hurry(self) -> None:
        self._turn_now.set()

    async def run(self) -> None:
        """Until it is cancelled."""
        try:
            async with asyncio.TaskGroup() as loops:
                loops.create_task(self._negotiate_for_ever())
                loops.create_task(self._glance_for_ever())
                loops.create_task(self._turn_for_ever())
        finally:
            self._acting = False
            await self._hands.aclose()
            await self.keeper.aclose()

    def check_health(self) -> Health:
        s = self.config.settings
        every_deadline = 15 * s.pool.timeout + 6 * s.negotiation.budget + 30
        allowed = {
            "negotiation": s.negotiation.interval + every_deadline,
            "rooster": s.rooster.tick,
        }
        for name, cycle in self.health.cycles.items():
            cycle.stalled = time.monotonic() - self._came_round[name] > 2 * allowed[name] + 20
        return self.health

    def _committed(self, acts: Sequence[Act], events: Sequence[Event]) -> None:
        if self._acting:
            self._hands.begin(acts)
            self._publish(events)

    async def _negotiate_for_ever(self) -> None:
        while True:
            self._plan_now.clear()
            seconds = await self._pass("negotiation", self._negotiate)
            self._looked.set()
            interval = self.config.settings.negotiation.interval
            # Asked to hurry, it still rests as long as it worked, to spare collector and schedds.
            rest = min(interval, max(seconds, self.config.settings.rooster.tick / 4))
            await asyncio.sleep(rest)
            await _wait(self._plan_now, interval - seconds - rest)

    async def _negotiate(self) -> None:
        keeper, pool = self.keeper, self._pool
        survey = await pool.survey(await keeper.run(Engine.pending_classes))
        self.health.errors["schedd"] += len(survey.silent)
        self.troubles.report("schedd_unreachable", survey.silent)
        skipped = (line.partition(": ") for line in sorted(survey.skipped)[:_MOST_SKIPPED])
        self.troubles.report("ad_skipped", {what: why for what, _, why in skipped})
        await keeper.run(lambda engine: engine.observe(survey.census))
        plan = await pool.plan(*await keeper.run(Engine.situation))
        self._plan_now.clear()
        await keeper.run(lambda engine: engine.turn(plan))
        self.hurry()
        if versions := await keeper.run(Engine.stale_portraits):
            portraits = await pool.portraits(versions)
            await keeper.run(lambda engine: engine.keep_portraits(portraits))
        if self.health.cycles["negotiation"].passes % _PRUNE_EVERY == 0:
            history = self.config.settings.history
            await keeper.run(lambda e: e.prune(history.max_events, history.max_age))

    async def _glance_for_ever(self) -> None:
        while True:
            await asyncio.sleep(self.config.settings.rooster.tick)
            await self._attempt("glance", self._glance)

    async def _glance(self) -> None:
        watched = await self.keeper.run(lambda engine: rooster.watched(engine.ledger))
        if census := await self._pool.glance(watched):
            await self.keeper.run(lambda engine: engine.observe(census))
            self.hurry()

    async def _turn_for_ever(self) -> None:
        while True:
            self._turn_now.clear()
            seconds = await self._pass("rooster", self._turn)
            await asyncio.sleep(max(_LEAST_REST, min(1.0, 2 * seconds)))
            await _wait(self._turn_now, self.config.settings.rooster.tick - _LEAST_REST)

    async def _turn(self) -> None:
        await self.keeper.run(Engine.turn)
        if await self.keeper.run(Engine.take_wish_for_plan):
            self._plan_now.set()

    async def _pass(self, name: str, work: Callable[[], Awaitable[None]]) -> float:
        cycle, began = self.health.cycles[name], time.monotonic()
        if await self._attempt(name, work):
            cycle.succeeded_at = time.time()
        self._came_round[name] = time.monotonic()
        cycle.seconds = self._came_round[name] - began
        cycle.total_seconds += cycle.seconds
        cycle.passes += 1
        return cycle.seconds

    async def _attempt(self, name: str, work: Callable[[], Awaitable[None]]) -> bool:
        trouble = {}
        try:
            await work()
        except PoolError as error:
            self.health.errors["collector"] += 1
            trouble = {"pool": str(error)}
        except StoreError as error:
            self.health.errors["store"] += 1
            trouble = {"store": f"{error}. Nothing is switched until it can be stored"}
        except Exception as error:
            if not self.troubles.has(f"{name}_failed", "roosterd"):
                log.exception("unexpected_error", cycle=name)
            trouble = {"roosterd": repr(error)}
        self.troubles.report(f"{name}_failed", trouble)
        self.health.store_failed = any(t["subject"] == "store" for t in self.troubles.current())
        return not trouble


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(max(0.0, seconds)):
            await event.wait()
