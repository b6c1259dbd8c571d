"""The lock that allows one writer for each state directory."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from roosterd.errors import StoreError


@contextmanager
def locked(state_dir: Path) -> Iterator[None]:
    """Holds the directory's lock while the block runs. Raises StoreError if another has it.

    The kernel drops the lock however the process ends, so it is never stale.
    """
    try:
        state_dir.mkdir(0o755, parents=True, exist_ok=True)
        descriptor = os.open(state_dir / "lock", os.O_CREAT | os.O_RDWR, 0o600)
    except OSError as error:
        raise StoreError(
            f"cannot use {state_dir}: {error.strerror}. Run as a user who may write there, "
            "or set state_dir"
        ) from error
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(
                f"another roosterd is already running on {state_dir}. Stop it, "
                "or give this one another state_dir"
            ) from None
        yield
    finally:
        os.close(descriptor)
