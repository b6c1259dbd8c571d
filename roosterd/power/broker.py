"""A connection to the MQTT broker, for plugs and for events.

The connection drives paho from the event loop. aiomqtt does that too, but it connects in asyncio's
default thread pool, where a dead broker delays other work and the exit, and it leaves the socket
open when a login times out.
"""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator
from typing import Self

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from roosterd.power.broker_settings import MqttSettings
from roosterd.process import in_thread

_BAD_PASSWORD, _NOT_AUTHORIZED = 134, 135  # paho gives the codes of MQTT 5 for MQTT 3.1.1 too.
_LOGIN = 0  # This stands for the login among the message ids, which start at 1.
_MAX_UNREAD = 100
KEEPALIVE_SECONDS = 60
_IF_NO_TLS = " (if the broker has no TLS, set mqtt.tls = false)"
NO_ANSWER, LOST = "no answer in time", "the connection was lost"


class BrokerError(Exception):
    """The broker cannot be reached, or does not answer."""


class LoginRefused(BrokerError):
    """The broker does not accept the account."""


class TlsFailed(BrokerError):
    """A certificate could not be loaded or verified."""


@contextlib.asynccontextmanager
async def connect(
    settings: MqttSettings,
    *,
    timeout: float = 10.0,
    will: tuple[str, str] | None = None,
    identifier: str = "",
) -> AsyncIterator["Connection"]:
    """Yields a connection that is logged in. Leaving the block never waits for the broker.

    `timeout` bounds each step of the login and each later call. `will` is a topic and the payload
    that the broker retains there if the connection breaks.
    """
    client = paho.Client(CallbackAPIVersion.VERSION2, identifier, reconnect_on_failure=False)
    client.connect_timeout = timeout
    if settings.user:
        password = settings.password.get_secret_value() if settings.password else None
        client.username_pw_set(settings.user, password)
    if will:
        client.will_set(*will, qos=1, retain=True)
    opening = in_thread(lambda: _open_socket(client, settings))
    try:
        await asyncio.wait([opening], timeout=timeout)
        if not opening.done():
            raise BrokerError(NO_ANSWER)
        if error := opening.result():
            raise error
        yield await Connection(client, timeout).logged_in()
    finally:
        # The thread may yet open the socket after the caller has given up.
        opening.add_done_callback(lambda _: _close_socket(client))


class Connection:
    """One connection to the broker. Its methods raise BrokerError, and it never reconnects."""

    def __init__(self, client: paho.Client, timeout: float) -> None:
        if not (sock := client.socket()):
            raise BrokerError(LOST)
        loop = asyncio.get_running_loop()
        self.lost: asyncio.Future[None] = loop.create_future()
        self._client, self._timeout = client, timeout
        self._answers: dict[int, asyncio.Future[list[ReasonCode]]] = {}  # The key is a message id.
        self._unread: asyncio.Queue[paho.MQTTMessage | None] = asyncio.Queue()
        client.on_connect = lambda _c, _u, _flags, code, _p: self._on_answer(_LOGIN, [code])
        client.on_publish = lambda _c, _u, mid, code, _p: self._on_answer(mid, [code])
        client.on_subscribe = lambda _c, _u, mid, codes, _p: self._on_answer(mid, codes)
        client.on_message = lambda _c, _u, message: self._on_message(message)
        client.on_socket_register_write = lambda *_: loop.add_writer(sock, client.loop_write)
        client.on_socket_unregister_write = lambda *_: loop.remove_writer(sock)  # type: ignore[assignment]
        client.on_socket_close = lambda *_: self._on_close(sock.fileno())
        loop.add_reader(sock, self._read)
        self._keep_alive()

    async def logged_in(self) -> Self:
        (code,) = await self._answer_to(_LOGIN)
        if code.value in (_BAD_PASSWORD, _NOT_AUTHORIZED):
            raise LoginRefused(str(code))
        if code.is_failure:
            raise BrokerError(f"[code:{code.value}] {code}")
        return self

    async def subscribe(self, topic: str) -> list[ReasonCode]:
        _, mid = self._client.subscribe(topic)
        return await self._answer_to(mid)

    async def publish(
        self, topic: str, payload: str | bytes, qos: int, retain: bool = False
    ) -> None:
        """Returns when the message is written or, at QoS 1, when the broker confirms it."""
        await self._answer_to(self._client.publish(topic, payload, qos, retain).mid)

    @property
    async def messages(self) -> AsyncIterator[paho.MQTTMessage]:
        while message := await self._unread.get():
            yield message
        raise BrokerError(LOST)

    async def _answer_to(self, mid: int | None) -> list[ReasonCode]:
        if mid is None or self.lost.done():
            raise BrokerError(LOST)
        self._answers[mid] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(self._timeout):
                return await self._answers[mid]
        except TimeoutError:
            raise BrokerError(NO_ANSWER) from None

    def _on_answer(self, mid: int, codes: list[ReasonCode]) -> None:
        if (answer := self._answers.pop(mid, None)) and not answer.cancelled():
            answer.set_result(codes)

    def _on_message(self, message: paho.MQTTMessage) -> None:
        if self._unread.qsize() < _MAX_UNREAD:
            self._unread.put_nowait(message)

    def _on_close(self, descriptor: int) -> None:
        asyncio.get_running_loop().remove_reader(descriptor)
        self._unread.put_nowait(None)
        self.lost.set_result(None)

    def _read(self) -> None:
        try:
            self._client.loop_read()
            # Bytes that TLS has already decrypted do not make the socket readable again.
            while isinstance(sock := self._client.socket(), ssl.SSLSocket) and sock.pending():
                self._client.loop_read()
        except Exception:  # paho can raise when the peer does not speak MQTT.
            _close_socket(self._client)

    def _keep_alive(self) -> None:
        if not self._client.loop_misc():
            asyncio.get_running_loop().call_later(1, self._keep_alive)


def _open_socket(client: paho.Client, settings: MqttSettings) -> BrokerError | None:
    """Returns its error, because a raised one would keep a failed TLS socket open in its frames."""
    try:
        if settings.tls:
            context = ssl.create_default_context(cafile=settings.ca_file)
            if settings.cert_file:
                # With no password given, OpenSSL would ask the terminal for one.
                context.load_cert_chain(settings.cert_file, settings.key_file, password="")
            client.tls_set_context(context)
    except OSError as error:
        return TlsFailed(f"cannot load mqtt.ca_file, cert_file or key_file: {error}")
    try:
        client.connect(settings.host, settings.port, KEEPALIVE_SECONDS)
    except ssl.SSLCertVerificationError as error:
        return TlsFailed(f"its certificate is not trusted: {error.verify_message}")
    except OSError as error:
        return BrokerError(f"{error.strerror or error}{_IF_NO_TLS if settings.tls else ''}")
    return None


def _close_socket(client: paho.Client) -> None:
    client.on_socket_register_write = None  # Without this callback, paho writes at once.
    client.disconnect()
    client.reinitialise()  # This closes the socket even if the broker takes no more bytes.
