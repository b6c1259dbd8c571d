"""Opens the database, refuses one that cannot be trusted, and copies and migrates an old one."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from roosterd.errors import StoreError
from roosterd.store import migrations, upgrade_copies

APPLICATION_ID = 0x524F4F53  # The bytes spell "ROOS".

VERSION = len(migrations.MIGRATIONS)

RECOVERY = (
    "It was left as it is. Restore a backup, or move it aside: "
    "quarantines and holds are then read back from the pool"
)


def open_for_writing(
    path: Path, read_records: Callable[[sqlite3.Connection], object]
) -> sqlite3.Connection:
    """Opens the file, or makes it, and brings it to today's schema.

    `read_records` must raise for records that it cannot read. All checks come first, on a read-only
    connection, because merely closing a writable one rewrites the file.
    """
    if path.exists():
        with closing(_open_read_only(path)) as existing:
            version = _check(existing, path, thoroughly=True)
            if version == VERSION:
                read_records(existing)
            elif version > 0:
                # A file that would be unreadable after its migration is left as it is.
                with closing(_connect(":memory:")) as rehearsal:
                    existing.backup(rehearsal)
                    read_records(_migrate(rehearsal))
                upgrade_copies.keep(existing, path, version)
    # The file is made here, so that only its owner can read it.
    os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    connection = _connect(str(path))
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA journal_size_limit = 8388608")
    return _migrate(connection)


def open_copy(path: Path | None) -> sqlite3.Connection:
    """Returns a migrated copy in memory, which is empty if there is no such file."""
    connection = _connect(":memory:")
    if path and path.exists():
        with closing(_open_read_only(path)) as existing:
            _check(existing, path, thoroughly=False)
            existing.backup(connection)
    return _migrate(connection)


def _connect(target: str) -> sqlite3.Connection:
    # The daemon opens the database on one thread and then uses it on one other.
    return sqlite3.connect(target, uri=target.startswith("file:"), check_same_thread=False)


def _open_read_only(path: Path) -> sqlite3.Connection:
    path.open("rb").close()  # SQLite's own error would not say that permission is missing.
    # With no log beside it the file is whole, and sqlite need not make files on a full disk.
    alone = not any(path.with_name(path.name + end).exists() for end in ("-wal", "-journal"))
    return _connect(f"{path.absolute().as_uri()}?mode=ro&immutable={alone:d}")


def _check(connection: sqlite3.Connection, path: Path, thoroughly: bool) -> int:
    """Refuses a database that cannot be trusted, and returns the version of its schema."""

    def pragma(name: str) -> object:
        return connection.execute(f"PRAGMA {name}").fetchone()[0]

    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    empty = not connection.execute("SELECT 1 FROM sqlite_master").fetchone()
    if pragma("application_id") != APPLICATION_ID and not empty:
        raise StoreError(f"{path} is not roosterd's database; choose another state_dir")
    lowest_version = 0 if empty else 1
    if version < lowest_version:
        raise StoreError(f"{path} is corrupt (its schema is {version}). {RECOVERY}")
    if version > VERSION:
        raise StoreError(
            f"{path} is from a newer roosterd (schema {version}; this one knows {VERSION}). "
            f"It was left as it is. Upgrade roosterd, or restore {_way_back(path)}"
        )
    verdict = pragma("quick_check(1)") if thoroughly else "ok"
    if verdict != "ok":
        raise StoreError(f"{path} is corrupt ({' '.join(str(verdict).split())}). {RECOVERY}")
    return version


def _way_back(path: Path) -> str:
    """Names the best copy that this release can read, for an error message."""
    usable = [copy for copy in upgrade_copies.find(path) if copy.schema <= VERSION]
    if usable:
        return f"{usable[-1].path}, the copy from before the upgrade"
    return "a backup from before the upgrade"


def _migrate(connection: sqlite3.Connection) -> sqlite3.Connection:
    """Brings the database to today's schema, and returns the same connection.

    All steps are one transaction, so a failure leaves the schema that the old release knows.
    """
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if steps := migrations.MIGRATIONS[version:]:
        migrations.add_functions(connection)
        try:
            connection.executescript(
                f"BEGIN; {''.join(steps)} PRAGMA application_id = {APPLICATION_ID}; "
                f"PRAGMA user_version = {version + len(steps)}; COMMIT;"
            )
        except sqlite3.Error:
            connection.close()
            raise
    return connection
