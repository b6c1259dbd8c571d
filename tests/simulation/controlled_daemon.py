"""The daemon's own cycles on a virtual clock, which a test can command, kill and restart."""

from dataclasses import replace

from roosterd.core.lifecycle import commands
from roosterd.core.planner.planner import Planner
from roosterd.core.policy import Policy
from roosterd.engine.engine import Engine
from roosterd.power.registry import CAPABILITIES
from roosterd.simulation.daemon import SimulatedDaemon
from roosterd.simulation.settings import configured
from roosterd.store.database import Store
from roosterd.telemetry.readings import CycleName

_open = set()


def close_all():
    while _open:
        _open.pop().close()


def _policy_for(settings):
    if isinstance(settings, str):
        return configured(settings).policy
    if isinstance(settings, Policy):
        policy = replace(settings, capabilities=CAPABILITIES)
        return lambda _: policy
    return settings


class ControlledDaemon(SimulatedDaemon):
    def __init__(self, pool, settings="", state_dir=None):
        """`settings` is TOML, a Policy, or a function from the machines' names to a Policy."""
        self._policy_for, self._state_dir = _policy_for(settings), state_dir
        super().__init__(pool, self._policy_for, Store(state_dir))
        _open.add(self)

    @property
    def pool_state(self):
        return self.engine.pool_state

    def __getitem__(self, name):
        return self.pool_state.machines[name]

    def names(self, *states):
        return sorted(machine.name for machine in self.pool_state.in_state(*states))

    def seen(self, kind, machine=None):
        return [e for e in self.events if e.kind is kind and machine in (None, e.machine)]

    def run_until(self, condition, within=3600.0):
        """Looks at the condition once in each tick, and returns the seconds that it took."""
        began = self.clock.elapsed
        while not condition():
            if self.clock.elapsed - began >= within:
                raise TimeoutError(f"it did not happen in {within:g} simulated seconds")
            self.run(self.pool_state.policy.tick)
        return self.clock.elapsed - began

    def negotiate(self):
        """Asks for a plan, and runs until it is made."""
        cycle = self.cycles.health.cycles[CycleName.NEGOTIATION]
        passes, self.pool_state.plan_wanted = cycle.passes, True
        self.cycles.request_rooster_pass()
        self.run(0)
        while cycle.passes == passes:
            self.run(0.25)

    def command(self, command, machine="", *args):
        """Gives one of `lifecycle.commands`, as "admin" unless there are further arguments."""

        def give(state):
            subject = [commands.get_or_create(state, machine)] if machine else []
            return command(state, *subject, *(args or ["admin"]))

        async def as_the_control_socket_does():
            result = await self.cycles.engine_thread.decide(give)
            self.cycles.request_rooster_pass()
            return result

        return self.loop.run_until_complete(as_the_control_socket_does())

    def reload(self, settings):
        self._policy_for = _policy_for(settings)
        self.engine.reconfigure(self._policy_for)
        self.loop.call_soon(self.cycles.restart_timers)

    def restart(self, *, lose_database=False):
        """Kills the daemon and starts another. One whose database is lost goes on in memory."""
        self.stop()
        store = self.engine.store
        if lose_database:
            self._state_dir = None
        if lose_database or self._state_dir:
            store.close()
            store = Store(self._state_dir)
        self.pool.planner = Planner()
        self.start(Engine(store, self._policy_for, self.clock))

    def close(self):
        _open.discard(self)
        super().close()
