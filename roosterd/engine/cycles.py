"""The negotiation cycle and the rooster cycle. Neither ever waits for the other."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from roosterd.condor.protocol import Pool
from roosterd.core.actions import Action
from roosterd.core.lifecycle import reconcile
from roosterd.core.model import Event
from roosterd.engine.engine import Engine
from roosterd.engine.executor import ActionExecutor, PowerControl
from roosterd.engine.thread import EngineThread
from roosterd.errors import PoolError, StoreError
from roosterd.settings.config import Config
from roosterd.telemetry.logs import Conditions, log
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
        power: PowerControl,
        config: Config,
        publish: Callable[[Sequence[Event]], None],
    ) -> None:
        self.health = Health({"negotiation": Cycle(), "rooster": Cycle()})
        self.conditions = Conditions()
        self.engine_thread = EngineThread(engine, self._committed)
        self._pool, self._publish = pool, publish
        self._acting = not engine.pool_state.policy.dry_run
        self._plan_now, self._turn_now = asyncio.Event(), asyncio.Event()
        self._looked = asyncio.Event()
        self._executor = ActionExecutor(
            self.engine_thread,
            pool,
            power,
            config,
            self.health,
            self.conditions,
            self._turn_now.set,
        )
        self._came_round = dict.fromkeys(self.health.cycles, time.monotonic())

    @property
    def config(self) -> Config:
        return self._executor.config

    @config.setter
    def config(self, config: Config) -> None:
        self._executor.config = config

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
                loops.create_task(self._poll_machines_for_ever())
                loops.create_task(self._turn_for_ever())
        finally:
            self._acting = False
            await self._executor.aclose()
            await self.engine_thread.aclose()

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

    def _committed(self, actions: Sequence[Action], events: Sequence[Event]) -> None:
        if self._acting:
            self._executor.begin(actions)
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
        engine_thread, pool = self.engine_thread, self._pool
        pool_view = await pool.query_pool(await engine_thread.run(Engine.pending_classes))
        self.health.errors["schedd"] += len(pool_view.silent)
        self.conditions.report("schedd_unreachable", pool_view.silent)
        skipped = (line.partition(": ") for line in sorted(pool_view.skipped)[:_MOST_SKIPPED])
        self.conditions.report("ad_skipped", {what: why for what, _, why in skipped})
        await engine_thread.run(lambda engine: engine.observe(pool_view.view))
        plan = await pool.plan(*await engine_thread.run(Engine.planner_input))
        self._plan_now.clear()
        await engine_thread.run(lambda engine: engine.reconcile(plan))
        self.hurry()
        if versions := await engine_thread.run(Engine.stale_cached_ads):
            cached_ads = await pool.cached_ads(versions)
            await engine_thread.run(lambda engine: engine.save_cached_ads(cached_ads))
        if self.health.cycles["negotiation"].passes % _PRUNE_EVERY == 0:
            await engine_thread.run(Engine.prune)

    async def _poll_machines_for_ever(self) -> None:
        while True:
            await asyncio.sleep(self.config.settings.rooster.tick)
            await self._attempt("glance", self._poll_machines)

    async def _poll_machines(self) -> None:
        watched = await self.engine_thread.run(
            lambda engine: reconcile.machines_to_poll(engine.pool_state)
        )
        if view := await self._pool.poll_machines(watched):
            await self.engine_thread.run(lambda engine: engine.observe(view))
            self.hurry()

    async def _turn_for_ever(self) -> None:
        while True:
            self._turn_now.clear()
            seconds = await self._pass("rooster", self._turn)
            await asyncio.sleep(max(_LEAST_REST, min(1.0, 2 * seconds)))
            await _wait(self._turn_now, self.config.settings.rooster.tick - _LEAST_REST)

    async def _turn(self) -> None:
        await self.engine_thread.run(Engine.reconcile)
        if await self.engine_thread.run(Engine.take_plan_wanted):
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
            if not self.conditions.has(f"{name}_failed", "roosterd"):
                log.exception("unexpected_error", cycle=name)
            trouble = {"roosterd": repr(error)}
        self.conditions.report(f"{name}_failed", trouble)
        self.health.store_failed = any(t["subject"] == "store" for t in self.conditions.current())
        return not trouble


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(max(0.0, seconds)):
            await event.wait()
