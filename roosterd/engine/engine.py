"""Joins the core to the store.

Of the four steps observe, decide, commit and act, the engine makes the first three. `observe` takes
in what the collector said, and `reconcile` has the core decide what to do about it. Each works
inside `deciding`, which commits all that the block has changed, or else undoes it.

The engine never acts, and never waits for the pool. The actions and events of a block come out of
`take_committed` only after their commit, so a crash loses nothing that was promised. `cycles` says
when each step is made, and `executor` carries the actions out.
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
from roosterd.core.lifecycle.wake import macs, readiness, waking
from roosterd.core.lifecycle.wake.planner_input import planner_input
from roosterd.core.model.event import Event
from roosterd.core.planner.plan import Plan, PlannerInput
from roosterd.core.policy import Policy, Roster
from roosterd.engine import past_totals
from roosterd.engine.clock import Clock
from roosterd.store.database import Store

# The policy depends on all the machines' names, because a short name may fit several of them.
PolicyFor = Callable[[Roster], Policy]

_CLOCK_STEP = 3.0  # A smaller change of the clock is not worth moving every deadline for.
_ADS_CACHED_AT_ONCE = 300


class Engine:
    """Owns the pool state, and keeps the store in step with it. One thread at a time may use it."""

    def __init__(
        self, store: Store, policy_for: PolicyFor, clock: Clock, pool_state: PoolState | None = None
    ) -> None:
        self.store = store
        self.clock = clock
        self._policy_for = policy_for
        self.pool_state = pool_state or store.load(policy_for({}))
        self.roster: Roster = {}
        self._actions: list[Action] = []
        self._events: list[Event] = []
        self._ad_versions = store.cached_ad_versions()
        # The offset is the time of day less the steady time. It changes only when the clock is
        # stepped, and a stored one says nothing after a reboot.
        boot, offset = json.loads(store.meta("clock") or '["", 0]')
        self._clock_offset: float | None = offset if boot == clock.boot else None
        self._resumed = False
        self.dry_run_score = DryRunScore(clock.now()) if self.pool_state.policy.dry_run else None
        self._follow_roster(self.pool_state.roster())
        macs.assign(self.pool_state)  # Wakes under way go on before the collector first answers.

    @contextmanager
    def deciding(self) -> Iterator[PoolState]:
        """Opens a transaction. What the block does to the pool state is stored, or else undone."""
        state = self.pool_state
        try:
            rewritten = self.store.rewrite_if_replaced(state)
            offset = self._follow_clock()
            if rewritten:
                self._ad_versions = self.store.cached_ad_versions()
                state.record(EventKind.DATABASE_REWRITTEN, message=rewritten)
                state.increment(CounterName.DATABASE_REWRITES)
            yield state
            meta = {}
            if offset != self._clock_offset or rewritten:
                meta["clock"] = json.dumps([self.clock.boot, offset])
            self.store.commit(state, meta)
        except BaseException:
            state.roll_back()
            raise
        self._clock_offset = offset
        self._end_transaction()

    def _end_transaction(self) -> None:
        """Takes the actions and events of a transaction that has been stored."""
        state = self.pool_state
        state.plan_wanted |= reconcile.outdates_the_plan(state)
        committed = state.end_transaction()
        self._actions += committed.actions
        self._events += committed.events
        has_another_roster = any(
            not (before and name in state.machines)
            or before.group_by_ad != state.machines[name].group_by_ad
            for name, before in committed.machines_before.items()
        )
        if has_another_roster:
            self._follow_roster(state.roster())
            self._ad_versions = {
                name: version
                for name, version in self._ad_versions.items()
                if name in state.machines
            }

    def _follow_clock(self) -> float:
        """Sets the state's time, and shifts its deadlines if the clock has been stepped.

        Returns the clock's offset, which holds from the next commit on.
        """
        state = self.pool_state
        state.now = self.clock.now()
        offset = state.now - self.clock.steady()
        if self._clock_offset is None:
            # After a reboot, only a step back can be told from the time that the host was down.
            latest = max((machine.since for machine in state.machines.values()), default=0.0)
            step = min(0.0, state.now - latest)
        else:
            step = offset - self._clock_offset
            if abs(step) < _CLOCK_STEP:
                return self._clock_offset  # The old offset stays, so that small steps add up.
        if abs(step) >= _CLOCK_STEP:
            state.shift(step)
            collector_gaps.expect_reports(state)
            state.record(EventKind.CLOCK_STEPPED, seconds=round(step))
        return offset

    def _follow_roster(self, roster: Roster) -> None:
        """Works the policy out again if the machines' names or groups have changed."""
        if self.roster != roster:
            self.roster = roster
            self.pool_state.policy = self._policy_for(roster)

    def reconfigure(self, policy_for: PolicyFor) -> None:
        """Puts new settings in force."""
        self.pool_state.policy = policy_for(self.roster)
        self._policy_for = policy_for
        self.pool_state.plan_wanted = True
        self.pool_state.shared_bmcs.clear()

    def take_committed(self) -> tuple[list[Action], list[Event]]:
        """Returns the actions and events that have been committed since the last call."""
        committed = self._actions, self._events
        self._actions = []
        self._events = []
        return committed

    def take_plan_wanted(self) -> bool:
        """Says whether something has asked for a new plan since the last call."""
        wanted = self.pool_state.plan_wanted
        self.pool_state.plan_wanted = False
        return wanted

    def observe(self, view: CollectorView) -> None:
        """Takes in what the collector has said, and commits what follows from it."""
        with self.deciding() as state:
            if view.at > state.now + _CLOCK_STEP:
                return  # The query began before the clock was stepped back.
            if new := view.machines.keys() - self.roster.keys():
                # The policy must know a new machine before the core does. Its full name takes
                # the place of a short name by which it was known so far.
                placeholders = {short_name(name) for name in new} - view.machines.keys()
                kept = {name: self.roster[name] for name in self.roster.keys() - placeholders}
                self._follow_roster(kept | {name: view.machines[name].group for name in new})
            observe.observe(state, view)
            # A view from before the first plan may only correct an old database.
            if self.dry_run_score and state.plan:
                self.dry_run_score.note_machines(state)

    def planner_input(self) -> tuple[PlannerInput, dict[str, bytes]]:
        """Returns the planner's input, and the cached ads of machines that lack good ones."""
        with self.deciding() as state:
            given = planner_input(state)
            lacking = []
            for name, machine in given.machine_inputs.items():
                lost_ads = name in given.without_ad and state.machines[name].state is not State.UP
                if machine.is_unready or machine.up_since or lost_ads:
                    lacking.append(name)
            return given, self._latest_and_good_ads(lacking)

    def _latest_and_good_ads(self, names: Collection[str]) -> dict[str, bytes]:
        keys = [*names, *(LAST_GOOD + name for name in names)]
        return self.store.cached_ads(keys) if keys else {}

    def ads_of_the_absent(self) -> dict[str, bytes]:
        """Returns the cached ads of the machines that have none in the collector."""
        state = self.pool_state
        return self.store.cached_ads(state.machines.keys() - state.statuses.keys())

    def last_good_ads(self, names: Collection[str]) -> dict[str, bytes | None]:
        """Returns each machine's last good cached ads, or None if it has none."""
        _, good = latest_and_good(self._latest_and_good_ads(names))
        return {name: good.get(name) for name in names}

    def reconcile(self, plan: Plan | None = None) -> None:
        """Has the core decide what is due, by a new plan if there is one, and commits that."""
        with self.deciding() as state:
            if not self._resumed:
                waking.resume(state)
            reconcile.reconcile(state, plan)
            if self.dry_run_score and plan:
                self.dry_run_score.note_plan(state, plan)
        self._resumed = True

    def prune(self) -> None:
        """Drops old events, and folds old daily totals into months.

        Events that have no daily totals yet are counted first, or their share would be lost.
        """
        policy = self.pool_state.policy
        past_totals.rebuild(self.store, policy)
        self.store.prune(policy.max_events, self.clock.now() - policy.max_event_age)
        self.store.join_old_days(self.clock.now())

    def pending_classes(self) -> frozenset[str]:
        """Returns the keys of the job classes that machines are being woken for, or wait for."""
        keys: set[str] = set()
        for machine in self.pool_state.pending():
            if purpose := machine.wake or machine.awaiting_job:
                keys.update(share.job_class for share in purpose.jobs)
        return frozenset(keys)

    def stale_cached_ads(self) -> dict[str, bytes | None]:
        """Returns the machines whose ads should be cached next, each with its last good ads.

        Machines with nothing cached come first. Then come those that are up, because a shutdown
        will take their ads away.
        """
        statuses = self.pool_state.statuses

        def urgency(name: str) -> tuple[bool, bool, float]:
            return name in self._ad_versions, not statuses[name].live, -statuses[name].heard

        stale = [name for name, seen in statuses.items() if self._needs_caching(name, seen.version)]
        stale.sort(key=urgency)
        return self.last_good_ads(stale[:_ADS_CACHED_AT_ONCE])

    def _needs_caching(self, name: str, version: str) -> bool:
        cached_version = self._ad_versions.get(name)
        if not version or version == cached_version:
            return False
        # Ads that were cached as not good are fetched again once they can be cached as good.
        return self._has_good_ads(name) or version + NOT_GOOD != cached_version

    def _has_good_ads(self, name: str) -> bool:
        """Says whether the machine's present ads can stand for it while it sleeps.

        A machine that has just booted may have yet to publish all that its jobs ask for.
        """
        machine = self.pool_state.machines[name]
        return not (condition.refusals(machine) or machine.warm_up or machine.awaiting_job)

    def save_cached_ads(self, cached_ads: dict[str, CachedAds]) -> None:
        """Stores these ads, and notes what they show of their machines.

        This leaves out machines that were forgotten meanwhile, whose ads nothing would delete.
        """
        kept = {name: ads for name, ads in cached_ads.items() if name in self.pool_state.machines}
        with self.deciding() as state:
            for name, ads in kept.items():
                readiness.note_flags(state, state.machines[name], ads.flags)
                if ads.rounding:
                    state.update(state.machines[name], rounding=ads.rounding)
                if not self._has_good_ads(name):
                    kept[name] = ads._replace(version=ads.version + NOT_GOOD)
        self.store.save_cached_ads(kept)
        self._ad_versions |= {name: ads.version for name, ads in kept.items()}
