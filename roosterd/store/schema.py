"""The database's format. A release never edits a migration: it appends one."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

APPLICATION_ID = 0x524F4F53  # "ROOS"

# `record` is the JSON of a class in core.model. The generated columns are for people with sqlite3.
MIGRATIONS = (
    """
    CREATE TABLE meta (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE machines (
        name TEXT PRIMARY KEY,
        record TEXT NOT NULL,
        state AS (json_extract(record, '$.state')),
        failures AS (json_extract(record, '$.failures'))
    );
    CREATE TABLE wakes (
        machine TEXT PRIMARY KEY,
        record TEXT NOT NULL,
        id AS (json_extract(record, '$.id')),
        jobs AS (json_extract(record, '$.jobs')),
        state AS (CASE json_extract(record, '$.started_at') WHEN 0 THEN 'queued' ELSE 'waking' END),
        method AS (json_extract(record, '$.methods[0]')),
        attempt AS (json_extract(record, '$.attempt')),
        deadline AS (json_extract(record, '$.deadline'))
    );
    CREATE TABLE holds (machine TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE events (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        at REAL NOT NULL,
        machine TEXT NOT NULL,
        record TEXT NOT NULL,
        kind AS (json_extract(record, '$.kind')),
        reason AS (json_extract(record, '$.reason'))
    );
    CREATE INDEX events_by_machine ON events (machine, id);
    CREATE INDEX events_by_time ON events (at);
    CREATE TABLE tallies (key TEXT PRIMARY KEY, value REAL NOT NULL);
    CREATE TABLE ads (machine TEXT PRIMARY KEY, version TEXT NOT NULL, packed BLOB NOT NULL);
    CREATE TABLE overrides (
        key TEXT PRIMARY KEY, value TEXT NOT NULL, who TEXT NOT NULL, at REAL NOT NULL
    );
    """,
)
VERSION = len(MIGRATIONS)

RECOVERY = (
    "It was left as it is. Restore a backup, or move it aside: "
    "quarantines and holds are then read back from the pool"
)


class StoreError(Exception):
    """The database cannot be used. The message gives the cause and the remedy."""


def open_for_writing(
    path: Path, read_records: Callable[[sqlite3.Connection], object]
) -> sqlite3.Connection:
    """All checks come first: merely closing a writable connection rewrites the file."""
    if path.exists():
        with closing(_open_read_only(path)) as existing:
            if _check(existing, path, thoroughly=True) == VERSION:
                read_records(existing)
    os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    connection = _connect(str(path))
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA journal_size_limit = 8388608")
    return _migrated(connection)


def open_copy(path: Path | None) -> sqlite3.Connection:
    """In memory, so that nothing done to it lasts. Empty if there is no such file."""
    connection = _connect(":memory:")
    if path and path.exists():
        with closing(_open_read_only(path)) as existing:
            _check(existing, path, thoroughly=False)
            existing.backup(connection)
    return _migrated(connection)


def _connect(target: str) -> sqlite3.Connection:
    # The daemon opens it on one thread and then uses it on one other.
    return sqlite3.connect(target, uri=target.startswith("file:"), check_same_thread=False)


def _open_read_only(path: Path) -> sqlite3.Connection:
    path.open("rb").close()  # sqlite would not say that permission is what is missing
    # With no log beside it the file is whole, and sqlite need not make files on a full disk.
    alone = not any(path.with_name(path.name + end).exists() for end in ("-wal", "-journal"))
    return _connect(f"{path.absolute().as_uri()}?mode=ro&immutable={alone:d}")


def _check(connection: sqlite3.Connection, path: Path, thoroughly: bool) -> int:
    """The version of its schema."""

    def pragma(name: str) -> object:
        return connection.execute(f"PRAGMA {name}").fetchone()[0]

    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    empty = not connection.execute("SELECT 1 FROM sqlite_master").fetchone()
    if pragma("application_id") != APPLICATION_ID and not empty:
        raise StoreError(f"{path} is not roosterd's database; choose another state_dir")
    if version < (0 if empty else 1):
        raise StoreError(f"{path} is corrupt (its schema is {version}). {RECOVERY}")
    if version > VERSION:
        raise StoreError(
            f"{path} is from a newer roosterd (schema {version}; this one knows {VERSION}). "
            "It was left as it is. Upgrade roosterd, or restore a backup from before the upgrade"
        )
    if thoroughly and (verdict := pragma("quick_check(1)")) != "ok":
        raise StoreError(f"{path} is corrupt ({' '.join(str(verdict).split())}). {RECOVERY}")
    return version


def _migrated(connection: sqlite3.Connection) -> sqlite3.Connection:
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        connection.executescript(
            f"BEGIN; {script} PRAGMA application_id = {APPLICATION_ID}; "
            f"PRAGMA user_version = {number}; COMMIT;"
        )
    return connection
