"""Runs a runbook's commands in turn, and holds their output against the page.

With RECORD_RUNBOOKS=1, the page gets the output instead. Lines may then be cut from it by hand,
and a part of a line replaced with three dots, but no output is ever typed.
"""

import os
import re
from pathlib import Path

from tests.realpool.daemon import PROGRAM

FOLDER = Path(__file__).parents[2] / "docs/runbooks"
_COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", re.MULTILINE)
# A period of days is one value, since on the first of a month it is printed as a single day.
_PERIOD = r"\d{4}-\d\d-\d\d to \d{4}-\d\d-\d\d"
_VARIES = re.compile(_PERIOD + r"|\b(Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b|\d[\d.,:dhms-]*|^(Now|In \w+):")


def _pattern(line):
    """Times and counts differ from run to run, and ... stands for any text."""
    parts = " ".join(_VARIES.sub("...", line.strip()).split()).split("...")
    return ".*".join(map(re.escape, parts))


class Runbook:
    def __init__(self, name, daemon):
        self._file = FOLDER / f"{name}.md"
        self._daemon = daemon
        self._steps_done = 0

    def settings(self):
        """Returns the page's first block of TOML."""
        return re.search(r"```toml\n(.*?)```", self._file.read_text(), re.DOTALL)[1]

    def run(self, count=1):
        """Runs the next commands, and returns what they printed.

        The page's numbers match any others, so a test checks those that its story rests on.
        """
        return "".join(self._run_step() for _ in range(count))

    def finish(self):
        """Runs the commands that are left, and returns what they printed."""
        return self.run(len(_COMMAND.findall(self._file.read_text())) - self._steps_done)

    def _run_step(self):
        page = self._file.read_text()
        step = list(_COMMAND.finditer(page))[self._steps_done]
        self._steps_done += 1
        command, shown = step.groups()
        printed = self._output(command)
        if os.environ.get("RECORD_RUNBOOKS"):
            self._file.write_text(page[: step.start(2)] + printed + page[step.end(2) :])
            return printed
        flat = "\n".join(" ".join(line.split()) for line in printed.splitlines())
        for line in shown.splitlines():
            assert re.search(_pattern(line), flat), f"{command}: no {line!r} in\n{printed}"
        return printed

    def _output(self, command):
        pool, config = self._daemon.pool, self._daemon.config_file
        path = f"PATH={pool.dir}/bin:{PROGRAM.parent}:$PATH; export ROOSTERD_CONFIG={config}"
        script = f"{path}; {command.replace('/tmp/', f'{pool.dir}/')} 2>&1"
        printed = pool.run(["sh", "-c", script], timeout=300).stdout
        return printed.replace(str(config.parent), "/etc/roosterd").replace(str(pool.dir), "/tmp")
