"""What commands get from a real daemon, as root and as any other user."""

import json
import socket
import threading
from contextlib import closing

import pytest

from roosterd.control.requests import SOCKET_NAME
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import MaintenanceStage
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import Hold, Maintenance
from roosterd.engine.clock import SystemClock
from roosterd.engine.engine import Engine
from roosterd.simulation.settings import configured
from roosterd.state import image
from roosterd.store.database import Store
from tests.control.test_server import as_nobody

pytestmark = pytest.mark.slow


def test_the_image_has_the_records_and_overrides_and_no_secret(stopped_daemon):
    daemon = stopped_daemon
    (password := daemon.home / "password").write_text("hunter2")
    password.chmod(0o600)
    settings = daemon.config_file.read_text().replace('["true"]', '["true", "hunter2"]')
    daemon.config_file.write_text(f'{settings}bmc_password_file = "password"\n')
    daemon.start()
    daemon.ask("set", key="wake.timeout", value="90")
    daemon.ask("wake", hosts=["n1"])
    daemon.ask("drain", hosts=["n2"], reason="fan")

    lines = daemon.ask("state")["image"]
    assert "hunter2" not in json.dumps(lines)
    taken = image.from_lines(lines)
    assert taken.overrides.keys() == {"wake.timeout"}
    assert [(m.name, bool(m.wake), m.hold and m.hold.reason) for m in taken.machines] == [
        ("n1", True, None),
        ("n2", False, "fan"),
    ]


def test_only_an_administrator_reads_the_output_of_a_maintenance_command(stopped_daemon):
    daemon, output = stopped_daemon, "--run failed\nkey=s3cret"
    record = Maintenance("kernel", "root", MaintenanceStage.FAILED, 1, output)
    hold = Hold("kernel", "root")
    daemon.state_dir.mkdir()
    with closing(Store(daemon.state_dir)) as store:
        engine = Engine(store, configured().policy, SystemClock())
        with engine.deciding() as pool:
            machine = Machine("n1", State.MISSING, 1, holds=(hold,), maintenance=(record,))
            pool.put(machine)
            pool.record(EventKind.MAINTENANCE, machine, message=output)
    daemon.start()

    def replies_with(text):
        replies = {
            command: daemon.ask(command)
            for command in ("status", "events", "totals", "config", "state")
        }
        replies["drain"] = daemon.ask("drain", hosts=["n1"], reason="fan", preview=True)
        replies["skipped"] = daemon.ask("skipped", names=["n1"], reason="kernel")
        return {command for command, reply in replies.items() if text in json.dumps(reply)}

    assert replies_with("s3cret") == {"status", "events", "state"}
    with as_nobody():
        assert replies_with("s3cret") == set()
        assert replies_with("--run failed") == {"status", "events", "state"}


@pytest.mark.parametrize("reply", [{"error": "bad release", "status": 2}, {"release": "0.1"}])
def test_a_daemon_of_another_release_is_named_and_not_guessed_at(stopped_daemon, reply):
    stopped_daemon.start()
    stopped_daemon.ask("drain", hosts=["n1"], reason="fan")
    stopped_daemon.stop()

    def answer_twice():
        for _ in range(2):
            with server.accept()[0] as client, client.makefile("rb") as stream:
                stream.readline()
                client.sendall(json.dumps(reply).encode() + b"\n")

    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(stopped_daemon.state_dir / SOCKET_NAME))
        server.listen()
        threading.Thread(target=answer_twice, daemon=True).start()
        answer = json.loads(stopped_daemon.cli("why", "n1", "--json").stdout)
        refused = stopped_daemon.cli("pause")
    assert answer["machine"]["hold"]["reason"] == "fan"
    assert "not running" not in answer["next"]
    assert "another release" in answer["notes"][0]
    assert (refused.returncode, "restart it" in refused.stderr) == (1, True)
