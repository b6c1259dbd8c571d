"""What a cycle asks the outside world to do. Each is stored first, and is safe to lose."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto

from roosterd.core.enums import Method, PowerOp
from roosterd.core.model import Marking, Nic


@dataclass(frozen=True, slots=True)
class PowerRequest:
    """An order to a device. Before SHUTDOWN or CUT, the pool is asked again whether it is safe."""

    machine: str
    op: PowerOp
    method: Method
    wake_id: int | None = None
    nic: Nic = field(default_factory=Nic)


class StartdOp(StrEnum):
    CLOSE_GATE = auto()
    OPEN_GATE = auto()
    EVICT = auto()
    IDLE_DRAIN = auto()
    DRAIN_AND_HIBERNATE = auto()
    CANCEL_DRAIN = auto()
    RESTORE_AD = auto()


@dataclass(frozen=True, slots=True)
class StartdRequest:
    """A request to a machine's startd, or to the collector on its behalf."""

    machine: str
    op: StartdOp
    address: str = ""
    note: str = ""


@dataclass(frozen=True, slots=True)
class MarkRequest:
    wanted: Mapping[str, Marking]


Action = PowerRequest | StartdRequest | MarkRequest
