"""The simulated pool behind the Pool and Power protocols, for the daemon's own cycles."""

import time
from collections.abc import Collection, Mapping

from roosterd.core.acts import Errand
from roosterd.core.census import Census, Portrait
from roosterd.core.model import Marking, Outcome
from roosterd.core.plan import Plan, Situation
from roosterd.core.terms import Method, Order
from roosterd.pool.protocol import Survey
from roosterd.power.base import Target
from roosterd.simulation.pool import SimulatedPool

_LONGEST_STEP = 0.25  # real seconds


class Adapter:
    """The pool's time moves when the cycles look, so a busy host slows it and loses nothing."""

    def __init__(self, pool: SimulatedPool, speed: float) -> None:
        self._pool, self._speed = pool, speed
        self._looked = time.monotonic()

    def _catch_up(self) -> None:
        then, self._looked = self._looked, time.monotonic()
        clock = self._pool.clock
        clock.run_to(clock.elapsed + self._speed * min(_LONGEST_STEP, self._looked - then))

    async def survey(self, keep: Collection[str]) -> Survey:
        self._catch_up()
        return self._pool.survey()

    async def glance(self, machines: Collection[str]) -> Census | None:
        self._catch_up()
        return self._pool.glance(machines)

    async def plan(self, situation: Situation, remembered: Mapping[str, bytes]) -> Plan:
        return self._pool.plan(situation, remembered)

    async def portraits(self, versions: Mapping[str, str]) -> dict[str, Portrait]:
        return self._pool.portraits(versions)

    async def set_marks(self, wanted: Mapping[str, Marking]) -> tuple[Census, bool]:
        return self._pool.set_marks(wanted)

    async def run_errand(self, errand: Errand, portrait: bytes | None) -> str:
        return self._pool.run_errand(errand, portrait)

    async def long_form(self, machine: str, portrait: bytes | None) -> str:
        return self._pool[machine].bays[0].asleep.ad.classad.printOld() or ""

    async def why_not_cut(self, machine: str) -> str:
        return self._pool.why_not_cut(machine)

    async def why_not_shut_down(self, address: str) -> str:
        return self._pool.why_not_shut_down(address)

    async def perform(self, order: Order, method: Method, target: Target) -> Outcome:
        return self._pool.perform(order, method, target.name, target.nic)
