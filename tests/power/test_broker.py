"""A connection costs nothing once it is given up, whatever the broker does."""

import asyncio
import contextlib
import gc
import socket
import subprocess
import sys

import pytest

from roosterd.power import broker
from roosterd.power.broker_settings import MqttSettings
from tests.devices import Mosquitto, descriptors, silent_port
from tests.telemetry.watching import PROJECT, Subscriber, until


@pytest.fixture
def no_garbage_collector():
    """The daemon collects garbage seldom, so no socket may wait for that."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("tls", [False, True])
async def test_a_silent_broker_costs_no_descriptor(tls, no_garbage_collector):
    with silent_port(socket.SOCK_STREAM) as port:
        settings, before = MqttSettings(host="127.0.0.1", port=port, tls=tls), descriptors()
        for _ in range(3):
            with pytest.raises(broker.BrokerError):
                async with broker.connect(settings, timeout=0.1):
                    pass
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.05), broker.connect(settings, timeout=1):
                    pass
        await until(lambda: descriptors() <= before)


@pytest.mark.peer
async def test_a_broker_that_takes_no_more_bytes_costs_no_descriptor(
    tmp_path, no_garbage_collector
):
    with Mosquitto(tmp_path) as mosquitto:
        before = descriptors()
        async with broker.connect(mosquitto.settings()) as client:
            mosquitto.freeze()
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.publish("big", bytes(50_000_000), qos=0), 0.5)
        await until(lambda: descriptors() <= before)


@pytest.mark.peer
async def test_leaving_the_block_does_not_set_off_the_will(tmp_path):
    with Mosquitto(tmp_path) as mosquitto, Subscriber(mosquitto) as subscriber:
        async with broker.connect(mosquitto.settings(), will=("will", "gone")):
            pass
        async with broker.connect(mosquitto.settings()) as client:
            await client.publish("later", "x", qos=1)
        await until(lambda: subscriber.on("later"))
    assert not subscriber.on("will")


@pytest.mark.peer
async def test_the_keep_alive_finds_a_broker_that_fell_silent(tmp_path, monkeypatch):
    monkeypatch.setattr(broker, "KEEPALIVE_SECONDS", 1)
    with Mosquitto(tmp_path) as mosquitto:
        async with broker.connect(mosquitto.settings()) as client:
            mosquitto.freeze()
            await until(client.lost.done)


@pytest.mark.parametrize("answer", [b"HTTP/1.0 400 Bad Request\r\n\r\n" * 9, b"\x20\x02\x00\x63"])
async def test_a_server_that_is_no_broker_is_an_error(answer, caplog):
    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            writer.write(answer)
            await reader.read()

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        settings = MqttSettings(host="127.0.0.1", port=server.sockets[0].getsockname()[1])
        with pytest.raises(broker.BrokerError):
            async with broker.connect(settings, timeout=0.5):
                pass
    assert not caplog.records


GIVE_UP = """
import asyncio, contextlib, sys
from roosterd.power.broker import MqttSettings, connect
async def main():
    settings = MqttSettings(host="127.0.0.1", port=int(sys.argv[1]), tls=True)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0.5), connect(settings, timeout=3600):
            pass
asyncio.run(main())
"""


@pytest.mark.slow
def test_a_handshake_that_hangs_does_not_delay_the_exit():
    with silent_port(socket.SOCK_STREAM) as port:
        command = [sys.executable, "-c", GIVE_UP, str(port)]
        done = subprocess.run(command, cwd=PROJECT, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
