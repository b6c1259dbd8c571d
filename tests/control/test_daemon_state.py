"""The daemon's state on its way to `why`."""

import json
import socket
import threading

import pytest

from roosterd.control import daemon_state
from roosterd.control.client import ControlClient
from roosterd.control.requests import SOCKET_NAME
from roosterd.errors import RequestError
from roosterd.store.opening import VERSION


@pytest.mark.parametrize("reply", [{"schema": 0}, {"schema": VERSION, "machines": [], "rest": {}}])
def test_the_state_of_another_release_is_not_guessed_at(tmp_path, reply):
    with pytest.raises(RequestError, match="another release"):
        daemon_state.fetch(ControlClient(tmp_path, lambda _: reply))


@pytest.mark.slow
def test_the_state_has_the_records_and_overrides_and_no_secret(stopped_daemon):
    daemon = stopped_daemon
    (password := daemon.home / "password").write_text("hunter2")
    password.chmod(0o600)
    settings = daemon.config_file.read_text().replace('["true"]', '["true", "hunter2"]')
    daemon.config_file.write_text(f'{settings}bmc_password_file = "password"\n')
    daemon.start()
    daemon.ask("set", key="wake.timeout", value="90")
    daemon.ask("wake", hosts=["n1"])
    daemon.ask("drain", hosts=["n2"], reason="fan")

    assert "hunter2" not in json.dumps(daemon.ask("state"))
    state = daemon_state.fetch(ControlClient(daemon.state_dir)).state
    assert state.overrides.keys() == {"wake.timeout"}
    assert [(m.name, bool(m.wake), m.hold and m.hold.reason) for m in state.machines] == [
        ("n1", True, None),
        ("n2", False, "fan"),
    ]


@pytest.mark.slow
def test_why_reads_the_database_if_the_daemon_is_of_release_1_0_0(stopped_daemon):
    stopped_daemon.start()
    stopped_daemon.ask("drain", hosts=["n1"], reason="fan")
    stopped_daemon.stop()

    def answer_as_1_0_0():
        for reply in ({"error": "bad command", "status": 2}, {"events": [], "more": False}):
            with server.accept()[0] as client, client.makefile("rb") as stream:
                stream.readline()
                client.sendall(json.dumps(reply).encode() + b"\n")

    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(stopped_daemon.state_dir / SOCKET_NAME))
        server.listen()
        threading.Thread(target=answer_as_1_0_0, daemon=True).start()
        answer = json.loads(stopped_daemon.cli("why", "n1", "--json").stdout)
    assert answer["machine"]["hold"]["reason"] == "fan"
    assert "not running" not in answer["next"]
    assert "another release" in answer["notes"][0]
