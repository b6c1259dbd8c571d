"""A read-only HTTP port: one request per connection, and no client can keep another out."""

import asyncio
import errno
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple

import h11

from roosterd.process import in_thread

MAX_CLIENTS = 64
MAX_REQUEST = 16384
CLIENT_SECONDS = 10.0
_LOOKUP_SECONDS = 10.0


class Page(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


class Listener:
    def __init__(self, page_at: Callable[[str], Awaitable[Page]]) -> None:
        self._page_at = page_at
        self._address: tuple[str, int] | None = None
        self._socket: socket.socket | None = None
        self._clients: dict[asyncio.Task[None], bool] = {}  # oldest first: has it asked yet?

    async def move(self, address: tuple[str, int] | None) -> None:
        """None is off. After an OSError it still listens where it did."""
        if address == self._address:
            return
        new = self._bind(*await _look_up(*address)) if address else None
        if self._socket:
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()
        self._address, self._socket = address, new
        self._watch()

    async def aclose(self) -> None:
        await self.move(None)
        for client in self._clients:
            client.cancel()
        await asyncio.gather(*self._clients, return_exceptions=True)

    def _bind(self, family: socket.AddressFamily, where: Any) -> socket.socket:
        def bind() -> socket.socket:
            both = family == socket.AF_INET6
            return socket.create_server(where, family=family, dualstack_ipv6=both, backlog=512)

        old = self._socket
        try:
            return bind()
        except OSError as error:
            if error.errno != errno.EADDRINUSE or not old or old.getsockname()[1] != where[1]:
                raise
        # We may be in our own way, as 127.0.0.1 is to 0.0.0.0. Stop listening, but stay bound.
        old.shutdown(socket.SHUT_RD)
        try:
            return bind()
        except OSError:
            old.listen(512)
            raise

    def _watch(self) -> None:
        if self._socket:
            self._socket.setblocking(False)
            asyncio.get_running_loop().add_reader(self._socket, self._accept, self._socket)

    def _accept(self, listening: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        if len(self._clients) >= MAX_CLIENTS:
            # The oldest silent one makes room, so that idle clients cannot keep a scraper out.
            min(self._clients, key=self._clients.__getitem__).cancel()
            return
        try:
            peer, _ = listening.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # out of descriptors: the socket stays readable, and the loop would spin
            loop.remove_reader(listening)
            loop.call_later(1, self._watch)
            return
        peer.setblocking(False)
        client = loop.create_task(self._serve(peer))
        self._clients[client] = False
        client.add_done_callback(lambda _: peer.close())
        client.add_done_callback(self._clients.pop)

    async def _serve(self, peer: socket.socket) -> None:
        http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_REQUEST)
        with suppress(OSError):  # TimeoutError is one
            async with asyncio.timeout(CLIENT_SECONDS):
                method, page = await self._answer(http, peer)
                await asyncio.get_running_loop().sock_sendall(peer, _encode(http, method, page))

    async def _answer(self, http: h11.Connection, peer: socket.socket) -> tuple[bytes, Page]:
        try:
            while (request := http.next_event()) is h11.NEED_DATA:
                http.receive_data(await asyncio.get_running_loop().sock_recv(peer, 4096))
        except h11.RemoteProtocolError as error:
            return b"", Page(HTTPStatus(error.error_status_hint), b"not a short HTTP request\n")
        if not isinstance(request, h11.Request):
            raise ConnectionResetError
        if request.method not in (b"GET", b"HEAD"):
            return request.method, Page(HTTPStatus.METHOD_NOT_ALLOWED, b"this port is read-only\n")
        if client := asyncio.current_task():
            self._clients[client] = True
        return request.method, await self._page_at(request.target.decode().partition("?")[0])


def _encode(http: h11.Connection, method: bytes, page: Page) -> bytes:
    headers = [
        ("Content-Type", page.content_type),
        ("Content-Length", str(len(page.body))),
        ("Allow", "GET, HEAD"),
        ("Connection", "close"),
    ]
    head = h11.Response(status_code=page.status, reason=page.status.phrase, headers=headers)
    return http.send(head) + (b"" if method == b"HEAD" else page.body)


async def _look_up(host: str, port: int) -> tuple[socket.AddressFamily, Any]:
    """A name with both kinds of address, such as localhost, means its IPv4 one."""
    async with asyncio.timeout(_LOOKUP_SECONDS):
        found = await in_thread(
            lambda: socket.getaddrinfo(host.encode(), port, type=socket.SOCK_STREAM)
        )
    family, *_, where = min(found, key=lambda each: each[0])
    return family, where
