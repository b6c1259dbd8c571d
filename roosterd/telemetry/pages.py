"""What the metrics port serves."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus

from roosterd.telemetry import metrics
from roosterd.telemetry.listener import Page
from roosterd.telemetry.logs import Conditions
from roosterd.telemetry.outbox import Delivery
from roosterd.telemetry.readings import Health, Readings

FRESH_SECONDS = 1.0
READ_SECONDS = 4.0  # well inside Prometheus's default scrape_timeout


class Pages:
    def __init__(
        self,
        read: Callable[[], Awaitable[Readings]],
        health: Callable[[], Health],
        sinks: Mapping[str, Delivery],
    ) -> None:
        self._read, self._health, self._sinks = read, health, sinks
        self._conditions = Conditions()
        self._making: asyncio.Task[Page] | None = None
        self._made_at = 0.0

    async def at(self, path: str) -> Page:
        match path.rstrip("/"):
            case "/metrics":
                return await self._metrics()
            case "/healthz":
                return _verdict(self._health())
        return Page(HTTPStatus.NOT_FOUND, b"roosterd serves /metrics and /healthz\n")

    async def aclose(self) -> None:
        if self._making:
            self._making.cancel()
            await asyncio.wait([self._making])

    async def _metrics(self) -> Page:
        """All scrapers share one page, so that they cannot keep the engine busy."""
        stale = time.monotonic() - self._made_at > FRESH_SECONDS
        if not self._making or (self._making.done() and stale):
            self._making = asyncio.create_task(self._make())
        return await asyncio.shield(self._making)

    async def _make(self) -> Page:
        readings, trouble = None, {}
        try:
            async with asyncio.timeout(READ_SECONDS):
                readings = await self._read()
        except Exception as error:  # the metrics that tell of a failure must survive it
            trouble = {"readings": str(error) or f"no answer in {READ_SECONDS:g} s"}
        self._conditions.report("metrics_failed", trouble)
        body = metrics.exposition(metrics.families(readings, self._health(), self._sinks))
        self._made_at = time.monotonic()
        return Page(HTTPStatus.OK, body, metrics.CONTENT_TYPE)


def _verdict(health: Health) -> Page:
    """A collector that is down does not count: restarting roosterd would not cure it."""
    ills = [f"the {name} cycle has stalled\n" for name, c in health.cycles.items() if c.stalled]
    if health.store_failed:
        ills.append("the database cannot be written\n")
    if ills:
        return Page(HTTPStatus.SERVICE_UNAVAILABLE, "".join(ills).encode())
    return Page(HTTPStatus.OK, b"ok\n")
