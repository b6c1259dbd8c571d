"""A real daemon with no pool: enough for its control socket and its metrics port."""

import contextlib
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from roosterd.control import client
from tests.control import raw
from tests.peer_helpers import free_port
from tests.realpool.daemon import PROGRAM

MEMORY_CAP = 512 << 20
ENVIRONMENT = {"CONDOR_CONFIG": "/dev/null", "LANG": "C.UTF-8"}
SETTINGS = """
state_dir = "state"
[metrics]\nlisten = "127.0.0.1:{port}"
[[group]]\nname = "rack"\nhosts = "n[1-3]"\nmethods = ["command"]\ncommand = ["true"]
"""


class LoneDaemon:
    def __init__(self, home):
        self.home, self.state_dir, self.port = home, home / "state", free_port()
        self.config_file = home / "roosterd.toml"
        self.config_file.write_text(SETTINGS.format(port=self.port))
        self.process = None

    def start(self):
        with (self.home / "log").open("ab") as log:
            command = [PROGRAM, "run", "--config", self.config_file]
            self.process = subprocess.Popen(command, env=ENVIRONMENT, stderr=log)
        resource.prlimit(self.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        while self.process.poll() is None:
            with contextlib.suppress(client.NoDaemon):
                return self.ask("status")
            time.sleep(0.1)
        raise AssertionError(self.log())

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def ask(self, command, **fields):
        return raw.ask(self.state_dir, command, **fields)

    def cli(self, *words, env=None):
        command = [PROGRAM, *words, "--config", self.config_file]
        return subprocess.run(
            command, env=ENVIRONMENT | (env or {}), capture_output=True, text=True
        )

    def log(self):
        return (self.home / "log").read_text()


@pytest.fixture
def stopped_daemon():
    # pytest's tmp_path is closed to other users, and too long for a socket's name.
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        Path(home).chmod(0o755)
        daemon = LoneDaemon(Path(home))
        yield daemon
        if daemon.process:
            daemon.process.kill()
            daemon.process.wait()


@pytest.fixture
def daemon(stopped_daemon):
    stopped_daemon.start()
    yield stopped_daemon
    assert stopped_daemon.stop() == 0
    assert "Traceback" not in stopped_daemon.log()
