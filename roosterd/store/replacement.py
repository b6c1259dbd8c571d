"""Notices a database file that was deleted or overwritten under roosterd, and puts a new one there.

SQLite notices neither: it goes on writing to the deleted file, or into the foreign one.
"""

import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

# These tables hold what the daemon does not keep in memory.
_ONLY_STORED = {
    "events": "the history",
    "tallies": "the counters",
    "ads": "the cached ads",
    "daily": "the daily totals",
    "seen": "the periods seen",
}


class _FileIdentity(NamedTuple):
    """Commits go to the log beside the file, so only a checkpoint changes the file itself."""

    inode: int
    size: int
    modified: int
    log_inode: int


class FileWatch:
    """Tells changes that another program makes to the database from those of this connection."""

    def __init__(self, path: Path, db: sqlite3.Connection) -> None:
        self._path = path
        self._db = db
        self._changed = False
        self._version = self._data_version()
        self._known = self._look()

    def _look(self) -> _FileIdentity | None:
        """Returns None if the file or its log is missing."""
        try:
            file = self._path.stat()
            log = Path(f"{self._path}-wal").stat()
        except FileNotFoundError:
            return None
        return _FileIdentity(file.st_ino, file.st_size, file.st_mtime_ns, log.st_ino)

    def _data_version(self) -> int:
        return int(self._db.execute("PRAGMA data_version").fetchone()[0])

    def check_for_change(self) -> bool:
        """Looks at the file, and says whether another program has ever been seen to change it."""
        if not self._changed:
            self._changed = self._look() != self._known
        return self._changed

    def take_other_commits(self) -> bool:
        """Says whether another connection has committed since the last call."""
        before = self._version
        self._version = self._data_version()
        return before != self._version

    @contextmanager
    def own_use(self) -> Iterator[None]:
        """Takes what happens to the file during the block for this connection's own doing."""
        self.check_for_change()  # An earlier change must not pass as part of this use.
        try:
            yield
        finally:
            after = self._look()
            if after and self._known and after.inode == self._known.inode:
                self._known = after


def copy_readable(old: sqlite3.Connection, new: sqlite3.Connection) -> list[str]:
    """Copies the tables that only the file holds, and returns what could not be read any more."""
    lost = []
    for table, meaning in _ONLY_STORED.items():
        columns = [row[1] for row in new.execute(f"PRAGMA table_info({table})")]
        names = ", ".join(columns)
        values = ", ".join("?" for _ in columns)
        try:
            with new:
                rows = old.execute(f"SELECT {names} FROM {table}")
                new.executemany(f"INSERT INTO {table} ({names}) VALUES ({values})", rows)
        except sqlite3.DatabaseError:
            lost.append(meaning)
    return lost


def install(new: sqlite3.Connection, path: Path, close_old: Callable[[], None]) -> Path | None:
    """Writes the database `new` to `path`, in place of whatever is there.

    Returns where the file that was found is kept, if there was one.
    """
    staged = Path(f"{path}.new")
    kept = Path(f"{path}.found-{time.time_ns() // 1_000_000}")
    os.close(os.open(staged, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, 0o600))
    with closing(sqlite3.connect(staged)) as file:
        new.backup(file)
    has_file = path.exists()
    if has_file:  # It is copied first, because closing writes into it.
        shutil.copy2(path, kept)
    close_old()
    for end in ("-wal", "-shm"):
        Path(f"{path}{end}").unlink(missing_ok=True)
    staged.replace(path)
    return kept if has_file else None
