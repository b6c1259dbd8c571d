"""All that roosterd knows, and what has changed in it since the last commit."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from roosterd.core.actions import Action
from roosterd.core.collector_view import MachineStatus
from roosterd.core.enums import EventKind, Limit, State
from roosterd.core.model import Event, GlobalState, Instant, Machine
from roosterd.core.planner.plan import Plan
from roosterd.core.policy import Policy, Rules

CounterKey = tuple[str, ...]


class PoolState:
    def __init__(
        self, policy: Policy, global_state: GlobalState, machines: Iterable[Machine]
    ) -> None:
        self.policy = policy
        self.now = 0.0

        # Stored.
        self.global_state = global_state
        self.machines: dict[str, Machine] = {}
        self._by_state: dict[State, dict[str, None]] = {state: {} for state in State}
        self._pending: dict[str, None] = {}
        for machine in machines:
            self._index(machine.name, machine)

        # Seen since this process started.
        self.statuses: dict[str, MachineStatus] = {}
        self.polled_at: dict[str, float] = {}
        self.looked_at = 0.0
        self.counted_at = 0.0  # the last whole census
        self.unreported = set(self._by_state[State.UP]) if global_state.doubt_until else set()
        self.macs: dict[str, str | None] = {}
        self.plan: Plan | None = None
        self.waits: dict[str, Limit] = {}
        self.proven: set[str] = set()  # job classes that have run on a machine woken for them
        self.may_mark = True
        self.wants_plan = False
        self._tried: dict[object, float] = {}
        self._facts: dict[object, tuple[float, float]] = {}

        # Waiting for the commit.
        self.before: dict[str, Machine | None] = {}
        self.global_before = global_state
        self.events: list[Event] = []
        self.counters: defaultdict[CounterKey, float] = defaultdict(float)
        self.actions: list[Action] = []

    def rules(self, machine: Machine) -> Rules:
        return self.policy.rules_for(machine.name)

    def in_state(self, *states: State) -> list[Machine]:
        return [self.machines[name] for state in states for name in self._by_state[state]]

    def count(self, state: State) -> int:
        return len(self._by_state[state])

    def pending(self) -> list[Machine]:
        """The machines with some business open; a quiet pool has none."""
        return [self.machines[name] for name in self._pending]

    def put(self, machine: Machine) -> Machine:
        self.before.setdefault(machine.name, self.machines.get(machine.name))
        self._index(machine.name, machine)
        return machine

    def update(self, machine: Machine, **changes: Any) -> Machine:
        current = self.machines[machine.name]
        if all(getattr(current, field) == value for field, value in changes.items()):
            return current
        return self.put(replace(current, **changes))

    def update_global(self, **changes: Any) -> None:
        self.global_state = replace(self.global_state, **changes)

    def remove(self, name: str) -> None:
        self.before.setdefault(name, self.machines[name])
        self._index(name, None)
        for table in (self.statuses, self.polled_at, self.macs, self.waits):
            table.pop(name, None)

    def _index(self, name: str, machine: Machine | None) -> None:
        if old := self.machines.get(name):
            del self._by_state[old.state][name]
            self._pending.pop(name, None)
        if machine is None:
            self.machines.pop(name, None)
            return
        m = self.machines[name] = machine
        self._by_state[m.state][name] = None
        tasks = (m.wake, m.hold, m.stop, m.arrival, m.retry_at, m.hidden_until, m.restore_ad)
        if m.marked or m.gated or any(tasks):
            self._pending[name] = None

    def record(
        self,
        kind: EventKind,
        machine: Machine | None = None,
        reason: str = "",
        wake_id: int | None = None,
        **detail: Any,
    ) -> None:
        if machine is None:
            self.events.append(Event(self.now, kind, reason=reason, detail=detail))
            return
        wake_id = wake_id or (machine.wake.id if machine.wake else None)
        self.events.append(
            Event(self.now, kind, machine.name, reason, wake_id, machine.state, detail)
        )

    def due(self, task: object, every: float) -> bool:
        """True, at most once in `every` seconds for each task."""
        if self.now < self._tried.get(task, 0.0):
            return False
        self._tried[task] = self.now + every
        return True

    def lasting(self, fact: object, seconds: float) -> bool:
        """Called while a fact is true: whether it has been so, with no pause, for this long."""
        since, last = self._facts.get(fact, (self.now, self.now))
        since = since if self.now - last < seconds / 2 else self.now
        self._facts[fact] = since, self.now
        return self.now - since >= seconds

    def forget_pace(self, task: object | None = None) -> None:
        self._facts = {f: span for f, span in self._facts.items() if self.now - span[1] < 600}
        self._tried = {t: at for t, at in self._tried.items() if at > self.now and t != task}

    def committed(self) -> None:
        self.before, self.global_before = {}, self.global_state
        self.events, self.counters, self.actions = [], defaultdict(float), []

    def roll_back(self) -> None:
        """What could not be stored did not happen."""
        for name, machine in self.before.items():
            self._index(name, machine)
        self.global_state = self.global_before
        # Or the next census would see nothing new, and a machine seen up could be called late.
        self.statuses.clear()
        self._forget_times()
        self.committed()

    def shift(self, seconds: float) -> None:
        """The clock stepped: every timer keeps the time that it had left."""
        for machine in list(self.machines.values()):
            self.put(_shifted(machine, seconds))
        self.global_state = _shifted(self.global_state, seconds)
        self._forget_times()

    def _forget_times(self) -> None:
        self.looked_at = self.counted_at = 0.0
        self.polled_at.clear()
        self._tried.clear()
        self._facts.clear()


def _shifted(record: Any, seconds: float) -> Any:
    if type(record) is tuple:
        return tuple(_shifted(each, seconds) for each in record)
    if not dataclasses.is_dataclass(record) or isinstance(record, type):
        return record
    changes = {}
    for field in dataclasses.fields(record):
        if value := getattr(record, field.name):
            is_instant = field.type == Instant
            changes[field.name] = value + seconds if is_instant else _shifted(value, seconds)
    return replace(record, **changes)
