"""The negotiation cycle and the rooster cycle. Neither ever waits for the other.

The negotiation cycle reads the whole pool, and plans which sleepers the idle jobs need. The rooster
cycle runs after each plan, and at every tick between plans. It starts and repeats wakes, and
settles whatever is due. Both go through the same four steps:

1. Observe. The pool is asked, and `Engine.observe` takes the answer into the pool state.
2. Decide. The core, which does no I/O, changes the pool state and asks for actions.
3. Commit. The engine stores the changes in one transaction, or else undoes them.
4. Act. Only then do the actions reach `ActionExecutor`, whose results are observed in their turn.

So a decision is on disk before its packet leaves, and a daemon that crashes can take it up again.

The rooster cycle observes in a task apart, the poll, so that a slow collector delays no repeat.
The poll also looks for new jobs, and calls for a plan if there are any (`new_demand`).
The daemon runs all this on asyncio's own event loop, and the simulator on one with a virtual clock.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from roosterd.condor.pool_interface import Pool, PoolView
from roosterd.core.actions import Action
from roosterd.core.lifecycle.daily_totals import note_pool_unseen
from roosterd.core.lifecycle.reconcile import machines_to_poll
from roosterd.core.model.event import Event
from roosterd.core.policy import Policy
from roosterd.engine import learned
from roosterd.engine.engine import Engine
from roosterd.engine.executor import ActionExecutor, SwitchPower
from roosterd.engine.new_demand import DemandWatch
from roosterd.engine.thread import EngineThread
from roosterd.errors import PoolError, StoreError, WorkerBug
from roosterd.telemetry.logs import Conditions, log
from roosterd.telemetry.readings import Cycle, CycleName, Health, Peer

_MAX_SKIPPED_ADS = 20  # So many unusable ads are reported at most.
_PRUNE_EVERY = 100  # The history is pruned once in so many negotiation cycles.
_MIN_REST = 0.05  # Between two passes, the rooster cycle rests at least so many seconds.
_MAX_REST = 1.0
_FIRST_QUERY_WAIT = 10.0
_DRY_RUN_INTERVAL = 3.0  # A dry run must see the jobs before the other rooster has served them.
_POLL = "glance"  # The log and `status` report a failed poll as glance_failed.


class Cycles:
    """Runs both cycles and the poll as tasks, and keeps the account of their health."""

    engine_thread_class = EngineThread

    def __init__(
        self,
        engine: Engine,
        pool: Pool,
        switch_power: SwitchPower,
        publish: Callable[[Sequence[Event]], None],
    ) -> None:
        self.health = Health({name: Cycle() for name in CycleName})
        self.conditions = Conditions()
        self.engine_thread = self.engine_thread_class(engine, self._on_commit)
        self._engine = engine
        self._pool = pool
        self._publish = publish
        self._acting = not self.policy.dry_run
        self.may_act: Callable[[], bool] = lambda: True  # A standby only watches the pool.
        self._executor = ActionExecutor(
            engine,
            self.engine_thread,
            pool,
            switch_power,
            self.health,
            self.conditions,
            on_change=self.request_rooster_pass,
            on_bug=self.on_unexpected_error,
        )
        self._due = {name: asyncio.Event() for name in CycleName}
        self._poll_due = asyncio.Event()
        self._demand_watch = DemandWatch()
        self._queried = asyncio.Event()  # The first negotiation pass has ended, well or not.
        self._timers: dict[CycleName, asyncio.TimerHandle] = {}
        learned.load(engine.store, pool.planner_memory)
        self._saved_at = engine.clock.steady()
        self._last_pass = dict.fromkeys(CycleName, engine.clock.steady())

    @property
    def policy(self) -> Policy:
        return self._engine.pool_state.policy

    async def run(self) -> None:
        """Runs until it is cancelled."""
        try:
            self._set_timer(CycleName.ROOSTER)
            async with asyncio.TaskGroup() as loops:
                loops.create_task(self._negotiate_for_ever())
                loops.create_task(self._poll_for_ever())
                loops.create_task(self._reconcile_for_ever())
        finally:
            self._acting = False
            for timer in self._timers.values():
                timer.cancel()
            await self._executor.aclose()
            with suppress(StoreError):
                await self._save_learned()
            await self.engine_thread.aclose()

    async def cancel_actions(self) -> None:
        """Ends every action that is under way. The cycles go on."""
        await self._executor.aclose()

    def request_rooster_pass(self) -> None:
        """Has the rooster cycle make its next pass now."""
        self._due[CycleName.ROOSTER].set()

    def restart_timers(self) -> None:
        """Puts a new tick or interval in force, without waiting for the old one to run out."""
        for cycle in CycleName:
            self._set_timer(cycle)
        self.request_rooster_pass()

    async def wait_for_first_query(self) -> None:
        """Waits, for a limited time, until the first negotiation pass has ended.

        A command given right after the start should not find the pool's machines unknown.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_QUERY_WAIT):
                await self._queried.wait()

    def check_health(self) -> Health:
        """Brings `health` up to date, and returns it. A cycle that is long overdue is stalled."""
        now = self._engine.clock.steady()
        self.health.standby = not self.may_act()
        for name, cycle in self.health.cycles.items():
            cycle.stalled = now - self._last_pass[name] > self._stalled_after(name)
        return self.health

    def _stalled_after(self, cycle: CycleName) -> float:
        """Returns the seconds without a finished pass that no slow peer could account for."""
        allowed = self._period(cycle)
        if cycle is CycleName.NEGOTIATION:
            # A pass makes several calls to a worker, each of which may run to its deadline.
            allowed += 15 * self.policy.query_timeout + 6 * self.policy.planning.budget + 30
        return 2 * allowed + 20

    def has_work(self, cycle: CycleName) -> bool:
        """Says whether a pass whose timer has run out should be made.

        The daemon cannot know without asking the pool. The simulator can, and skips passes.
        """
        return True

    def on_unexpected_error(self, error: Exception, cycle: str | None = None) -> None:
        """Counts and logs a bug, after which the daemon goes on.

        `cycle` is None for a bug in an action. A cycle's bug is logged once while it lasts.
        """
        self.health.errors[Peer.ROOSTERD] += 1
        if cycle is None:
            log.exception("act_failed")
        elif not self.conditions.has(f"{cycle}_failed", "roosterd"):
            log.exception("unexpected_error", cycle=cycle)

    async def _negotiate_for_ever(self) -> None:
        due = self._due[CycleName.NEGOTIATION]
        while True:
            due.clear()
            self._set_timer(CycleName.NEGOTIATION)
            seconds = await self._timed_pass(CycleName.NEGOTIATION, self._negotiate)
            self._queried.set()
            # The cycle always rests as long as it worked, to spare the collector and the schedds.
            policy = self.policy
            await asyncio.sleep(min(policy.negotiation_interval, max(seconds, policy.tick / 4)))
            await due.wait()

    async def _negotiate(self) -> None:
        """Makes one pass of the negotiation cycle."""
        run = self.engine_thread.run
        self._demand_watch.note_plan_begun(self._engine.clock.steady())
        try:
            pool_view = await self._pool.query_pool(await run(Engine.pending_classes))
        except PoolError:
            await run(lambda engine: note_pool_unseen(engine.pool_state))
            raise
        self._report_unread(pool_view)
        await run(lambda engine: engine.observe(pool_view.view))
        planner_input, remembered = await run(Engine.planner_input)
        plan = await self._pool.plan(planner_input, remembered)
        # This plan answers whatever has asked for one since the pass began.
        self._due[CycleName.NEGOTIATION].clear()
        if self.may_act():
            await run(lambda engine: engine.reconcile(plan))
        self.request_rooster_pass()
        await self._keep_house()

    def _report_unread(self, pool_view: PoolView) -> None:
        """Reports the schedds that did not answer, and the ads and jobs that were unusable."""
        self.health.errors[Peer.SCHEDD] += len(pool_view.silent)
        self.conditions.report("schedd_unreachable", pool_view.silent)
        skipped = (line.partition(": ") for line in sorted(pool_view.skipped)[:_MAX_SKIPPED_ADS])
        self.conditions.report("ad_skipped", {what: why for what, _, why in skipped})

    async def _keep_house(self) -> None:
        """Renews the cached ads, and now and then prunes the history and saves what was learned."""
        run = self.engine_thread.run
        if earlier := await run(Engine.stale_cached_ads):
            cached_ads = await self._pool.cached_ads(earlier)
            await run(lambda engine: engine.save_cached_ads(cached_ads))
        if self.health.cycles[CycleName.NEGOTIATION].passes % _PRUNE_EVERY == 0:
            await run(Engine.prune)
        if self._engine.clock.steady() > self._saved_at + learned.SAVE_EVERY:
            await self._save_learned()

    async def _save_learned(self) -> None:
        self._saved_at = self._engine.clock.steady()
        memory = self._pool.planner_memory
        await self.engine_thread.run(lambda engine: learned.save(engine.store, memory))

    async def _poll_for_ever(self) -> None:
        while True:
            await self._poll_due.wait()
            began = self._engine.clock.steady()
            await self._attempt(_POLL, self._poll)
            seconds = self._engine.clock.steady() - began
            if seconds:  # A slow collector gets a rest.
                await asyncio.sleep(min(seconds, self.policy.tick))
            self._poll_due.clear()

    async def _poll(self) -> None:
        """Observes the few machines that something is waiting for, and looks for new jobs."""
        names = await self.engine_thread.run(lambda engine: machines_to_poll(engine.pool_state))
        if view := await self._pool.poll_machines(names):
            await self.engine_thread.run(lambda engine: engine.observe(view))
            self.request_rooster_pass()
        interval = self._period(CycleName.NEGOTIATION)
        if self.policy.tick < interval:
            self._demand_watch.note_counts(await self._pool.queue_counts())
            if self._demand_watch.wants_a_plan(self._engine.clock.steady(), interval):
                self._due[CycleName.NEGOTIATION].set()

    async def _reconcile_for_ever(self) -> None:
        due = self._due[CycleName.ROOSTER]
        while True:
            due.clear()
            seconds = await self._timed_pass(CycleName.ROOSTER, self._reconcile)
            await asyncio.sleep(max(_MIN_REST, min(_MAX_REST, 2 * seconds)))
            await due.wait()

    async def _reconcile(self) -> None:
        """Makes one pass of the rooster cycle."""
        if not self.may_act():
            return
        await self.engine_thread.run(Engine.reconcile)
        if await self.engine_thread.run(Engine.take_plan_wanted):
            self._due[CycleName.NEGOTIATION].set()

    def _period(self, cycle: CycleName) -> float:
        if cycle is CycleName.ROOSTER:
            return self.policy.tick
        if self.policy.dry_run:
            return min(self.policy.negotiation_interval, _DRY_RUN_INTERVAL)
        return self.policy.negotiation_interval

    def _set_timer(self, cycle: CycleName) -> None:
        if timer := self._timers.get(cycle):
            timer.cancel()
        loop = asyncio.get_running_loop()
        self._timers[cycle] = loop.call_later(self._period(cycle), self._on_timer, cycle)

    def _on_timer(self, cycle: CycleName) -> None:
        del self._timers[cycle]
        self._set_timer(cycle)
        if self.has_work(cycle):
            if cycle is CycleName.ROOSTER:
                self._poll_due.set()
            self._due[cycle].set()

    def _on_commit(self, actions: Sequence[Action], events: Sequence[Event]) -> None:
        """Acts on what has been committed, unless this is a dry run, a standby or a shutdown."""
        if self._acting and (actions or events) and self.may_act():
            self._executor.begin(actions)
            self._publish(events)

    async def _timed_pass(self, name: CycleName, work: Callable[[], Awaitable[None]]) -> float:
        """Makes one pass, enters it in `health`, and returns the seconds that it took."""
        clock = self._engine.clock
        cycle = self.health.cycles[name]
        began = clock.steady()
        if await self._attempt(name, work):
            cycle.succeeded_at = clock.now()
        self._last_pass[name] = clock.steady()
        cycle.seconds = self._last_pass[name] - began
        cycle.total_seconds += cycle.seconds
        cycle.passes += 1
        return cycle.seconds

    async def _attempt(self, name: str, work: Callable[[], Awaitable[None]]) -> bool:
        """Does the work, and says whether it succeeded. A failure ends this pass, and no other."""
        failure = {}
        try:
            await work()
        except StoreError as error:
            self.health.errors[Peer.STORE] += 1
            failure = {"store": f"{error}. Nothing is switched until it can be stored"}
        except Exception as error:
            if isinstance(error, PoolError) and not isinstance(error, WorkerBug):
                self.health.errors[Peer.COLLECTOR] += 1
                failure = {"pool": str(error)}
            else:
                self.on_unexpected_error(error, name)
                failure = {"roosterd": repr(error)}
        self.conditions.report(f"{name}_failed", failure)
        if failure or self.health.store_failed:
            # The store counts as failed for as long as any of the three tasks says so.
            self.health.store_failed = any(
                self.conditions.has(f"{task}_failed", "store") for task in (*CycleName, _POLL)
            )
        return not failure
