"""Junk, slow clients and users without rights, at a real daemon under a cap on memory."""

import contextlib
import dataclasses
import json
import os
import socket
import sqlite3

import httpx
import pytest

from roosterd.control.client import ControlClient
from roosterd.control.requests import MAX_REQUEST, SOCKET_NAME
from roosterd.errors import RequestError
from tests.control.test_client import EVERY_REQUEST

pytestmark = pytest.mark.slow
NOBODY = 65534


def connect(daemon):
    client = socket.socket(socket.AF_UNIX)
    client.connect(str(daemon.state_dir / SOCKET_NAME))
    client.settimeout(60)
    return client


def reply_to(daemon, request):
    with connect(daemon) as client, client.makefile("rb") as stream:
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            client.sendall(request + b"\n")
        return json.loads(stream.readline())


@contextlib.contextmanager
def as_nobody():
    if os.geteuid():
        pytest.skip("only root can act as another user")
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)


JUNK = [
    (b"", "Invalid JSON"),
    (b"\xff\xfe\x00GET / HTTP/1.0", "Invalid JSON"),
    (b"[" * 500_000, "recursion limit"),
    (b"[]", "object"),
    (b'{"command": "reboot"}', "bad command"),
    (b'{"command": "wake", "hosts": ["n1"], "preview": true}', "bad preview"),
    (b'{"command": "pause", "only_reads": true}', "bad only_reads"),
    (b'{"command": "wake"}', "bad hosts"),
    (b'{"command": "wake", "hosts": "n1"}', "bad hosts"),
    (b'{"command": "wake", "hosts": [' + b"0," * 500_000 + b"0]}", "bad hosts"),
    (b'{"command": "wake", "hosts": ["n[1-99999999999]"]}', "more than 100,000 hosts"),
    (b'{"command": "wake", "hosts": ["a[1-46]b[1-46]c[1-46]"]}', "no machine is known"),
    (b'{"command": "wake", "hosts": ["-rf"]}', "not a host name"),
    (b'{"command": "events", "since": NaN}', "finite"),
    (b'{"command": "events", "after_id": 1' + b"0" * 30 + b"}", "bad after_id"),
    (b'{"command": "drain", "hosts": ["n1"], "reason": "' + b"x" * 501 + b'"}', "500 characters"),
    (b'{"command": "set", "key": "wake.command", "value": "x"}', "wake.command"),
    (b'{"command": "set", "key": "rooster.rank", "value": "' + b"(" * 60_000 + b'"}', "rank"),
    (
        b'{"command": "status", ' + b"".join(b'"%d": 0,' % n for n in range(80_000)) + b'"":0}',
        "bad",
    ),
    (b"x" * (2 * MAX_REQUEST), f"over {MAX_REQUEST} bytes"),
]


def test_junk_is_refused_with_its_cause_and_changes_nothing(daemon):
    for request, cause in JUNK:
        reply = reply_to(daemon, request)
        assert (cause in reply["error"], reply["status"]) == (True, 2), (request[:60], reply)
        assert len(reply["error"]) < 1000
    assert daemon.ask("events")["events"] == []


def test_an_endless_request_is_cut_off(daemon):
    with connect(daemon) as client, pytest.raises(ConnectionError):
        for _ in range(1000):
            client.sendall(b"x" * MAX_REQUEST)
    assert daemon.ask("status")["running"]


def test_silent_clients_keep_nobody_out_and_are_dropped(daemon):
    with contextlib.ExitStack() as clients:
        with as_nobody():
            silent = [clients.enter_context(connect(daemon)) for _ in range(200)]
        for _ in range(200):
            silent.append(socket.create_connection(("127.0.0.1", daemon.port), timeout=60))
            clients.enter_context(silent[-1]).sendall(b"GET /metrics HT")
        assert daemon.ask("pause")["result"] == "paused"
        page = httpx.get(f"http://127.0.0.1:{daemon.port}/metrics", timeout=60, trust_env=False)
        assert "roosterd_paused 1" in page.text
        for client in silent:
            with contextlib.suppress(ConnectionResetError):
                assert client.recv(1) == b""


def test_a_user_without_rights_reads_everything_and_changes_nothing(daemon):
    daemon.ask("drain", hosts=["n1"], reason="fan")
    client = ControlClient(daemon.state_dir)
    reading = {"status", "events", "totals", "config", "state", "skipped"}
    daemon.ask("set", key="wake.watts", value="100")
    before = daemon.ask("events")
    with as_nobody():
        assert daemon.ask("status")["machines"][0]["hold"]["reason"] == "fan"
        for request in EVERY_REQUEST:
            if "preview" in vars(request):
                assert client.ask(dataclasses.replace(request, preview=True))
            if request.command in reading:
                assert client.ask(request)
                continue
            with pytest.raises(RequestError, match=f"only root.* may {request.command}; use sudo"):
                daemon.ask(request.command, **vars(request), sudo_user="root")
        with pytest.raises(RequestError, match="over 65536 bytes"):
            daemon.ask("status", hosts=["n1"] * 20_000)
        for file in (*daemon.state_dir.glob("roosterd.db*"), daemon.state_dir / "lock"):
            for change in (file.read_bytes, file.unlink):  # Whoever can read a file can lock it.
                with pytest.raises(PermissionError):
                    change()
    assert daemon.ask("events") == before


def test_any_name_and_reason_that_a_shell_can_pass_is_taken(daemon):
    daemon.cli("drain", "n1", "--reason", b"caf\xe9", env={"SUDO_USER": "LAB\\first last"})
    hold = daemon.ask("status")["machines"][0]["hold"]
    assert (hold["reason"], hold["by"].partition(" (as")[0]) == ("caf?", "LAB\\first last")

    assert daemon.stop() == 0
    refused = daemon.cli("release", b"n\xe9")
    assert (refused.returncode, "is not a host name" in refused.stderr) == (2, True)


def test_an_order_that_cannot_be_stored_is_refused_and_leaves_no_trace(daemon):
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "roosterd.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(RequestError, match="End the other program"):
            daemon.ask("pause")
    assert daemon.ask("status")["paused"] is None
    assert daemon.ask("pause")["result"] == "paused"
