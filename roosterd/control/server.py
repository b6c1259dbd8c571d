"""The control socket. Anyone on the host may read; only root and the daemon's user may change."""

import asyncio
import json
import os
import pwd
import socket
import struct
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from roosterd.control.client import MAX_REQUEST, SOCKET_NAME
from roosterd.control.handlers import READING, Request
from roosterd.control.replies import Json
from roosterd.errors import RequestError, StoreError
from roosterd.telemetry.logs import log

Handler = Callable[[Request, str], Awaitable[Json]]

_PATIENCE = 5.0  # for a client to send its request, and again to take the reply
_MOST_CONNECTIONS = 16  # of one user
_MAX_UNPRIVILEGED = 1 << 16  # junk is dear to refuse: each wrong field becomes an error


def user_name(uid: int, sudo_user: str = "") -> str:
    try:
        name = pwd.getpwuid(uid).pw_name
    except KeyError:
        name = f"uid {uid}"
    return f"{sudo_user} (as {name})" if sudo_user else name


@asynccontextmanager
async def serving(state_dir: Path, handle: Handler) -> AsyncIterator[None]:
    path, desk = state_dir / SOCKET_NAME, _ControlServer(handle)
    try:
        server = await asyncio.start_unix_server(desk.serve, path, limit=MAX_REQUEST)
        path.chmod(0o666)
    except OSError as error:
        raise StoreError(f"cannot listen on {path}: {error}. Choose another state_dir") from error
    try:
        yield
    finally:
        server.close()
        with suppress(OSError):
            path.unlink()


class _ControlServer:
    def __init__(self, handle: Handler) -> None:
        self._handle = handle
        self._connections: Counter[int] = Counter()
        self._strangers = asyncio.Lock()  # their reports must not crowd out the cycles

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        _, uid, _ = struct.unpack("iII", peer)
        self._connections[uid] += 1
        try:
            if self._connections[uid] <= _MOST_CONNECTIONS:
                reply = await asyncio.to_thread(_encode, await self._reply(reader, uid))
                writer.write(reply)
                writer.close()
                await asyncio.wait_for(writer.wait_closed(), _PATIENCE)
        except (OSError, asyncio.CancelledError):
            pass  # the client has gone or is too slow, or the daemon is stopping
        finally:
            self._connections -= Counter([uid])
            if writer.transport.get_write_buffer_size() or not writer.is_closing():
                writer.transport.abort()

    async def _reply(self, reader: asyncio.StreamReader, uid: int) -> Json:
        try:
            privileged = uid in (0, os.geteuid())
            request = await _read(reader, MAX_REQUEST if privileged else _MAX_UNPRIVILEGED)
            if privileged:
                return await self._handle(request, user_name(uid, request.sudo_user))
            if request.command not in READING:
                owner = user_name(os.geteuid())
                raise RequestError(f"only root and {owner} may {request.command}; use sudo")
            async with self._strangers:
                return await self._handle(request, "")
        except RequestError as refusal:
            return {"error": str(refusal), "status": refusal.status}
        except StoreError as error:
            return {"error": str(error), "status": 1}
        except OSError:
            raise
        except Exception:
            log.exception("request_failed")
            return {"error": "roosterd failed to answer; see its log", "status": 1}


async def _read(reader: asyncio.StreamReader, limit: int) -> Request:
    with suppress(ValueError):  # the reader's own limit
        if len(line := await asyncio.wait_for(reader.readline(), _PATIENCE)) <= limit:
            return parse(line)
    raise RequestError(f"the request is over {limit} bytes; name hosts by range", 2)


def parse(line: bytes) -> Request:
    try:
        return Request.model_validate_json(line)
    except ValidationError as error:
        problem = error.errors(include_url=False, include_input=False)[0]
        field = ".".join(map(str, problem["loc"]))[:100] or "request"
        raise RequestError(f"bad {field}: {problem['msg']}", 2) from None


def _encode(reply: Json) -> bytes:
    """In pieces: one call for a large pool would hold the interpreter, and so the event loop."""

    def value(item: object) -> str:
        if isinstance(item, list):
            pieces = (item[start : start + 200] for start in range(0, len(item), 200))
            return "[" + ",".join(json.dumps(piece)[1:-1] for piece in pieces) + "]"
        return json.dumps(item)

    fields = (f"{json.dumps(key)}:{value(item)}" for key, item in reply.items())
    return ("{" + ",".join(fields) + "}\n").encode()
