"""What every method is given, and how it reports a failure."""

import asyncio
from dataclasses import dataclass, field
from typing import Protocol

from roosterd.core.actions import PowerResult
from roosterd.core.enums import Diagnosis, PowerOp
from roosterd.core.model import Nic
from roosterd.settings.host import Host
from roosterd.settings.models import MqttSettings


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    host: Host
    nic: Nic = field(default_factory=Nic)
    ad: str = ""  # a slot ad in long form, for a command's standard input
    broker: MqttSettings = field(default_factory=lambda: MqttSettings.model_validate({}))


class PowerBackend(Protocol):
    """One way to switch machines."""

    def device(self, target: Target) -> object:
        """What must do one thing at a time; None if orders may overlap."""

    async def perform(self, order: PowerOp, target: Target) -> PowerResult:
        """Carry the order out within the host's device_timeout, or raise a DeviceError."""


class DeviceError(Exception):
    diagnosis = Diagnosis.DEVICE_ERROR


class Unreachable(DeviceError):
    diagnosis = Diagnosis.BMC_UNREACHABLE


class Refused(DeviceError):
    diagnosis = Diagnosis.CREDENTIALS_REFUSED


def unset(host: Host, key: str) -> DeviceError:
    return DeviceError(host.problem or f"{key} is not set for {host.name}")


def bmc_login(host: Host) -> tuple[str, str]:
    if not host.bmc:
        raise unset(host, "bmc")
    return host.bmc_user, host.bmc_password.get_secret_value() if host.bmc_password else ""


def now() -> float:
    return asyncio.get_running_loop().time()
