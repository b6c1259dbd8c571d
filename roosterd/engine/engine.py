"""Observe, decide, commit: the core joined to the store, with no waiting in it.

The daemon, `plan`, `why`, the simulator and the tests all drive this one object. Acts and events
come out only after their commit, so a crash at any point loses nothing that was promised.
"""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from roosterd.core.actions import Action
from roosterd.core.addresses import short_name
from roosterd.core.collector_view import CachedAds, CollectorView
from roosterd.core.enums import EventKind, State
from roosterd.core.lifecycle import macs, observe, reconcile, wake_queue, waking
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import Event
from roosterd.core.planner.plan import Plan, PlannerInput
from roosterd.core.policy import Policy
from roosterd.engine.clock import Clock
from roosterd.store.database import Store

PolicyFor = Callable[[Collection[str]], Policy]

_STEP = 3.0  # a smaller change of the clock is not worth moving every timer for
_CACHED_ADS_AT_ONCE = 300


class Engine:
    def __init__(self, store: Store, policy_for: PolicyFor, clock: Clock) -> None:
        self.store, self.clock, self._policy_for = store, clock, policy_for
        self.pool_state = store.load(policy_for(()))
        self._names: frozenset[str] = frozenset()
        self._actions: list[Action] = []
        self._events: list[Event] = []
        self._versions = store.cached_ad_versions()
        boot, offset = json.loads(store.meta("clock") or '["", 0]')
        self._offset: float | None = offset if boot == clock.boot else None
        self._resumed = False
        self._follow_names(self.pool_state.machines.keys())
        macs.assign(self.pool_state)  # wakes go on before the first census

    @contextmanager
    def deciding(self) -> Iterator[PoolState]:
        """All that is done to the ledger in here is stored, or undone."""
        pool_state = self.pool_state
        try:
            offset = self._read_clock()
            yield pool_state
            stepped = offset != self._offset
            meta = {"clock": json.dumps([self.clock.boot, offset])} if stepped else {}
            self.store.commit(pool_state, meta)
        except BaseException:
            pool_state.roll_back()
            raise
        self._offset = offset
        self._actions += pool_state.actions
        self._events += pool_state.events
        reshaped = any(
            old is None or n not in pool_state.machines for n, old in pool_state.before.items()
        )
        pool_state.committed()
        if reshaped:
            self._follow_names(pool_state.machines.keys())
            self._versions = {n: v for n, v in self._versions.items() if n in pool_state.machines}

    def _read_clock(self) -> float:
        pool_state = self.pool_state
        pool_state.now = self.clock.now()
        offset = pool_state.now - self.clock.steady()
        if self._offset is None:  # after a reboot, only a step back can be told from downtime
            latest = max((machine.since for machine in pool_state.machines.values()), default=0.0)
            step = min(0.0, pool_state.now - latest)
        elif abs(step := offset - self._offset) < _STEP:
            return self._offset
        if abs(step) >= _STEP:
            pool_state.shift(step)
            observe.begin_collector_warmup(pool_state)
            pool_state.record(EventKind.CLOCK_STEPPED, seconds=round(step))
        return offset

    def _follow_names(self, names: Collection[str]) -> None:
        if self._names != names:
            self._names = frozenset(names)
            self.pool_state.policy = self._policy_for(self._names)

    def reconfigure(self, policy_for: PolicyFor) -> None:
        self.pool_state.policy, self._policy_for = policy_for(self._names), policy_for
        self.pool_state.wants_plan = True

    def take(self) -> tuple[list[Action], list[Event]]:
        """What has been committed since the last call."""
        taken, self._actions, self._events = (self._actions, self._events), [], []
        return taken

    def observe(self, view: CollectorView) -> None:
        with self.deciding() as pool_state:
            if view.at > pool_state.now + _STEP:
                return  # taken before the clock stepped back
            if new := view.machines.keys() - self._names:
                placeholders = {short_name(name) for name in new} - view.machines.keys()
                self._follow_names((self._names - placeholders) | new)
            observe.observe(pool_state, view)

    def planner_input(self) -> tuple[PlannerInput, dict[str, bytes]]:
        """For the planner, with the remembered ads of machines that the collector lacks."""
        with self.deciding() as pool_state:
            seen = pool_state.statuses
            lacking = [
                name
                for name, machine in pool_state.machines.items()
                if machine.state is not State.UP
                and not (name in seen and (seen[name].offline or seen[name].live))
            ]
            return wake_queue.planner_input(pool_state), self.store.cached_ads(
                lacking
            ) if lacking else {}

    def reconcile(self, plan: Plan | None = None) -> None:
        with self.deciding() as pool_state:
            if not self._resumed:
                waking.resume(pool_state)
            reconcile.reconcile(pool_state, plan)
        self._resumed = True

    def take_wish_for_plan(self) -> bool:
        wish, self.pool_state.wants_plan = self.pool_state.wants_plan, False
        return wish

    def prune(self, most_events: int, max_age: float) -> None:
        self.store.prune(most_events, self.clock.now() - max_age if max_age else 0.0)

    def pending_classes(self) -> frozenset[str]:
        machines = self.pool_state.pending()
        tasks = (task for machine in machines if (task := machine.wake or machine.arrival))
        return frozenset(share.job_class for task in tasks for share in task.jobs)

    def stale_cached_ads(self) -> dict[str, str]:
        """Machines that are up come first: theirs is the ad that a shutdown will take away."""
        statuses = self.pool_state.statuses.items()
        stale = [(n, s) for n, s in statuses if s.version and s.version != self._versions.get(n)]
        stale.sort(key=lambda each: (each[0] in self._versions, not each[1].live, -each[1].heard))
        return {name: status.version for name, status in stale[:_CACHED_ADS_AT_ONCE]}

    def keep_cached_ads(self, cached_ads: dict[str, CachedAds]) -> None:
        """Not of machines forgotten meanwhile: nothing would ever delete those."""
        kept = {name: each for name, each in cached_ads.items() if name in self.pool_state.machines}
        self.store.keep_cached_ads(kept)
        self._versions |= {name: each.version for name, each in kept.items()}
