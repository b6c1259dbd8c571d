"""The simulation, with faults to inject and a witness of every order that reaches a machine."""

from contextlib import suppress

from roosterd.core.acts import Switch
from roosterd.core.matcher import Matcher
from roosterd.core.planner import Planner
from roosterd.simulation.driver import Simulation
from roosterd.simulation.pool import SimulatedPool
from roosterd.store.schema import StoreError

_MATCHER = Matcher()  # its caches are a sixth of a history's cost, and hold no decision


class CarelessPool(SimulatedPool):
    """The last look before a machine loses power never objects, so the core alone must be right."""

    def why_not_cut(self, machine):
        return ""

    def why_not_shut_down(self, address):
        return ""

    def _report_later(self, node, seconds):
        super()._report_later(node, seconds / 10)  # in step with the short timers of a history


class Rig(Simulation):
    def __init__(self, pool, policy, witness):
        super().__init__(pool, policy)
        self.witness = witness
        self.bad_commits = []  # for each of the next commits, whether the database refuses it
        self._equip()

    def _equip(self):
        self.pool.planner = Planner(_MATCHER)
        store = self.engine.store

        def commit(ledger, meta):
            if not (self.bad_commits and self.bad_commits.pop(0)):
                return type(store).commit(store, ledger, meta)
            store._db.execute("PRAGMA query_only = ON")
            try:
                return type(store).commit(store, ledger, meta)
            finally:
                store._db.execute("PRAGMA query_only = OFF")

        store.commit = commit

    def restart(self, **options):
        self.hand_over_events()
        super().restart(**options)
        self._equip()

    def crash_before_acting(self, within):
        """Runs until a commit has acts, and dies before any of them leaves."""
        self.lose_acts, end = True, self.clock.elapsed + within
        while self.running and self.clock.elapsed < end:
            self.run(self.ledger.policy.tick)
        self.lose_acts = False
        self.stop()

    def stop(self):
        self.running = False
        self.witness.sight(False)

    # As in the daemon, a failed commit ends one pass and no other.
    def tick(self):
        with suppress(StoreError):
            super().tick()
        self.hand_over_events()

    def glance(self):
        with suppress(StoreError):
            super().glance()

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
        self.events += self.engine.take()[1]
        self._tell_witness()

    def _tell_witness(self):
        for event in self.events:
            self.witness.hear(event)
        self.events.clear()

    def _act(self):
        if self.lose_acts and self.engine._acts:
            self.stop()
        with suppress(StoreError):
            return super()._act()
        return False

    def _carry_out(self, ledger, act):
        self._tell_witness()
        if not isinstance(act, Switch):
            return super()._carry_out(ledger, act)
        with self.witness.watching(act):
            return super()._carry_out(ledger, act)
