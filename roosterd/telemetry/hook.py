"""Runs the site's program for each event that calls for a person."""

import asyncio
from collections.abc import Sequence

from roosterd import process
from roosterd.core.enums.events import EventKind
from roosterd.core.model.event import Event
from roosterd.settings.root_settings import EventsSettings
from roosterd.telemetry.outbox import Outbox, as_json

KINDS = {
    EventKind.FAILED,
    EventKind.QUARANTINED,
    EventKind.UNWAKEABLE,
    EventKind.GATE_FAILED,
    EventKind.BREAKER_OPENED,
    EventKind.DEVICE_BARRED,
}
MAX_RUNNING = 4
MAX_WAITING = 1000
_CLOSING_SECONDS = 0.2  # The runs under way get this long when the daemon stops.


class Hook:
    """Queues the events for events.hook, and runs it for a few of them at a time."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._settings = EventsSettings()
        self._runners: list[asyncio.Task[None]] = []

    def configure(self, settings: EventsSettings) -> None:
        """Takes new settings. Runs under way go on, and waiting events get the new program."""
        self._settings = settings
        if not settings.hook:
            self._outbox.events.clear()
            self._outbox.recovered()

    def publish(self, events: Sequence[Event]) -> None:
        if not self._settings.hook:
            return
        self._outbox.add((event for event in events if event.kind in KINDS), MAX_WAITING)
        self._runners = [runner for runner in self._runners if not runner.done()]
        for _ in range(min(len(self._outbox.events), MAX_RUNNING - len(self._runners))):
            self._runners.append(asyncio.create_task(self._work()))

    async def aclose(self) -> None:
        self._settings = EventsSettings()
        self._outbox.events.clear()
        if self._runners:
            await asyncio.wait(self._runners, timeout=_CLOSING_SECONDS)
        for runner in self._runners:
            runner.cancel()
        await asyncio.gather(*self._runners, return_exceptions=True)

    async def _work(self) -> None:
        while self._outbox.events:
            if failure := await _run(self._settings, self._outbox.events.popleft()):
                self._outbox.failed(failure)
            else:
                self._outbox.delivered += 1
                self._outbox.recovered()


async def _run(settings: EventsSettings, event: Event) -> str | None:
    """Runs the program for one event, and returns what went wrong, if anything did.

    The message has neither the arguments nor the output, which may hold a token.
    """
    program = settings.hook[0]
    variables = {
        "ROOSTER_EVENT": event.kind,
        "ROOSTER_MACHINE": event.machine,
        "ROOSTER_REASON": event.reason,
        "ROOSTER_STATE": event.state or "",
        "ROOSTER_WAKE_ID": str(event.wake_id or ""),
    }
    try:
        finished = await process.run(
            settings.hook,
            stdin=as_json(event) + b"\n",
            timeout=settings.hook_timeout,
            env=variables,
        )
    except OSError as error:
        return f"cannot run {program}: {error.strerror}"
    return None if finished.status == 0 else f"{program} {finished.ending('events.hook_timeout')}"
