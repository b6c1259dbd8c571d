"""Finds and reads the administrator's files, and finds those that come with roosterd."""

import os
import stat
from pathlib import Path

from roosterd.errors import ConfigError

DEFAULT_STATE_DIR = Path("/var/lib/roosterd")
MAX_FILE = 16 * 1024 * 1024
MAX_SECRET = 4096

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
        raise ConfigError(
            f"{path}: cannot be read ({error.strerror}); check the path and this user's rights"
        ) from None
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


def locate_credential(name: str | Path, base: Path) -> Path:
    """Works like `locate`, but a file that systemd's LoadCredential provides comes first."""
    directory = os.environ.get("CREDENTIALS_DIRECTORY")
    if directory and os.access(Path(directory, name), os.F_OK):
        return Path(directory, name)
    return locate(name, base)
