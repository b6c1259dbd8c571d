"""A virtual clock, and an asyncio event loop that runs on it and never really waits."""

import asyncio
import heapq
import itertools
import math
import selectors
from collections.abc import Callable

EPOCH = 1_800_000_000.0


class VirtualClock:
    """Time passes only when the clock is told to run. Its timers drive the simulated pool."""

    def __init__(self, start: float = EPOCH) -> None:
        self.boot = "simulated"
        self.start = start
        self.elapsed = 0.0
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()  # Timers that are due together run in the order of setting.

    def now(self) -> float:
        return self.start + self.elapsed

    def steady(self) -> float:
        return self.elapsed

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        """Sets a timer that calls the action so many seconds from now."""
        heapq.heappush(self._timers, (self.elapsed + seconds, next(self._order), action))

    def next_event(self) -> float:
        """Returns the seconds until the first timer is due."""
        return self._timers[0][0] - self.elapsed if self._timers else math.inf

    def run_to(self, elapsed: float) -> None:
        """Moves on to so many seconds after the start, and runs each timer at its own time."""
        while self._timers and self._timers[0][0] <= elapsed:
            self.elapsed, _, action = heapq.heappop(self._timers)
            action()
        self.elapsed = max(self.elapsed, elapsed)


class _Selector(selectors.SelectSelector):
    """Where an event loop would wait for its next timer, this selector calls `wait` instead."""

    def __init__(self, wait: Callable[[float], None]) -> None:
        super().__init__()
        self._wait = wait

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout != 0:
            self._wait(math.inf if timeout is None else timeout)
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """An event loop that moves the virtual clock on wherever it would wait.

    asyncio adds a nanosecond to its times, which a float keeps for only 2**24 s (194 days).
    """

    def __init__(self, clock: VirtualClock) -> None:
        super().__init__(_Selector(self._wait))
        self._clock = clock
        self._end = math.inf

    def time(self) -> float:
        return self._clock.elapsed

    def run_for(self, seconds: float) -> None:
        """Runs everything that is due up to the end of that time."""
        self._end = self._clock.elapsed + seconds
        try:
            self.run_forever()
        finally:
            self._end = math.inf

    def _wait(self, seconds: float) -> None:
        due = self._clock.elapsed + seconds
        self._clock.run_to(min(due, self._end))
        if due > self._end:
            self.stop()
