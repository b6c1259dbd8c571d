"""Joins the core to the store: each step observes or decides, then commits, and never waits.

Actions and events come out only after their commit, so a crash loses nothing that was promised.
"""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from roosterd.core.actions import Action
from roosterd.core.addresses import short_name
from roosterd.core.collector_view import (
    LAST_GOOD,
    NOT_GOOD,
    CachedAds,
    CollectorView,
    latest_and_good,
)
from roosterd.core.enums.events import CounterName, EventKind
from roosterd.core.enums.machines import State
from roosterd.core.lifecycle import collector_gaps, condition, observe, reconcile
from roosterd.core.lifecycle.dry_run import DryRunScore
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake import macs, readiness, wake_queue, waking
from roosterd.core.model.event import Event
from roosterd.core.planner.plan import Plan, PlannerInput
from roosterd.core.policy import Policy
from roosterd.engine import past_totals
from roosterd.engine.clock import Clock
from roosterd.store.database import Store

# The policy depends on all the machines' names, because a short name may fit several of them.
PolicyFor = Callable[[Collection[str]], Policy]

_CLOCK_STEP = 3.0  # A smaller change of the clock is not worth moving every deadline for.
_ADS_CACHED_AT_ONCE = 300


class Engine:
    def __init__(
        self, store: Store, policy_for: PolicyFor, clock: Clock, pool_state: PoolState | None = None
    ) -> None:
        self.store, self.clock, self._policy_for = store, clock, policy_for
        self.pool_state = pool_state or store.load(policy_for(()))
        self.machine_names: frozenset[str] = frozenset()
        self._actions: list[Action] = []
        self._events: list[Event] = []
        self._ad_versions = store.cached_ad_versions()
        boot, offset = json.loads(store.meta("clock") or '["", 0]')
        self._clock_offset: float | None = offset if boot == clock.boot else None
        self._resumed = False
        self.dry_run_score = DryRunScore(clock.now()) if self.pool_state.policy.dry_run else None
        self._follow_names(self.pool_state.machines.keys())
        macs.assign(self.pool_state)  # Wakes under way go on before the collector first answers.

    @contextmanager
    def deciding(self) -> Iterator[PoolState]:
        """All that the block does to the pool state is stored, or else undone."""
        state = self.pool_state
        try:
            rewritten = self.store.rewrite_if_replaced(state)
            offset = self._read_clock()
            if rewritten:
                self._ad_versions = self.store.cached_ad_versions()
                state.record(EventKind.DATABASE_REWRITTEN, message=rewritten)
                state.increment(CounterName.DATABASE_REWRITES)
            yield state
            stepped = offset != self._clock_offset or rewritten
            meta = {"clock": json.dumps([self.clock.boot, offset])} if stepped else {}
            self.store.commit(state, meta)
        except BaseException:
            state.roll_back()
            raise
        self._clock_offset = offset
        state.plan_wanted |= reconcile.outdates_the_plan(state)
        committed = state.end_transaction()
        self._actions += committed.actions
        self._events += committed.events
        changed = committed.machines_before.items()
        if any(old is None or name not in state.machines for name, old in changed):
            self._follow_names(state.machines.keys())
            self._ad_versions = {n: v for n, v in self._ad_versions.items() if n in state.machines}

    def _read_clock(self) -> float:
        state = self.pool_state
        state.now = self.clock.now()
        offset = state.now - self.clock.steady()
        if self._clock_offset is None:
            # After a reboot, only a step back can be told from the time that the host was down.
            latest = max((machine.since for machine in state.machines.values()), default=0.0)
            step = min(0.0, state.now - latest)
        elif abs(step := offset - self._clock_offset) < _CLOCK_STEP:
            return self._clock_offset
        if abs(step) >= _CLOCK_STEP:
            state.shift(step)
            collector_gaps.expect_reports(state)
            state.record(EventKind.CLOCK_STEPPED, seconds=round(step))
        return offset

    def _follow_names(self, names: Collection[str]) -> None:
        if self.machine_names != names:
            self.machine_names = frozenset(names)
            self.pool_state.policy = self._policy_for(self.machine_names)

    def reconfigure(self, policy_for: PolicyFor) -> None:
        self.pool_state.policy, self._policy_for = policy_for(self.machine_names), policy_for
        self.pool_state.plan_wanted = True
        self.pool_state.shared_bmcs.clear()

    def take_committed(self) -> tuple[list[Action], list[Event]]:
        taken, self._actions, self._events = (self._actions, self._events), [], []
        return taken

    def take_plan_wanted(self) -> bool:
        wanted, self.pool_state.plan_wanted = self.pool_state.plan_wanted, False
        return wanted

    def observe(self, view: CollectorView) -> None:
        with self.deciding() as state:
            if view.at > state.now + _CLOCK_STEP:
                return  # The query began before the clock was stepped back.
            if new := view.machines.keys() - self.machine_names:
                placeholders = {short_name(name) for name in new} - view.machines.keys()
                self._follow_names((self.machine_names - placeholders) | new)
            observe.observe(state, view)
            if (
                self.dry_run_score and state.plan
            ):  # The first view may only correct an old database.
                self.dry_run_score.note_machines(state)

    def planner_input(self) -> tuple[PlannerInput, dict[str, bytes]]:
        """Returns the planner's input, and the cached ads of machines that lack good ones."""
        with self.deciding() as state:
            given = wake_queue.planner_input(state)
            lacking = [
                name
                for name, machine in given.machine_inputs.items()
                if machine.is_unready
                or machine.up_since
                or (name in given.without_ad and state.machines[name].state is not State.UP)
            ]
            return given, self._latest_and_good_ads(lacking)

    def _latest_and_good_ads(self, names: Collection[str]) -> dict[str, bytes]:
        keys = [*names, *(LAST_GOOD + name for name in names)]
        return self.store.cached_ads(keys) if keys else {}

    def last_good_ads(self, names: Collection[str]) -> dict[str, bytes | None]:
        _, good = latest_and_good(self._latest_and_good_ads(names))
        return {name: good.get(name) for name in names}

    def reconcile(self, plan: Plan | None = None) -> None:
        with self.deciding() as state:
            if not self._resumed:
                waking.resume(state)
            reconcile.reconcile(state, plan)
            if self.dry_run_score and plan:
                self.dry_run_score.note_plan(state, plan)
        self._resumed = True

    def prune(self) -> None:
        policy = self.pool_state.policy
        past_totals.rebuild(self.store, policy)
        self.store.prune(policy.max_events, self.clock.now() - policy.max_event_age)
        self.store.join_old_days(self.clock.now())

    def pending_classes(self) -> frozenset[str]:
        machines = self.pool_state.pending()
        tasks = (task for machine in machines if (task := machine.wake or machine.awaiting_job))
        return frozenset(share.job_class for task in tasks for share in task.jobs)

    def stale_cached_ads(self) -> dict[str, bytes | None]:
        """Machines that are up come first, because a shutdown will take their ads away."""
        statuses, versions = self.pool_state.statuses.items(), self._ad_versions
        stale = [
            (name, seen)
            for name, seen in statuses
            if seen.version and seen.version != versions.get(name)
            if self._has_good_ads(name) or seen.version + NOT_GOOD != versions.get(name)
        ]
        stale.sort(key=lambda each: (each[0] in versions, not each[1].live, -each[1].heard))
        return self.last_good_ads([name for name, _ in stale[:_ADS_CACHED_AT_ONCE]])

    def _has_good_ads(self, name: str) -> bool:
        """A machine that has just booted may have yet to publish all that its jobs ask for."""
        machine = self.pool_state.machines[name]
        return not (condition.refusals(machine) or machine.warm_up or machine.awaiting_job)

    def save_cached_ads(self, cached_ads: dict[str, CachedAds]) -> None:
        """Leaves out machines that were forgotten meanwhile, whose ads nothing would delete."""
        kept = {name: each for name, each in cached_ads.items() if name in self.pool_state.machines}
        with self.deciding() as state:
            for name, each in kept.items():
                readiness.note_flags(state, state.machines[name], each.flags)
                if each.rounding:
                    state.update(state.machines[name], rounding=each.rounding)
                if not self._has_good_ads(name):
                    kept[name] = each._replace(version=each.version + NOT_GOOD)
        self.store.save_cached_ads(kept)
        self._ad_versions |= {name: each.version for name, each in kept.items()}
