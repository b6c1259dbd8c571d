"""A connection costs nothing once it is given up, whatever the broker does."""

import asyncio
import contextlib
import gc
import socket
import struct
import subprocess
import sys
import threading
import time

import pytest
from pydantic import SecretStr
from structlog.testing import capture_logs

from roosterd.core.enums.power import Method, PowerOp
from roosterd.core.enums.wakes import Diagnosis
from roosterd.power import broker
from roosterd.power.backend import Target
from roosterd.power.broker_settings import MqttSettings
from tests.devices import Mosquitto, TasmotaPlug, descriptors, make_certificate, silent_port
from tests.telemetry.watching import PROJECT, Subscriber, Watched, until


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


NEVER = 3600  # A call with this timeout fails the test unless it ends for another reason.
ACCEPTED = b"\x20\x02\x00\x00"


@contextlib.asynccontextmanager
async def leaving_nothing(caplog):
    """Fails unless the block ends soon, and leaves no socket, thread, task or line of the log."""
    sockets, threads, tasks = descriptors(), set(threading.enumerate()), asyncio.all_tasks()
    async with asyncio.timeout(30):
        yield
        await until(
            lambda: (
                descriptors() <= sockets
                and set(threading.enumerate()) <= threads
                and asyncio.all_tasks() <= tasks
            )
        )
    gc.collect()  # asyncio logs an error that nobody has read only when it is collected.
    assert not caplog.records


@contextlib.asynccontextmanager
async def closing_broker(answers, reset=False):
    """Yields the settings of a server that reads a packet for each answer, and then closes."""

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            for answer in answers:
                await reader.read(4096)
                writer.write(answer)
            if reset:
                no_lingering = struct.pack("ii", 1, 0)
                sock = writer.get_extra_info("socket")
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_lingering)

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        yield MqttSettings(host="127.0.0.1", port=server.sockets[0].getsockname()[1])


async def log_in(settings, timeout=NEVER):
    async with broker.connect(settings, timeout=timeout):
        pass


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("answers", [[], [b""], [ACCEPTED[:2]]], ids=["accept", "login", "half"])
async def test_a_close_at_login_is_told_at_once(answers, reset, caplog, no_garbage_collector):
    async with closing_broker(answers, reset) as settings, leaving_nothing(caplog):
        for _ in range(20):
            with pytest.raises(broker.BrokerError, match=r"closed the connection at login|reset"):
                await log_in(settings)


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("answers", [[ACCEPTED], [ACCEPTED, b""]], ids=["before", "during"])
@pytest.mark.parametrize("call", ["subscribe", "publish", "messages"])
async def test_a_close_after_the_login_ends_each_call_at_once(
    answers, reset, call, caplog, no_garbage_collector
):
    async with closing_broker(answers, reset) as settings, leaving_nothing(caplog):
        for _ in range(20):
            with pytest.raises(broker.BrokerError, match="the connection was lost"):
                async with broker.connect(settings, timeout=NEVER) as client:
                    if call == "subscribe":
                        await client.subscribe("a")
                    await client.publish("a", "b", qos=1 if call == "publish" else 0)
                    await anext(client.messages())


async def test_a_message_that_the_library_cannot_read_ends_the_connection(
    caplog, no_garbage_collector
):
    on_a_wildcard = b"\x30\x03\x00\x01#"
    async with (
        closing_broker([ACCEPTED + on_a_wildcard, b""]) as settings,
        leaving_nothing(caplog),
    ):
        with pytest.raises(broker.BrokerError, match="the connection was lost"):
            async with broker.connect(settings, timeout=NEVER) as client:
                await anext(client.messages())


@pytest.mark.parametrize(
    ("answer", "said"), [(ACCEPTED, broker.LOST), (b"\x20\x02\x00\x05", "Not authorized")]
)
async def test_an_answer_and_a_close_may_both_come_before_the_connecting_thread_ends(
    answer, said, caplog, monkeypatch
):
    class Lingering(broker.ThreadPerCall):
        def submit(self, call, *args):
            return super().submit(lambda: (call(*args), time.sleep(0.05))[0])

    monkeypatch.setattr(broker, "ThreadPerCall", Lingering)
    async with closing_broker([answer]) as settings, leaving_nothing(caplog):
        with pytest.raises(broker.BrokerError, match=said):
            async with broker.connect(settings, timeout=NEVER) as client:
                await anext(client.messages())


async def test_a_refusal_other_than_of_the_account_gives_its_code():
    async with closing_broker([b"\x20\x02\x00\x03"]) as settings:
        with pytest.raises(broker.BrokerError, match=r"^\[code:136\] Server unavailable$"):
            await log_in(settings)


async def test_plugs_and_events_tell_of_a_close_at_login(dispatcher):
    async with closing_broker([b""]) as settings, asyncio.timeout(8):
        target = Target("node1", TasmotaPlug(None).host(device_timeout=NEVER), broker=settings)
        result = await dispatcher.perform(PowerOp.STATUS, Method.MQTT, target)
        daemon = Watched()
        with capture_logs() as lines:
            await daemon.configure("", settings)
            await until(lambda: lines)
        await daemon.telemetry.aclose()
    assert result.diagnosis is Diagnosis.BMC_UNREACHABLE
    assert broker.CLOSED_AT_LOGIN in result.detail
    assert broker.CLOSED_AT_LOGIN in lines[0]["message"]


@pytest.mark.peer
@pytest.mark.parametrize(
    ("tls", "mistake", "said"),
    [
        (False, {"password": SecretStr("wr0ng")}, "^Not authorized$"),
        (True, {"password": SecretStr("wr0ng")}, "^Not authorized$"),
        (True, {"tls": False}, "at login.*set mqtt.tls = true"),
        (False, {"tls": True}, "set mqtt.tls = false"),
        (True, {"ca_file": None}, "^its certificate is not trusted: self.signed"),
        (True, {"host": "127.0.0.1"}, "^its certificate is not trusted: IP address mismatch"),
        (True, {"ca_file": "/nowhere"}, "^cannot load mqtt.ca_file"),
    ],
)
async def test_a_failed_login_is_named_and_leaves_nothing(
    tmp_path, tls, mistake, said, caplog, no_garbage_collector
):
    with Mosquitto(tmp_path, tls=tls, passwords=True) as mosquitto:
        async with leaving_nothing(caplog):
            for _ in range(5):
                with pytest.raises(broker.BrokerError, match=said):
                    await log_in(mosquitto.settings(**mistake))


@pytest.mark.peer
async def test_a_missing_client_certificate_is_told_at_once(tmp_path, caplog):
    mosquitto = Mosquitto(tmp_path, tls=True)
    with (tmp_path / "conf").open("a") as conf:
        conf.write(f"cafile {make_certificate(tmp_path, 'ca')[0]}\nrequire_certificate true\n")
    with mosquitto:
        async with leaving_nothing(caplog):
            with pytest.raises(broker.BrokerError, match=r"check mqtt\.cert_file"):
                await log_in(mosquitto.settings())


@pytest.mark.peer
@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("is_silent", [False, True])
async def test_a_login_that_is_given_up_at_any_moment_leaves_nothing(
    tmp_path, tls, is_silent, caplog, no_garbage_collector
):
    with Mosquitto(tmp_path, tls=tls) as mosquitto:
        async with leaving_nothing(caplog):
            if is_silent:
                mosquitto.freeze()
                with pytest.raises(broker.BrokerError, match=broker.NO_ANSWER):
                    await log_in(mosquitto.settings(), timeout=0.1)
            for step in range(40):
                login = asyncio.create_task(log_in(mosquitto.settings()))
                await asyncio.sleep(step / 4000)
                # The later cancellations interrupt the cleaning up.
                while login.cancel():  # noqa: ASYNC110
                    await asyncio.sleep(0)


@contextlib.contextmanager
def stalling_port():
    """Yields a port whose backlog is full, so that a connect hangs as it does with a dead host."""
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as server,
        socket.create_connection(server.getsockname()),
    ):
        yield server.getsockname()[1]


@pytest.mark.slow
async def test_stalled_connects_hold_up_no_name_lookup_and_last_until_their_timeout(
    caplog, no_garbage_collector
):
    with stalling_port() as port:
        async with leaving_nothing(caplog):
            settings = MqttSettings(host="127.0.0.1", port=port)
            logins = [asyncio.create_task(log_in(settings, timeout=6)) for _ in range(50)]
            await until(lambda: threading.active_count() > len(logins))
            async with asyncio.timeout(3):
                await asyncio.get_running_loop().getaddrinfo("localhost", port)
            errors = await asyncio.gather(*logins, return_exceptions=True)
    assert set(map(str, errors)) == {broker.NO_ANSWER}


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


@pytest.mark.slow
def test_a_connect_that_hangs_does_not_delay_the_exit():
    hanging = "import socket, time; socket.getaddrinfo = lambda *_: time.sleep(3600)"
    command = [sys.executable, "-c", hanging + GIVE_UP, "1"]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
