import asyncio
import contextlib
import socket

import pytest

from roosterd.errors import ConfigError
from roosterd.telemetry.listener import MAX_CLIENTS
from tests.devices import descriptors, silent_port
from tests.peers import free_port

OK = (200, "ok\n")


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"GET /metrics?x=1 HTTP/1.0\r\n\r\n", b"200"),
        (b"GET /../etc/passwd HTTP/1.0\r\n\r\n", b"404"),
        (b"POST /metrics HTTP/1.0\r\nContent-Length: 999999999\r\n\r\n", b"405"),
        (b"\x16\x03\x01\x02\x00\x01", b"400"),
        (b"GET /\xff HTTP/1.0\r\n\r\n", b"400"),
    ],
)
async def test_every_request_gets_its_answer(daemon, sent, status):
    assert (await daemon.send(sent)).split()[1] == status


async def test_head_has_no_body(daemon):
    answer = await daemon.send(b"HEAD /healthz HTTP/1.0\r\n\r\n")
    assert answer.startswith(b"HTTP/1.1 200") and answer.endswith(b"\r\n\r\n")


async def test_an_oversized_request_is_cut_off(daemon):
    answer = b"HTTP/1.1 431"
    with contextlib.suppress(ConnectionError):  # closing on unread bytes resets the connection
        answer = await daemon.send(b"GET /healthz HTTP/1.0\r\nX: " + b"x" * 10**6 + b"\r\n\r\n")
    assert answer.startswith(b"HTTP/1.1 431")
    assert await daemon.get("/healthz") == OK


@pytest.mark.parametrize("sent", [b"", b"GET /met", b"GET /metrics HTTP/1.0\r\n\r\n"])
async def test_clients_that_linger_keep_nobody_out_and_hold_few_descriptors(daemon, sent):
    before, crowd = descriptors(), 300
    with contextlib.ExitStack() as clients:
        for _ in range(crowd):
            client = socket.create_connection(("127.0.0.1", daemon.port))
            clients.enter_context(client).sendall(sent)
        assert (await daemon.get("/metrics"))[0] == 200
        assert descriptors() <= before + crowd + MAX_CLIENTS + 1
        await daemon.telemetry.aclose()
        assert descriptors() <= before + crowd


async def test_the_listener_moves_and_goes_off(daemon):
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


async def test_the_old_listener_returns_if_another_program_overlaps_the_new_address(daemon):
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
