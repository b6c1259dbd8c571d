"""Keeps two `roosterd maintain` processes from doing the same work on one machine."""

import fcntl
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from roosterd.core.hold_notes import folded
from roosterd.errors import RequestError


@contextmanager
def reserved(state_dir: Path, reason: str, names: Iterable[str]) -> Iterator[None]:
    """Reserves these machines for this reason, or raises an error if another process has one.

    Each machine and reason has one byte of a file, which the kernel frees with the process.
    """
    path = state_dir / "maintain.lock"
    try:
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    except OSError as error:
        message = f"cannot use {path}: {error.strerror}; run this as root or as roosterd's user"
        raise RequestError(message) from None
    try:
        if os.geteuid() == 0 and os.fstat(descriptor).st_nlink == 1:
            os.fchown(descriptor, state_dir.stat().st_uid, -1)
        for name in names:
            digest = hashlib.sha256(f"{folded(reason)} {name}".encode()).digest()
            offset = int.from_bytes(digest[:7])
            try:
                fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
            except OSError:
                message = f"another `roosterd maintain` with this reason has {name}; let it finish"
                raise RequestError(message) from None
        yield
    finally:
        os.close(descriptor)
