"""A real HTCondor pool, through workers. Slow questions never stand in the way of urgent ones."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any, cast

from roosterd.core.acts import Chore, Errand
from roosterd.core.census import Census, Portrait
from roosterd.core.model import Marking
from roosterd.core.plan import Plan, Situation
from roosterd.core.policy import Planning
from roosterd.pool.protocol import Survey
from roosterd.pool.workers import Workers

_LINGER = 60.0
_START_UP = 10.0
_CONFIRMATION = 60.0  # a node gets this long to act on an order


class CondorPool:
    def __init__(self, planning: Planning, timeout: float) -> None:
        self._planning, self._timeout, self._generation = planning, timeout, 0
        self._surveyor, self._watcher = Workers(), Workers()
        self._clerk, self._runners = Workers(1, _LINGER), Workers(6, _LINGER)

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
        return await workers.call("pool.session:call", *call, timeout=deadline)

    async def ask(self, function: str, *args: object, queries: int = 4) -> Any:
        """Calls `module:name` in the worker that holds the last survey."""
        more = 2 * self._planning.budget
        return await self._call(self._surveyor, function, *args, queries=queries, more=more)

    async def survey(self, keep: Collection[str]) -> Survey:
        args = (self._planning, keep, self._timeout)
        return cast(Survey, await self.ask("pool.survey:survey", *args, queries=5))

    async def plan(self, situation: Situation, remembered: Mapping[str, bytes]) -> Plan:
        return cast(Plan, await self.ask("pool.survey:plan", situation, remembered, queries=1))

    async def portraits(self, versions: Mapping[str, str]) -> dict[str, Portrait]:
        answer = await self.ask("pool.portraits:fetch", versions, self._planning.stale_after)
        return cast(dict[str, Portrait], answer)

    async def glance(self, machines: Collection[str]) -> Census | None:
        args = (machines, self._planning.stale_after)
        answer = await self._call(self._watcher, "pool.watch:glance", *args, queries=3)
        return cast(Census | None, answer)

    async def census(self) -> Census:
        return cast(Census, await self.ask("pool.watch:census", self._planning.stale_after))

    async def set_marks(self, wanted: Mapping[str, Marking]) -> tuple[Census, bool]:
        args = (wanted, self._planning.stale_after)
        answer = await self._call(self._clerk, "pool.marking:set_marks", *args, queries=4, more=30)
        return cast(tuple[Census, bool], answer)

    async def run_errand(self, errand: Errand, portrait: bytes | None) -> str:
        if errand.chore is not Chore.RESTORE_AD:
            function, more = "pool.watch:run_errand", _CONFIRMATION
            return str(await self._call(self._runners, function, errand, queries=1, more=more))
        if portrait:
            args = (errand.machine, portrait)
            await self._call(self._clerk, "pool.portraits:restore", *args, queries=3)
        return ""

    async def long_form(self, machine: str, portrait: bytes | None) -> str:
        function = "pool.portraits:long_form"
        return str(await self._call(self._clerk, function, machine, portrait, queries=2))

    async def why_not_cut(self, machine: str) -> str:
        function = "pool.watch:why_not_cut"
        return str(await self._call(self._runners, function, machine, self._timeout, queries=3))

    async def why_not_shut_down(self, address: str) -> str:
        function = "pool.watch:why_not_shut_down"
        return str(await self._call(self._runners, function, address, queries=1))

    async def aclose(self) -> None:
        everyone = (self._surveyor, self._watcher, self._clerk, self._runners)
        await asyncio.gather(*(workers.aclose() for workers in everyone))
