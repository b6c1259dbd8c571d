"""Works out daily totals from the events of a release that kept none. It does so once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from roosterd.core.enums.events import EventKind, EventReason, Total
from roosterd.core.enums.machines import POWERED_OFF
from roosterd.core.lifecycle.daily_totals import rounded_wait
from roosterd.core.lifecycle.stored_state import TotalKey
from roosterd.core.model.event import Event
from roosterd.core.policy import Policy
from roosterd.store.daily import day_of, seconds_by_day
from roosterd.store.database import Store


def rebuild(store: Store, policy: Policy) -> None:
    """Adds the totals of the events that have none. There are such events only after an upgrade."""
    if events := store.events_without_totals():
        store.add_rebuilt_totals(_Totals(policy, events).add_up(), events[0].at, events[-1].at)


class _Totals:
    """Sums up the totals of one list of events, by day."""

    def __init__(self, policy: Policy, events: list[Event]) -> None:
        self._policy = policy
        self._events = events
        self._sums: defaultdict[tuple[str, TotalKey], float] = defaultdict(float)
        self._queued = {event.wake_id: event for event in events if event.kind is EventKind.QUEUED}
        self._wasted = {event.wake_id for event in events if event.kind is EventKind.UNUSED}

    def add_up(self) -> list[tuple[str, TotalKey, float]]:
        """Goes through the events, and returns each day's value of each total."""
        off_since: dict[str, float] = {}
        for event in self._events:
            if not event.machine:
                continue
            for total, name, value in self._totals_of(event):
                self._add(event.machine, day_of(event.at), total, name, value)
            if event.state in POWERED_OFF and event.kind is not EventKind.FORGOTTEN:
                off_since.setdefault(event.machine, event.at)
            elif event.machine in off_since:
                self._add_sleep(event.machine, off_since.pop(event.machine), event.at)
        for machine, since in off_since.items():
            self._add_sleep(machine, since, self._events[-1].at)
        return [(day, key, value) for (day, key), value in self._sums.items()]

    def _add(self, machine: str, day: str, total: Total, name: str = "", by: float = 1) -> None:
        group = self._policy.rules_for(machine).group
        self._sums[day, (total, group, name)] += by

    def _totals_of(self, event: Event) -> Iterator[tuple[Total, str, float]]:
        """Yields each total that the event adds to, the name that it is kept by, and how much."""
        queued = self._queued.get(event.wake_id)
        asked: Mapping[str, Any] = queued.detail if queued else {}
        detail: Mapping[str, Any] = event.detail
        users = set(asked.get("users", ()))
        if event.kind is EventKind.FAILED:
            yield Total.FAILED_WAKES, "", 1
            yield Total.MACHINE_FAILURES, event.machine, 1
        elif event.kind is EventKind.UNUSED:
            yield Total.WASTED_BOOTS, "", 1
            for user in users:
                yield Total.USER_WASTED, user, 1
        elif event.kind is EventKind.UP and event.reason != EventReason.WOKEN:
            yield Total.OTHER_BOOTS, "", 1
        elif event.kind is EventKind.UP:
            yield Total.BOOTS, "", 1
            yield Total.MACHINE_BOOTS, event.machine, 1
            yield Total.MACHINE_BOOT_SECONDS, event.machine, detail["seconds"]
            for user in users:
                yield Total.USER_BOOTS, user, 1
            if queued and users and event.wake_id not in self._wasted:
                yield Total.WAITED, rounded_wait(event.at - queued.at), asked["jobs"]

    def _add_sleep(self, machine: str, start: float, end: float) -> None:
        """Adds a time asleep, and gives each day its own part of it."""
        watts = self._policy.rules_for(machine).watts
        for day, seconds in seconds_by_day(start, end):
            self._add(machine, day, Total.SECONDS_ASLEEP, by=seconds)
            if watts:
                self._add(machine, day, Total.JOULES_SAVED, by=seconds * watts)
            else:
                self._add(machine, day, Total.SECONDS_WITHOUT_WATTS, by=seconds)
