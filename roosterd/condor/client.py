"""A real HTCondor pool, through workers. Slow calls never stand in the way of urgent ones."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import methodcaller
from typing import Concatenate, ParamSpec, TypeVar

from roosterd.condor.call_records import WorkerSettings
from roosterd.condor.pool_interface import PoolView, QueueCounts
from roosterd.condor.worker.calls import Worker, time_allowed
from roosterd.condor.worker_processes import Workers
from roosterd.core.actions import Marking, StartdOp, StartdRequest, StartdResult
from roosterd.core.collector_view import CachedAds, CollectorView
from roosterd.core.inspection import Inspection
from roosterd.core.model.machine import Startd
from roosterd.core.planner.plan import Plan, PlannerInput
from roosterd.core.planner.planner import PlannerMemory
from roosterd.core.policy import PlannerSettings

P = ParamSpec("P")
R = TypeVar("R")

_LINGER = 60.0  # A worker that is seldom needed ends after so many idle seconds.
_START_UP = 10.0  # Every call gets these seconds more, since it may have to start a worker.
_UPDATE_TIME = 2.0  # A reconfig that came sooner would cut off an update that is on its way.


class CondorPool:
    """Sends any call of `Worker` to a worker process. Every call may raise PoolError.

    The named methods are those of `Pool`, which is all that the engine knows of a pool.
    """

    def __init__(self, planning: PlannerSettings, timeout: float) -> None:
        self.settings = WorkerSettings(planning, timeout)
        self._reader = Workers()  # This one worker keeps what `query_pool` read, for later calls.
        self._poller = Workers()
        self._collector_writer = Workers(size=1, linger=_LINGER)
        self._startd_clients = Workers(size=6, linger=_LINGER)
        self._urgent = Workers(size=3)
        # These two are kept here, so that they outlive a worker.
        self.planner_memory = PlannerMemory()
        self._window_turn = 0

    def configure(self, planning: PlannerSettings, timeout: float) -> None:
        """Takes new settings. Each worker rereads HTCondor's configuration before its next call."""
        self.settings = WorkerSettings(planning, timeout, self.settings.reloads + 1)

    async def aclose(self) -> None:
        await asyncio.gather(
            self._reader.aclose(),
            self._poller.aclose(),
            self._collector_writer.aclose(),
            self._startd_clients.aclose(),
            self._urgent.aclose(),
        )

    async def call(
        self, method: Callable[Concatenate[Worker, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Makes a call in the worker that reads the pool and plans."""
        return await self._send(self._reader, method, *args, **kwargs)

    async def call_urgently(
        self, method: Callable[Concatenate[Worker, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Makes a call that must not wait for a negotiation cycle to end."""
        return await self._send(self._urgent, method, *args, **kwargs)

    async def _send(
        self,
        workers: Workers,
        method: Callable[Concatenate[Worker, P], R],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """Has one of these workers make the call, within the time that the call may take."""
        deadline = _START_UP + time_allowed(method, self.settings.timeout)
        if workers is self._reader:
            deadline += 2 * self.settings.planning.budget
        request: Callable[[Worker], R] = methodcaller(method.__name__, *args, **kwargs)
        return await workers.call(self.settings, request, deadline)

    async def query_pool(self, keep: Collection[str]) -> PoolView:
        self._window_turn += 1
        return await self.call(Worker.query_pool, keep, self._window_turn)

    async def plan(self, planner_input: PlannerInput, remembered: Mapping[str, bytes]) -> Plan:
        plan, self.planner_memory = await self.call(
            Worker.plan, planner_input, remembered, self.planner_memory
        )
        return plan

    async def cached_ads(self, earlier: Mapping[str, bytes | None]) -> dict[str, CachedAds]:
        return await self.call(Worker.cached_ads, earlier)

    async def poll_machines(self, machines: Collection[str]) -> CollectorView | None:
        return await self._send(self._poller, Worker.poll_machines, machines)

    async def queue_counts(self) -> Mapping[str, QueueCounts]:
        return await self._send(self._poller, Worker.queue_counts)

    async def reschedule(self) -> str:
        return await self._send(self._startd_clients, Worker.reschedule)

    async def set_marks(self, wanted: Mapping[str, Marking]) -> tuple[CollectorView, bool]:
        return await self._send(self._collector_writer, Worker.set_marks, wanted)

    async def restore_ads(self, packed_ads: Mapping[str, bytes]) -> bool:
        return await self._send(self._collector_writer, Worker.restore_ads, packed_ads)

    async def long_form(self, machine: str, packed_ads: bytes | None) -> str:
        return await self._send(self._collector_writer, Worker.long_form, machine, packed_ads)

    async def ask_startd(self, request: StartdRequest) -> StartdResult:
        """Carries out a request, and then has the startds advertise what an order has changed."""
        result = await self._send(self._startd_clients, Worker.ask_startd, request)
        if request.op in (StartdOp.CLOSE_GATE, StartdOp.OPEN_GATE, StartdOp.STAY_AWAKE):
            await asyncio.sleep(_UPDATE_TIME)
            await self._send(self._startd_clients, Worker.publish_gate, request.addresses)
        return result

    async def inspect(
        self, machine: str, known: Sequence[Startd], ask_all: bool = False
    ) -> Inspection:
        return await self._send(self._startd_clients, Worker.inspect, machine, known, ask_all)

    async def startd_answers(self, address: str) -> bool:
        return await self._send(self._startd_clients, Worker.startd_answers, address)
