"""Keeps a copy of the database before a migration, so that the older release can be put back.

A copy is named `roosterd.db.schema-4.1`, for its schema and its number among the copies of that
schema. No copy is ever replaced: after a downgrade, the database may hold less than its copy does.
"""

import filecmp
import os
import re
import sqlite3
import stat
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from roosterd.errors import StoreError


class UpgradeCopy(NamedTuple):
    schema: int
    number: int
    path: Path


def find(database: Path) -> list[UpgradeCopy]:
    """Returns the copies beside the database, in the order of their schemas and numbers."""
    copies = []
    for path in database.parent.glob(f"{database.name}.schema-*"):
        if named := re.search(r"\.schema-([0-9]+)\.([0-9]+)$", path.name):
            copies.append(UpgradeCopy(int(named[1]), int(named[2]), path))
    return sorted(copies)


def keep(source: sqlite3.Connection, database: Path, schema: int) -> None:
    """Copies all that is committed. The copy gets its name only once it is whole and on disk."""
    draft = database.with_name(f"{database.name}.unfinished-copy")
    try:
        draft.unlink(missing_ok=True)
        _write(source, draft, database.stat())
        _give_name(draft, database, schema)
    except (OSError, sqlite3.Error) as error:
        raise StoreError(
            f"cannot keep a copy of {database} before its upgrade: {error}. It was left as it is. "
            "Check that its disk has room for a copy, and that this user may write state_dir"
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _write(source: sqlite3.Connection, draft: Path, original: os.stat_result) -> None:
    descriptor = os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
    try:
        with closing(sqlite3.connect(draft)) as target:
            target.execute("PRAGMA journal_mode = OFF")  # A crash then leaves no second file.
            source.backup(target)
        _give_same_access(descriptor, original)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _give_same_access(descriptor: int, original: os.stat_result) -> None:
    """Gives the copy the owner and the mode of the original, as far as this user may."""
    with suppress(PermissionError):  # Only root may give a file away.
        os.fchown(descriptor, original.st_uid, original.st_gid)
    mode = stat.S_IMODE(original.st_mode)
    if os.fstat(descriptor).st_gid != original.st_gid:
        mode &= ~stat.S_IRWXG  # The rights of one group must not pass to another.
    os.fchmod(descriptor, mode)


def _give_name(draft: Path, database: Path, schema: int) -> None:
    """Gives the draft the next number of its schema, unless it equals the latest copy.

    A migration that fails at every start must not fill the disk with equal copies.
    """
    earlier = [copy for copy in find(database) if copy.schema == schema]
    if not earlier:
        draft.rename(f"{database}.schema-{schema}.1")
    elif not filecmp.cmp(draft, earlier[-1].path, shallow=False):
        draft.rename(f"{database}.schema-{schema}.{earlier[-1].number + 1}")
    folder = os.open(database.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
