"""Carries out committed actions, each in a task of its own, and reports their results."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from roosterd.condor.pool_interface import ADS_AT_ONCE, Pool
from roosterd.core.actions import (
    Action,
    InspectionRequest,
    LastCheck,
    MarkRequest,
    PowerRequest,
    PowerResult,
    RescheduleRequest,
    StartdOp,
    StartdRequest,
    StartdResult,
)
from roosterd.core.collector_view import MachineStatus
from roosterd.core.enums.power import PowerOp, PowerState
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.inspection import Inspection
from roosterd.core.lifecycle import reconcile
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Startd
from roosterd.core.policy import Roster
from roosterd.engine.engine import Engine
from roosterd.engine.thread import EngineThread
from roosterd.errors import PoolError, StoreError, WorkerBug
from roosterd.telemetry.logs import Conditions, log
from roosterd.telemetry.readings import Health, Peer

T = TypeVar("T")

_NO_RIGHTS = (
    "the collector does not take roosterd's marks, so failed machines stay visible to the "
    "negotiator; waking goes on. `roosterd doctor` says which right is missing"
)
_NO_ADS = (
    "the collector does not take the offline ads of sleepers that have lost theirs, so HTCondor's "
    "tools do not show them; waking goes on. `roosterd doctor` says which right is missing"
)
_NO_CYCLE = (
    "the negotiator does not start a cycle for roosterd, so woken machines wait for its next "
    "regular one. `roosterd doctor` says which right is missing"
)
_STARTDS_AT_ONCE = 24  # The other requests wait here, where a later order can still overtake them.
_INSPECTIONS_AT_ONCE = 4  # Machines that do not answer must leave workers free for orders.
_TIME_TO_LOSE_POWER = 2.0  # A device may confirm a cut so long before it has acted.


# The call gets the names of all machines, the request, and a slot ad if its method reads one.
SwitchPower = Callable[[Roster, PowerRequest, str, LastCheck], Awaitable[PowerResult]]


def _log_order(request: PowerRequest, result: PowerResult, is_script: bool) -> None:
    if result.warning:
        log.warning("order_in_doubt", machine=request.machine, message=result.warning)
    elif result.detail and not result.diagnosis:
        say = log.info if is_script else log.debug
        say("order_sent", machine=request.machine, wake_id=request.wake_id, message=result.detail)


class ActionExecutor:
    """Makes the step "act". Whatever an action finds goes back to the core, and is committed."""

    def __init__(
        self,
        engine: Engine,
        engine_thread: EngineThread,
        pool: Pool,
        switch_power: SwitchPower,
        health: Health,
        conditions: Conditions,
        on_change: Callable[[], None],
        on_bug: Callable[[Exception], None],
    ) -> None:
        self._engine = engine
        self._engine_thread = engine_thread
        self._pool = pool
        self._switch_power = switch_power
        self._health = health
        self._conditions = conditions
        self._on_change = on_change
        self._on_bug = on_bug
        self._tasks: dict[object, asyncio.Task[None]] = {}
        self._startd_locks = WeakValueDictionary[str, asyncio.Lock]()
        self._startd_turns = asyncio.Semaphore(_STARTDS_AT_ONCE)
        self._inspection_turns = asyncio.Semaphore(_INSPECTIONS_AT_ONCE)

    def begin(self, actions: Sequence[Action]) -> None:
        """Starts a task for each action.

        An action that is still under way is dropped, because the core will ask for it again.
        """
        restores = []
        for action in actions:
            if isinstance(action, StartdRequest) and action.op is StartdOp.RESTORE_AD:
                restores.append(action)
            elif isinstance(action, MarkRequest):  # Only one marking is under way at a time.
                self._begin(MarkRequest, partial(self._carry_out, action))
            else:
                self._begin(action, partial(self._carry_out, action))
        if restores:  # A collector may have lost thousands of ads, so they go together.
            self._begin(StartdOp.RESTORE_AD, partial(self._restore_ads, restores))

    def _begin(self, key: object, work: Callable[[], Awaitable[None]]) -> None:
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._run(key, work))

    async def aclose(self) -> None:
        """Cancels every action that is under way. Others may be begun afterwards."""
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        # A task that was cancelled before its first step has not removed itself.
        self._tasks = {key: task for key, task in self._tasks.items() if not task.done()}

    async def _carry_out(self, action: Action) -> None:
        match action:
            case PowerRequest():
                await self._ask_device(action)
            case StartdRequest():
                await self._ask_startd(action)
            case InspectionRequest():
                await self._report_inspection(action.machine)
            case MarkRequest():
                await self._set_marks(action)
            case RescheduleRequest():
                await self._reschedule()

    async def _run(self, key: object, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except WorkerBug as error:
            self._on_bug(error)
        except (PoolError, StoreError) as error:  # The cycles meet the same error, and log it.
            log.debug("act_failed", message=str(error))
        except Exception as error:
            self._on_bug(error)
        finally:
            del self._tasks[key]

    async def _ask_device(self, request: PowerRequest) -> None:
        is_script = self._engine.pool_state.policy.capabilities[request.method].reads_ad
        ad = await self._long_form(request.machine) if is_script else ""
        names = self._engine.roster
        result = await self._switch_power(names, request, ad, lambda: self._why_not_now(request))
        if request.op is not PowerOp.METER:  # Many devices have no meter, which is no error.
            if await self._is_refuted(request, result):
                detail = f"{result.detail}, but the machine's startd answers"
                result = replace(result, diagnosis=Diagnosis.WRONG_DEVICE, detail=detail)
            if result.diagnosis is not None:
                self._health.errors[request.method] += 1
            _log_order(request, result, is_script)
        await self._report(lambda state: reconcile.on_power_result(state, request, result))

    async def _why_not_now(self, request: PowerRequest) -> str:
        """Makes the last check of an order to a device. Any doubt stops the order."""
        try:
            return await self._confirm_request(request)
        except (PoolError, StoreError) as error:
            self._report_if_bug(error)
            return str(error)

    async def _confirm_request(self, request: PowerRequest | StartdRequest) -> str:
        """Returns why the order must not go out after all, or "". Some need an inspection first."""
        if not reconcile.needs_inspection(request):
            return await self._engine_thread.decide(
                lambda state: reconcile.confirm_request(state, request, None)
            )
        inspection = await self._inspect(request.machine, ask_all=reconcile.is_by_hand(request))
        return await self._report(
            lambda state: reconcile.confirm_request(state, request, inspection)
        )

    async def _inspect(self, name: str, ask_all: bool = False) -> Inspection:
        def known_startds(engine: Engine) -> tuple[Startd, ...]:
            machine = engine.pool_state.machines.get(name)
            return engine.pool_state.startds(machine) if machine else ()

        return await self._pool.inspect(name, await self._engine_thread.run(known_startds), ask_all)

    async def _report_inspection(self, name: str) -> None:
        async with self._inspection_turns:
            inspection = await self._inspect(name)
        await self._report(lambda state: reconcile.on_inspection(state, name, inspection))

    def _report_if_bug(self, error: Exception) -> None:
        if isinstance(error, WorkerBug):
            self._on_bug(error)

    async def _is_refuted(self, request: PowerRequest, result: PowerResult) -> bool:
        """Says whether the machine runs, though its device has said "off".

        A live ad may be left over, so the startd itself is asked.
        """
        is_for_a_start = request.wake_id is not None or request.op is PowerOp.ON
        if is_for_a_start or result.power is not PowerState.OFF:
            return False
        seen = await self._status(request.machine)
        if not seen or not seen.live:
            return False
        if request.op is PowerOp.CUT:
            await asyncio.sleep(_TIME_TO_LOSE_POWER)
        return await self._pool.startd_answers(seen.address)

    async def _status(self, machine: str) -> MachineStatus | None:
        return await self._engine_thread.run(lambda engine: engine.pool_state.statuses.get(machine))

    async def _long_form(self, machine: str) -> str:
        """Returns the ad for a wake script, with only the machine's name if HTCondor fails."""
        cached = await self._engine_thread.run(lambda engine: engine.store.cached_ads([machine]))
        try:
            return await self._pool.long_form(machine, cached.get(machine))
        except PoolError:
            return f'Machine = "{machine}"\n'

    async def _ask_startd(self, request: StartdRequest) -> None:
        name = request.machine
        lock = self._startd_locks.setdefault(name, asyncio.Lock())
        # With the lock, a request to close the gate cannot overtake one to open it.
        async with lock, self._startd_turns:
            try:
                if request.op is StartdOp.IDLE_DRAIN:
                    await self._cache_ads(name)
                if await self._confirm_request(request):
                    return
                result = await self._pool.ask_startd(request)
            except PoolError as error:
                self._report_if_bug(error)
                result = StartdResult(str(error))
        if result.error:
            self._health.errors[Peer.STARTD] += 1
            log.debug("errand_failed", machine=name, chore=request.op, message=result.error)
        await self._report(lambda state: reconcile.on_startd_result(state, request, result))

    async def _cache_ads(self, machine: str) -> None:
        """Caches the ads of a machine before its idle drain, which takes their START away.

        The machine's offline ads will be made from these, so they must be today's.
        """
        if await self._status(machine):
            earlier = await self._engine_thread.run(lambda engine: engine.last_good_ads([machine]))
            cached_ads = await self._pool.cached_ads(earlier)
            await self._engine_thread.run(lambda engine: engine.save_cached_ads(cached_ads))

    async def _restore_ads(self, requests: Sequence[StartdRequest]) -> None:
        def still_wanted(engine: Engine, batch: Sequence[StartdRequest]) -> dict[str, bytes]:
            names = [
                request.machine
                for request in batch
                if not reconcile.confirm_request(engine.pool_state, request, None)
            ]
            return engine.store.cached_ads(names)

        for start in range(0, len(requests), ADS_AT_ONCE):
            batch = requests[start : start + ADS_AT_ONCE]
            packed_ads = await self._engine_thread.run(partial(still_wanted, batch=batch))
            if packed_ads:
                took = await self._pool.restore_ads(packed_ads)
                self._conditions.report("cannot_advertise", {} if took else {"collector": _NO_ADS})
                if not took:
                    return

    async def _set_marks(self, request: MarkRequest) -> None:
        view, took = await self._pool.set_marks(request.wanted)
        self._conditions.report("cannot_mark", {} if took else {"collector": _NO_RIGHTS})
        await self._engine_thread.run(lambda engine: engine.observe(view))
        await self._engine_thread.decide(lambda state: reconcile.on_mark_result(state, took))
        self._on_change()

    async def _reschedule(self) -> None:
        refusal = await self._pool.reschedule()
        failure = {"negotiator": f"{_NO_CYCLE} ({refusal})"} if refusal else {}
        self._conditions.report("cannot_reschedule", failure)

    async def _report(self, apply_result: Callable[[PoolState], T]) -> T:
        """Applies a result, and has the rooster cycle make a pass if that changed anything."""

        def apply(state: PoolState) -> tuple[T, bool]:
            answer = apply_result(state)
            changes = state.transaction
            return answer, bool(changes.machines_before or changes.events or state.plan_wanted)

        answer, has_changed = await self._engine_thread.decide(apply)
        if has_changed:
            self._on_change()
        return answer
