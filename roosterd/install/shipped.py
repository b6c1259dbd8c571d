"""The files that come with roosterd."""

from pathlib import Path

from roosterd.errors import RequestError

_PACKAGE = Path(__file__).resolve().parents[1]
_TREES = ("config", "systemd")


def files() -> dict[Path, bytes]:
    """Returns the content of every shipped file, by its relative path.

    A wheel has the files inside the package, and an editable install has them beside it.
    """
    root = _PACKAGE / "shipped"
    if not root.is_dir():
        root = _PACKAGE.parent
    paths = sorted(path for tree in _TREES for path in (root / tree).rglob("*") if path.is_file())
    if not paths:
        raise RequestError(
            f"this installation has no shipped files in {root}; install roosterd again"
        )
    relay = {Path("relay/roosterd-relay.py"): (_PACKAGE / "power" / "relay.py").read_bytes()}
    return {path.relative_to(root): path.read_bytes() for path in paths} | relay


def text(name: str) -> str:
    return files()[Path(name)].decode()
