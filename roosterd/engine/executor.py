"""Carries out committed acts, each in a task of its own, and reports back what became of them."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol
from weakref import WeakValueDictionary

from roosterd.condor.protocol import Pool
from roosterd.core.actions import (
    Action,
    MarkRequest,
    PowerRequest,
    PowerResult,
    StartdOp,
    StartdRequest,
    StartdResult,
)
from roosterd.core.enums import Diagnosis, Method, PowerOp
from roosterd.core.lifecycle import reconcile
from roosterd.engine.engine import Engine
from roosterd.engine.thread import EngineThread
from roosterd.errors import PoolError, StoreError
from roosterd.power.backend import Target
from roosterd.settings.config import Config
from roosterd.settings.host import Host
from roosterd.telemetry.logs import Conditions, log
from roosterd.telemetry.readings import Health

_OFF = (PowerOp.CUT, PowerOp.SHUTDOWN)
_NO_RIGHTS = (
    "the collector does not take roosterd's marks, so failed machines stay visible to the "
    "negotiator; waking goes on. Grant NEGOTIATOR rights: `roosterd doctor` gives the command"
)


class PowerControl(Protocol):
    async def perform(self, order: PowerOp, method: Method, target: Target) -> PowerResult: ...


class ActionExecutor:
    def __init__(
        self,
        engine_thread: EngineThread,
        pool: Pool,
        power: PowerControl,
        config: Config,
        health: Health,
        conditions: Conditions,
        reported: Callable[[], None],
    ) -> None:
        self.config = config
        self._engine_thread, self._pool, self._power = engine_thread, pool, power
        self._health, self._conditions, self._reported = health, conditions, reported
        self._tasks: dict[object, asyncio.Task[None]] = {}
        self._one_request = WeakValueDictionary[str, asyncio.Lock]()
        self._hosts: tuple[object, Mapping[str, Host]] = (None, {})

    def begin(self, actions: Sequence[Action]) -> None:
        """An act whose twin is still under way is dropped: the core will ask again."""
        for action in actions:
            key = MarkRequest if isinstance(action, MarkRequest) else action
            if key not in self._tasks:
                self._tasks[key] = asyncio.create_task(self._carry_out(key, action))

    async def aclose(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _carry_out(self, key: object, action: Action) -> None:
        try:
            match action:
                case PowerRequest():
                    await self._switch(action)
                case StartdRequest():
                    await self._ask_startd(action)
                case MarkRequest():
                    await self._set_marks(action)
            self._reported()
        except (PoolError, StoreError) as error:  # the cycles meet the same trouble, and log it
            log.debug("act_failed", message=str(error))
        except Exception:
            log.exception("act_failed")
        finally:
            del self._tasks[key]

    async def _switch(self, action: PowerRequest) -> None:
        target = await self._target(action)
        if objection := await self._objection(action):
            outcome = PowerResult(diagnosis=Diagnosis.DEVICE_ERROR, detail=f"not sent: {objection}")
        else:
            outcome = await self._perform(action, target)
            self._health.errors[action.method] += outcome.diagnosis is not None
        if outcome.detail and not outcome.diagnosis:
            said = log.info if action.method is Method.COMMAND else log.debug
            said(
                "order_sent", machine=action.machine, wake_id=action.wake_id, message=outcome.detail
            )
        await self._engine_thread.decide(
            lambda pool_state: reconcile.on_power_result(pool_state, action, outcome)
        )

    async def _perform(self, action: PowerRequest, target: Target) -> PowerResult:
        """An order to switch off must not wait in a queue while its last look grows old."""
        patience = target.host.device_timeout + 5 if action.op in _OFF else None
        try:
            async with asyncio.timeout(patience):
                return await self._power.perform(action.op, action.method, target)
        except TimeoutError:
            return PowerResult(diagnosis=Diagnosis.BMC_UNREACHABLE, detail="the device stayed busy")

    async def _objection(self, action: PowerRequest) -> str:
        """The last look before a machine loses power. Any doubt is an objection."""
        try:
            if action.op is PowerOp.CUT:
                return await self._pool.why_not_cut(action.machine)
            if action.op is PowerOp.SHUTDOWN:
                seen = await self._engine_thread.run(
                    lambda e: e.pool_state.statuses.get(action.machine)
                )
                return await self._pool.why_not_shut_down(seen.address) if seen else "it has no ad"
        except PoolError as error:
            return str(error)
        return ""

    async def _target(self, action: PowerRequest) -> Target:
        config = self.config

        def look_up(engine: Engine) -> Host:
            policy = (
                engine.pool_state.policy
            )  # a new one whenever the settings or the machines change
            if self._hosts[0] is not policy:
                self._hosts = policy, config.hosts(engine.pool_state.machines.keys())
            return self._hosts[1].get(action.machine) or Host(action.machine)

        ad = ""
        if action.method is Method.COMMAND:
            try:
                ad = await self._pool.long_form(
                    action.machine, await self._packed_ads(action.machine)
                )
            except PoolError:
                ad = f'Machine = "{action.machine}"\n'
        return Target(
            action.machine,
            await self._engine_thread.run(look_up),
            action.nic,
            ad,
            config.settings.mqtt,
        )

    async def _packed_ads(self, machine: str) -> bytes | None:
        return (await self._engine_thread.run(lambda e: e.store.cached_ads([machine]))).get(machine)

    async def _ask_startd(self, request: StartdRequest) -> None:
        restoring = request.op is StartdOp.RESTORE_AD
        packed_ads = await self._packed_ads(request.machine) if restoring else None
        lock = self._one_request.setdefault(request.machine, asyncio.Lock())
        async with lock:  # "close" must not overtake "open"
            try:
                result = await self._pool.ask_startd(request, packed_ads)
            except PoolError as failure:
                result = StartdResult(str(failure))
        if error := result.error:
            self._health.errors["startd"] += 1
            log.debug("errand_failed", machine=request.machine, op=request.op, message=error)
        await self._engine_thread.decide(
            lambda pool_state: reconcile.on_startd_result(pool_state, request, result)
        )

    async def _set_marks(self, action: MarkRequest) -> None:
        view, took = await self._pool.set_marks(action.wanted)
        self._conditions.report("cannot_mark", {} if took else {"collector": _NO_RIGHTS})
        await self._engine_thread.run(lambda engine: engine.observe(view))
        await self._engine_thread.decide(
            lambda pool_state: reconcile.on_mark_result(pool_state, took)
        )
