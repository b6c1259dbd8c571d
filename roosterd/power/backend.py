"""What a power method must provide, what it is given, and how it reports a failure."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar, NamedTuple

from roosterd.core.actions import PowerResult
from roosterd.core.enums.power import PowerOp
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.model.machine import Nic
from roosterd.core.policy import Capabilities
from roosterd.core.setting_declaration import Setting, all_declared
from roosterd.power.broker_settings import MqttSettings
from roosterd.power.host import Host, MethodSettings

Keys = Mapping[str, Any]  # These are a machine's values by the names that they have in the file.


@dataclass(frozen=True, slots=True)
class Target:
    """The machine that an operation is for, and all that a method may need to reach it."""

    name: str
    host: Host
    nic: Nic = field(default_factory=Nic)
    ad: str = ""  # The ad is a slot ad in long form, for a method that reads one.
    broker: MqttSettings = field(default_factory=MqttSettings)
    identify: bool = False  # A BMC is also asked whose it is, and what it can do.

    def unset(self, key: str) -> "DeviceError":
        """Returns the error for an operation that needs this key, which has no value."""
        return NotSent(self.host.problem or f"{key} is not set for {self.host.name}")


class PowerSwitch(NamedTuple):
    """What really switches a machine. Two machines that had the same one would switch together."""

    identity: Hashable
    label: str
    remedy: str = "give each its own"


class PowerBackend(ABC):
    """One way to switch machines. The class describes the method, and an instance performs it."""

    settings: ClassVar[type[MethodSettings]]
    # The method can do these operations, and each needs these keys to have a value.
    needs: ClassVar[Mapping[PowerOp, tuple[str, ...]]]
    capabilities: ClassVar[Capabilities] = Capabilities()
    # This key names the device. It is a placeholder too, and `roosterd inventory` shows it.
    address_key: ClassVar[str] = ""
    # The method imports these slow libraries inside its functions, so that settings load quickly.
    libraries: ClassVar[tuple[str, ...]] = ()
    order_gap: ClassVar[float] = 0.0  # One device rests for so many seconds between two orders.

    @abstractmethod
    async def perform(self, op: PowerOp, target: Target) -> PowerResult:
        """Does the operation within the host's device_timeout, or raises a DeviceError."""

    @abstractmethod
    def lock_key(self, target: Target) -> Hashable:
        """Returns what must get one call at a time, or None if calls may overlap."""

    @classmethod
    @abstractmethod
    def switch_identity(cls, host: Host) -> PowerSwitch | None:
        """Returns what no other machine may share, if there is such a thing."""

    @classmethod
    def has_value(cls, keys: Keys, key: str) -> bool:
        """Says whether a key that the method needs has a value that will do."""
        return bool(keys[key])

    @classmethod
    def lacking(cls, keys: Keys, op: PowerOp) -> str:
        """Names the keys that the operation needs and that have no value."""
        return " and ".join([key for key in cls.needs[op] if not cls.has_value(keys, key)])

    @classmethod
    def can(cls, keys: Keys, op: PowerOp) -> bool:
        """Says whether the method can do the operation for a machine with these keys."""
        return op in cls.needs and all(cls.has_value(keys, key) for key in cls.needs[op])

    @classmethod
    def with_presets(cls, given: Keys) -> Keys:
        """Returns the keys that the files give, with any preset replaced by what it stands for."""
        return given

    @classmethod
    def templates(cls, keys: Keys, named: bool) -> list[list[Setting]]:
        """Returns the templates to fill in, in sets that are kept only if they fill in whole.

        A machine that no file names gets none, because its ad must never lead to a device.
        """
        return [cls._templates()] if named else []

    @classmethod
    @cache
    def _templates(cls) -> list[Setting]:
        return [setting for setting in all_declared(cls.settings) if setting.template]

    @classmethod
    def contradictions(cls, keys: Keys) -> Iterable[str]:
        """Returns a message for each set of the method's keys that do not go together."""
        return ()

    @classmethod
    def fallback_rank(cls, keys: Keys) -> int:
        """Says how well the method suits to report power when `methods` omits it; 0 is never."""
        return 0


class DeviceError(Exception):
    """An operation has failed. The dispatcher turns the error into a PowerResult."""

    diagnosis = Diagnosis.DEVICE_ERROR
    not_sent = False  # Unless this is true, the device may have obeyed in spite of the error.


class NotSent(DeviceError):
    """The device certainly has not obeyed."""

    not_sent = True


class Unreachable(DeviceError):
    """The device does not answer."""

    diagnosis = Diagnosis.BMC_UNREACHABLE


class Refused(NotSent):
    """The device does not accept the account, or the account lacks the right."""

    diagnosis = Diagnosis.CREDENTIALS_REFUSED
