"""The real Telemetry over readings that a test sets, and a subscriber that hears it."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.model.event import Event
from roosterd.power.broker_settings import MqttSettings
from roosterd.settings.root_settings import EventsSettings, MetricsSettings, Settings
from roosterd.telemetry import metrics_port
from roosterd.telemetry.readings import EMPTY_POOL, Cycle, CycleName, Health
from roosterd.telemetry.telemetry import Telemetry
from tests.peer_helpers import free_port

PROJECT = Path(__file__).parents[2]


class Watched:
    def __init__(self, dry_run=False):
        self.readings = replace(EMPTY_POOL, dry_run=dry_run, may_mark=True)
        self.health = Health({name: Cycle() for name in CycleName})
        self.reads, self.port = 0, free_port()
        self.before_reading = lambda: asyncio.sleep(0)
        self.telemetry = Telemetry(self._read, lambda: self.health, dry_run)
        self.publish = self.telemetry.publish

    async def _read(self):
        self.reads += 1
        await self.before_reading()
        return self.readings

    def set_readings(self, **changes):
        self.readings = replace(self.readings, **changes)

    async def configure(self, listen=None, broker=None, **events):
        settings = Settings(
            metrics=MetricsSettings(listen=f"127.0.0.1:{self.port}" if listen is None else listen),
            mqtt=broker or MqttSettings(),
            events=EventsSettings(mqtt=bool(broker), **events),
        )
        await self.telemetry.configure(settings)

    async def send(self, request, host="127.0.0.1", port=None):
        reader, writer = await asyncio.open_connection(host, port or self.port)
        try:
            writer.write(request)
            return await asyncio.wait_for(reader.read(), 60)
        finally:
            writer.close()

    async def get(self, path, **where):
        answer = await self.send(f"GET {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode(), **where)
        head, _, body = answer.decode().partition("\r\n\r\n")
        return int(head.split()[1]), body

    async def scrape(self):
        return samples((await self.get("/metrics"))[1])

    async def wait_for_metric(self, *key, at_least=1):
        """Waits until the metric has come this far, and returns the whole scrape."""
        async with asyncio.timeout(60):
            while (found := await self.scrape())[key] < at_least:  # noqa: ASYNC110
                await asyncio.sleep(metrics_port.FRESH_SECONDS / 4)
        return found


def samples(text):
    """Keys each value by its name without `roosterd_`, then its labels in alphabetical order."""
    return {
        (
            each.name.removeprefix("roosterd_"),
            *dict(sorted(each.labels.items())).values(),
        ): each.value
        for family in text_string_to_metric_families(text)
        for each in family.samples
    }


def event(machine="n1", kind=EventKind.FAILED, state=State.BACKOFF, **detail):
    return Event(1000.5, kind, machine, "still_off", 7, state, detail)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


class Subscriber:
    """A client that subscribes to every topic of a Mosquitto."""

    def __init__(self, broker, certificate=None):
        self.broker, self.certificate = broker, certificate or ()
        self.heard, self.retained = [], {}

    def __enter__(self):
        self.client = self.broker.subscribe(["#"], self._hear, self.certificate)
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

    def _hear(self, message):
        self.heard.append((message.topic, message.payload.decode()))
        if message.retain:
            self.retained[message.topic] = message.payload.decode()

    def on(self, topic):
        return [payload for heard_on, payload in self.heard if heard_on == topic]

    def events(self, kind="failed"):
        return [json.loads(payload) for payload in self.on(f"roosterd/events/{kind}")]


async def retained_by(broker):
    """Returns the retained messages, all of which the broker sends before the echo."""
    with Subscriber(broker) as newcomer:
        newcomer.client.publish("echo", "echo")
        await until(lambda: newcomer.on("echo"))
    return newcomer.retained
