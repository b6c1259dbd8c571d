"""The demo's pool and its jobs. What roosterd does about them is up to the daemon's own cycles."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from roosterd.core.enums.machines import State
from roosterd.core.model.event import Event
from roosterd.errors import RoosterdError
from roosterd.simulation.daemon import SimulatedDaemon
from roosterd.simulation.pool.pool_adapter import SimulatedPool
from roosterd.simulation.settings import configured
from roosterd.store.database import Store

SPEED = 30  # So many of the pool's seconds pass in each real one.
CORES = 4
DEAD = "node02"
LENGTH = 480.0  # The demo lasts about so many of the pool's seconds.
_FRAME = 0.1

_SETTINGS = """
negotiation.interval = "6s"
rooster.interval = "45s"
rooster.max_unhibernate = 2
wake.timeout = "90s"
wake.backoff = "30s"
wake.max_failures = 2
"""


class Burst(NamedTuple):
    """A user has submitted so many jobs."""

    at: float
    user: str
    jobs: int


class _PlannedBurst(NamedTuple):
    user: str
    jobs: int
    run_time: float


class Demo:
    """Eight machines, one of them dead, and two bursts of jobs."""

    def __init__(self) -> None:
        self.config = configured(_SETTINGS)
        self.pool = SimulatedPool(negotiator_interval=5)
        self.pool.add("node[01-08]", cpus=CORES, boot=(45, 60), shutdown=5, hibernate_after=20)
        self.pool[DEAD].dead = True
        self.states: dict[str, State] = dict.fromkeys(self.pool.nodes, State.ASLEEP)
        self.events: list[Event] = []
        self._bursts = [
            _PlannedBurst("alice", jobs=20, run_time=240.0),
            _PlannedBurst("bob", jobs=12, run_time=90.0),
        ]

    def frames(self) -> Iterator[Sequence[Event | Burst]]:
        """Yields, ten times in each real second, what has happened since the frame before."""
        with closing(SimulatedDaemon(self.pool, self.config.policy, Store(None))) as simulation:
            while not self._is_finished():
                if self.pool.clock.elapsed > 2 * LENGTH:
                    raise RoosterdError("the demo failed: the pool did not come to rest")
                time.sleep(_FRAME)
                simulation.run(SPEED * _FRAME)
                events = simulation.events[len(self.events) :]
                self.events += events
                self.states.update((event.machine, event.state) for event in events if event.state)
                yield [*events, *self._submit()]

    def _is_finished(self) -> bool:
        at_rest = set(self.states.values()) <= {State.ASLEEP, State.QUARANTINED}
        powered = any(node.power for node in self.pool.nodes.values())
        return at_rest and not (self._bursts or self.pool.idle or powered)

    def _submit(self) -> Iterator[Burst]:
        """Submits and yields the next burst, once all earlier jobs have started."""
        if self._bursts and not self.pool.idle:
            user, count, seconds = self._bursts.pop(0)
            self.pool.submit(count, seconds, user=user)
            yield Burst(self.pool.clock.now(), user, count)
