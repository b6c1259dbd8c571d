"""A connection to the MQTT broker, for plugs and for events."""

import asyncio
import contextlib
import math
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable
from typing import TypeVar

import aiomqtt
from aiomqtt.exceptions import MqttConnectError

from roosterd.process import in_thread
from roosterd.settings.models import MqttSettings

T = TypeVar("T")

_BAD_PASSWORD, _NOT_AUTHORIZED = 134, 135  # paho gives MQTT 5's codes for 3.1.1 too


class LoginRefused(aiomqtt.MqttError):
    """The broker does not accept the account."""


class TlsFailed(aiomqtt.MqttError):
    """A certificate could not be loaded or verified."""


@contextlib.asynccontextmanager
async def connect(
    settings: MqttSettings,
    *,
    timeout: float = 10.0,
    will: aiomqtt.Will | None = None,
    identifier: str | None = None,
) -> AsyncIterator[aiomqtt.Client]:
    """A connected client, good for one connection. Every failure is an `aiomqtt.MqttError`.

    `timeout` bounds the login and each later call. Leaving the block never waits for the broker.
    """
    client = _Client(
        settings.host,
        settings.port,
        username=settings.user or None,
        password=settings.password.get_secret_value() if settings.password else None,
        identifier=identifier,
        will=will,
        timeout=timeout,
        max_queued_incoming_messages=100,
    )
    try:
        await client.log_in(settings)
        yield client
    finally:
        await client.hang_up()


class _Client(aiomqtt.Client):
    """aiomqtt's own `async with` blocks a thread of the default pool while it connects, and
    leaves the socket open if the login times out or is cancelled."""

    async def log_in(self, settings: MqttSettings) -> None:
        self._opening = in_thread(lambda: _open_socket(settings, self.timeout))
        try:
            sock = await self._wait_for(asyncio.shield(self._opening), None)
            self._client._create_socket = lambda: sock  # type: ignore[method-assign]
            self._client_connect()
            # aiomqtt's callbacks raise if this future is cancelled.
            await self._wait_for(asyncio.shield(self._connected), None)
        except ssl.SSLCertVerificationError as error:
            raise TlsFailed(f"its certificate is not trusted: {error.verify_message}") from None
        except OSError as error:
            raise aiomqtt.MqttError(error.strerror or str(error)) from None
        except MqttConnectError as error:
            if error.rc in (_BAD_PASSWORD, _NOT_AUTHORIZED):
                raise LoginRefused(str(error.rc)) from None
            raise

    async def hang_up(self) -> None:
        self._client.on_socket_register_write = None  # from here on, paho writes at once
        # Later, since aiomqtt may have queued a callback that names the descriptor.
        self._loop.call_soon(self._close_socket)
        await asyncio.sleep(0)

    def _close_socket(self) -> None:
        self._client.disconnect()
        self._client._sock_close()
        self._opening.add_done_callback(_close_opened)  # it may connect after we gave up
        for future in (self._connected, self._disconnected):
            if future.done() and not future.cancelled():
                future.exception()  # or asyncio logs it as never retrieved

    async def _wait_for(self, fut: Awaitable[T], timeout: float | None) -> T:
        """The original uses `asyncio.wait_for`, which can swallow a cancellation in Python 3.11."""
        seconds = self.timeout if timeout is None else timeout
        try:
            async with asyncio.timeout(None if seconds == math.inf else seconds):
                return await fut
        except TimeoutError:
            raise aiomqtt.MqttError("no answer in time") from None


def _open_socket(settings: MqttSettings, timeout: float) -> socket.socket:
    context = _tls_context(settings) if settings.tls else None
    sock = socket.create_connection((settings.host, settings.port), timeout)
    return context.wrap_socket(sock, server_hostname=settings.host) if context else sock


def _close_opened(opening: asyncio.Future[socket.socket]) -> None:
    if not opening.exception():
        opening.result().close()


def _tls_context(settings: MqttSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            # With no password given, OpenSSL would ask the terminal for one.
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as error:
        raise TlsFailed(f"cannot load mqtt.ca_file, cert_file or key_file: {error}") from None
    return context
