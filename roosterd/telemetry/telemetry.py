"""The metrics port, events over MQTT and the hook, as one part of the daemon."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable, Sequence

from roosterd.core.model.event import Event
from roosterd.errors import ConfigError
from roosterd.process import in_thread
from roosterd.settings.root_settings import Settings
from roosterd.telemetry.hook import Hook
from roosterd.telemetry.metrics_port import MetricsPort
from roosterd.telemetry.mqtt import Publisher, Route, route_of
from roosterd.telemetry.outbox import Outbox, Sink
from roosterd.telemetry.readings import Health, Readings


class Telemetry:
    """All that the daemon tells the outside, besides its log. A dry run sends no events."""

    def __init__(
        self,
        read: Callable[[], Awaitable[Readings]],
        health: Callable[[], Health],
        dry_run: bool,
        shared_name: str = "",
    ) -> None:
        """With two managers, both give the same `shared_name`, and start as standbys."""
        self._dry_run = dry_run
        self._sender = shared_name or socket.gethostname()
        self._is_active = not shared_name
        self._route: Route | None = None
        self._buffer = 0
        outboxes = {sink: Outbox(sink) for sink in Sink}
        self._mqtt = Publisher(outboxes[Sink.MQTT], read)
        self._hook = Hook(outboxes[Sink.HOOK])
        self._port = MetricsPort(read, health, outboxes)

    async def configure(self, settings: Settings) -> None:
        """Applies all of the settings or, if it raises ConfigError, none of them."""
        route = await in_thread(lambda: route_of(settings, self._sender))
        try:
            await self._port.move(settings.metrics.address)
        except OSError as error:
            raise ConfigError(
                f"metrics.listen: cannot listen on {settings.metrics.listen}: {_cause(error)}; "
                'choose a free port on an address of this host, or "" for off'
            ) from None
        if not self._dry_run:
            self._route = route
            self._buffer = settings.events.buffer
            self.set_active(self._is_active)
            self._hook.configure(settings.events)

    def set_active(self, is_active: bool) -> None:
        """Joins or leaves the broker, where a standby's will would call the active one offline."""
        self._is_active = is_active
        self._mqtt.configure(self._route if is_active else None, self._buffer)

    def publish(self, events: Sequence[Event]) -> None:
        """Queues the events for the broker and the hook, and never waits."""
        self._mqtt.publish(events)
        self._hook.publish(events)

    async def aclose(self) -> None:
        await asyncio.gather(self._port.move(None), self._mqtt.aclose(), self._hook.aclose())


def _cause(error: OSError) -> str:
    if error.errno and error.errno > 0:  # The error's text repeats the address, as a Python tuple.
        return os.strerror(error.errno)
    return error.strerror or "its name could not be looked up in time"
