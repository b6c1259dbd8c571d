"""Events on their way to a sink: their JSON, and a queue that drops the oldest when it is full."""

import json
from collections import deque
from collections.abc import Iterable
from dataclasses import asdict
from enum import StrEnum, auto

from roosterd.core.model.event import Event
from roosterd.telemetry.logs import Conditions


class Sink(StrEnum):
    MQTT = auto()
    HOOK = auto()


def as_json(event: Event) -> bytes:
    return json.dumps(asdict(event)).encode()


class Outbox:
    """The events that wait for one sink, and its counts since the daemon started."""

    def __init__(self, sink: Sink) -> None:
        self.events: deque[Event] = deque()
        self.delivered = 0
        self.dropped = 0
        self.errors = 0
        self.failing = False
        self._sink = sink
        self._conditions = Conditions()

    def add(self, events: Iterable[Event], limit: int) -> None:
        self.events.extend(events)
        self.trim(limit)

    def trim(self, limit: int) -> None:
        """Drops the oldest events until at most `limit` wait."""
        while len(self.events) > limit:
            self.events.popleft()
            self.dropped += 1

    def failed(self, message: str) -> None:
        """Counts a failure, and logs it unless it is the same as the last."""
        self.errors += 1
        self.failing = True
        self._conditions.report("events_failed", {f"events.{self._sink}": message})

    def recovered(self) -> None:
        self.failing = False
        self._conditions.report("events_failed", {})
