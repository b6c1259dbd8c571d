"""Publishes events, each machine's state and roosterd's own status to the broker."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple
from urllib.parse import quote

from roosterd.core.enums.events import EventKind
from roosterd.core.model.event import Event
from roosterd.core.privacy import public
from roosterd.power import broker
from roosterd.power.broker_settings import MqttSettings
from roosterd.settings.root_settings import Settings
from roosterd.telemetry.outbox import Outbox, as_json
from roosterd.telemetry.readings import Readings

MAX_BURST = 50_000  # One pass over a large pool outgrows events.buffer, even with a healthy broker.
_BATCH = 200  # Batches are large because the last confirmation of each can come 40 ms late.
_FIRST_RETRY = 0.5  # The pause before a new connection doubles from this to the next, in seconds.
_LAST_RETRY = 30.0
_CLOSING_STEP = 0.4  # The last events get this long, and then the status "offline" does.


class Route(NamedTuple):
    """All that a connection depends on. When the route changes, the publisher reconnects."""

    broker: MqttSettings
    topic: str
    certificates: tuple[int, ...]  # These are the files' mtimes, so a renewal changes the route.
    sender: str  # Two managers of one pool are one sender.


def route_of(settings: Settings, sender: str) -> Route | None:
    """Returns the route of the events, or None if they are off. It may block on a file."""
    if not settings.events.mqtt:
        return None
    mqtt = settings.mqtt
    stamps = []
    for file in filter(None, (mqtt.ca_file, mqtt.cert_file, mqtt.key_file)):
        with suppress(OSError):  # The attempt to connect reports a file that is missing.
            stamps.append(file.stat().st_mtime_ns)
    return Route(mqtt, settings.events.topic.rstrip("/"), tuple(stamps), sender)


def _without_output(event: Event) -> Event:
    """Takes out what the administrator's commands have printed, which stays on this host."""
    return public(event) if event.kind is EventKind.MAINTENANCE else event


class Publisher:
    """Keeps one connection to the broker, and sends it the events and states that wait."""

    def __init__(self, outbox: Outbox, read: Callable[[], Awaitable[Readings]]) -> None:
        self._outbox = outbox
        self._read = read
        self._unsent_states: dict[str, str] = {}  # An empty state clears the machine's topic.
        self._has_work = asyncio.Event()
        self._all_sent = asyncio.Event()
        self._route: Route | None = None
        self._buffer = 0
        self._connected = False
        self._task: asyncio.Task[None] | None = None
        # An old connection must end first, or its "offline" could follow the new "online".
        self._one_connection = asyncio.Lock()

    def configure(self, route: Route | None, buffer: int) -> None:
        """Follows this route, or none. `buffer` events are kept while the broker is away."""
        self._buffer = buffer
        if route == self._route:
            return
        self._switch_to(route)
        if not route:
            self._outbox.recovered()

    def publish(self, events: Sequence[Event]) -> None:
        """Queues the events, and the states that they leave their machines in."""
        if not self._route:
            return
        limit = max(self._buffer, MAX_BURST) if self._connected else self._buffer
        self._outbox.add(map(_without_output, events), limit)
        for event in events:
            if event.machine and event.kind is EventKind.FORGOTTEN:
                self._unsent_states[event.machine] = ""
            elif event.machine and event.state:
                self._unsent_states[event.machine] = event.state
        self._all_sent.clear()
        self._has_work.set()

    async def aclose(self) -> None:
        self._switch_to(None)
        async with self._one_connection:  # The lock is free once the connection has ended.
            pass

    def _switch_to(self, route: Route | None) -> None:
        if self._task:
            self._task.cancel()
        self._route = route
        self._task = asyncio.create_task(self._stay_connected(route)) if route else None

    async def _stay_connected(self, route: Route) -> None:
        will = (f"{route.topic}/status", "offline")
        # Given the same name, the broker ends a half-dead connection now, and sends no late will.
        digest = hashlib.sha256(f"{route.sender} {route.topic}".encode()).hexdigest()
        name = f"roosterd{digest[:15]}"  # MQTT promises only 23 characters for a client's name.
        pause = _FIRST_RETRY
        while True:
            began = time.monotonic()
            try:
                async with (
                    self._one_connection,
                    broker.connect(route.broker, will=will, identifier=name) as client,
                ):
                    await self._send_until_lost(client, route.topic)
            except Exception as error:  # No error, not even the store's, may end the events.
                self._outbox.failed(f"{route.broker.host}:{route.broker.port}: {error}")
            self._outbox.trim(self._buffer)
            if time.monotonic() - began > _LAST_RETRY:
                pause = _FIRST_RETRY
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LAST_RETRY)

    async def _send_until_lost(self, client: broker.Connection, topic: str) -> None:
        """Sends until the connection fails. If cancelled, it first sends what it quickly can."""
        self._connected = True
        self._all_sent.clear()
        sender = asyncio.create_task(self._send_for_ever(client, topic))
        try:
            await asyncio.wait([sender, client.lost], return_when=asyncio.FIRST_COMPLETED)
            if sender.done():
                sender.result()
            raise broker.BrokerError(broker.LOST)
        except asyncio.CancelledError:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._all_sent.wait(), _CLOSING_STEP)
            raise
        finally:
            self._connected = False
            sender.cancel()
            await asyncio.gather(sender, return_exceptions=True)
            # After an orderly disconnect the broker does not publish the will.
            with suppress(broker.BrokerError, TimeoutError):
                async with asyncio.timeout(_CLOSING_STEP):
                    await client.publish(f"{topic}/status", "offline", qos=1, retain=True)

    async def _send_for_ever(self, client: broker.Connection, topic: str) -> None:
        await client.publish(f"{topic}/status", "online", qos=1, retain=True)
        # The broker may have lost what it retained. A state from an event is never the older one.
        known = (await self._read()).states
        self._unsent_states = {**known, **self._unsent_states}
        self._outbox.recovered()
        while True:
            while self._outbox.events or self._unsent_states:
                await self._send_batch(client, topic)
            self._has_work.clear()
            self._all_sent.set()
            await self._has_work.wait()

    async def _send_batch(self, client: broker.Connection, topic: str) -> None:
        """Sends some events and states. Unless the broker confirms them all, they wait again."""
        waiting = self._outbox.events
        states = dict(islice(self._unsent_states.items(), _BATCH // 2))
        events = [waiting.popleft() for _ in range(min(len(waiting), _BATCH - len(states)))]
        sends = [
            client.publish(f"{topic}/events/{event.kind}", as_json(event), qos=1)
            for event in events
        ]
        for machine, state in states.items():
            where = f"{topic}/machines/{quote(machine, '')}/state"
            sends.append(client.publish(where, state, qos=1, retain=True))
        try:
            await asyncio.gather(*sends)
        except BaseException:
            waiting.extendleft(reversed(events))
            raise
        self._outbox.delivered += len(events)
        for machine, state in states.items():
            if self._unsent_states[machine] == state:
                del self._unsent_states[machine]
