"""The state that the database holds, and the changes to it that wait for the next commit."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from roosterd.core.actions import Action
from roosterd.core.enums.events import CounterName, EventKind, Total
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import GateStage
from roosterd.core.model.event import Event
from roosterd.core.model.instant import Instant
from roosterd.core.model.machine import Machine
from roosterd.core.model.pool import GlobalState
from roosterd.core.policy import Roster

CounterKey = tuple[CounterName, tuple[str, ...]]  # A key is the counter's name and its labels.
TotalKey = tuple[Total, str, str]  # A key is the total, the group, and a name or "".


@dataclass
class Transaction:
    """A transaction holds all that was decided since the last commit."""

    global_before: GlobalState
    machines_before: dict[str, Machine | None] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    counters: defaultdict[CounterKey, float] = field(default_factory=lambda: defaultdict(float))
    totals: defaultdict[TotalKey, float] = field(default_factory=lambda: defaultdict(float))
    seen: tuple[float, float] | None = None  # roosterd has watched the pool between these times.
    actions: list[Action] = field(default_factory=list)


class StoredState:
    """The records of all machines and of the pool, and the open transaction.

    Every change is made in memory at once. The engine then commits the transaction, or has it
    rolled back.
    """

    def __init__(self, global_state: GlobalState, machines: Iterable[Machine]) -> None:
        self.now = 0.0
        self.global_state = global_state
        self.machines: dict[str, Machine] = {}
        self.transaction = Transaction(global_state)
        # These two are sets of names that keep their order, so that every pass is repeatable.
        self._by_state: dict[State, dict[str, None]] = {state: {} for state in State}
        self._pending: dict[str, None] = {}
        for machine in machines:
            self._index(machine.name, machine)

    def in_state(self, *states: State) -> list[Machine]:
        return [self.machines[name] for state in states for name in self._by_state[state]]

    def roster(self) -> Roster:
        return {name: machine.group_by_ad for name, machine in self.machines.items()}

    def count(self, state: State) -> int:
        return len(self._by_state[state])

    def pending(self) -> list[Machine]:
        """Returns the machines that have a task or a timer. A quiet pool has none."""
        return [self.machines[name] for name in self._pending]

    def put(self, machine: Machine) -> Machine:
        """Adds or replaces a machine's whole record, and returns it."""
        self.transaction.machines_before.setdefault(machine.name, self.machines.get(machine.name))
        self._index(machine.name, machine)
        return machine

    def update(self, machine: Machine, **changes: Any) -> Machine:
        """Changes some fields of the machine's current record, and returns the new one.

        Only the name of `machine` is read, so an outdated record undoes no earlier change.
        """
        current = self.machines[machine.name]
        for name, value in changes.items():
            if getattr(current, name) != value:
                return self.put(current.with_changes(changes))
        return current

    def update_wake(self, machine: Machine, **changes: Any) -> Machine:
        wake = self.machines[machine.name].wake
        assert wake
        return self.update(machine, wake=replace(wake, **changes))

    def update_global(self, **changes: Any) -> None:
        self.global_state = replace(self.global_state, **changes)

    def remove(self, name: str) -> None:
        self.transaction.machines_before.setdefault(name, self.machines[name])
        self._index(name, None)

    def record(
        self,
        kind: EventKind,
        machine: Machine | None = None,
        reason: str = "",
        wake_id: int | None = None,
        **detail: Any,
    ) -> None:
        """Records an event, which belongs to the machine's wake unless another is named."""
        if machine is None:
            event = Event(self.now, kind, reason=reason, detail=detail)
        else:
            if not wake_id:
                wake_id = machine.wake.id if machine.wake else None
            event = Event(self.now, kind, machine.name, reason, wake_id, machine.state, detail)
        self.transaction.events.append(event)

    def increment(self, counter: CounterName, *labels: str, by: float = 1) -> None:
        self.transaction.counters[counter, labels] += by

    def add_to_day(self, total: Total, group: str, name: str = "", by: float = 1) -> None:
        """Adds to one of today's totals, from which the report is made."""
        self.transaction.totals[total, group, name] += by

    def request(self, action: Action) -> None:
        """Asks for an action, which the executor gets once the transaction is stored."""
        self.transaction.actions.append(action)

    def end_transaction(self) -> Transaction:
        """Returns the open transaction, and begins the next."""
        ended = self.transaction
        self.transaction = Transaction(self.global_state)
        return ended

    def roll_back(self) -> None:
        """Undoes the open transaction, and drops its events and actions."""
        for name, machine in self.transaction.machines_before.items():
            self._index(name, machine)
        self.global_state = self.transaction.global_before
        self.end_transaction()

    def shift(self, seconds: float) -> None:
        """Follows a step of the clock, so that every deadline keeps the time that it had left."""
        for machine in list(self.machines.values()):
            self.put(_shifted(machine, seconds))
        self.global_state = _shifted(self.global_state, seconds)

    def _index(self, name: str, machine: Machine | None) -> None:
        if old := self.machines.get(name):
            del self._by_state[old.state][name]
            self._pending.pop(name, None)
        if machine is None:
            self.machines.pop(name, None)
            return
        self.machines[name] = machine
        self._by_state[machine.state][name] = None
        if _is_pending(machine):
            self._pending[name] = None


def _is_pending(machine: Machine) -> bool:
    """Says whether every pass has to look at the machine, because it has a timer or a task."""
    has_timer = (
        machine.retry_at
        or machine.hidden_until
        or machine.restore_at
        or machine.stop_order
        or machine.refused_claims
        or machine.keep_on
    )
    has_task = (
        machine.wake
        or machine.maintenance
        or machine.marked
        or machine.shutting_down
        or machine.finding
        or machine.has_idle_drain
    )
    return bool(has_timer or has_task) or needs_polling(machine)


def needs_polling(machine: Machine) -> bool:
    """Says whether roosterd waits for news of the machine, and so asks for it at every tick."""
    is_coming = machine.state is State.WAKING or machine.warm_up or machine.awaiting_job
    is_going = machine.power_down or machine.switch or machine.restore_ad or machine.retired_by
    has_gate_to_watch = machine.holds or machine.gate_stage != GateStage.UNTOUCHED
    return bool(is_coming or is_going or has_gate_to_watch or machine.is_reopening)


def _shifted(record: Any, seconds: float) -> Any:
    """Returns the record with every Instant in it moved, however deep. A 0 stays 0."""
    if type(record) is tuple:
        return tuple(_shifted(item, seconds) for item in record)
    if not dataclasses.is_dataclass(record) or isinstance(record, type):
        return record
    changes = {}
    for member in dataclasses.fields(record):
        if value := getattr(record, member.name):
            is_instant = member.type == Instant
            changes[member.name] = value + seconds if is_instant else _shifted(value, seconds)
    return replace(record, **changes)
