"""The metrics port, events over MQTT and the hook, as one part of the daemon."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence

from roosterd.core.model import Event
from roosterd.errors import ConfigError
from roosterd.process import in_thread
from roosterd.settings.models import Settings
from roosterd.telemetry.hook import Hook
from roosterd.telemetry.listener import Listener
from roosterd.telemetry.mqtt import Publisher, route_of
from roosterd.telemetry.pages import Pages
from roosterd.telemetry.readings import Health, Readings


class Telemetry:
    def __init__(
        self, read: Callable[[], Awaitable[Readings]], health: Callable[[], Health], dry_run: bool
    ) -> None:
        self._dry_run = dry_run
        self._mqtt, self._hook = Publisher(read), Hook()
        sinks = {"mqtt": self._mqtt.delivery, "hook": self._hook.delivery}
        self._pages = Pages(read, health, sinks)
        self._listener = Listener(self._pages.at)

    async def configure(self, settings: Settings) -> None:
        """All or nothing: after a ConfigError, the old settings are in force."""
        route = await in_thread(lambda: route_of(settings))
        try:
            await self._listener.move(settings.metrics.address)
        except OSError as error:
            raise ConfigError(
                f"metrics.listen: cannot listen on {settings.metrics.listen}: {_cause(error)}; "
                'choose a free port on an address of this host, or "" for off'
            ) from None
        if not self._dry_run:
            self._mqtt.configure(route, settings.events.buffer)
            self._hook.configure(settings.events)

    def publish(self, events: Sequence[Event]) -> None:
        """Never waits."""
        self._mqtt.publish(events)
        self._hook.publish(events)

    async def aclose(self) -> None:
        await self._listener.aclose()
        await asyncio.gather(self._pages.aclose(), self._mqtt.aclose(), self._hook.aclose())


def _cause(error: OSError) -> str:
    if error.errno and error.errno > 0:  # its own text repeats the address, as a Python tuple
        return os.strerror(error.errno)
    return error.strerror or "its name could not be looked up in time"
