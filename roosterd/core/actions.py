"""The actions that a cycle asks of the outside world, and their results.

An action leaves only after its intent is stored, and losing one is safe.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto

from roosterd.core.enums.machines import Mark
from roosterd.core.enums.power import Method, PowerOp, PowerState
from roosterd.core.enums.wakes import Diagnosis
from roosterd.core.model.machine import Nic


@dataclass(frozen=True, slots=True)
class PowerRequest:
    """This request goes to a device. The executor inspects the machine before SHUTDOWN or CUT."""

    machine: str
    op: PowerOp
    method: Method
    wake_id: int | None = None
    nic: Nic = field(default_factory=Nic)
    force: bool = False  # The administrator has waived the inspection.


@dataclass(frozen=True, slots=True)
class PowerResult:
    """What became of a PowerRequest, and what the device said."""

    power: PowerState | None = None  # The power is as last read, if the device can tell.
    diagnosis: Diagnosis | None = None  # There is no diagnosis if the request went through.
    detail: str = ""  # The detail is for people, and never holds a secret.
    warning: str = ""  # The request went through, yet this is why it may do nothing.
    not_sent: bool = False  # The order has surely not reached the device. Otherwise it may have.
    identity: str = ""  # A BMC gave this id of its system. Only ids of one method compare.
    host_name: str = ""  # A BMC gave this name of its system.
    unsupported: tuple[PowerOp, ...] = ()  # A BMC says that it cannot do these.
    watts: float | None = None


def not_sent(why: str, diagnosis: Diagnosis = Diagnosis.DEVICE_ERROR) -> PowerResult:
    """Returns the result of an order that was dropped before it reached its device."""
    return PowerResult(diagnosis=diagnosis, detail=f"not sent: {why}", not_sent=True)


# A last check is made when an order's turn has come. It returns why not to send it, or "".
LastCheck = Callable[[], Awaitable[str]]


class StartdOp(StrEnum):
    """What a StartdRequest asks for. The values appear in the log, so they do not change."""

    CLOSE_GATE = auto()
    OPEN_GATE = auto()
    EVICT = auto()
    IDLE_DRAIN = "fence"
    HIBERNATE = "fence_and_hibernate"
    CANCEL_DRAIN = "unfence"
    STAY_AWAKE = auto()
    SET_SURPLUS = auto()  # The startd takes no new job until a time. With 0, it reopens.
    UPDATE_ADS = auto()  # The startd is made to report to the collector now.
    RESTORE_AD = auto()
    REMOVE_ADS = auto()


@dataclass(frozen=True, slots=True)
class StartdRequest:
    """This request goes to each of a machine's startds, or to the collector on their behalf."""

    machine: str
    op: StartdOp
    addresses: tuple[str, ...] = ()
    note: str = ""  # An order to close the gate leaves this note of the holds on the node.
    until: int = 0  # An order to stay awake, or to take no new job, lapses at this time.


@dataclass(frozen=True, slots=True)
class InspectionRequest:
    """This request has a machine's startds, and then the schedds, asked first-hand."""

    machine: str


@dataclass(frozen=True, slots=True)
class StartdResult:
    error: str = ""  # The error names the cause and the remedy. It is empty after a success.
    not_idle: bool = False  # The startd was not drained, because it is busy.


@dataclass(frozen=True, slots=True)
class Marking:
    """A marking says how a machine's ads should look in the collector."""

    mark: Mark | None
    reason: str = ""
    absent: bool = False
    failures: int = 0
    users: tuple[str, ...] = ()  # With any, the ads are hidden from these users alone.


@dataclass(frozen=True, slots=True)
class MarkRequest:
    """This request has the ads of each named machine marked as wanted."""

    wanted: Mapping[str, Marking]


@dataclass(frozen=True, slots=True)
class RescheduleRequest:
    """This request asks the negotiator for a cycle."""


Action = PowerRequest | StartdRequest | InspectionRequest | MarkRequest | RescheduleRequest
