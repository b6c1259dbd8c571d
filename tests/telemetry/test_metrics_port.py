import asyncio
import contextlib
import socket
import subprocess
import sys
import threading

import pytest

from roosterd.errors import ConfigError
from roosterd.telemetry import metrics_port
from roosterd.telemetry.metrics_port import MAX_CLIENTS
from tests.devices import descriptors, silent_port
from tests.peer_helpers import free_port
from tests.telemetry.watching import PROJECT, until

OK = (200, "ok\n")


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"GET /metrics?x=1 HTTP/1.0\r\n\r\n", b"200"),
        (b"GET /../etc/passwd HTTP/1.0\r\n\r\n", b"404"),
        (b"POST /metrics HTTP/1.0\r\nContent-Length: 999999999\r\n\r\n", b"405"),
        (b"GET /a b HTTP/1.0\r\n\r\n", b"400"),
        (b"GET /\xff HTTP/1.0\r\n\r\n", b"404"),
    ],
)
async def test_every_request_gets_its_answer(daemon, sent, status):
    assert (await daemon.send(sent)).split()[1] == status


@pytest.mark.parametrize("path", [b"/healthz", b"/metrics"])
async def test_head_has_no_body(daemon, path):
    answer = await daemon.send(b"HEAD " + path + b" HTTP/1.0\r\n\r\n")
    assert answer.startswith(b"HTTP/1.0 200") and answer.endswith(b"\r\n\r\n")


async def test_a_client_that_prefers_openmetrics_gets_the_classic_format(daemon):
    accept = b"Accept: application/openmetrics-text;version=1.0.0"
    answer = await daemon.send(b"GET /metrics HTTP/1.0\r\n" + accept + b"\r\n\r\n")
    assert b"Content-Type: text/plain; version=0.0.4; charset=utf-8" in answer


async def test_a_header_may_be_as_long_as_the_limit_and_no_longer(daemon):
    start, longest = b"GET /healthz HTTP/1.0\r\n", 65536
    header = b"X: ".ljust(longest - 2, b"x") + b"\r\n"
    assert (await daemon.send(start + header + b"\r\n")).split()[1] == b"200"
    assert (await daemon.send(start + b"X" + header)).split()[1] == b"431"


@pytest.mark.parametrize("sent", [b"", b"GET /met", b"GET /metrics HTTP/1.0\r\nX: y"])
async def test_idle_clients_lose_their_threads_at_the_deadline(daemon, sent, monkeypatch, capfd):
    monkeypatch.setattr(metrics_port, "CLIENT_SECONDS", 0.2)
    threads = set(threading.enumerate())
    clients = [await asyncio.open_connection("127.0.0.1", daemon.port) for _ in range(10)]
    for _, writer in clients:
        writer.write(sent)
    for reader, writer in clients:
        with contextlib.closing(writer):
            assert await asyncio.wait_for(reader.read(), 60) == b""
    await until(lambda: set(threading.enumerate()) <= threads)
    assert capfd.readouterr() == ("", "")


async def test_a_crowd_of_idle_clients_does_not_push_out_a_scrape_under_way(daemon):
    engine_is_free = asyncio.Event()
    daemon.before_reading = engine_is_free.wait
    scrape = asyncio.create_task(daemon.get("/metrics"))
    await until(lambda: daemon.reads)
    with contextlib.ExitStack() as clients:
        for _ in range(2 * MAX_CLIENTS):
            clients.enter_context(socket.create_connection(("127.0.0.1", daemon.port)))
        assert await daemon.get("/healthz") == OK
        engine_is_free.set()
        assert (await scrape)[0] == 200


async def test_a_client_that_trickles_is_cut_off_at_its_deadline(daemon, monkeypatch):
    monkeypatch.setattr(metrics_port, "CLIENT_SECONDS", 0.2)
    with (
        socket.create_connection(("127.0.0.1", daemon.port)) as client,
        pytest.raises(ConnectionError),
    ):
        for _ in range(1000):
            client.sendall(b"x")
            await asyncio.sleep(0.05)


async def test_an_oversized_request_is_cut_off(daemon):
    answer = b"HTTP/1.0 431"
    with contextlib.suppress(ConnectionError):  # Closing on unread bytes resets the connection.
        answer = await daemon.send(b"GET /healthz HTTP/1.0\r\nX: " + b"x" * 10**6 + b"\r\n\r\n")
    assert answer.startswith(b"HTTP/1.0 431")
    assert await daemon.get("/healthz") == OK


@pytest.mark.parametrize("sent", [b"", b"GET /met", b"GET /metrics HTTP/1.0\r\n\r\n"])
async def test_clients_that_linger_keep_nobody_out_and_hold_few_resources(
    daemon, sent, capfd, monkeypatch
):
    monkeypatch.setattr(metrics_port, "CLIENT_SECONDS", 3600)
    before, crowd = descriptors(), 300
    threads = threading.active_count()
    with contextlib.ExitStack() as clients:
        for _ in range(crowd):
            client = socket.create_connection(("127.0.0.1", daemon.port))
            clients.enter_context(client).sendall(sent)
        assert (await daemon.get("/metrics"))[0] == 200
        # A client that was cut off is closed by its own thread, a moment later.
        await until(lambda: descriptors() <= before + crowd + MAX_CLIENTS + 1)
        await until(lambda: threading.active_count() <= threads + MAX_CLIENTS)
        await daemon.telemetry.aclose()
        await until(lambda: descriptors() < before + crowd and threading.active_count() < threads)
    assert not capfd.readouterr().err


CROWD_UNDER_A_LIMIT = """
import asyncio, resource, socket
from tests.telemetry.watching import Watched
async def main():
    daemon = Watched()
    await daemon.configure()
    resource.setrlimit(resource.RLIMIT_DATA, (384 << 20, 384 << 20))
    crowd = [socket.create_connection(("127.0.0.1", daemon.port)) for _ in range(100)]
    assert (await daemon.get("/metrics"))[0] == 200
    await daemon.telemetry.aclose()
asyncio.run(main())
"""


@pytest.mark.slow
def test_idle_clients_do_not_use_up_a_limit_on_memory():
    command = [sys.executable, "-c", CROWD_UNDER_A_LIMIT]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


async def test_a_scrape_that_waits_for_the_engine_delays_no_health_check_and_no_stop(daemon):
    daemon.before_reading = asyncio.Event().wait
    scrape = asyncio.create_task(daemon.send(b"GET /metrics HTTP/1.0\r\n\r\n"))
    await until(lambda: daemon.reads)
    assert await daemon.get("/healthz") == OK
    await daemon.telemetry.aclose()
    assert await scrape == b""


async def test_the_ipv6_wildcard_serves_both_protocols(daemon):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this host has no IPv6")
    await daemon.configure(f"[::]:{daemon.port}")
    assert await daemon.get("/healthz", host="::1") == await daemon.get("/healthz") == OK


async def test_the_port_moves_and_goes_off(daemon):
    port = free_port()
    await daemon.configure(f"localhost:{port}")
    assert await daemon.get("/healthz", port=port) == OK
    with pytest.raises(ConnectionRefusedError):
        await daemon.get("/healthz")
    await daemon.configure("")
    with pytest.raises(ConnectionRefusedError):
        await daemon.get("/healthz", port=port)


async def test_it_moves_between_overlapping_addresses_on_one_port(daemon):
    await daemon.configure(f"0.0.0.0:{daemon.port}")
    assert await daemon.get("/healthz", host="127.0.0.2") == OK
    await daemon.configure()
    assert await daemon.get("/healthz") == OK
    with pytest.raises(ConnectionRefusedError):
        await daemon.get("/healthz", host="127.0.0.2")


async def test_a_port_that_is_taken_is_refused_and_the_old_one_stays(daemon):
    with (
        silent_port(socket.SOCK_STREAM) as taken,
        pytest.raises(ConfigError, match=rf"metrics.listen: .*:{taken}: Address already in use"),
    ):
        await daemon.configure(f"127.0.0.1:{taken}")
    assert await daemon.get("/healthz") == OK


async def test_the_old_address_stays_if_another_program_overlaps_the_new_address(daemon):
    with socket.create_server(("127.0.0.2", daemon.port)), pytest.raises(ConfigError):
        await daemon.configure(f"0.0.0.0:{daemon.port}")
    assert await daemon.get("/healthz") == OK


async def test_an_address_of_another_host_is_refused(daemon):
    with pytest.raises(ConfigError, match="Cannot assign requested address"):
        await daemon.configure("192.0.2.1:9400")


async def test_a_reload_does_not_disturb_a_request_under_way(daemon):
    reader, writer = await asyncio.open_connection("127.0.0.1", daemon.port)
    writer.write(b"GET /healthz")
    await daemon.configure()
    writer.write(b" HTTP/1.0\r\n\r\n")
    assert (await reader.read()).endswith(b"ok\n")
    writer.close()
