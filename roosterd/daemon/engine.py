"""Observe, decide, commit: the core joined to the store, with no waiting in it.

The daemon, `plan`, `why`, the simulator and the tests all drive this one object. Acts and events
come out only after their commit, so a crash at any point loses nothing that was promised.
"""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from roosterd.core import macs, observing, queueing, rooster, waking
from roosterd.core.acts import Act
from roosterd.core.census import Census, Portrait
from roosterd.core.ledger import Ledger
from roosterd.core.model import Event
from roosterd.core.names import short_name
from roosterd.core.plan import Plan, Situation
from roosterd.core.policy import Policy
from roosterd.core.terms import EventKind, State
from roosterd.daemon.clock import Clock
from roosterd.store.database import Store

PolicyFor = Callable[[Collection[str]], Policy]

_STEP = 3.0  # a smaller change of the clock is not worth moving every timer for
_PORTRAITS_AT_ONCE = 300


class Engine:
    def __init__(self, store: Store, policy_for: PolicyFor, clock: Clock) -> None:
        self.store, self.clock, self._policy_for = store, clock, policy_for
        self.ledger = store.load(policy_for(()))
        self._names: frozenset[str] = frozenset()
        self._acts: list[Act] = []
        self._events: list[Event] = []
        self._versions = store.portrait_versions()
        boot, offset = json.loads(store.meta("clock") or '["", 0]')
        self._offset: float | None = offset if boot == clock.boot else None
        self._resumed = False
        self._follow_names(self.ledger.machines.keys())
        macs.assign(self.ledger)  # wakes go on before the first census

    @contextmanager
    def deciding(self) -> Iterator[Ledger]:
        """All that is done to the ledger in here is stored, or undone."""
        ledger = self.ledger
        try:
            offset = self._read_clock()
            yield ledger
            stepped = offset != self._offset
            meta = {"clock": json.dumps([self.clock.boot, offset])} if stepped else {}
            self.store.commit(ledger, meta)
        except BaseException:
            ledger.roll_back()
            raise
        self._offset = offset
        self._acts += ledger.acts
        self._events += ledger.events
        reshaped = any(old is None or n not in ledger.machines for n, old in ledger.before.items())
        ledger.committed()
        if reshaped:
            self._follow_names(ledger.machines.keys())
            self._versions = {n: v for n, v in self._versions.items() if n in ledger.machines}

    def _read_clock(self) -> float:
        ledger = self.ledger
        ledger.now = self.clock.now()
        offset = ledger.now - self.clock.steady()
        if self._offset is None:  # after a reboot, only a step back can be told from downtime
            latest = max((machine.since for machine in ledger.machines.values()), default=0.0)
            step = min(0.0, ledger.now - latest)
        elif abs(step := offset - self._offset) < _STEP:
            return self._offset
        if abs(step) >= _STEP:
            ledger.shift(step)
            observing.begin_doubt(ledger)
            ledger.record(EventKind.CLOCK_STEPPED, seconds=round(step))
        return offset

    def _follow_names(self, names: Collection[str]) -> None:
        if self._names != names:
            self._names = frozenset(names)
            self.ledger.policy = self._policy_for(self._names)

    def reconfigure(self, policy_for: PolicyFor) -> None:
        self.ledger.policy, self._policy_for = policy_for(self._names), policy_for
        self.ledger.wants_plan = True

    def take(self) -> tuple[list[Act], list[Event]]:
        """What has been committed since the last call."""
        taken, self._acts, self._events = (self._acts, self._events), [], []
        return taken

    def observe(self, census: Census) -> None:
        with self.deciding() as ledger:
            if census.at > ledger.now + _STEP:
                return  # taken before the clock stepped back
            if new := census.machines.keys() - self._names:
                placeholders = {short_name(name) for name in new} - census.machines.keys()
                self._follow_names((self._names - placeholders) | new)
            observing.observe(ledger, census)

    def situation(self) -> tuple[Situation, dict[str, bytes]]:
        """For the planner, with the remembered ads of machines that the collector lacks."""
        with self.deciding() as ledger:
            seen = ledger.sightings
            lacking = [
                name
                for name, machine in ledger.machines.items()
                if machine.state is not State.UP
                and not (name in seen and (seen[name].offline or seen[name].live))
            ]
            return queueing.situation(ledger), self.store.portraits(lacking) if lacking else {}

    def turn(self, plan: Plan | None = None) -> None:
        with self.deciding() as ledger:
            if not self._resumed:
                waking.resume(ledger)
            rooster.turn(ledger, plan)
        self._resumed = True

    def take_wish_for_plan(self) -> bool:
        wish, self.ledger.wants_plan = self.ledger.wants_plan, False
        return wish

    def prune(self, most_events: int, max_age: float) -> None:
        self.store.prune(most_events, self.clock.now() - max_age if max_age else 0.0)

    def pending_classes(self) -> frozenset[str]:
        machines = self.ledger.attended()
        tasks = (task for machine in machines if (task := machine.wake or machine.arrival))
        return frozenset(share.job_class for task in tasks for share in task.jobs)

    def stale_portraits(self) -> dict[str, str]:
        """Machines that are up come first: theirs is the ad that a shutdown will take away."""
        sightings = self.ledger.sightings.items()
        stale = [(n, s) for n, s in sightings if s.version and s.version != self._versions.get(n)]
        stale.sort(key=lambda each: (each[0] in self._versions, not each[1].live, -each[1].heard))
        return {name: sighting.version for name, sighting in stale[:_PORTRAITS_AT_ONCE]}

    def keep_portraits(self, portraits: dict[str, Portrait]) -> None:
        """Not of machines forgotten meanwhile: nothing would ever delete those."""
        kept = {name: each for name, each in portraits.items() if name in self.ledger.machines}
        self.store.keep_portraits(kept)
        self._versions |= {name: each.version for name, each in kept.items()}
