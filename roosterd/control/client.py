"""The client of the control socket, with one typed call for each request."""

import json
import os
import socket
import struct
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, Unpack, cast

from roosterd.control import replies
from roosterd.control.requests import (
    DRY_RUN_SOCKET,
    READING,
    RELEASE,
    SOCKET_NAME,
    ControlCommand,
    RequestFields,
    encode,
)
from roosterd.core.enums.service import MaintenanceStage
from roosterd.errors import RequestError
from roosterd.files import DEFAULT_STATE_DIR

R = TypeVar("R", bound=replies.Reply)


class NoAnswer(RequestError):
    """The daemon may or may not have carried the request out."""


class NoDaemon(NoAnswer):
    """Nothing listens on the control socket."""


def peer_uid(connection: socket.socket) -> int:
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int(struct.unpack("iII", peer)[1])


def ask(
    state_dir: Path, command: ControlCommand, timeout: float = 60.0, **fields: Unpack[RequestFields]
) -> replies.Reply:
    """Sends one request, and returns the reply or raises the error that it holds."""
    try:
        return _ask(str(state_dir / SOCKET_NAME), state_dir, encode(command, fields), timeout)
    except NoDaemon:
        if state_dir != DEFAULT_STATE_DIR or command not in READING:
            raise
    return _ask(DRY_RUN_SOCKET, state_dir, encode(command, fields), timeout)


def _ask(address: str, state_dir: Path, request: bytes, timeout: float) -> replies.Reply:
    path = address.replace("\0", "@")
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        try:
            connection.connect(address)
            if address == DRY_RUN_SOCKET and peer_uid(connection) not in (0, os.geteuid()):
                raise ConnectionRefusedError  # Any user can listen on an abstract socket.
            connection.sendall(request)
            with connection.makefile("rb") as stream:
                reply = json.loads(stream.readline())
        except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
            raise NoDaemon(
                f"roosterd is not running on {state_dir}; start it, or pass the --config it uses"
            ) from None
        except (OSError, ValueError) as error:
            raise NoAnswer(f"no answer from roosterd at {path}: {error}; see its log") from None
    if reply.pop("release", None) != RELEASE:
        raise RequestError(
            f"the roosterd that runs on {state_dir} is of another release, and has done nothing; "
            "restart it"
        )
    if "error" in reply:
        raise RequestError(reply["error"], reply["status"])
    return dict(reply)


class ControlClient:
    """If no daemon is running, `offline` answers a call. Without it, the call raises NoDaemon."""

    def __init__(
        self, state_dir: Path, offline: Callable[[bytes], replies.Reply] | None = None
    ) -> None:
        self._state_dir, self._offline = state_dir, offline

    def call(self, _shape: type[R], command: ControlCommand, **fields: Unpack[RequestFields]) -> R:
        fields["sudo_user"] = os.environ.get("SUDO_USER", "")
        try:
            reply = ask(self._state_dir, command, **fields)
        except NoDaemon:
            if not self._offline:
                raise
            reply = self._offline(encode(command, fields))
        return cast(R, reply)

    def status(self, hosts: list[str] | None, most: int | None = None) -> replies.StatusReply:
        return self.call(replies.StatusReply, ControlCommand.STATUS, hosts=hosts, most=most)

    def events(
        self, hosts: list[str] | None, since: float = 0.0, after_id: int = 0
    ) -> list[replies.EventReport]:
        return self.history(hosts, since, after_id)["events"]

    def history(
        self, hosts: list[str] | None, since: float, after_id: int, most: int | None = None
    ) -> replies.EventsReply:
        """Returns the events of every page, oldest first, and what the first page has left out."""
        fields = RequestFields(hosts=hosts, since=since, after_id=after_id)
        first = fields | RequestFields(most=most)
        whole = page = self.call(replies.EventsReply, ControlCommand.EVENTS, **first)
        while page["more"]:
            fields["after_id"] = page["events"][-1]["id"]
            page = self.call(replies.EventsReply, ControlCommand.EVENTS, **fields)
            whole["events"] += page["events"]
        return whole

    def totals(self, start: float, end: float) -> replies.TotalsReply:
        return self.call(replies.TotalsReply, ControlCommand.TOTALS, start=start, end=end)

    def state(self) -> replies.StateReply:
        return self.call(replies.StateReply, ControlCommand.STATE)

    def wake(self, hosts: list[str]) -> replies.OrderReply:
        return self.call(replies.OrderReply, ControlCommand.WAKE, hosts=hosts)

    def release(self, hosts: list[str], forget: bool) -> replies.OrderReply:
        command = ControlCommand.FORGET if forget else ControlCommand.RELEASE
        return self.call(replies.OrderReply, command, hosts=hosts)

    def check(self, hosts: list[str]) -> replies.OrderReply:
        return self.call(replies.OrderReply, ControlCommand.CHECK, hosts=hosts)

    def cancel_wake(self, hosts: list[str]) -> replies.OrderReply:
        return self.call(replies.OrderReply, ControlCommand.CANCEL_WAKE, hosts=hosts)

    def release_hold(self, hosts: list[str], reason: str) -> replies.OrderReply:
        return self.call(
            replies.OrderReply, ControlCommand.RELEASE_HOLD, hosts=hosts, reason=reason
        )

    def release_user(self, user: str) -> replies.PauseReply:
        return self.call(replies.PauseReply, ControlCommand.RELEASE_USER, user=user)

    def trust_device(self, hosts: list[str]) -> replies.OrderReply:
        return self.call(replies.OrderReply, ControlCommand.TRUST_DEVICE, hosts=hosts)

    def drain(
        self,
        hosts: list[str],
        reason: str,
        then_off: bool,
        evict_after: float | None,
        preview: bool = False,
    ) -> replies.OrderReply:
        hold = RequestFields(hosts=hosts, reason=reason, then_off=then_off, evict_after=evict_after)
        return self._order(replies.OrderReply, ControlCommand.DRAIN, hold, preview)

    def sleep(self, hosts: list[str], preview: bool = False) -> replies.OrderReply:
        return self._order(replies.OrderReply, ControlCommand.SLEEP, {"hosts": hosts}, preview)

    def retire(self, hosts: list[str], preview: bool = False) -> replies.OrderReply:
        return self._order(replies.OrderReply, ControlCommand.RETIRE, {"hosts": hosts}, preview)

    def status_of(self, names: list[str]) -> list[replies.MachineReport]:
        """Leaves out the machines that roosterd no longer knows."""
        return self.call(replies.StatusReply, ControlCommand.STATUS, names=names)["machines"]

    def maintain(
        self,
        names: list[str],
        reason: str,
        stage: MaintenanceStage | None,
        output: str = "",
        timeout: float = 0.0,
    ) -> replies.OrderReply:
        step = RequestFields(names=names, reason=reason, stage=stage, output=output)
        step["command_timeout"] = timeout
        return self.call(replies.OrderReply, ControlCommand.MAINTAIN, **step)

    def would_skip(self, names: list[str], reason: str) -> dict[str, str]:
        """Returns why `maintain` would skip each of those machines that it would."""
        fields = RequestFields(names=names, reason=reason)
        return self._order(replies.SkippedReply, ControlCommand.MAINTAIN, fields, True)["skipped"]

    def window(
        self, command: ControlCommand, fields: RequestFields, preview: bool = False
    ) -> replies.WindowsReply:
        """Adds or cancels an outage or a cap."""
        return self._order(replies.WindowsReply, command, fields, preview)

    def _order(
        self, shape: type[R], command: ControlCommand, fields: RequestFields, preview: bool
    ) -> R:
        if preview:
            command, fields = ControlCommand.PREVIEW, fields | {"order": command}
        return self.call(shape, command, **fields)

    def pause(self) -> replies.PauseReply:
        return self.call(replies.PauseReply, ControlCommand.PAUSE)

    def resume(self) -> replies.PauseReply:
        return self.call(replies.PauseReply, ControlCommand.RESUME)

    def config(self) -> replies.ConfigReply:
        return self.call(replies.ConfigReply, ControlCommand.CONFIG)

    def reload(self) -> replies.ChangesReply:
        return self.call(replies.ChangesReply, ControlCommand.RELOAD)

    def set(self, key: str, value: str) -> replies.ChangesReply:
        return self.call(replies.ChangesReply, ControlCommand.SET, key=key, value=value)

    def unset(self, key: str) -> replies.ChangesReply:
        return self.call(replies.ChangesReply, ControlCommand.UNSET, key=key)
