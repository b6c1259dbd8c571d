"""Publishes events, each machine's state and roosterd's own status to the broker."""

import asyncio
import hashlib
import logging
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple
from urllib.parse import quote

import aiomqtt

from roosterd import broker
from roosterd.core.enums import EventKind
from roosterd.core.model import Event
from roosterd.settings.models import MqttSettings, Settings
from roosterd.telemetry.outbox import Outbox, as_json
from roosterd.telemetry.readings import Readings

MAX_BURST = 50_000  # one pass over a large pool outgrows events.buffer, though the broker is well
_WINDOW = 200  # messages handed over at once; the last receipt of each lot can be 40 ms late
_FIRST_RETRY, _LAST_RETRY = 0.5, 30.0
_FAREWELL_STEP = 0.4

# Or aiomqtt's own complaints would break into the JSON log as bare text, at every retry.
logging.getLogger("mqtt").addHandler(logging.NullHandler())


class Route(NamedTuple):
    """All that a connection depends on."""

    broker: MqttSettings
    topic: str
    certificates: tuple[int, ...]  # when each file changed, so that a renewed one is taken up


def route_of(settings: Settings) -> Route | None:
    if not settings.events.mqtt:
        return None
    mqtt, stamps = settings.mqtt, []
    for file in filter(None, (mqtt.ca_file, mqtt.cert_file, mqtt.key_file)):
        with suppress(OSError):  # the connection reports it
            stamps.append(file.stat().st_mtime_ns)
    return Route(mqtt, settings.events.topic.rstrip("/"), tuple(stamps))


class Publisher:
    def __init__(self, read: Callable[[], Awaitable[Readings]]) -> None:
        self._read = read
        self._outbox = Outbox("events.mqtt")
        self.delivery = self._outbox.delivery
        self._states: dict[str, str] = {}  # yet to be sent; an empty one clears the topic
        self._news, self._all_sent = asyncio.Event(), asyncio.Event()
        self._route: Route | None = None
        self._buffer, self._connected = 0, False
        self._tasks: list[asyncio.Task[None]] = []  # all but the last are taking their leave

    def configure(self, route: Route | None, buffer: int) -> None:
        self._buffer = buffer
        if route == self._route:
            return
        if self._route:
            self._tasks[-1].cancel()
        self._route = route
        self._tasks = [task for task in self._tasks if not task.done()]
        if route:
            self._tasks.append(asyncio.create_task(self._stay_connected(route, self._tasks[:])))
        else:
            self._outbox.recovered()

    def publish(self, events: Sequence[Event]) -> None:
        if not self._route:
            return
        self._outbox.add(events, max(self._buffer, MAX_BURST if self._connected else 0))
        for event in events:
            if event.machine and event.kind is EventKind.FORGOTTEN:
                self._states[event.machine] = ""
            elif event.machine and event.state:
                self._states[event.machine] = event.state
        self._all_sent.clear()
        self._news.set()

    async def aclose(self) -> None:
        if self._route:
            self._tasks[-1].cancel()
        self._route = None
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _stay_connected(self, route: Route, earlier: list[asyncio.Task[None]]) -> None:
        if earlier:
            await asyncio.wait(earlier)  # or their "offline" could follow our "online"
        will = aiomqtt.Will(f"{route.topic}/status", "offline", qos=1, retain=True)
        # With the same name, the broker ends a half-dead connection now, and not by a late will.
        digest = hashlib.sha256(f"{socket.gethostname()} {route.topic}".encode()).hexdigest()
        name, pause = f"roosterd{digest[:15]}", _FIRST_RETRY
        while True:
            began = time.monotonic()
            try:
                async with broker.connect(route.broker, will=will, identifier=name) as client:
                    await self._use(client, route.topic)
            except Exception as error:  # also from the store; none may end the events for good
                self._outbox.failed(f"{route.broker.host}:{route.broker.port}: {error}")
            self._outbox.trim(self._buffer)
            if time.monotonic() - began > _LAST_RETRY:
                pause = _FIRST_RETRY
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LAST_RETRY)

    async def _use(self, client: aiomqtt.Client, topic: str) -> None:
        client.pending_calls_threshold = 2 * _WINDOW
        self._connected = True
        self._all_sent.clear()
        # Not a TaskGroup: it forgets a cancellation that comes together with an error.
        work = (_until_disconnected(client), self._send_for_ever(client, topic))
        tasks = [asyncio.create_task(each) for each in work]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            ended.pop().result()
        except asyncio.CancelledError:
            with suppress(TimeoutError):
                async with asyncio.timeout(_FAREWELL_STEP):
                    await self._all_sent.wait()
            raise
        finally:
            self._connected = False
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            # After an orderly disconnect the broker does not publish the will.
            with suppress(aiomqtt.MqttError, TimeoutError):
                async with asyncio.timeout(_FAREWELL_STEP):
                    await _retain(client, f"{topic}/status", "offline")

    async def _send_for_ever(self, client: aiomqtt.Client, topic: str) -> None:
        await _retain(client, f"{topic}/status", "online")
        # The broker may have lost what it retained. What events said meanwhile is no older.
        known = (await self._read()).states
        self._states = {**known, **self._states}
        self._outbox.recovered()
        while True:
            while self._outbox.events or self._states:
                await self._send_some(client, topic)
            self._news.clear()
            self._all_sent.set()
            await self._news.wait()

    async def _send_some(self, client: aiomqtt.Client, topic: str) -> None:
        """What the broker does not confirm goes back, to be sent again."""
        waiting = self._outbox.events
        states = dict(islice(self._states.items(), _WINDOW // 2))
        events = [waiting.popleft() for _ in range(min(len(waiting), _WINDOW - len(states)))]
        sends = [client.publish(f"{topic}/events/{e.kind}", as_json(e), qos=1) for e in events]
        for machine, state in states.items():
            sends.append(_retain(client, f"{topic}/machines/{quote(machine, '')}/state", state))
        try:
            for result in await asyncio.gather(*sends, return_exceptions=True):
                if result:
                    raise result
        except BaseException:
            waiting.extendleft(reversed(events))
            raise
        self.delivery.delivered += len(events)
        for machine, state in states.items():
            if self._states[machine] == state:
                del self._states[machine]


async def _retain(client: aiomqtt.Client, topic: str, payload: str) -> None:
    await client.publish(topic, payload.encode(), qos=1, retain=True)


async def _until_disconnected(client: aiomqtt.Client) -> None:
    """Nothing is subscribed to, but this is how aiomqtt tells that the connection has ended."""
    with suppress(aiomqtt.MqttError):
        async for _ in client.messages:
            pass
    raise aiomqtt.MqttError("the connection was lost")
