"""Routes each order to its method, one at a time for each device."""

import asyncio
import base64
import dataclasses
import weakref

from roosterd.core.actions import PowerResult
from roosterd.core.enums import Diagnosis, Method, PowerOp
from roosterd.power.backend import DeviceError, PowerBackend, Target
from roosterd.power.command import Command
from roosterd.power.ipmi import Ipmi
from roosterd.power.lookup import Resolver
from roosterd.power.mqtt import Mqtt
from roosterd.power.redfish import Redfish
from roosterd.power.wol import WakeOnLan

MAX_DETAIL = 400
_CLOSED = PowerResult(diagnosis=Diagnosis.DEVICE_ERROR, detail="roosterd is stopping")


class PowerDispatcher:
    def __init__(self) -> None:
        resolver = Resolver()
        self._switches: dict[Method, PowerBackend] = {
            Method.WOL: WakeOnLan(resolver),
            Method.IPMI: Ipmi(resolver),
            Method.REDFISH: Redfish(resolver),
            Method.MQTT: Mqtt(),
            Method.COMMAND: Command(),
        }
        self._turns: weakref.WeakValueDictionary[object, asyncio.Lock]
        self._turns = weakref.WeakValueDictionary()
        self._door = asyncio.Lock()
        self._running: set[asyncio.Task[PowerResult]] = set()
        self._closed = False

    async def perform(self, order: PowerOp, method: Method, target: Target) -> PowerResult:
        """Never raises, and ends within the host's device_timeout of getting its turn."""
        if self._closed:
            return _CLOSED
        task = asyncio.create_task(self._attempt(order, self._switches[method], target))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.wait([task])
            raise
        if task.cancelled():
            return _CLOSED
        outcome = task.result()
        return dataclasses.replace(outcome, detail=_presentable(outcome.detail, target))

    async def aclose(self) -> None:
        """End every operation, with its processes and connections."""
        self._closed = True
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _attempt(self, order: PowerOp, switch: PowerBackend, target: Target) -> PowerResult:
        try:
            async with self._turn(switch.device(target)):
                async with self._door:  # a burst set up in one pass would stall the event loop
                    await asyncio.sleep(0)
                return await switch.perform(order, target)
        except DeviceError as error:
            return PowerResult(diagnosis=error.diagnosis, detail=str(error))
        except Exception as error:  # one odd device must not stop the rooster cycle
            detail = f"{type(error).__name__}: {error}"
            return PowerResult(diagnosis=Diagnosis.DEVICE_ERROR, detail=detail)

    def _turn(self, device: object) -> asyncio.Lock:
        lock = asyncio.Lock()
        return lock if device is None else self._turns.setdefault(device, lock)


def _presentable(text: str, target: Target) -> str:
    """Devices and scripts may echo a secret, or write terminal escapes."""
    host = target.host
    known = (host.bmc_password, host.wol_secureon, target.broker.password)
    secrets = [secret.get_secret_value() for secret in known if secret]
    if host.bmc_password:
        login = f"{host.bmc_user}:{host.bmc_password.get_secret_value()}"
        secrets.append(base64.b64encode(login.encode()).decode())
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return " ".join("".join(c if c.isprintable() else " " for c in text[:MAX_DETAIL]).split())
