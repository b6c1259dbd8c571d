"""Events on their way out: their JSON, and a queue that drops the oldest when it is full."""

import json
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, fields

from roosterd.core.model import Event
from roosterd.telemetry.logs import Conditions


def as_json(event: Event) -> bytes:
    return json.dumps({each.name: getattr(event, each.name) for each in fields(event)}).encode()


@dataclass
class Delivery:
    delivered: int = 0
    dropped: int = 0
    errors: int = 0
    failing: bool = False


class Outbox:
    def __init__(self, name: str) -> None:
        self.delivery = Delivery()
        self.events: deque[Event] = deque()
        self._name, self._conditions = name, Conditions()

    def add(self, events: Iterable[Event], limit: int) -> None:
        self.events.extend(events)
        self.trim(limit)

    def trim(self, limit: int) -> None:
        while len(self.events) > limit:
            self.events.popleft()
            self.delivery.dropped += 1

    def failed(self, message: str) -> None:
        self.delivery.errors += 1
        self.delivery.failing = True
        self._conditions.report("events_failed", {self._name: message})

    def recovered(self) -> None:
        self.delivery.failing = False
        self._conditions.report("events_failed", {})
