"""The files that come with roosterd."""

from pathlib import Path

from roosterd.errors import RequestError
from roosterd.files import SHIPPED

_PACKAGE = Path(__file__).resolve().parents[1]
_TREES = ("config", "systemd")


def files() -> dict[Path, bytes]:
    """Returns the content of every shipped file, by its relative path."""
    paths = sorted(
        path for tree in _TREES for path in (SHIPPED / tree).rglob("*") if path.is_file()
    )
    if not paths:
        raise RequestError(
            f"this installation has no shipped files in {SHIPPED}; install roosterd again"
        )
    relay = {Path("relay/roosterd-relay.py"): (_PACKAGE / "power" / "relay.py").read_bytes()}
    return {path.relative_to(SHIPPED): path.read_bytes() for path in paths} | relay


def text(name: str) -> str:
    return files()[Path(name)].decode()
