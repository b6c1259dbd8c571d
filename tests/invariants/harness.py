"""The simulated daemon, with faults to inject and a checker that sees every event and request."""

from roosterd.control import handlers
from roosterd.control.client import ControlClient, NoDaemon
from roosterd.control.context import RequestContext
from roosterd.control.reports.pool import status_report
from roosterd.control.requests import StatusRequest
from roosterd.core.actions import StartdOp
from roosterd.core.collector_view import CachedAds
from roosterd.core.enums.machines import State
from roosterd.core.lifecycle import standby
from roosterd.core.lifecycle.transitions import at_rest
from roosterd.core.matching.matcher import Matcher
from roosterd.core.model.machine import Machine
from roosterd.core.planner.planner import Planner
from roosterd.engine.engine import Engine
from roosterd.errors import RequestError, StoreError
from roosterd.state import collector_ad, image
from roosterd.store.database import Store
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

    async def ask_startd(self, request):
        if request.op is StartdOp.EVICT:
            self.checker.check_eviction(request.machine)
        elif request.op is StartdOp.HIBERNATE:
            self.checker.stopping(request.machine)
        return await super().ask_startd(request)

    async def inspect(self, machine, known, ask_all=False):
        self.checker.last_checks[machine] = self.checker.now
        return await super().inspect(machine, known, ask_all)

    def obey_device(self, node, request):
        with self.checker.watching(request, node):
            return super().obey_device(node, request)


class _Events:
    def __init__(self, checker):
        self._checker = checker

    def extend(self, events):
        for event in events:
            self._checker.hear(event)


class Client(ControlClient):
    """This client hands the requests of `maintain`, `outage` and `cap` to their handlers."""

    def __init__(self, harness):
        self._harness = harness

    def ask(self, request):
        harness = self._harness
        engine = harness.engine
        if not harness.is_running:
            raise NoDaemon("roosterd is not running")
        if isinstance(request, StatusRequest):
            return status_report(engine, request.names)
        harness.loop.call_soon(harness.cycles.request_rooster_pass)
        try:
            return handlers.answer(RequestContext(engine, None, request.hosts, "admin"), request)
        except StoreError as error:
            raise RequestError(str(error)) from None
        finally:
            harness.cycles._on_commit(*engine.take_committed())


def _as_watched(machine):
    """Returns what a standby knows of the machine from watching the collector."""
    state = State.UP if machine.state is State.UP else at_rest(machine)
    names = ("nic", "gate", "joined", "slept_at", "startd", "startds", "idle_since", "jobs_running")
    names += ("refusals", "checks")
    return Machine(machine.name, state, machine.since, **{n: getattr(machine, n) for n in names})


class Harness(ControlledDaemon):
    def __init__(self, pool, policy, checker):
        self.checker = pool.checker = checker
        pool.settings = Settings(policy, RIGHT)
        self.bad_commits = []  # For each of the next commits, this says whether it is refused.
        self.client = Client(self)
        super().__init__(pool, policy)

    def start(self, engine):
        self.events, self.pool.planner = _Events(self.checker), Planner(_MATCHER)
        self.pool.switch_power, store = dispatcher_for(self.pool), engine.store

        def commit(state, meta):
            if not (self.bad_commits and self.bad_commits.pop(0)):
                return type(store).commit(store, state, meta)
            store._db.execute("PRAGMA query_only = 1")
            try:
                return type(store).commit(store, state, meta)
            finally:
                store._db.execute("PRAGMA query_only = 0")

        store.commit = commit
        super().start(engine)
        self.is_running = True

    def stop(self):
        self.is_running = False
        super().stop()

    def hand_over(self):
        """A standby takes over, with its own view of the collector and this roosterd's last ad."""
        self.engine.observe(self.pool.collector.view())
        self.cycles._on_commit(*self.engine.take_committed())
        state = collector_ad.unpack(collector_ad.pack(image.take(self.engine, 0)))
        old, new = self.engine.store, Store(None)
        versions = old.cached_ad_versions()
        cached_ads = {n: CachedAds(versions[n], ads) for n, ads in old.cached_ads(versions).items()}
        new.save_cached_ads(cached_ads)
        engine = Engine(new, self._policy_for, self.clock)
        self.stop()
        old.close()
        with engine.deciding() as pool_state:
            for machine in self.pool_state.machines.values():
                pool_state.put(_as_watched(machine))
        engine.observe(self.pool.collector.view())
        engine.take_committed()
        with engine.deciding() as pool_state:
            standby.follow(pool_state, state.global_state, state.machines)
            standby.begin_term(pool_state, "standby")
        self.start(engine)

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
