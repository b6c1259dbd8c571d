"""The control socket's server. Anyone may read; only root and the daemon's user may change."""

import asyncio
import json
import os
import pwd
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from roosterd.control.client import peer_uid
from roosterd.control.replies import Reply
from roosterd.control.requests import (
    DRY_RUN_SOCKET,
    MAX_REQUEST,
    READING,
    RELEASE,
    SOCKET_NAME,
    too_large,
)
from roosterd.control.validation import ValidRequest, parse
from roosterd.errors import RequestError, StoreError
from roosterd.telemetry.logs import log

# The string names the administrator who asks. It is empty for any other user.
Handler = Callable[[ValidRequest, str], Awaitable[Reply]]

_CLIENT_TIMEOUT = 5.0  # A client has this long to send its request, and again to take the reply.
_CONNECTIONS_PER_USER = 16
# Validating a large bad request is slow, so unprivileged users get a smaller limit.
_MAX_UNPRIVILEGED = 1 << 16


def user_name(uid: int, sudo_user: str = "") -> str:
    try:
        name = pwd.getpwuid(uid).pw_name
    except KeyError:
        name = f"uid {uid}"
    return f"{sudo_user} (as {name})" if sudo_user else name


@asynccontextmanager
async def serving(state_dir: Path, handle: Handler) -> AsyncIterator[None]:
    path, control = state_dir / SOCKET_NAME, _ControlServer(handle)
    try:
        server = await asyncio.start_unix_server(control.serve, path, limit=MAX_REQUEST)
        path.chmod(0o666)
    except OSError as error:
        raise StoreError(f"cannot listen on {path}: {error}. Choose another state_dir") from error
    try:
        yield
    finally:
        server.close()
        with suppress(OSError):
            path.unlink()


@asynccontextmanager
async def serving_a_dry_run(handle: Handler) -> AsyncIterator[None]:
    serve, server = _ControlServer(handle).serve, None
    try:
        server = await asyncio.start_unix_server(serve, DRY_RUN_SOCKET, limit=MAX_REQUEST)
    except OSError:
        log.warning("trial_not_found", message="another dry run answers commands with no --config")
    try:
        yield
    finally:
        if server:
            server.close()


class _ControlServer:
    def __init__(self, handle: Handler) -> None:
        self._handle = handle
        self._connections: Counter[int] = Counter()
        # Unprivileged users are served one at a time, so that they cannot crowd out the cycles.
        self._unprivileged = asyncio.Lock()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        uid = peer_uid(writer.get_extra_info("socket"))
        self._connections[uid] += 1
        try:
            if self._connections[uid] <= _CONNECTIONS_PER_USER:
                reply = await asyncio.to_thread(_encode, await self._reply(reader, uid))
                writer.write(reply)
                writer.close()
                await asyncio.wait_for(writer.wait_closed(), _CLIENT_TIMEOUT)
        except (OSError, asyncio.CancelledError):
            pass  # The client has gone or is too slow, or the daemon is stopping.
        finally:
            self._connections -= Counter([uid])
            if writer.transport.get_write_buffer_size() or not writer.is_closing():
                writer.transport.abort()

    async def _reply(self, reader: asyncio.StreamReader, uid: int) -> Reply:
        try:
            privileged = uid in (0, os.geteuid())
            request = await _read(reader, MAX_REQUEST if privileged else _MAX_UNPRIVILEGED)
            if request.release != RELEASE:
                raise RequestError("the command is of another release")
            if privileged:
                return await self._handle(request, user_name(uid, request.sudo_user))
            if request.command not in READING:
                owner = user_name(os.geteuid())
                raise RequestError(f"only root and {owner} may {request.command}; use sudo")
            async with self._unprivileged:
                return await self._handle(request, "")
        except (RequestError, StoreError) as error:
            return {"error": str(error), "status": error.status}
        except OSError:
            raise
        except Exception:
            log.exception("request_failed")
            return {"error": "roosterd failed to answer; see its log", "status": 1}


async def _read(reader: asyncio.StreamReader, limit: int) -> ValidRequest:
    with suppress(ValueError):  # The reader raises this at its own limit.
        if len(line := await asyncio.wait_for(reader.readline(), _CLIENT_TIMEOUT)) <= limit:
            return parse(line)
    raise too_large(limit)


def _encode(reply: Reply) -> bytes:
    """Encodes a list item by item. One call for 10,000 machines would stall the loop for 0.1 s."""

    def dumps(value: object) -> str:
        if isinstance(value, list):
            return f"[{','.join(map(json.dumps, value))}]"
        return json.dumps(value)

    whole = {"release": RELEASE, **reply}
    fields = ",".join(f"{json.dumps(name)}:{dumps(value)}" for name, value in whole.items())
    return f"{{{fields}}}\n".encode()
