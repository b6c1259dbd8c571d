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

# These tables hold what the daemon does not keep in memory.
_ONLY_STORED = {
    "events": "the history",
    "tallies": "the counters",
    "ads": "the cached ads",
    "daily": "the daily totals",
    "seen": "the periods seen",
}


class FileWatch:
    def __init__(self, path: Path, db: sqlite3.Connection) -> None:
        self._path, self._db, self._changed = path, db, False
        self._version = self._data_version()
        self._known = self._look()

    def _look(self) -> tuple[int, ...] | None:
        """Commits go to the log beside the file, so only a checkpoint changes the file itself."""
        try:
            file, log = self._path.stat(), Path(f"{self._path}-wal").stat()
        except FileNotFoundError:
            return None
        return file.st_ino, file.st_size, file.st_mtime_ns, log.st_ino

    def _data_version(self) -> int:
        return int(self._db.execute("PRAGMA data_version").fetchone()[0])

    def has_changed(self) -> bool:
        self._changed = self._changed or self._look() != self._known
        return self._changed

    def has_other_commits(self) -> bool:
        before, self._version = self._version, self._data_version()
        return before != self._version

    @contextmanager
    def own_use(self) -> Iterator[None]:
        self.has_changed()
        try:
            yield
        finally:
            after = self._look()
            if after and self._known and after[0] == self._known[0]:
                self._known = after


def copy_readable(old: sqlite3.Connection, new: sqlite3.Connection) -> list[str]:
    """Returns what could not be read any more."""
    lost = []
    for table, meaning in _ONLY_STORED.items():
        columns = [row[1] for row in new.execute(f"PRAGMA table_info({table})")]
        names, values = ", ".join(columns), ", ".join("?" * len(columns))
        try:
            with new:
                rows = old.execute(f"SELECT {names} FROM {table}")
                new.executemany(f"INSERT INTO {table} ({names}) VALUES ({values})", rows)
        except sqlite3.DatabaseError:
            lost.append(meaning)
    return lost


def install(new: sqlite3.Connection, path: Path, close_old: Callable[[], None]) -> Path | None:
    """Returns where the file that was found is kept, if there was one."""
    staged, kept = Path(f"{path}.new"), Path(f"{path}.found-{time.time_ns() // 1_000_000}")
    os.close(os.open(staged, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, 0o600))
    with closing(sqlite3.connect(staged)) as file:
        new.backup(file)
    if found := path.exists():  # It is copied first, because closing writes into it.
        shutil.copy2(path, kept)
    close_old()
    for end in ("-wal", "-shm"):
        Path(f"{path}{end}").unlink(missing_ok=True)
    staged.replace(path)
    return kept if found else None
