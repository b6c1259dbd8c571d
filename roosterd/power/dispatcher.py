"""Routes each power request to its method, one at a time for each device."""

import asyncio
import dataclasses
import importlib
from collections.abc import Callable, Hashable, Mapping
from typing import Protocol
from weakref import WeakValueDictionary

from roosterd.core.actions import LastCheck, PowerRequest, PowerResult, not_sent
from roosterd.core.enums.power import READ_ONLY, Device, Method, PowerOp, PowerState
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.policy import Roster
from roosterd.power import bmc_owners
from roosterd.power.backend import DeviceError, PowerBackend, Target
from roosterd.power.host import Host
from roosterd.power.registry import BACKENDS

MAX_DETAIL = 400
MAX_WAIT_TO_SWITCH_OFF = 5.0
_SWITCHING_OFF = (PowerOp.CUT, PowerOp.SHUTDOWN)
# An order waits so many seconds for the names of all BMCs to be looked up.
_LOOK_UP_BEFORE_ON = 2.0
_LOOK_UP_BEFORE_OFF = 60.0
_CLOSED = PowerResult(diagnosis=Diagnosis.DEVICE_ERROR, detail="roosterd is stopping")
_RELOADED = "the settings have changed"


class TargetSource(Protocol):
    """The loaded configuration, which is in a later layer."""

    def target(self, names: Roster, request: PowerRequest, ad: str) -> Target: ...

    def all_hosts(self, names: Roster) -> Mapping[str, Host]: ...


async def _no_objection() -> str:
    return ""


class PowerDispatcher:
    """Performs power operations. A failure of a device is returned as a result, never raised."""

    def __init__(
        self,
        backends: Mapping[Method, PowerBackend] | None = None,
        resolve: bmc_owners.Resolve = bmc_owners.resolve,
    ) -> None:
        self._backends = backends or {method: backend() for method, backend in BACKENDS.items()}
        for backend in self._backends.values():
            for library in backend.libraries:  # An import at the first wake would stall the loop.
                importlib.import_module(library)
        self.owners = bmc_owners.BmcOwners(self._identify, resolve)
        self._owners_follow: object = None  # These are the settings and names that `owners` has.
        self._device_locks = WeakValueDictionary[Hashable, asyncio.Lock]()
        self._rests_until: dict[Hashable, float] = {}
        self._throttle = asyncio.Lock()
        self._running: set[asyncio.Task[PowerResult]] = set()
        self._closed = False

    async def request(
        self,
        current: Callable[[], TargetSource],
        names: Roster,
        request: PowerRequest,
        ad: str = "",
        last_check: LastCheck = _no_objection,
    ) -> PowerResult:
        """Carries out a request for one of the pool's machines, which are all in `names`.

        A request that a reload overtakes begins again, with the `current` settings.
        """
        config = current()

        async def check() -> str:
            if request.op not in READ_ONLY and (why := await last_check()):
                return why
            return "" if current() is config else _RELOADED

        target = config.target(names, request, ad)
        is_bmc = self._backends[request.method].capabilities.device is Device.BMC
        if is_bmc and request.op not in READ_ONLY:
            if self._owners_follow != (config, names):
                self._owners_follow = config, names
                self.owners.follow(config.all_hosts(names))
            result = await self._order_bmc(request, target, check)
        else:
            result = await self.perform(request.op, request.method, target, check)
        if result.not_sent and current() is not config:
            return await self.request(current, names, request, ad, last_check)
        return result

    async def _order_bmc(
        self, request: PowerRequest, target: Target, check: LastCheck
    ) -> PowerResult:
        """Gives a BMC an order, unless it is another machine's.

        Before an order that can stop a machine, every BMC is compared with this one.
        """
        op = request.op
        method = request.method
        own = None  # This BMC's own reading is taken only before an order to stop.
        host = dataclasses.replace(target.host, name=target.name)
        if op is PowerOp.ON:
            await self.owners.look_up_addresses(_LOOK_UP_BEFORE_ON)
        elif not await self.owners.look_up_addresses(_LOOK_UP_BEFORE_OFF):
            return not_sent("the names of the other BMCs are not looked up yet; check DNS")
        else:
            await self.owners.survey(method)
            own = await self.owners.read(method, host)
            if own.diagnosis:
                return dataclasses.replace(own, not_sent=True)
            await self.owners.ask_again_about(method, host, own)
        if why := await self.owners.why_shared(method, host, own):
            return not_sent(_presentable(why, target), Diagnosis.SHARED_BMC)
        if own and own.power is PowerState.OFF:
            why = await check()
            return not_sent(why) if why else dataclasses.replace(own, not_sent=True)
        return await self.perform(op, method, target, check)

    async def _identify(self, method: Method, host: Host) -> PowerResult:
        return await self.perform(PowerOp.STATUS, method, Target(host.name, host, identify=True))

    async def perform(
        self, op: PowerOp, method: Method, target: Target, check: LastCheck = _no_objection
    ) -> PowerResult:
        """Returns a device's failure as a result, within device_timeout of the last check."""
        if self._closed:
            return _CLOSED
        task = asyncio.create_task(self._attempt(op, self._backends[method], target, check))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        # Unlike a plain await, gather tells a cancellation by `aclose` from that of the caller.
        (result,) = await asyncio.gather(task, return_exceptions=True)
        if isinstance(result, Exception):  # The last check has a bug, and not the device.
            raise result
        if isinstance(result, BaseException):
            return _CLOSED
        return dataclasses.replace(result, detail=_presentable(result.detail, target))

    async def aclose(self) -> None:
        """Ends every operation, with its processes and connections."""
        self._closed = True
        self.owners.close()
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _attempt(
        self, op: PowerOp, backend: PowerBackend, target: Target, check: LastCheck
    ) -> PowerResult:
        """Waits for the device's turn, makes the last check, and calls the device."""
        device = backend.lock_key(target)
        clock = asyncio.get_running_loop().time
        gap = 0.0 if op in READ_ONLY else backend.order_gap
        async with self._lock(device):
            if gap:
                await asyncio.sleep(self._rests_until.get(device, 0.0) - clock())
            async with self._throttle:  # A burst set up in one pass would stall the loop.
                await asyncio.sleep(0)
            if why := await check():
                return not_sent(why)
            result = await _call(op, backend, target)
            if gap:
                self._rests_until[device] = clock() + gap
            return result

    def _lock(self, device: Hashable) -> asyncio.Lock:
        lock = asyncio.Lock()
        return lock if device is None else self._device_locks.setdefault(device, lock)


async def _call(op: PowerOp, backend: PowerBackend, target: Target) -> PowerResult:
    """Performs the operation, and turns any failure into a result."""
    # A request to switch off must not wait while the last check of the machine grows old.
    limit = target.host.device_timeout + MAX_WAIT_TO_SWITCH_OFF if op in _SWITCHING_OFF else None
    try:
        async with asyncio.timeout(limit):
            return await backend.perform(op, target)
    except TimeoutError:
        return PowerResult(diagnosis=Diagnosis.BMC_UNREACHABLE, detail="the device stayed busy")
    except DeviceError as error:
        return PowerResult(diagnosis=error.diagnosis, detail=str(error), not_sent=error.not_sent)
    except Exception as error:  # One odd device must not stop the rooster cycle.
        detail = f"{type(error).__name__}: {error}"
        return PowerResult(diagnosis=Diagnosis.DEVICE_ERROR, detail=detail)


def _presentable(text: str, target: Target) -> str:
    """Removes the secrets and terminal escapes that a device or a script may have written."""
    secrets = [secret for record in target.host.method_settings for secret in record.secrets()]
    if target.broker.password:
        secrets.append(target.broker.password.get_secret_value())
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    text = "".join(char if char.isprintable() else " " for char in text[:MAX_DETAIL])
    return " ".join(text.split())
