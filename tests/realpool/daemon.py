"""The installed roosterd, run against a pool as an administrator would run it."""

import json
import signal
import sys
from pathlib import Path

from tests.control import raw

PROGRAM = Path(sys.executable).parent / "roosterd"


class Roosterd:
    def __init__(self, pool, home, toml, env, executable=PROGRAM):
        self.pool = pool
        self.executable = executable
        self.env = env
        self.state_dir = home / "state"
        self.config_file = home / "roosterd.toml"
        self.log_path = home / "roosterd.log"
        self.program = None
        self.configure(toml)
        self.log_path.touch()

    def configure(self, toml):
        """Replace the configuration file, keeping the state directory."""
        self.pool.sandbox.write(self.config_file, f'state_dir = "{self.state_dir}"\n{toml}\n')

    def start(self, wait=True):
        """Start `roosterd run` and, unless told not to, wait for its control socket."""
        command = [self.executable, "run", "--config", self.config_file]
        self.program = self.pool.spawn(command, self.env, self.log_path)
        if wait:
            self.pool.wait_until(self._is_listening, what="roosterd opens its control socket")
        return self

    def _is_listening(self):
        """`ss -l` would also list a socket that is bound, and refuses connections as yet."""
        self._assert_running()
        listeners = self.pool.sandbox.run(["ss", "-Hx", "state", "listening"])
        return str(self.state_dir) in listeners.stdout

    def _assert_running(self):
        if self.program and self.program.returncode is not None:
            raise AssertionError(f"roosterd ended with {self.program.returncode}:\n{self.log()}")

    def cli(self, command, *arguments, **options):
        """Run a command with this configuration; check=False allows it to fail."""
        words = [self.executable, *command.split(), *arguments, "--config", self.config_file]
        return self.pool.run(words, env=self.env, **options)

    def json(self, command, *arguments):
        return json.loads(self.cli(command, *arguments, "--json").stdout)

    def status(self):
        """Returns what `status --json` prints, without the cost of a process."""
        self._assert_running()
        return raw.ask(self.state_dir, "status")

    def reload(self):
        self.program.signal(signal.SIGHUP)

    def stop(self):
        return self.program.stop()

    def kill(self):
        return self.program.kill()

    def log(self):
        """Standard output and error of every run so far."""
        return self.log_path.read_text(errors="replace")
