"""Runs the daemon's own engine, cycles and executor against a simulated pool."""

import asyncio

from roosterd.core.enums.machines import State
from roosterd.core.lifecycle.service import windows
from roosterd.core.lifecycle.stored_state import needs_polling
from roosterd.core.model.event import Event
from roosterd.core.model.machine import Machine
from roosterd.engine.cycles import Cycles
from roosterd.engine.engine import Engine, PolicyFor
from roosterd.engine.thread import InlineEngine
from roosterd.simulation.clock import VirtualLoop
from roosterd.simulation.pool.pool_adapter import SimulatedPool
from roosterd.store.database import Store
from roosterd.telemetry.readings import CycleName

_MAX_SKIP = 300.0  # After a much longer gap, the core would stop counting the time asleep.


class SimulatedCycles(Cycles):
    """The daemon's cycles, which here skip timed passes while all is at rest, and stop at a bug."""

    engine_thread_class = InlineEngine

    def __init__(self, engine: Engine, pool: SimulatedPool, events: list[Event]) -> None:
        super().__init__(engine, pool, pool.request, events.extend)
        self.error: Exception | None = None
        self._state = engine.pool_state
        self._world = pool

    def on_unexpected_error(self, error: Exception, cycle: str | None = None) -> None:
        self.error = self.error or error
        asyncio.get_running_loop().stop()

    def has_work(self, cycle: CycleName) -> bool:
        if cycle is CycleName.NEGOTIATION and self._plan_could_differ():
            return True
        return self._has_tasks()

    def _has_tasks(self) -> bool:
        state = self._state
        collector = self._world.collector
        if collector.changes != self._world.polled_changes and collector.news():
            return True
        if state.plan is None or not state.may_mark:
            return True
        if self._world.idle and len(self._world.jobs) != self._world.polled_jobs:
            return True
        now = self._world.clock.now()
        return any(_has_task(machine, now) for machine in state.pending())

    def _plan_could_differ(self) -> bool:
        state = self._state
        world = self._world
        pool_has_changed = world.collector.changes != world.last_query.changes
        is_old = world.clock.elapsed - world.last_query.at >= _MAX_SKIP
        if world.idle or pool_has_changed or is_old or state.global_state.reports_due:
            return True
        if state.plan and state.plan.surplus:  # Their orders have to be renewed.
            return True
        # These may call for an action by the passing of time alone.
        idle = (machine for machine in state.in_state(State.UP) if not machine.jobs_running)
        return bool(
            any(state.rules(machine).sleep_after for machine in idle)
            or any(rules.check_after or rules.max_watts for rules in state.policy.rules.values())
            or state.policy.max_watts
            or windows.not_over(state)
            or windows.kept_on(state)
        )


def _has_task(machine: Machine, now: float) -> bool:
    if machine.wake or machine.shutting_down or machine.restore_at or needs_polling(machine):
        return True
    if machine.keep_on or machine.has_idle_drain:
        return True
    return 0 < machine.retry_at <= now or 0 < machine.hidden_until <= now


class SimulatedDaemon:
    """A roosterd that manages a simulated pool, and runs only while `run` is called."""

    cycles_class = SimulatedCycles

    def __init__(self, pool: SimulatedPool, policy_for: PolicyFor, store: Store) -> None:
        self.pool = pool
        self.clock = pool.clock
        self.events: list[Event] = []
        self.loop = VirtualLoop(self.clock)
        self.start(Engine(store, policy_for, self.clock))

    def start(self, engine: Engine) -> None:
        """Starts the cycles on this engine. After `stop`, that is a restart of the daemon."""
        self.engine = engine
        self.cycles = self.cycles_class(engine, self.pool, self.events)
        self._running = self.loop.create_task(self.cycles.run())

    def run(self, seconds: float) -> None:
        """Lets so many simulated seconds pass, and raises any bug that the cycles met."""
        planning = self.engine.pool_state.policy.planning
        self.pool.collector.group_constraints = planning.group_constraints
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
