"""A real HTCondor pool, through workers. Slow questions never stand in the way of urgent ones."""

import asyncio
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, cast

from roosterd.condor.process import Workers
from roosterd.condor.protocol import PoolView
from roosterd.core.actions import Marking, StartdOp, StartdRequest, StartdResult
from roosterd.core.analysis.match_analysis import Fitting
from roosterd.core.analysis.preemption import Preemption
from roosterd.core.classads.ad import Ad
from roosterd.core.collector_view import CachedAds, CollectorView
from roosterd.core.planner.plan import Plan, PlannerInput
from roosterd.core.planner.planner import PlannerMemory
from roosterd.core.planner.snapshot import Snapshot
from roosterd.core.policy import Planning

_LINGER = 60.0
_START_UP = 10.0
_CONFIRMATION = 60.0  # a node gets this long to act on an order


class CondorPool:
    def __init__(self, planning: Planning, timeout: float) -> None:
        self._planning, self._timeout, self._generation = planning, timeout, 0
        self.planner_memory = PlannerMemory()  # It is kept here, so that it outlives a worker.
        self._surveyor, self._watcher = Workers(), Workers()
        self._collector_writer, self._runners = Workers(1, _LINGER), Workers(6, _LINGER)

    def configure(self, planning: Planning, timeout: float) -> None:
        """Each worker rereads HTCondor's configuration before its next call."""
        self._planning, self._timeout = planning, timeout
        self._generation += 1

    async def _call(
        self, workers: Workers, function: str, *args: object, queries: int, more: float = 0.0
    ) -> Any:
        """The deadline allows for one timeout for each of so many `queries`."""
        deadline = queries * self._timeout + more + _START_UP
        call = (self._generation, self._timeout, function, args)
        return await workers.call("condor.worker.session:call", *call, timeout=deadline)

    async def ask(self, function: str, *args: object, queries: int = 4) -> Any:
        """Calls `module:name` in the worker that holds the last survey."""
        more = 2 * self._planning.budget
        return await self._call(self._surveyor, function, *args, queries=queries, more=more)

    async def query_pool(self, keep: Collection[str]) -> PoolView:
        args = (self._planning, keep, self._timeout)
        return cast(
            PoolView, await self.ask("condor.worker.pool_query:query_pool", *args, queries=5)
        )

    async def plan(self, planner_input: PlannerInput, remembered: Mapping[str, bytes]) -> Plan:
        args = (planner_input, remembered, self.planner_memory)
        plan, self.planner_memory = await self.ask(
            "condor.worker.pool_query:plan", *args, queries=1
        )
        return cast(Plan, plan)

    async def last_snapshot(self, remembered: Mapping[str, bytes]) -> Snapshot:
        return cast(Snapshot, await self.ask("condor.worker.pool_query:last_snapshot", remembered))

    async def match_job(
        self, schedd: str, job: Ad, remembered: Mapping[str, bytes]
    ) -> tuple[str, Fitting] | None:
        answer = await self.ask("condor.worker.job_match:examine", schedd, job, remembered)
        return cast(tuple[str, Fitting] | None, answer)

    async def explain_preemption(self, job: Ad) -> Preemption:
        return cast(Preemption, await self.ask("condor.worker.preemption:explain_preemption", job))

    async def schedd_names(self) -> list[str]:
        return cast(list[str], await self.ask("condor.worker.job_lookup:names"))

    async def find_job(
        self, schedds: Collection[str], cluster: int, proc: int | None
    ) -> tuple[dict[str, tuple[Ad, Counter[int]]], dict[str, str]]:
        answer = await self.ask(
            "condor.worker.job_lookup:find", schedds, cluster, proc, self._timeout
        )
        return cast(tuple[dict[str, tuple[Ad, Counter[int]]], dict[str, str]], answer)

    async def submissions(
        self, jobs: Mapping[str, Collection[tuple[int, int]]], idle_at: float
    ) -> tuple[dict[str, list[Ad]], dict[str, str]]:
        answer = await self.ask(
            "condor.worker.job_lookup:submissions", jobs, idle_at, self._timeout
        )
        return cast(tuple[dict[str, list[Ad]], dict[str, str]], answer)

    async def remove_every_mark(self) -> list[str]:
        return cast(list[str], await self.ask("condor.worker.marks:remove_every_mark"))

    async def cached_ads(self, versions: Mapping[str, str]) -> dict[str, CachedAds]:
        answer = await self.ask(
            "condor.worker.offline_ads:fetch", versions, self._planning.stale_after
        )
        return cast(dict[str, CachedAds], answer)

    async def poll_machines(self, machines: Collection[str]) -> CollectorView | None:
        args = (machines, self._planning.stale_after)
        answer = await self._call(
            self._watcher, "condor.worker.machine_poll:poll_machines", *args, queries=3
        )
        return cast(CollectorView | None, answer)

    async def collector_view(self) -> CollectorView:
        return cast(
            CollectorView,
            await self.ask("condor.worker.machine_poll:collector_view", self._planning.stale_after),
        )

    async def set_marks(self, wanted: Mapping[str, Marking]) -> tuple[CollectorView, bool]:
        args = (wanted, self._planning.stale_after)
        answer = await self._call(
            self._collector_writer, "condor.worker.marks:set_marks", *args, queries=4, more=30
        )
        return cast(tuple[CollectorView, bool], answer)

    async def ask_startd(self, request: StartdRequest, packed_ads: bytes | None) -> StartdResult:
        if request.op is not StartdOp.RESTORE_AD:
            function, more = "condor.worker.machine_poll:ask_startd", _CONFIRMATION
            return cast(
                StartdResult,
                await self._call(self._runners, function, request, queries=1, more=more),
            )
        if packed_ads:
            args = (request.machine, packed_ads)
            await self._call(
                self._collector_writer, "condor.worker.offline_ads:restore", *args, queries=3
            )
        return StartdResult()

    async def long_form(self, machine: str, packed_ads: bytes | None) -> str:
        function = "condor.worker.offline_ads:long_form"
        return str(
            await self._call(self._collector_writer, function, machine, packed_ads, queries=2)
        )

    async def why_not_cut(self, machine: str) -> str:
        function = "condor.worker.machine_poll:why_not_cut"
        return str(await self._call(self._runners, function, machine, self._timeout, queries=3))

    async def why_not_shut_down(self, address: str) -> str:
        function = "condor.worker.machine_poll:why_not_shut_down"
        return str(await self._call(self._runners, function, address, queries=1))

    async def aclose(self) -> None:
        everyone = (self._surveyor, self._watcher, self._collector_writer, self._runners)
        await asyncio.gather(*(workers.aclose() for workers in everyone))
