"""The standard threaded WSGI server, with limits so that no client can keep another out."""

import io
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import WSGIApplication

from roosterd.telemetry.logs import log

MAX_CLIENTS = 64
MAX_REQUEST = 16384
CLIENT_SECONDS = 10.0
_STACK_SIZE = 1 << 20  # With the usual 8 MB, idle clients could use up a limit on memory.


@dataclass
class _Client:
    deadline: float  # A socket's own timeout would start again with each byte that trickles in.
    has_asked: bool = False


class BoundedServer(ThreadingMixIn, WSGIServer):
    """Serves `app` on a listening socket until it is closed, with a thread for each client."""

    daemon_threads = True

    def __init__(self, listening: socket.socket, app: WSGIApplication) -> None:
        # The base class would bind for IPv4 only, and then wait for a reverse lookup.
        super().__init__(("", 0), _RequestHandler, bind_and_activate=False)
        self.socket.close()
        self.socket = listening
        listening.setblocking(False)
        self.server_name, self.server_port = listening.getsockname()[:2]
        self.setup_environ()
        self.set_app(app)
        self.clients: dict[socket.socket, _Client] = {}  # The oldest client comes first.
        self._client_left = threading.Condition()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self) -> None:
        _hang_up(self.socket)  # This wakes the thread that accepts.
        self.shutdown()
        self.server_close()
        with self._client_left:
            for peer in self.clients:
                _hang_up(peer)

    def get_request(self) -> tuple[socket.socket, object]:
        try:
            peer, address = super().get_request()
        except OSError:  # With no descriptor free, the socket stays readable and the thread spins.
            time.sleep(0.05)
            raise
        with self._client_left:
            if len(self.clients) >= MAX_CLIENTS:
                # The oldest silent client makes room, so idle clients cannot keep a scraper out.
                _hang_up(min(self.clients, key=lambda each: self.clients[each].has_asked))
                self._client_left.wait()
            self.clients[peer] = _Client(time.monotonic() + CLIENT_SECONDS)
        return peer, address

    def process_request(self, request: socket.socket, client_address: object) -> None:  # type: ignore[override]
        usual = threading.stack_size(_STACK_SIZE)
        try:
            super().process_request(request, client_address)
        finally:
            threading.stack_size(usual)

    def handle_error(self, request: object, client_address: object) -> None:
        log.exception("request_failed")

    def service_actions(self) -> None:
        with self._client_left:
            for peer, client in self.clients.items():
                if time.monotonic() > client.deadline:
                    _hang_up(peer)

    def close_request(self, request: socket.socket) -> None:  # type: ignore[override]
        with self._client_left:
            del self.clients[request]
            request.close()
            self._client_left.notify()


class _RequestHandler(WSGIRequestHandler):
    server: BoundedServer

    def handle(self) -> None:
        """Reads the request's head first, because the base class would take megabytes of it."""
        head = b""
        with suppress(OSError):
            while line := self.rfile.readline(MAX_REQUEST - len(head)):
                head += line
                if line in (b"\r\n", b"\n"):
                    self.server.clients[self.request].has_asked = True
                    self.rfile.close()
                    self.rfile = io.BytesIO(head)
                    return super().handle()
            if len(head) == MAX_REQUEST:
                self.wfile.write(b"HTTP/1.0 431 Request Header Fields Too Large\r\n\r\n")

    def log_message(self, format: str, *args: object) -> None:
        """Logs nothing, because bare text would break into the JSON log."""


def _hang_up(sock: socket.socket) -> None:
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
