"""The read-only port that serves /metrics and /healthz."""

import asyncio
import concurrent.futures
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from roosterd.process import in_thread
from roosterd.telemetry.logs import Conditions, log
from roosterd.telemetry.metrics import Scrape
from roosterd.telemetry.outbox import Outbox, Sink
from roosterd.telemetry.readings import Health, Readings

FRESH_SECONDS = 1.0  # All scrapes within this time get the same result.
READ_SECONDS = 4.0  # This is well inside Prometheus's default scrape_timeout.
CLIENT_SECONDS = 10.0
MAX_CLIENTS = 64
_LOOKUP_SECONDS = 10.0
_BACKLOG = 512
_STACK_SIZE = 1 << 20  # With the usual 8 MB, idle clients could use up a limit on memory.


class MetricsPort:
    """Listens at metrics.listen. Each client's thread gets its answer from the event loop."""

    def __init__(
        self,
        read: Callable[[], Awaitable[Readings]],
        health: Callable[[], Health],
        sinks: Mapping[Sink, Outbox],
    ) -> None:
        self._read = read
        self._health = health
        self._sinks = sinks
        self._address: tuple[str, int] | None = None
        self._server: _HttpServer | None = None
        self._conditions = Conditions()
        self._scraping = asyncio.Lock()
        self._last_scrape: Scrape | None = None
        self._scraped_at = 0.0

    async def move(self, address: tuple[str, int] | None) -> None:
        """Listens at the address, or nowhere if it is None. After an OSError nothing has moved."""
        if address == self._address:
            return
        self._loop = asyncio.get_running_loop()
        new = _HttpServer(await self._listen(*address), self._app) if address else None
        old = self._server
        self._server = new
        self._address = address
        if old:
            await in_thread(old.close)

    async def _listen(self, host: str, port: int) -> socket.socket:
        async with asyncio.timeout(_LOOKUP_SECONDS):
            entries = await in_thread(
                lambda: socket.getaddrinfo(host.encode(), port, type=socket.SOCK_STREAM)
            )
        # A name with both sorts of address, such as localhost, means its IPv4 address.
        family, *_, where = min(entries, key=lambda entry: entry[0])
        is_ipv6 = family == socket.AF_INET6
        # The old socket may be in the way, as 127.0.0.1 is for 0.0.0.0. It stays bound meanwhile.
        if self._server:
            self._server.socket.shutdown(socket.SHUT_RD)
        try:
            return socket.create_server(
                where, family=family, dualstack_ipv6=is_ipv6, backlog=_BACKLOG
            )
        except OSError:
            if self._server:
                self._server.socket.listen(_BACKLOG)
            raise

    def _app(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """Answers one request, in its client's thread."""
        method = environ["REQUEST_METHOD"]
        path = environ["PATH_INFO"].rstrip("/")
        answering = asyncio.run_coroutine_threadsafe(self._answer(method, path), self._loop)
        try:
            answer = answering.result()
        except concurrent.futures.CancelledError:  # The daemon is stopping.
            answer = HTTPStatus.SERVICE_UNAVAILABLE, ""
        if isinstance(answer, Scrape):
            # Without the client's Accept header, every client gets the classic text format.
            request = {"REQUEST_METHOD": "GET", "PATH_INFO": path}
            body: Iterable[bytes] = make_wsgi_app(answer)(request, start_response)
        else:
            status, text = answer
            headers = [("Content-Type", "text/plain; charset=utf-8"), ("Allow", "GET, HEAD")]
            start_response(f"{status.value} {status.phrase}", headers)
            body = [text.encode()]
        # Given a list, the server would announce a length of zero.
        return iter([b""]) if method == "HEAD" else body

    async def _answer(self, method: str, path: str) -> Scrape | tuple[HTTPStatus, str]:
        if method not in ("GET", "HEAD"):
            return HTTPStatus.METHOD_NOT_ALLOWED, "this port is read-only\n"
        if path == "/metrics":
            return await self._scrape()
        if path != "/healthz":
            return HTTPStatus.NOT_FOUND, "roosterd serves /metrics and /healthz\n"
        if faults := _faults(self._health()):
            return HTTPStatus.SERVICE_UNAVAILABLE, faults
        return HTTPStatus.OK, "ok\n"

    async def _scrape(self) -> Scrape:
        """Gives all scrapers the same recent result, so that they cannot keep the engine busy."""
        async with self._scraping:
            if not self._last_scrape or time.monotonic() - self._scraped_at > FRESH_SECONDS:
                readings = None
                failure = {}
                try:
                    async with asyncio.timeout(READ_SECONDS):
                        readings = await self._read()
                except Exception as error:  # The metrics that tell of a failure must survive it.
                    failure = {"readings": str(error) or f"no answer in {READ_SECONDS:g} s"}
                self._conditions.report("metrics_failed", failure)
                self._last_scrape = Scrape(readings, self._health(), self._sinks)
                self._scraped_at = time.monotonic()
            return self._last_scrape


class _HttpServer(ThreadingWSGIServer):
    """prometheus-client's server, with a deadline for each connection. It serves until `close`."""

    def __init__(self, listening: socket.socket, app: WSGIApplication) -> None:
        # The base class would bind for IPv4 only, and then wait for a reverse lookup.
        super().__init__(("", 0), _RequestHandler, bind_and_activate=False)
        self.socket.close()
        self.socket = listening
        listening.setblocking(False)
        self.server_name, self.server_port = listening.getsockname()[:2]
        self.setup_environ()
        self.set_app(app)
        # A socket's own timeout would start again with each byte that trickles in.
        self._deadlines: dict[socket.socket, float] = {}
        self.yet_to_ask: dict[socket.socket, None] = {}  # The oldest client comes first.
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self) -> None:
        _hang_up(self.socket)  # This wakes the thread that accepts.
        self.shutdown()
        self.server_close()
        for client in self._deadlines.copy():
            _hang_up(client)

    def process_request(self, request: Any, client_address: Any) -> None:
        """Starts a client's thread. In a crowd, the longest idle client is cut off."""
        idle = list(self.yet_to_ask)
        if idle and len(self._deadlines) >= MAX_CLIENTS:
            self.yet_to_ask.pop(idle[0], None)
            _hang_up(idle[0])
        self._deadlines[request] = time.monotonic() + CLIENT_SECONDS
        self.yet_to_ask[request] = None
        usual_size = threading.stack_size(_STACK_SIZE)
        try:
            super().process_request(request, client_address)
        finally:
            threading.stack_size(usual_size)

    def service_actions(self) -> None:
        """Hangs up on the clients whose time is up. The base class calls this twice a second."""
        for client, deadline in self._deadlines.copy().items():
            if time.monotonic() > deadline:
                _hang_up(client)

    def close_request(self, request: Any) -> None:
        self._deadlines.pop(request, None)
        self.yet_to_ask.pop(request, None)
        super().close_request(request)

    def handle_error(self, request: object, client_address: object) -> None:
        log.exception("request_failed")


class _RequestHandler(WSGIRequestHandler):
    server: _HttpServer
    raw_requestline: bytes

    def handle(self) -> None:
        with suppress(OSError):  # The client has left, or the server has hung up on it.
            super().handle()

    def parse_request(self) -> bool:
        """Reads the headers. A request whose first line was cut short is not answered."""
        is_valid = self.raw_requestline.endswith(b"\n") and super().parse_request()
        self.server.yet_to_ask.pop(self.request, None)
        return is_valid

    def log_message(self, format: str, *args: object) -> None:
        """Logs nothing, because bare text would break into the JSON log."""


def _hang_up(sock: socket.socket) -> None:
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


def _faults(health: Health) -> str:
    """Returns a line for each fault that fails the health check.

    A collector that is down is no fault, because restarting roosterd would not cure it.
    """
    lines = [
        f"the {name} cycle has stalled\n" for name, cycle in health.cycles.items() if cycle.stalled
    ]
    if health.store_failed:
        lines.append("the database cannot be written\n")
    return "".join(lines)
