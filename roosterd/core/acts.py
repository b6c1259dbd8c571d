"""What a cycle asks the outside world to do. Each is stored first, and is safe to lose."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto

from roosterd.core.model import Marking, Nic
from roosterd.core.terms import Method, Order


@dataclass(frozen=True, slots=True)
class Switch:
    """An order to a device. Before SHUTDOWN or CUT, the pool is asked again whether it is safe."""

    machine: str
    order: Order
    method: Method
    wake_id: int | None = None
    nic: Nic = field(default_factory=Nic)


class Chore(StrEnum):
    CLOSE_GATE = auto()
    OPEN_GATE = auto()
    EVICT = auto()
    FENCE = auto()
    FENCE_AND_HIBERNATE = auto()
    UNFENCE = auto()
    RESTORE_AD = auto()


@dataclass(frozen=True, slots=True)
class Errand:
    """A request to a machine's startd, or to the collector on its behalf."""

    machine: str
    chore: Chore
    address: str = ""
    note: str = ""


@dataclass(frozen=True, slots=True)
class Marks:
    wanted: Mapping[str, Marking]


Act = Switch | Errand | Marks
