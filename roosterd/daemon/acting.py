"""Carries out committed acts, each in a task of its own, and reports back what became of them."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol
from weakref import WeakValueDictionary

from roosterd.core import rooster
from roosterd.core.acts import Act, Chore, Errand, Marks, Switch
from roosterd.core.model import Outcome
from roosterd.core.terms import Diagnosis, Method, Order
from roosterd.daemon.engine import Engine
from roosterd.daemon.keeper import Keeper
from roosterd.pool.errors import PoolError
from roosterd.pool.protocol import Pool
from roosterd.power.base import Target
from roosterd.settings.config import Config
from roosterd.settings.host import Host
from roosterd.store.schema import StoreError
from roosterd.telemetry.logs import Troubles, log
from roosterd.telemetry.readings import Health

_OFF = (Order.CUT, Order.SHUTDOWN)
_NO_RIGHTS = (
    "the collector does not take roosterd's marks, so failed machines stay visible to the "
    "negotiator; waking goes on. Grant NEGOTIATOR rights: `roosterd doctor` gives the command"
)


class Power(Protocol):
    async def perform(self, order: Order, method: Method, target: Target) -> Outcome: ...


class Hands:
    def __init__(
        self,
        keeper: Keeper,
        pool: Pool,
        power: Power,
        config: Config,
        health: Health,
        troubles: Troubles,
        reported: Callable[[], None],
    ) -> None:
        self.config = config
        self._keeper, self._pool, self._power = keeper, pool, power
        self._health, self._troubles, self._reported = health, troubles, reported
        self._tasks: dict[object, asyncio.Task[None]] = {}
        self._one_errand = WeakValueDictionary[str, asyncio.Lock]()
        self._hosts: tuple[object, Mapping[str, Host]] = (None, {})

    def begin(self, acts: Sequence[Act]) -> None:
        """An act whose twin is still under way is dropped: the core will ask again."""
        for act in acts:
            key = Marks if isinstance(act, Marks) else act
            if key not in self._tasks:
                self._tasks[key] = asyncio.create_task(self._carry_out(key, act))

    async def aclose(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _carry_out(self, key: object, act: Act) -> None:
        try:
            match act:
                case Switch():
                    await self._switch(act)
                case Errand():
                    await self._run_errand(act)
                case Marks():
                    await self._set_marks(act)
            self._reported()
        except (PoolError, StoreError) as error:  # the cycles meet the same trouble, and log it
            log.debug("act_failed", message=str(error))
        except Exception:
            log.exception("act_failed")
        finally:
            del self._tasks[key]

    async def _switch(self, act: Switch) -> None:
        target = await self._target(act)
        if objection := await self._objection(act):
            outcome = Outcome(diagnosis=Diagnosis.DEVICE_ERROR, detail=f"not sent: {objection}")
        else:
            outcome = await self._perform(act, target)
            self._health.errors[act.method] += outcome.diagnosis is not None
        if outcome.detail and not outcome.diagnosis:
            said = log.info if act.method is Method.COMMAND else log.debug
            said("order_sent", machine=act.machine, wake_id=act.wake_id, message=outcome.detail)
        await self._keeper.decide(lambda ledger: rooster.switched(ledger, act, outcome))

    async def _perform(self, act: Switch, target: Target) -> Outcome:
        """An order to switch off must not wait in a queue while its last look grows old."""
        patience = target.host.device_timeout + 5 if act.order in _OFF else None
        try:
            async with asyncio.timeout(patience):
                return await self._power.perform(act.order, act.method, target)
        except TimeoutError:
            return Outcome(diagnosis=Diagnosis.BMC_UNREACHABLE, detail="the device stayed busy")

    async def _objection(self, act: Switch) -> str:
        """The last look before a machine loses power. Any doubt is an objection."""
        try:
            if act.order is Order.CUT:
                return await self._pool.why_not_cut(act.machine)
            if act.order is Order.SHUTDOWN:
                seen = await self._keeper.run(lambda e: e.ledger.sightings.get(act.machine))
                return await self._pool.why_not_shut_down(seen.address) if seen else "it has no ad"
        except PoolError as error:
            return str(error)
        return ""

    async def _target(self, act: Switch) -> Target:
        config = self.config

        def look_up(engine: Engine) -> Host:
            policy = engine.ledger.policy  # a new one whenever the settings or the machines change
            if self._hosts[0] is not policy:
                self._hosts = policy, config.hosts(engine.ledger.machines.keys())
            return self._hosts[1].get(act.machine) or Host(act.machine)

        ad = ""
        if act.method is Method.COMMAND:
            try:
                ad = await self._pool.long_form(act.machine, await self._portrait(act.machine))
            except PoolError:
                ad = f'Machine = "{act.machine}"\n'
        return Target(
            act.machine, await self._keeper.run(look_up), act.nic, ad, config.settings.mqtt
        )

    async def _portrait(self, machine: str) -> bytes | None:
        return (await self._keeper.run(lambda e: e.store.portraits([machine]))).get(machine)

    async def _run_errand(self, errand: Errand) -> None:
        restoring = errand.chore is Chore.RESTORE_AD
        portrait = await self._portrait(errand.machine) if restoring else None
        lock = self._one_errand.setdefault(errand.machine, asyncio.Lock())
        async with lock:  # "close" must not overtake "open"
            try:
                error = await self._pool.run_errand(errand, portrait)
            except PoolError as failure:
                error = str(failure)
        if error and error != "not_idle":
            self._health.errors["startd"] += 1
            log.debug("errand_failed", machine=errand.machine, chore=errand.chore, message=error)
        await self._keeper.decide(lambda ledger: rooster.ran(ledger, errand, error))

    async def _set_marks(self, act: Marks) -> None:
        census, took = await self._pool.set_marks(act.wanted)
        self._troubles.report("cannot_mark", {} if took else {"collector": _NO_RIGHTS})
        await self._keeper.run(lambda engine: engine.observe(census))
        await self._keeper.decide(lambda ledger: rooster.marked(ledger, took))
