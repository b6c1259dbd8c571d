"""The simulated pool behind the Pool and Power protocols, for the daemon's own cycles."""

import time
from collections.abc import Collection, Mapping

from roosterd.condor.protocol import PoolView
from roosterd.core.actions import Marking, PowerResult, StartdRequest, StartdResult
from roosterd.core.collector_view import CachedAds, CollectorView
from roosterd.core.enums import Method, PowerOp
from roosterd.core.planner.plan import Plan, PlannerInput
from roosterd.power.backend import Target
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

    async def query_pool(self, keep: Collection[str]) -> PoolView:
        self._catch_up()
        return self._pool.query_pool()

    async def poll_machines(self, machines: Collection[str]) -> CollectorView | None:
        self._catch_up()
        return self._pool.poll_machines(machines)

    async def plan(self, planner_input: PlannerInput, remembered: Mapping[str, bytes]) -> Plan:
        return self._pool.plan(planner_input, remembered)

    async def cached_ads(self, versions: Mapping[str, str]) -> dict[str, CachedAds]:
        return self._pool.cached_ads(versions)

    async def set_marks(self, wanted: Mapping[str, Marking]) -> tuple[CollectorView, bool]:
        return self._pool.set_marks(wanted)

    async def ask_startd(self, request: StartdRequest, packed_ads: bytes | None) -> StartdResult:
        error = self._pool.ask_startd(request, packed_ads)
        return StartdResult(not_idle=True) if error == "not_idle" else StartdResult(error)

    async def long_form(self, machine: str, packed_ads: bytes | None) -> str:
        return self._pool[machine].bays[0].asleep.ad.classad.printOld() or ""

    async def why_not_cut(self, machine: str) -> str:
        return self._pool.why_not_cut(machine)

    async def why_not_shut_down(self, address: str) -> str:
        return self._pool.why_not_shut_down(address)

    async def perform(self, order: PowerOp, method: Method, target: Target) -> PowerResult:
        return self._pool.perform(order, method, target.name, target.nic)
