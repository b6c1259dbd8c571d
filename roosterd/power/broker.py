"""A connection to the MQTT broker, for plugs and for events.

aiomqtt speaks the protocol. This module adds what a daemon needs around it: a lost connection fails
every call at once, and a connection that is given up leaves no socket and no task behind.
"""

import asyncio
import contextlib
import logging
import math
import ssl
from collections.abc import AsyncIterator, Awaitable, Coroutine
from typing import Any, TypeVar, cast

import aiomqtt

from roosterd.power.broker_settings import MqttSettings
from roosterd.power.broker_socket import BrokerSocket
from roosterd.process import ThreadPerCall, in_thread

T = TypeVar("T")

KEEPALIVE_SECONDS = 60
NO_ANSWER = "no answer in time"
LOST = "the connection was lost"
CLOSED_AT_LOGIN = "it closed the connection at login"

_BAD_PASSWORD = 134  # The library gives the codes of MQTT 5 for MQTT 3.1.1 too.
_NOT_AUTHORIZED = 135
_MAX_UNREAD = 100
_GOODBYE_SECONDS = 0.2  # Writing DISCONNECT takes this long only if the socket's buffer is full.
_RELEASE_SECONDS = 5.0  # The library needs only a few turns of the event loop to drop its socket.
_IF_NO_TLS = " (if the broker has no TLS, set mqtt.tls = false)"
_IF_TLS = " (if the broker needs TLS, set mqtt.tls = true)"
_IF_CERTIFICATE = " (if the broker needs a client certificate, check mqtt.cert_file)"

# The library's own lines would break into the JSON log. Its failures are raised as BrokerError.
_NO_LOG = logging.getLogger(__name__)
_NO_LOG.disabled = True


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
    """Yields a connection that is logged in. Leaving the block waits for no answer of the broker.

    `timeout` bounds the login and each later call. `will` is a topic and the payload that the
    broker retains there if the connection breaks.
    """
    sock = BrokerSocket(await _load_tls(settings, timeout) if settings.tls else None)
    client = aiomqtt.Client(
        settings.host,
        settings.port,
        username=settings.user or None,
        password=settings.password.get_secret_value() if settings.password else None,
        identifier=identifier,
        will=aiomqtt.Will(*will, qos=1, retain=True) if will else None,
        keepalive=KEEPALIVE_SECONDS,
        timeout=math.inf,  # Connection sets the deadlines.
        max_queued_incoming_messages=_MAX_UNREAD,
        tls_context=cast(ssl.SSLContext, sock),
        logger=_NO_LOG,
    )
    connection = Connection(client, sock, timeout)
    try:
        await connection.log_in(uses_tls=settings.tls)
        yield connection
    finally:
        await asyncio.shield(connection.aclose())


class Connection:
    """One connection to the broker. Its methods raise BrokerError, and it never reconnects."""

    def __init__(self, client: aiomqtt.Client, sock: BrokerSocket, timeout: float) -> None:
        self.lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._client = client
        self._socket = sock
        self._timeout = timeout
        self._is_logged_in = False
        self._tasks: list[asyncio.Task[Any]] = []
        self._deadlines: set[asyncio.Timeout] = set()  # Each is that of a call under way.
        self._unread: asyncio.Queue[aiomqtt.Message | None] = asyncio.Queue()  # None is the end.
        self._receiver: asyncio.Task[None] | None = None

    async def log_in(self, *, uses_tls: bool) -> None:
        """Connects and logs in. Whatever comes of it, `aclose` must follow."""
        self._socket.released.add_done_callback(lambda _: self._note_loss())
        self._receiver = self._start(self._receive())
        # The login has a task of its own, so that the caller's cancellation does not reach it:
        # aiomqtt fails in its callbacks if the socket closes after a cancelled login.
        login = self._start(self._enter_client())
        await _first_of(login, self.lost, timeout=self._timeout)
        error = login.exception() if login.done() else None
        if isinstance(error, aiomqtt.MqttError):
            raise _login_failure(error, uses_tls)
        if login.done() and not error:
            self._is_logged_in = True
        elif self.lost.done():
            raise BrokerError(CLOSED_AT_LOGIN + (_IF_CERTIFICATE if uses_tls else _IF_TLS))
        else:
            raise error or BrokerError(NO_ANSWER)

    async def subscribe(self, topic: str) -> bool:
        """Subscribes, and says whether the broker has allowed it."""
        (code,) = await self._answer_to(self._client.subscribe(topic))
        return isinstance(code, int) or not code.is_failure

    async def publish(
        self, topic: str, payload: str | bytes, qos: int, retain: bool = False
    ) -> None:
        """Returns when the message is written or, at QoS 1, when the broker confirms it."""
        await self._answer_to(self._client.publish(topic, payload, qos=qos, retain=retain))

    async def messages(self) -> AsyncIterator[aiomqtt.Message]:
        """Yields the messages as they come, and raises BrokerError when the connection ends."""
        while message := await self._unread.get():
            yield message
        raise BrokerError(LOST)

    async def aclose(self) -> None:
        """Ends the connection in whatever state it is, with its socket and its tasks."""
        try:
            if self._is_logged_in and not self.lost.done():
                # DISCONNECT tells the broker not to publish the will.
                self._start(self._client.__aexit__(None, None, None))
                await _first_of(self.lost, timeout=_GOODBYE_SECONDS)
            self._socket.hang_up()
            if not self._is_logged_in:
                await self._socket.wait_for_connecting_thread()
            if not self._socket.released.done():
                # The library stops its keep-alive task only when it drops the socket. A failed
                # write makes it do so in any state. This request never reaches the broker.
                write = self._start(self._client.unsubscribe("#"))
                await _first_of(write, self._socket.released, timeout=_RELEASE_SECONDS)
            if self._receiver and not self._receiver.done():
                # Leaving the client ends the receiver, which then reads the client's last error.
                # asyncio would log an error that nobody has read.
                self._start(self._client.__aexit__(None, None, None))
                await _first_of(self._receiver, timeout=_RELEASE_SECONDS)
        finally:
            for task in self._tasks:
                task.cancel()
            self._socket.dispose()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts a task that `aclose` ends."""
        task = asyncio.create_task(work)
        self._tasks.append(task)
        return task

    async def _enter_client(self) -> None:
        while True:
            # aiomqtt connects in the default executor. In asyncio's own, stalled connects would
            # hold up name lookups and the exit of the process.
            asyncio.get_running_loop().set_default_executor(ThreadPerCall())
            try:
                await self._client.__aenter__()
                return
            except aiomqtt.MqttError as error:
                # The library gives TCP 5 s, which cannot be set, and `timeout` may allow more.
                if self._socket.has_connected or not isinstance(error.__context__, TimeoutError):
                    raise

    async def _receive(self) -> None:
        """Queues the incoming messages. Only this iterator tells of a packet that is not MQTT."""
        with contextlib.suppress(aiomqtt.MqttError):
            async for message in self._client.messages:
                if self._unread.qsize() < _MAX_UNREAD:
                    self._unread.put_nowait(message)
        self._unread.put_nowait(None)
        self._note_loss()

    async def _answer_to(self, call: Awaitable[T]) -> T:
        """Awaits a call to the broker until the timeout, or until the connection is lost."""
        deadline = asyncio.timeout(0 if self.lost.done() else self._timeout)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                return await call
        except TimeoutError:
            raise BrokerError(LOST if self.lost.done() else NO_ANSWER) from None
        except aiomqtt.MqttError:
            raise BrokerError(LOST) from None
        finally:
            self._deadlines.discard(deadline)

    def _note_loss(self) -> None:
        """Ends the calls under way, which aiomqtt would leave waiting for their answers."""
        if self.lost.done():
            return
        self.lost.set_result(None)
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)


async def _first_of(*futures: asyncio.Future[Any], timeout: float) -> None:
    """Waits until one of the futures is done or the time is up, and cancels none of them."""
    await asyncio.wait(futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)


async def _load_tls(settings: MqttSettings, timeout: float) -> ssl.SSLContext:
    def load() -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            # With no password given, OpenSSL would ask the terminal for one.
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
        return context

    try:
        async with asyncio.timeout(timeout):
            return await in_thread(load)
    except TimeoutError:
        raise BrokerError(NO_ANSWER) from None
    except OSError as error:
        raise TlsFailed(f"cannot load mqtt.ca_file, cert_file or key_file: {error}") from None


def _login_failure(error: aiomqtt.MqttError, uses_tls: bool) -> BrokerError:
    """Turns the library's error into one that names the cause."""
    if isinstance(error, aiomqtt.MqttCodeError):
        if error.rc in (_BAD_PASSWORD, _NOT_AUTHORIZED):
            return LoginRefused(str(error.rc))
        return BrokerError(str(error))
    cause = error.__context__  # aiomqtt's own error has only the text of the socket's.
    if isinstance(cause, ssl.SSLCertVerificationError):
        return TlsFailed(f"its certificate is not trusted: {cause.verify_message}")
    text = cause.strerror if isinstance(cause, OSError) and cause.strerror else str(error)
    return BrokerError(text + _IF_NO_TLS if uses_tls else text)
