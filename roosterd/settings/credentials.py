"""The copies of secret files that systemd gives the service, once, when it starts."""

import os
from collections.abc import Iterator
from pathlib import Path

from roosterd import files

_PLACEHOLDER_SIZE = 1  # The unit gives a line end in place of each file that does not exist.


def locate(name: str | Path, base: Path) -> Path:
    """Works like `files.locate`, but returns the service's copy of the file if that is to be read.

    A bare name means the copy. So does the file's full path, if the service may not read the file.
    """
    original = files.locate(name, base)
    copy = _copies().get(original.name)
    if not copy or original.parent != base or _gives_way(copy, original):
        return original
    return original if Path(name).is_absolute() and os.access(original, os.R_OK) else copy


def in_terms_of_the_original(path: Path, base: Path, problem: str) -> str:
    """If a problem is with a copy, which the administrator never sees, returns its true cause."""
    original = base / path.name
    if path not in _copies().values() or not os.access(original, os.F_OK):
        return problem
    if _is_outdated(path, original):
        return _outdated(original)
    return problem.replace(str(path), str(original))


def outdated(base: Path) -> Iterator[str]:
    """Yields a warning for each file in this folder of which the service goes by an old copy."""
    for name, copy in sorted(_copies().items()):
        original = base / name
        if os.access(original, os.F_OK) and _is_outdated(copy, original):
            yield _outdated(original)


def _copies() -> dict[str, Path]:
    directory = os.environ.get("CREDENTIALS_DIRECTORY")
    return {copy.name: copy for copy in Path(directory).glob("*")} if directory else {}


def _gives_way(copy: Path, original: Path) -> bool:
    """Says whether the copy is a placeholder, and the original can speak for itself."""
    is_closed = os.path.lexists(original) and not os.access(original, os.R_OK)
    return copy.stat().st_size <= _PLACEHOLDER_SIZE and not is_closed


def _is_outdated(copy: Path, original: Path) -> bool:
    # A file that is moved into place keeps its old mtime, but gets a new ctime.
    return not _gives_way(copy, original) and original.stat().st_ctime > copy.stat().st_mtime


def _outdated(original: Path) -> str:
    return (
        f"{original}: was made or changed after the service started, and systemd hands it over "
        "only at a start; run `systemctl restart roosterd`"
    )
