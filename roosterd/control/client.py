"""The client of the control socket."""

import json
import os
import socket
import struct
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from roosterd.control.replies.events import EventsReply
from roosterd.control.requests import (
    DRY_RUN_SOCKET,
    RELEASE,
    SOCKET_NAME,
    EventsRequest,
    Request,
    encode,
)
from roosterd.errors import RequestError
from roosterd.files import DEFAULT_STATE_DIR

R = TypeVar("R")

_TIMEOUT = 60.0


class NoAnswer(RequestError):
    """The daemon may or may not have carried the request out."""


class NoDaemon(NoAnswer):
    """Nothing listens on the control socket."""


class ControlClient:
    """Sends requests to the daemon of one state directory.

    If no daemon is running, `offline` is given the request's line, and returns the reply. Without
    `offline`, the request raises NoDaemon.
    """

    def __init__(self, state_dir: Path, offline: Callable[[bytes], Any] | None = None) -> None:
        self._state_dir = state_dir
        self._offline = offline

    def ask(self, request: Request[R]) -> R:
        """Returns the reply, or raises the error that the daemon answers with."""
        line = encode(request, os.environ.get("SUDO_USER", ""))
        try:
            fields = exchange(self._state_dir, line, request.changes_nothing)
        except NoDaemon:
            if self._offline is None:
                raise
            reply: R = self._offline(line)
            return reply
        # pydantic could do this too, but loading it would slow every command down.
        return msgspec.convert(fields, request.reply_type)

    def history(self, request: EventsRequest) -> EventsReply:
        """Returns the events of every page, oldest first, and what the first page has left out."""
        whole = self.ask(request)
        while whole.more:
            page = self.ask(replace(request, after_id=whole.events[-1].id, most=None))
            whole.events += page.events
            whole.more = page.more
        return whole


def exchange(state_dir: Path, line: bytes, dry_run_may_answer: bool = False) -> dict[str, Any]:
    """Sends one request's line, and returns the fields of the reply."""
    try:
        return _exchange(str(state_dir / SOCKET_NAME), state_dir, line)
    except NoDaemon:
        if not (dry_run_may_answer and state_dir == DEFAULT_STATE_DIR):
            raise
    return _exchange(DRY_RUN_SOCKET, state_dir, line)


def _exchange(address: str, state_dir: Path, line: bytes) -> dict[str, Any]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_TIMEOUT)
        try:
            connection.connect(address)
            if address == DRY_RUN_SOCKET and peer_uid(connection) not in (0, os.geteuid()):
                raise ConnectionRefusedError  # Any user can listen on an abstract socket.
            connection.sendall(line)
            with connection.makefile("rb") as stream:
                reply: dict[str, Any] = json.loads(stream.readline())
        except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
            raise NoDaemon(
                f"roosterd is not running on {state_dir}; start it, or pass the --config it uses"
            ) from None
        except (OSError, ValueError) as error:
            path = address.replace("\0", "@")
            raise NoAnswer(f"no answer from roosterd at {path}: {error}; see its log") from None
    if reply.pop("release", None) != RELEASE:
        raise RequestError(
            f"the roosterd that runs on {state_dir} is of another release, and has done nothing; "
            "restart it"
        )
    if "error" in reply:
        raise RequestError(reply["error"], reply["status"])
    return reply


def peer_uid(connection: socket.socket) -> int:
    """Returns the user at the other end, as the kernel knows it."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    _pid, uid, _gid = struct.unpack("iII", credentials)
    return int(uid)
