"""The simulated daemon, with faults to inject and a checker that sees every event and request."""

from roosterd.core.actions import StartdOp
from roosterd.core.planner.matcher import Matcher
from roosterd.core.planner.planner import Planner
from roosterd.errors import StoreError
from tests.invariants.wiring import RIGHT, Settings, dispatcher_for
from tests.simulation.controlled_daemon import ControlledDaemon
from tests.simulation.faults import FaultyPool

_MATCHER = Matcher()  # The matcher's caches are a sixth of a history's cost, and hold no decision.


class CheckedPool(FaultyPool):
    """The checker sees each power request as it leaves, and as it reaches its machine."""

    update_interval = 30.0  # The interval is in step with the short timers of a history.
    checker = settings = switch_power = None
    bmcs_have_ids = True

    async def request(self, names, request, ad, last_check):
        await self._unless_lost()
        self.checker.asking(request)
        return await self.switch_power(names, request, ad, last_check)

    async def ask_startd(self, request, packed_ads):
        if request.op is StartdOp.EVICT:
            self.checker.check_eviction(request.machine)
        return await super().ask_startd(request, packed_ads)

    async def inspect(self, machine, known):
        self.checker.last_checks[machine] = self.checker.now
        return await super().inspect(machine, known)

    def obey_device(self, node, request):
        with self.checker.watching(request, node):
            return super().obey_device(node, request)


class _Events:
    def __init__(self, checker):
        self._checker = checker

    def extend(self, events):
        for event in events:
            self._checker.hear(event)


class Harness(ControlledDaemon):
    def __init__(self, pool, policy, checker):
        self.checker = pool.checker = checker
        pool.settings = Settings(policy, RIGHT)
        self.bad_commits = []  # For each of the next commits, this says whether it is refused.
        super().__init__(pool, policy)

    def start(self, engine):
        self.events, self.pool.planner = _Events(self.checker), Planner(_MATCHER)
        self.pool.switch_power, store = dispatcher_for(self.pool), engine.store

        def commit(state, meta):
            refused = bool(self.bad_commits) and self.bad_commits.pop(0)
            store._db.execute(f"PRAGMA query_only = {refused:d}")
            try:
                return type(store).commit(store, state, meta)
            finally:
                store._db.execute("PRAGMA query_only = 0")

        store.commit = commit
        super().start(engine)

    def run(self, seconds):
        super().run(seconds)
        if self.checker.breaches:
            raise self.checker.breaches[0]

    def reload(self, policy, bmcs):
        self.checker.policies.append(policy)
        self.pool.settings = Settings(policy, bmcs)
        super().reload(policy)

    def kill(self, losing_requests_for):
        """The requests of the daemon's last seconds are stored, and never arrive."""
        self.pool.loses_requests = True
        self.run(losing_requests_for)
        self.stop()
        self.pool.loses_requests = False
        self.checker.set_visible(False)

    def command(self, *args):
        try:
            return super().command(*args)
        except StoreError:
            return "not_stored"
