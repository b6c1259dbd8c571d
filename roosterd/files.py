"""Finds and reads the administrator's files, and finds those that come with roosterd."""

import os
import pwd
import re
import shlex
import stat
from pathlib import Path

from roosterd.errors import ConfigError

ACCOUNT = "roosterd"  # The service runs as this user.
DEFAULT_STATE_DIR = Path("/var/lib/roosterd")
MAX_FILE = 16 * 1024 * 1024
MAX_SECRET = 4096
MISSING = "cannot be read (No such file or directory); make the file, or correct the path"
# systemd mounts such folders for ProtectHome, InaccessiblePaths and PrivateTmp.
_COVER = re.compile(r"/inaccessible/|/systemd-private-")

_PACKAGE = Path(__file__).resolve().parent
# This folder has config/ and systemd/. They are inside the package in a wheel, and beside it in a
# clone. In the deb and the rpm, `share` is a link to /usr/share/roosterd.
SHIPPED = (_PACKAGE / "share").resolve() if (_PACKAGE / "share").is_dir() else _PACKAGE.parent
MANAGER_DROP_IN = SHIPPED / "config/condor/central-manager.conf"
NODE_DROP_IN = SHIPPED / "config/condor/execute-node.conf"


def read_text(path: Path, limit: int = MAX_FILE) -> str:
    """Returns the text with Unix line ends. No message quotes it, since it may be a secret."""
    try:
        if not stat.S_ISREG(path.stat().st_mode) and path != Path(os.devnull):  # A pipe hangs.
            raise ConfigError(f"{path}: is not a regular file; name a file")
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise unreadable(path, error) from None
    if len(data) > limit:
        raise ConfigError(
            f"{path}: is larger than {limit:,} bytes; check that it is the right file"
        )
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}:{line}: is not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise ConfigError(f"{path}: holds zero bytes, as UTF-16 does; save it as UTF-8 text")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_secret(path: Path) -> str:
    """Returns the one line of a file that holds a password or a key."""
    secret = read_text(path, MAX_SECRET).strip("\n")  # A space may be part of a password.
    if not secret or "\n" in secret:
        raise ConfigError(f"{path}: must hold the secret alone, on one line")
    return secret


def locate(name: str | Path, base: Path) -> Path:
    """Returns the path with `~` expanded, and starting at `base` if it is relative."""
    return base / os.path.expanduser(name)  # noqa: PTH111 (Path.expanduser can raise.)


def unreadable(path: Path, error: OSError) -> ConfigError:
    """Returns the error for a file that this process could not open, with the true cause."""
    hidden = hidden_by_the_sandbox(path)
    if hidden and isinstance(error, FileNotFoundError | PermissionError):
        return ConfigError(
            f"{path}: cannot be read: the service's sandbox hides {hidden}; move the file "
            "elsewhere, such as to /etc/roosterd"
        )
    if isinstance(error, PermissionError):
        return ConfigError(f"{path}: cannot be read: {lack_of_rights(path, 'r')}")
    if isinstance(error, FileNotFoundError):
        return ConfigError(f"{path}: {MISSING}")
    return ConfigError(f"{path}: cannot be read ({error.strerror}); check the path")


def hidden_by_the_sandbox(path: Path) -> Path | None:
    """Returns the folder on the way to the file that systemd has covered for this process."""
    real = _without_links(path)
    for mount in map(str.split, Path("/proc/self/mountinfo").read_text().splitlines()):
        source, place = mount[3:5]
        if _COVER.search(source) and real.is_relative_to(place):
            return Path(place)
    return None


def lack_of_rights(path: Path, rights: str) -> str:
    """Says which file or folder keeps this user out, and how to give these `rights` of chmod."""
    real = _without_links(path)
    closed = next((each for each in reversed(real.parents) if not os.access(each, os.X_OK)), real)
    user = this_user()
    cause = f"the user {user} has no right to {'it' if closed == path else closed}"
    if user != ACCOUNT:  # Any user may get here, and secrets must not be opened to them all.
        return f"{cause}; give it that right, or run roosterd as a user who has it"
    quoted = shlex.quote(str(closed))
    if closed != real:  # A folder's group may well be another program's.
        return f"{cause}; run `chmod o+x {quoted}`, or move the file out of it"
    return f"{cause}; run `chgrp {ACCOUNT} {quoted} && chmod g+{rights} {quoted}`"


def this_user() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


def _without_links(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises an error for a loop of links.
