"""The requests of the control socket. Each is a dataclass, and travels as one line of JSON.

The socket is private. Requests and replies name their release, and each side refuses any other.
A field's metadata has its limits, in the words of pydantic, which checks them in the server alone.
"""

import json
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, ClassVar, Generic, TypeVar

from roosterd.control.replies.events import EventsReply
from roosterd.control.replies.orders import OrderReply, ResultReply, SkippedReply, WindowsReply
from roosterd.control.replies.pool import StateReply, StatusReply
from roosterd.control.replies.settings import ChangesReply, ConfigCheckReply, ConfigReply
from roosterd.control.replies.totals import TotalsReply
from roosterd.core.enums.service import MaintenanceStage
from roosterd.errors import RequestError

R = TypeVar("R")

RELEASE = version("roosterd")
SOCKET_NAME = "control.sock"
# A dry run also listens on this abstract socket, so that it is found whatever its state_dir.
DRY_RUN_SOCKET = "\0roosterd-trial"
MAX_REQUEST = 1 << 20

_NAMES = {"max_length": 50_000, "fail_fast": True}
_LABEL = {"max_length": 500}
_TEXT = {"max_length": 65536}
_TIME = {"ge": 0, "le": 1e10}
_SECONDS = {"ge": 0, "le": 1e9}
_COUNT = {"ge": 0, "lt": 1 << 31}

REQUEST_TYPES: dict[str, type["Request[Any]"]] = {}  # Each type is here under its command.


class Request(Generic[R]):
    """A request whose reply is an R. A subclass gives its `command` beside its base class."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}
    command: ClassVar[str]
    reply_type: type[R]
    only_reads: ClassVar[bool] = False

    # Some requests have these two as fields. The others have these values.
    hosts: list[str] | None = None  # These patterns make a selection.
    preview: bool = False  # The order is only tried, on a copy of the state.

    def __init_subclass__(cls, command: str = "") -> None:
        super().__init_subclass__()
        if command:
            cls.command = command
            REQUEST_TYPES[command] = cls

    @property
    def changes_nothing(self) -> bool:
        """Any local user may send such a request, so its reply must leave out what is private."""
        return self.only_reads or self.preview


# These requests read.


@dataclass
class StatusRequest(Request[StatusReply], command="status"):
    """With neither `hosts` nor `names`, the status lists every machine."""

    reply_type = StatusReply
    only_reads = True

    hosts: list[str] | None = field(default=None, metadata=_NAMES)
    # These are full names. Those that roosterd does not know are left out of the machines.
    names: list[str] | None = field(default=None, metadata=_NAMES)
    most: int | None = field(default=None, metadata=_COUNT)
    as_for_an_order: bool = False  # A glob then fits no machine that was never in the pool.


@dataclass
class EventsRequest(Request[EventsReply], command="events"):
    """Asks for one page of the history. With `most`, all before so many last events is left out."""

    reply_type = EventsReply
    only_reads = True

    hosts: list[str] | None = field(default=None, metadata=_NAMES)
    since: float = 0.0
    after_id: int = field(default=0, metadata={"ge": 0, "lt": 1 << 62})
    most: int | None = field(default=None, metadata=_COUNT)


@dataclass
class TotalsRequest(Request[TotalsReply], command="totals"):
    """Asks for the report on the days from `start` until `end`. With 0, either has no bound."""

    reply_type = TotalsReply
    only_reads = True

    start: float = field(default=0.0, metadata=_TIME)
    end: float = field(default=0.0, metadata=_TIME)


@dataclass
class ConfigRequest(Request[ConfigReply], command="config"):
    reply_type = ConfigReply
    only_reads = True


@dataclass
class StateRequest(Request[StateReply], command="state"):
    reply_type = StateReply
    only_reads = True


@dataclass
class SkippedRequest(Request[SkippedReply], command="skipped"):
    """Asks which of these machines `roosterd maintain` would skip."""

    reply_type = SkippedReply
    only_reads = True

    names: list[str] = field(metadata=_NAMES)
    reason: str = field(metadata=_LABEL)


# These requests are orders for each machine of a selection.


@dataclass
class MachineOrder(Request[OrderReply]):
    reply_type = OrderReply

    hosts: list[str] = field(metadata=_NAMES)


class WakeRequest(MachineOrder, command="wake"):
    """Wakes the machines."""


@dataclass
class KeepOnRequest(MachineOrder, command="keep_on"):
    """Wakes the machines, and keeps them on for so long."""

    seconds: float = field(metadata=_SECONDS)


class PowerOnRequest(MachineOrder, command="power_on"):
    """Has the machines' devices switch them on."""


@dataclass
class PowerOffRequest(MachineOrder, command="power_off"):
    """Cuts the machines' power. With `cycle`, it is then restored."""

    cycle: bool = False
    force: bool = False
    preview: bool = False


class CheckRequest(MachineOrder, command="check"):
    """Wakes the machines a few at a time, and lets each sleep again."""


class CancelWakeRequest(MachineOrder, command="cancel_wake"):
    """Takes a wake by command back."""


class ReleaseRequest(MachineOrder, command="release"):
    """Lifts holds, a quarantine or a backoff, or else ends a wake."""


class ForgetRequest(MachineOrder, command="forget"):
    """Drops all record of machines that are gone."""


class TrustDeviceRequest(MachineOrder, command="trust_device"):
    """Uses a device again that seemed to switch another machine."""


@dataclass
class ReleaseHoldRequest(MachineOrder, command="release_hold"):
    """Lifts only the hold with this reason."""

    reason: str = field(metadata=_LABEL)


@dataclass
class HoldRequest(MachineOrder, command="drain"):
    """Places a hold. With `evict_after`, the jobs that still run then are evicted."""

    reason: str = field(metadata=_LABEL)
    then_off: bool = False
    evict_after: float | None = field(default=None, metadata=_SECONDS)
    preview: bool = False


@dataclass
class SleepRequest(MachineOrder, command="sleep"):
    """Powers idle machines down."""

    preview: bool = False


@dataclass
class RetireRequest(MachineOrder, command="retire"):
    """Removes the machines' ads, and forgets them."""

    preview: bool = False


@dataclass
class MaintainRequest(Request[OrderReply], command="maintain"):
    """Takes machines to a stage of their maintenance. With no stage, it ends their records."""

    reply_type = OrderReply

    names: list[str] = field(metadata=_NAMES)  # These may be of machines that are now gone.
    reason: str = field(metadata=_LABEL)
    stage: MaintenanceStage | None
    output: str = field(default="", metadata=_TEXT)
    command_timeout: float = field(default=0.0, metadata={"ge": 0})


# These requests add and cancel windows. With no `hosts`, they are for the whole pool.


@dataclass
class WindowOrder(Request[WindowsReply]):
    reply_type = WindowsReply

    hosts: list[str] | None = field(default=None, metadata=_NAMES)
    reason: str = field(default="", metadata=_LABEL)


@dataclass(kw_only=True)
class OutageRequest(WindowOrder, command="outage"):
    """Plans a power cut. Jobs get `drain_before` seconds to finish before the power-downs."""

    start: float = field(metadata=_TIME)
    end: float = field(metadata=_TIME)
    drain_before: float = field(default=0.0, metadata=_SECONDS)
    evict: bool = False
    preview: bool = False


@dataclass(kw_only=True)
class CapRequest(WindowOrder, command="cap"):
    """Caps the power from now on. An `end` of 0 is never."""

    watts: float = field(metadata={"ge": 0, "le": 1e12})
    end: float = field(default=0.0, metadata=_TIME)
    drain_to_cap: bool = False
    preview: bool = False


class CancelOutageRequest(WindowOrder, command="cancel_outage"):
    """Cancels the outages of these machines, or only those with this reason."""


class CancelCapRequest(WindowOrder, command="cancel_cap"):
    """Cancels the caps of these machines, or only those with this reason."""


# These requests are orders that name no machine.


@dataclass
class PauseRequest(Request[ResultReply], command="pause"):
    reply_type = ResultReply


@dataclass
class ResumeRequest(Request[ResultReply], command="resume"):
    reply_type = ResultReply


@dataclass
class ReleaseUserRequest(Request[ResultReply], command="release_user"):
    """Ends the pauses of wakes for this user's jobs."""

    reply_type = ResultReply

    user: str = field(metadata=_LABEL)


@dataclass
class ConfigCheckRequest(Request[ConfigCheckReply], command="check_the_settings"):
    """Reads the files as a reload would. It changes nothing, but its reply may quote them."""

    reply_type = ConfigCheckReply


# These requests change the settings.


@dataclass
class SettingsChange(Request[ChangesReply]):
    reply_type = ChangesReply


class ReloadRequest(SettingsChange, command="reload"):
    """Reads the files again."""


@dataclass
class SetRequest(SettingsChange, command="set"):
    key: str = field(metadata=_TEXT)
    value: str = field(metadata=_TEXT)


@dataclass
class UnsetRequest(SettingsChange, command="unset"):
    key: str = field(metadata=_TEXT)


def encode(request: Request[Any], sudo_user: str = "") -> bytes:
    """Returns the request's line. `server.parse` reads it."""
    message = {
        "release": RELEASE,
        "sudo_user": sudo_user,
        "command": request.command,
        **vars(request),
    }
    # Arguments that are not UTF-8 reach Python as lone surrogates, which JSON cannot carry.
    line = json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n"
    if len(line) > MAX_REQUEST:
        raise too_large(MAX_REQUEST)
    return line


def too_large(limit: int) -> RequestError:
    return RequestError(f"the request is over {limit} bytes; name hosts by range", 2)


def not_overridden(key: str) -> RequestError:
    return RequestError(f"{key} was not set with `roosterd config set`", 2)
