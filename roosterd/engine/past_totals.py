"""Works out daily totals from the events of a release that kept none. It does so once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta
from typing import Any

from roosterd.core.enums.events import EventKind, EventReason, Total
from roosterd.core.lifecycle.daily_totals import rounded_wait
from roosterd.core.lifecycle.observe import POWERED_OFF
from roosterd.core.lifecycle.stored_state import TotalKey
from roosterd.core.model.event import Event
from roosterd.core.policy import Policy
from roosterd.store.daily import day_of
from roosterd.store.database import Store


def midnight(day: date) -> float:
    return datetime.combine(day, time()).timestamp()


def rebuild(store: Store, policy: Policy) -> None:
    if events := store.events_without_totals():
        totals = _Totals(policy, events)
        rows = ((day, key, value) for (day, key), value in totals.sums.items())
        store.add_rebuilt_totals(rows, events[0].at, events[-1].at)


class _Totals:
    def __init__(self, policy: Policy, events: list[Event]) -> None:
        self._policy = policy
        self.sums: defaultdict[tuple[str, TotalKey], float] = defaultdict(float)
        self._queued = {e.wake_id: e for e in events if e.kind is EventKind.QUEUED}
        self._wasted = {e.wake_id for e in events if e.kind is EventKind.UNUSED}
        off_since: dict[str, float] = {}
        for event in (event for event in events if event.machine):
            self._count(event)
            if event.state in POWERED_OFF and event.kind is not EventKind.FORGOTTEN:
                off_since.setdefault(event.machine, event.at)
            elif event.machine in off_since:
                self._sleep(event.machine, off_since.pop(event.machine), event.at)
        for machine, since in off_since.items():
            self._sleep(machine, since, events[-1].at)

    def _add(self, machine: str, at: float, total: Total, name: str = "", by: float = 1) -> None:
        self.sums[day_of(at), (total, self._policy.rules_for(machine).group, name)] += by

    def _count(self, event: Event) -> None:
        for total, name, value in self._totals_of(event):
            self._add(event.machine, event.at, total, name, value)

    def _totals_of(self, event: Event) -> Iterator[tuple[Total, str, float]]:
        queued, name = self._queued.get(event.wake_id), event.machine
        asked: Mapping[str, Any] = queued.detail if queued else {}
        detail: Mapping[str, Any] = event.detail
        users = set(asked.get("users", ()))
        if event.kind is EventKind.FAILED:
            yield from ((Total.FAILED_WAKES, "", 1), (Total.MACHINE_FAILURES, name, 1))
        elif event.kind is EventKind.UNUSED:
            yield Total.WASTED_BOOTS, "", 1
            yield from ((Total.USER_WASTED, user, 1) for user in users)
        elif event.kind is EventKind.UP and event.reason != EventReason.WOKEN:
            yield Total.OTHER_BOOTS, "", 1
        elif event.kind is EventKind.UP:
            yield from ((Total.BOOTS, "", 1), (Total.MACHINE_BOOTS, name, 1))
            yield Total.MACHINE_BOOT_SECONDS, name, detail["seconds"]
            yield from ((Total.USER_BOOTS, user, 1) for user in users)
            if queued and users and event.wake_id not in self._wasted:
                yield Total.WAITED, rounded_wait(event.at - queued.at), asked["jobs"]

    def _sleep(self, machine: str, start: float, end: float) -> None:
        watts = self._policy.rules_for(machine).watts
        while start < end:
            seconds = min(end, midnight(date.fromtimestamp(start) + timedelta(1))) - start
            self._add(machine, start, Total.SECONDS_ASLEEP, by=seconds)
            energy = Total.JOULES_SAVED if watts else Total.SECONDS_WITHOUT_WATTS
            self._add(machine, start, energy, by=seconds * (watts or 1))
            start += seconds
