"""Has the settings checked by the service itself, since root may read much that it may not."""

import os
import re
from pathlib import Path

import msgspec

from roosterd import process
from roosterd.control.client import ControlClient, NoDaemon
from roosterd.control.replies.settings import ConfigCheckReply
from roosterd.control.requests import ConfigCheckRequest
from roosterd.errors import RequestError
from roosterd.settings import load

_TIMEOUT = 120.0
# These keys of a unit say what it runs and how it is watched, and not what it may read. The
# RuntimeDirectory would be deleted when the check ends.
_NOT_COPIED = re.compile(r"Type|Exec(Start|Stop|Reload|Cond)|Restart|Watchdog|RuntimeDir|Standard")
_SPECIFIERS = {"%t": "/run", "%S": "/var/lib", "%E": "/etc", "%L": "/var/log", "%%": "%"}


def check(path: Path | None) -> ConfigCheckReply | None:
    """Returns what the daemon meets, or else what the unit would meet if it started now.

    Returns None if neither reads this file, or if the caller is not root. Raises RequestError if
    the service is there and cannot be asked.
    """
    if os.geteuid() != 0:
        return None
    file = load.find_file(path) or load.DEFAULT_FILE
    try:
        reply = ControlClient(load.state_dir(path)).ask(ConfigCheckRequest())
    except NoDaemon:
        return _check_in_a_copy_of_the_unit(file)
    return reply if Path(reply.file).resolve() == file.resolve() else None


def _check_in_a_copy_of_the_unit(file: Path) -> ConfigCheckReply | None:
    if not Path("/run/systemd/system").is_dir():
        return None
    lines = _service_section(_run("systemctl", "cat", "roosterd.service").output)
    starts = [line.partition("=")[2] for line in lines if line.startswith("ExecStart=")]
    if not starts or file != _file_of(lines):
        return None
    properties = [f"--property={line}" for line in lines if not _NOT_COPIED.match(line)]
    program = starts[-1].split()[0]
    done = _run(
        *("systemd-run", "--quiet", "--collect", "--wait", "--pipe", *properties),
        *(program, "config", "check", "--as-the-service"),
        *(("--config", str(file)) if file != load.DEFAULT_FILE else ()),
    )
    if done.status != 0:
        said = done.errors.strip().rpartition("\n")[2] or done.ending("its time limit")
        raise RequestError(f"{program} does not run with the settings of its unit: {said}")
    return msgspec.json.decode(done.output, type=ConfigCheckReply)


def _service_section(unit: str) -> list[str]:
    """Returns the lines of each [Service] in a unit and its drop-ins, in systemd-run's form."""
    lines = []
    section = ""
    for line in map(str.strip, unit.replace("\\\n", " ").splitlines()):
        if line.startswith("["):
            section = line
        elif section == "[Service]" and "=" in line and line[0] not in "#;":
            key, _, value = line.partition("=")
            value = re.sub("%.", lambda found: _SPECIFIERS.get(found[0], found[0]), value)
            lines.append(f"{key.strip()}={value.strip()}")
    return lines


def _file_of(service_lines: list[str]) -> Path:
    """Returns the settings that the unit names. The flag beats the variable."""
    for pattern in (r"--config[ =]", "ROOSTERD_CONFIG="):
        if named := re.findall(rf"""{pattern}["']?([^\s"']+)""", "\n".join(service_lines)):
            return Path(named[-1])
    return load.DEFAULT_FILE


def _run(*argv: str) -> process.Finished:
    with process.start(argv) as child:
        return process.collect(child, _TIMEOUT)
