"""Runs the daemon's own engine, cycles and executor against a simulated pool."""

import asyncio

from roosterd.core.enums.machines import State
from roosterd.core.lifecycle.service import windows
from roosterd.core.lifecycle.stored_state import needs_polling
from roosterd.core.model.event import Event
from roosterd.engine.cycles import Cycles
from roosterd.engine.engine import Engine, PolicyFor
from roosterd.engine.thread import InlineEngine
from roosterd.simulation.clock import VirtualLoop
from roosterd.simulation.pool.pool_adapter import SimulatedPool
from roosterd.store.database import Store
from roosterd.telemetry.readings import CycleName

_MAX_SKIP = 300.0  # After a much longer gap, the core would stop counting the time asleep.


class SimulatedCycles(Cycles):
    """These cycles skip the passes that could change nothing, and stop at a bug."""

    engine_thread_class = InlineEngine

    def __init__(self, engine: Engine, pool: SimulatedPool, events: list[Event]) -> None:
        super().__init__(engine, pool, pool.request, events.extend)
        self.error: Exception | None = None
        self._state, self._world = engine.pool_state, pool

    def on_unexpected_error(self, error: Exception, cycle: str | None = None) -> None:
        self.error = self.error or error
        asyncio.get_running_loop().stop()

    def has_work(self, cycle: CycleName) -> bool:
        return (cycle is CycleName.NEGOTIATION and self._plan_could_differ()) or self._has_tasks()

    def _has_tasks(self) -> bool:
        state, now = self._state, self._world.clock.now()
        collector = self._world.collector
        has_news = collector.changes != self._world.polled_changes and collector.news()
        if has_news or state.plan is None or not state.may_mark:
            return True
        return any(
            m.wake
            or m.shutting_down
            or m.restore_at
            or needs_polling(m)
            or 0 < m.retry_at <= now
            or 0 < m.hidden_until <= now
            for m in state.pending()
        )

    def _plan_could_differ(self) -> bool:
        state, world = self._state, self._world
        changes, queried_at = world.last_query
        return bool(
            world.idle
            or world.collector.changes != changes
            or world.clock.elapsed - queried_at >= _MAX_SKIP
            or state.global_state.reports_due
            or any(
                state.rules(m).sleep_after for m in state.in_state(State.UP) if not m.jobs_running
            )
            or any(rules.check_after or rules.max_watts for rules in state.policy.rules.values())
            or state.policy.max_watts
            or windows.not_over(state)
        )


class SimulatedDaemon:
    cycles_class = SimulatedCycles

    def __init__(self, pool: SimulatedPool, policy_for: PolicyFor, store: Store) -> None:
        self.pool, self.clock = pool, pool.clock
        self.events: list[Event] = []
        self.loop = VirtualLoop(self.clock)
        self.start(Engine(store, policy_for, self.clock))

    def start(self, engine: Engine) -> None:
        self.engine, self.cycles = engine, self.cycles_class(engine, self.pool, self.events)
        self._running = self.loop.create_task(self.cycles.run())

    def run(self, seconds: float) -> None:
        self.loop.run_for(seconds)
        if self.cycles.error:
            raise self.cycles.error

    def stop(self) -> None:
        """Ends the cycles, and with them every action that is under way."""
        self._running.cancel()
        self.loop.run_for(0)

    def close(self) -> None:
        self.stop()
        self.loop.close()
        self.engine.store.close()
