"""The requests of the control socket. Each is one line of JSON: a command and some fields.

The socket is private. Requests and replies name their release, and each side refuses any other.
"""

import json
from enum import StrEnum, auto
from importlib.metadata import version
from typing import TypedDict

from roosterd.core.enums.service import MaintenanceStage
from roosterd.errors import RequestError

RELEASE = version("roosterd")
SOCKET_NAME = "control.sock"
# A dry run also listens on this abstract socket, so that it is found whatever its state_dir.
DRY_RUN_SOCKET = "\0roosterd-trial"
MAX_REQUEST = 1 << 20


class ControlCommand(StrEnum):
    STATUS = auto()
    EVENTS = auto()
    CONFIG = auto()
    STATE = auto()
    TOTALS = auto()  # This is the report for the days from `start` until `end`.
    PREVIEW = auto()  # The request's `order` is tried on a copy of the state.
    WAKE = auto()
    CHECK = auto()
    CANCEL_WAKE = auto()
    RELEASE = auto()
    RELEASE_HOLD = auto()
    RELEASE_USER = auto()
    TRUST_DEVICE = auto()
    FORGET = auto()
    DRAIN = auto()
    SLEEP = auto()
    RETIRE = auto()
    MAINTAIN = auto()
    OUTAGE = auto()
    CANCEL_OUTAGE = auto()
    CAP = auto()
    CANCEL_CAP = auto()
    PAUSE = auto()
    RESUME = auto()
    RELOAD = auto()
    SET = auto()
    UNSET = auto()


# Any local user may send these commands, so they change nothing and reveal nothing private.
READING = (
    ControlCommand.STATUS,
    ControlCommand.EVENTS,
    ControlCommand.CONFIG,
    ControlCommand.STATE,
    ControlCommand.TOTALS,
    ControlCommand.PREVIEW,
)


class RequestFields(TypedDict, total=False):
    """The fields that a client may send. `validation.py` has their limits and defaults."""

    hosts: list[str] | None  # These patterns make a selection. None stands for every machine.
    names: list[str]  # These full names stand for a selection, and may be of machines now gone.
    order: ControlCommand
    reason: str
    user: str
    then_off: bool
    evict_after: float | None
    stage: MaintenanceStage | None
    output: str
    command_timeout: float
    start: float
    end: float
    drain_before: float
    evict: bool
    watts: float
    drains: bool
    most: int | None  # A status lists at most so many machines, and `events` the last so many.
    since: float
    after_id: int
    key: str
    value: str
    sudo_user: str


def encode(command: ControlCommand, fields: RequestFields) -> bytes:
    # Arguments that are not UTF-8 reach Python as lone surrogates, which JSON cannot carry.
    text = json.dumps({"release": RELEASE, "command": command, **fields}, ensure_ascii=False)
    if len(request := text.encode(errors="replace") + b"\n") > MAX_REQUEST:
        raise too_large(MAX_REQUEST)
    return request


def too_large(limit: int) -> RequestError:
    return RequestError(f"the request is over {limit} bytes; name hosts by range", 2)
