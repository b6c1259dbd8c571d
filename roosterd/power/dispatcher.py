"""Routes each power request to its method, one at a time for each device."""

import asyncio
import dataclasses
import importlib
from collections.abc import Collection, Hashable
from typing import Protocol
from weakref import WeakValueDictionary

from roosterd.core.actions import PowerRequest, PowerResult
from roosterd.core.enums import Diagnosis, Method, PowerOp
from roosterd.power.backend import DeviceError, PowerBackend, Target
from roosterd.power.registry import BACKENDS

MAX_DETAIL = 400
MAX_WAIT_TO_SWITCH_OFF = 5.0
_SWITCHING_OFF = (PowerOp.CUT, PowerOp.SHUTDOWN)
_CLOSED = PowerResult(diagnosis=Diagnosis.DEVICE_ERROR, detail="roosterd is stopping")


class TargetSource(Protocol):
    """The loaded configuration, which is in a later layer."""

    def target(self, names: Collection[str], request: PowerRequest, ad: str) -> Target: ...


class PowerDispatcher:
    def __init__(self) -> None:
        self._backends = {method: backend() for method, backend in BACKENDS.items()}
        for backend in BACKENDS.values():
            for library in backend.libraries:  # An import at the first wake would stall the loop.
                importlib.import_module(library)
        self._device_locks = WeakValueDictionary[Hashable, asyncio.Lock]()
        self._throttle = asyncio.Lock()
        self._running: set[asyncio.Task[PowerResult]] = set()
        self._closed = False

    async def request(
        self, config: TargetSource, names: Collection[str], request: PowerRequest, ad: str = ""
    ) -> PowerResult:
        """Carries out a request for one of the pool's machines, which are all in `names`."""
        target = config.target(names, request, ad)
        # A request to switch off must not wait while the last check of the machine grows old.
        limit = target.host.device_timeout + MAX_WAIT_TO_SWITCH_OFF
        try:
            async with asyncio.timeout(limit if request.op in _SWITCHING_OFF else None):
                return await self.perform(request.op, request.method, target)
        except TimeoutError:
            return PowerResult(diagnosis=Diagnosis.BMC_UNREACHABLE, detail="the device stayed busy")

    async def perform(self, op: PowerOp, method: Method, target: Target) -> PowerResult:
        """Never raises, and ends within the host's device_timeout of getting its turn."""
        if self._closed:
            return _CLOSED
        task = asyncio.create_task(self._attempt(op, self._backends[method], target))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        # Unlike a plain await, gather tells a cancellation by `aclose` from that of the caller.
        (result,) = await asyncio.gather(task, return_exceptions=True)
        if isinstance(result, BaseException):
            return _CLOSED
        return dataclasses.replace(result, detail=_presentable(result.detail, target))

    async def aclose(self) -> None:
        """Ends every operation, with its processes and connections."""
        self._closed = True
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _attempt(self, op: PowerOp, backend: PowerBackend, target: Target) -> PowerResult:
        try:
            async with self._lock(backend.lock_key(target)):
                async with self._throttle:  # A burst set up in one pass would stall the loop.
                    await asyncio.sleep(0)
                return await backend.perform(op, target)
        except DeviceError as error:
            return PowerResult(diagnosis=error.diagnosis, detail=str(error))
        except Exception as error:  # One odd device must not stop the rooster cycle.
            detail = f"{type(error).__name__}: {error}"
            return PowerResult(diagnosis=Diagnosis.DEVICE_ERROR, detail=detail)

    def _lock(self, device: Hashable) -> asyncio.Lock:
        lock = asyncio.Lock()
        return lock if device is None else self._device_locks.setdefault(device, lock)


def _presentable(text: str, target: Target) -> str:
    """Removes the secrets and terminal escapes that a device or a script may have written."""
    secrets = [secret for each in target.host.method_settings for secret in each.secrets()]
    if target.broker.password:
        secrets.append(target.broker.password.get_secret_value())
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return " ".join("".join(c if c.isprintable() else " " for c in text[:MAX_DETAIL]).split())
