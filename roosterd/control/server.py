"""The control socket's server. Anyone may read; only root and the daemon's user may change."""

import asyncio
import json
import os
import pwd
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from roosterd.control.client import peer_uid
from roosterd.control.requests import (
    DRY_RUN_SOCKET,
    MAX_REQUEST,
    RELEASE,
    REQUEST_TYPES,
    SOCKET_NAME,
    Request,
    too_large,
)
from roosterd.errors import RequestError, StoreError
from roosterd.telemetry.logs import log

# A handler returns the reply. The string names the administrator who asks, and is empty for any
# other user.
Handler = Callable[[Request[Any], str], Awaitable[object]]

_CLIENT_TIMEOUT = 5.0  # A client has this long to send its request, and again to take the reply.
_CONNECTIONS_PER_USER = 16
# Validating a large bad request is slow, so unprivileged users get a smaller limit.
_MAX_UNPRIVILEGED = 1 << 16


class _Envelope(BaseModel, extra="allow"):
    """Every line has these fields. Its other fields are those of its request."""

    release: str = RELEASE
    command: str
    sudo_user: str = Field(default="", max_length=256)  # A name may be DOMAIN\first last.


def parse(line: bytes) -> tuple[Request[Any], str]:
    """Returns the request, and the user who ran the command through sudo, if anyone did."""
    try:
        envelope = _Envelope.model_validate_json(line)
        if envelope.release != RELEASE:
            raise RequestError("the command is of another release")
        if envelope.command not in REQUEST_TYPES:
            raise RequestError("bad command: there is no such request", 2)
        request = _validator(envelope.command).validate_python(envelope.model_extra)
    except ValidationError as error:
        problem = error.errors(include_url=False, include_input=False)[0]
        field = ".".join(map(str, problem["loc"]))[:100] or "request"
        raise RequestError(f"bad {field}: {problem['msg']}", 2) from None
    return request, envelope.sudo_user


@cache
def _validator(command: str) -> TypeAdapter[Request[Any]]:
    return TypeAdapter(REQUEST_TYPES[command])


def user_name(uid: int, sudo_user: str = "") -> str:
    """Returns the name under which this user's orders are recorded."""
    try:
        name = pwd.getpwuid(uid).pw_name
    except KeyError:
        name = f"uid {uid}"
    return f"{sudo_user} (as {name})" if sudo_user else name


@asynccontextmanager
async def serving(state_dir: Path, handle: Handler) -> AsyncIterator[None]:
    """Listens on the socket in the state directory."""
    path = state_dir / SOCKET_NAME
    serve = _ControlServer(handle).serve
    try:
        server = await asyncio.start_unix_server(serve, path, limit=MAX_REQUEST)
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
    """Listens on the socket that all dry runs share, unless another has it."""
    serve = _ControlServer(handle).serve
    server = None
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
        """Answers the one request of a connection."""
        uid = peer_uid(writer.get_extra_info("socket"))
        self._connections[uid] += 1
        try:
            if self._connections[uid] <= _CONNECTIONS_PER_USER:
                reply = await self._reply(reader, uid)
                writer.write(await asyncio.to_thread(_encode, reply))
                writer.close()
                await asyncio.wait_for(writer.wait_closed(), _CLIENT_TIMEOUT)
        except (OSError, asyncio.CancelledError):
            pass  # The client has gone or is too slow, or the daemon is stopping.
        finally:
            self._connections -= Counter([uid])  # This also drops a user whose count is now 0.
            if writer.transport.get_write_buffer_size() or not writer.is_closing():
                writer.transport.abort()

    async def _reply(self, reader: asyncio.StreamReader, uid: int) -> object:
        is_privileged = uid in (0, os.geteuid())
        try:
            line = await _read_line(reader, MAX_REQUEST if is_privileged else _MAX_UNPRIVILEGED)
            request, sudo_user = parse(line)
            if is_privileged:
                return await self._handle(request, user_name(uid, sudo_user))
            if not request.changes_nothing:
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


async def _read_line(reader: asyncio.StreamReader, limit: int) -> bytes:
    try:
        line = await asyncio.wait_for(reader.readline(), _CLIENT_TIMEOUT)
    except ValueError:  # The reader raises this at its own limit.
        raise too_large(limit) from None
    if len(line) > limit:
        raise too_large(limit)
    return line


def _encode(reply: object) -> bytes:
    """Encodes a list item by item. One call for 10,000 machines would stall the loop for 0.1 s."""

    def dumps(value: object) -> str:
        if isinstance(value, list):
            return f"[{','.join(map(dumps, value))}]"
        return json.dumps(msgspec.to_builtins(value))

    given = reply if isinstance(reply, dict) else vars(reply)
    fields = [
        f"{json.dumps(name)}:{dumps(value)}"
        for name, value in {"release": RELEASE, **given}.items()
        if value is not msgspec.UNSET
    ]
    return f"{{{','.join(fields)}}}\n".encode()
