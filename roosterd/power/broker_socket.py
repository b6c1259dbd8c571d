"""The socket under an aiomqtt client, which lets its owner see the connection end, and end it.

aiomqtt keeps its socket to itself. It does not notice a close before the login is answered, and it
cannot give up a login, or a broker that takes no more bytes. The one public place where the socket
passes through the caller's code is the TLS context. So a `BrokerSocket` is given to aiomqtt as that
context, with or without TLS, and then stands between the library and the real socket.
"""

import asyncio
import socket
import ssl
import threading
from contextlib import suppress

from roosterd.process import in_thread


class BrokerSocket:
    """One connection's socket. Its owner calls `hang_up` and then `dispose`."""

    # With this false, the library would check the host name itself, even without TLS.
    check_hostname = True
    _socket: socket.socket  # The library supplies the socket through `wrap_socket`.

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._loop = asyncio.get_running_loop()
        # This is done when the library has closed the socket, for whatever reason.
        self.released: asyncio.Future[None] = self._loop.create_future()
        self._tls = tls
        self._connecting_thread: threading.Thread | None = None
        self._has_hung_up = False
        self._may_read = False
        self._lock = threading.Lock()

    @property
    def has_connected(self) -> bool:
        """Says whether the TCP connection was ever made."""
        return self._connecting_thread is not None

    def hang_up(self) -> None:
        """Makes every read, write and handshake fail, also on a connection that is made later."""
        with self._lock:
            self._has_hung_up = True
        if self.has_connected:
            with suppress(OSError):
                # SSLSocket's own shutdown would take the TLS state from under a running handshake.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    async def wait_for_connecting_thread(self) -> None:
        """Waits for the thread that has made the connection. That is brief once it has ended."""
        if self._connecting_thread:
            await in_thread(self._connecting_thread.join)

    def dispose(self) -> None:
        """Takes the socket out of the event loop, and really closes it."""
        if self.has_connected:
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._socket.close()

    # The library calls the methods below: the first as on an SSLContext, the rest as on a socket.

    def wrap_socket(
        self, tcp: socket.socket, server_hostname: str | None = None, **_: object
    ) -> "BrokerSocket":
        """Takes over the new TCP connection. This runs in the thread that connects."""
        with self._lock:
            if self._has_hung_up:
                tcp.close()
                raise ConnectionAbortedError
            if self._tls:
                self._socket = self._tls.wrap_socket(
                    tcp, server_hostname=server_hostname, do_handshake_on_connect=False
                )
            else:
                self._socket = tcp
            self._connecting_thread = threading.current_thread()
        return self

    def settimeout(self, _seconds: float) -> None:
        """Ignores the library's limit on the handshake, because the owner hangs up at its own."""
        self._socket.settimeout(None)

    def do_handshake(self) -> None:
        if isinstance(self._socket, ssl.SSLSocket):
            self._socket.do_handshake()

    def setblocking(self, flag: bool) -> None:
        self._socket.setblocking(flag)

    def fileno(self) -> int:
        return self._socket.fileno()

    def pending(self) -> int:
        return self._socket.pending() if isinstance(self._socket, ssl.SSLSocket) else 0

    def recv(self, size: int) -> bytes:
        """Reads, but not before the turn of the event loop after the connecting thread's end.

        aiomqtt attends to the broker's answer only once it has heard from that thread. If the
        answer and a close both came earlier, it would lose track of the close.
        """
        if not self._may_read:
            self._may_read = not (self._connecting_thread and self._connecting_thread.is_alive())
            raise BlockingIOError
        return self._socket.recv(size)

    def send(self, data: bytes) -> int:
        if self._has_hung_up:
            raise BrokenPipeError
        return self._socket.send(data)

    def close(self) -> None:
        """Only tells the owner.

        aiomqtt may still have a call queued that adds the descriptor to the event loop. If the
        descriptor were closed now, that call would fail, or would watch another socket.
        """
        if not self.released.done():
            self.released.set_result(None)
