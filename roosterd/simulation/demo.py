"""The demo's pool and its plot. What roosterd does about it is up to the daemon's own cycles."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from roosterd.core.enums import State
from roosterd.core.model import Event
from roosterd.engine.cycles import Cycles
from roosterd.engine.engine import Engine
from roosterd.simulation.adapter import Adapter
from roosterd.simulation.pool import SimulatedPool
from roosterd.simulation.settings import configured
from roosterd.store.database import Store

SPEED = 30
CORES = 4
DEAD = "node02"
LENGTH = 480.0  # in the pool's seconds, about

_GIVE_UP = 2 * LENGTH
_FRAME = 0.1
# The first two pace the cycles, in real seconds. The others are in the pool's.
_SETTINGS = """
negotiation.interval = 0.2
rooster.tick = 0.1
rooster.interval = "45s"
rooster.max_unhibernate = 2
wake.timeout = "90s"
wake.backoff = "30s"
wake.max_failures = 2
"""


class Burst(NamedTuple):
    at: float
    user: str
    jobs: int


class Demo:
    def __init__(self) -> None:
        self.config = configured(_SETTINGS)
        self.pool = SimulatedPool(negotiator_interval=5)
        self.pool.add("node[01-08]", cpus=CORES, boot=(45, 60), shutdown=5, hibernate_after=20)
        self.pool[DEAD].dead = True
        self.states: dict[str, State] = dict.fromkeys(self.pool.nodes, State.ASLEEP)
        self.events: list[Event] = []
        self.conditions: list[str] = []
        self._news: list[Event | Burst] = []
        self._bursts = [("alice", 20, 240.0), ("bob", 12, 90.0)]

    @property
    def finished(self) -> bool:
        pool = self.pool
        at_rest = set(self.states.values()) <= {State.ASLEEP, State.QUARANTINED}
        powered = any(node.power for node in pool.nodes.values())
        return at_rest and not (self._bursts or pool.idle or powered)

    async def frames(self) -> AsyncGenerator[Sequence[Event | Burst], None]:
        """What has happened since the frame before."""
        with (
            TemporaryDirectory(prefix="roosterd-demo-") as directory,
            closing(Store(Path(directory))) as store,
        ):
            engine = Engine(store, self.config.policy, self.pool.clock)
            adapter = Adapter(self.pool, SPEED)
            cycles = Cycles(engine, adapter, adapter, self.config, self._hear)
            running = asyncio.create_task(cycles.run())
            try:
                while not (self.finished or self.conditions or running.done()):
                    await asyncio.sleep(_FRAME)
                    self._submit()
                    self.conditions = [each["message"] for each in cycles.conditions.current()]
                    if self.pool.clock.elapsed > _GIVE_UP:
                        self.conditions.append("the pool did not come to rest")
                    news, self._news = self._news, []
                    yield news
            finally:
                running.cancel()
                with suppress(asyncio.CancelledError):
                    await running

    def _submit(self) -> None:
        """Each burst comes when the one before it is running."""
        if self._bursts and not self.pool.idle:
            user, count, seconds = self._bursts.pop(0)
            self.pool.submit(count, seconds, user=user)
            self._news.append(Burst(self.pool.clock.now(), user, count))

    def _hear(self, events: Sequence[Event]) -> None:
        self.events += events
        self._news += events
        self.states.update((event.machine, event.state) for event in events if event.state)
