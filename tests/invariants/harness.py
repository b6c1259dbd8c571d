"""The simulation, with faults to inject and a witness of every order that reaches a machine."""

from contextlib import suppress

from roosterd.core.actions import PowerRequest
from roosterd.core.planner.matcher import Matcher
from roosterd.core.planner.planner import Planner
from roosterd.errors import StoreError
from roosterd.simulation.driver import Simulation
from roosterd.simulation.pool import SimulatedPool

_MATCHER = Matcher()  # its caches are a sixth of a history's cost, and hold no decision


class CarelessPool(SimulatedPool):
    """The last look before a machine loses power never objects, so the core alone must be right."""

    def why_not_cut(self, machine):
        return ""

    def why_not_shut_down(self, address):
        return ""

    def _report_later(self, node, seconds):
        super()._report_later(node, seconds / 10)  # in step with the short timers of a history


class Harness(Simulation):
    def __init__(self, pool, policy, checker):
        super().__init__(pool, policy)
        self.checker = checker
        self.bad_commits = []  # for each of the next commits, whether the database refuses it
        self._equip()

    def _equip(self):
        self.pool.planner = Planner(_MATCHER)
        store = self.engine.store

        def commit(pool_state, meta):
            if not (self.bad_commits and self.bad_commits.pop(0)):
                return type(store).commit(store, pool_state, meta)
            store._db.execute("PRAGMA query_only = ON")
            try:
                return type(store).commit(store, pool_state, meta)
            finally:
                store._db.execute("PRAGMA query_only = OFF")

        store.commit = commit

    def restart(self, **options):
        self.hand_over_events()
        super().restart(**options)
        self._equip()

    def crash_before_acting(self, within):
        """Runs until a commit has acts, and dies before any of them leaves."""
        self.lose_actions, end = True, self.clock.elapsed + within
        while self.running and self.clock.elapsed < end:
            self.run(self.pool_state.policy.tick)
        self.lose_actions = False
        self.stop()

    def stop(self):
        self.running = False
        self.checker.sight(False)

    # As in the daemon, a failed commit ends one pass and no other.
    def tick(self):
        with suppress(StoreError):
            super().tick()
        self.hand_over_events()

    def poll_machines(self):
        with suppress(StoreError):
            super().poll_machines()

    def negotiate(self):
        with suppress(StoreError):
            super().negotiate()

    def command(self, *args):
        self.hand_over_events()
        try:
            return super().command(*args)
        except StoreError:
            return "not_stored"

    def hand_over_events(self):
        self.events += self.engine.take_committed()[1]
        self._tell_checker()

    def _tell_checker(self):
        for event in self.events:
            self.checker.hear(event)
        self.events.clear()

    def _action(self):
        if self.lose_actions and self.engine._actions:
            self.stop()
        with suppress(StoreError):
            return super()._action()
        return False

    def _carry_out(self, pool_state, action):
        self._tell_checker()
        if not isinstance(action, PowerRequest):
            return super()._carry_out(pool_state, action)
        with self.checker.watching(action):
            return super()._carry_out(pool_state, action)
