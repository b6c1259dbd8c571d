"""A database that cannot be trusted is refused with its cause, and left as it is."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from roosterd.core.policy import Policy
from roosterd.errors import StoreError
from roosterd.store import opening
from roosterd.store.database import FILE_NAME, Store
from tests.store.released_databases import restore


def sql(statement):
    def change(path):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(statement)

    return change


def crashed_after(statement):
    """The change is still in the write-ahead log, which SQLite would merge into the file."""

    def change(path):
        log = Path(f"{path}-wal")
        with closing(sqlite3.connect(path)) as db:
            db.executescript(statement)
            files = {each: each.read_bytes() for each in (path, log)}
        for each, content in files.items():
            each.write_bytes(content)

    return change


def edited(edit):
    return lambda path: path.write_bytes(edit(path.read_bytes()))


NEWER = f"PRAGMA user_version = {opening.VERSION + 1}"
UNKNOWN_STATE = "UPDATE machines SET record = json_set(record, '$.state', 'dozing')"
DAMAGE = {
    "not sqlite": (edited(lambda _: b"not a database\n" * 100), "is corrupt"),
    "cut short": (edited(lambda data: data[: len(data) // 2]), "is corrupt"),
    "zeroed": (edited(lambda data: data[:8192] + bytes(8192) + data[16384:]), "is corrupt"),
    "table gone": (sql("DROP TABLE holds"), "is corrupt"),
    "wakes gone": (sql("DELETE FROM wakes"), "is corrupt"),
    "bad record": (sql(UNKNOWN_STATE), "is corrupt"),
    "bad record in the log": (crashed_after(UNKNOWN_STATE), "is corrupt"),
    "bad bytes": (sql("UPDATE holds SET record = CAST(x'ff' AS TEXT)"), "is corrupt"),
    "bad clock": (sql("REPLACE INTO meta VALUES ('clock', '[')"), "is corrupt"),
    "no version": (sql("PRAGMA user_version = 0"), "is corrupt"),
    "newer": (sql(NEWER), "from a newer roosterd"),
    "newer in the log": (crashed_after(NEWER), "from a newer roosterd"),
    "another program's": (sql("PRAGMA application_id = 1"), "is not roosterd's database"),
}


def contents(folder):
    """The -shm file is only an index of the log, and every reader rebuilds it."""
    return {file: file.read_bytes() for file in folder.iterdir() if not file.name.endswith("-shm")}


@pytest.mark.parametrize(("damage", "cause"), DAMAGE.values(), ids=DAMAGE)
def test_it_is_refused_and_not_a_byte_changes(tmp_path, damage, cause):
    restore(tmp_path)
    damage(tmp_path / FILE_NAME)
    before = contents(tmp_path)
    with pytest.raises(StoreError, match=cause) as refusal:
        Store(tmp_path)
    assert "\n" not in str(refusal.value)
    assert contents(tmp_path) == before


def test_moved_aside_it_leaves_a_fresh_start_even_with_its_log_still_there(tmp_path):
    restore(tmp_path)
    crashed_after(UNKNOWN_STATE)(tmp_path / FILE_NAME)
    shutil.move(tmp_path / FILE_NAME, tmp_path / "corrupt.db")
    with closing(Store(tmp_path)) as store:
        assert store.load(Policy()).machines == {}


def test_a_backup_taken_while_it_is_in_use_restores_everything(tmp_path):
    restore(tmp_path)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    with closing(Store(tmp_path)) as store:
        pool_state = store.load(Policy())
        pool_state.update_global(paused_by="alice")
        store.commit(pool_state, {})
        sql(f"VACUUM INTO '{elsewhere / FILE_NAME}'")(tmp_path / FILE_NAME)
    with closing(Store(elsewhere)) as store:
        restored = store.load(Policy())
    assert (restored.machines, restored.global_state) == (
        pool_state.machines,
        pool_state.global_state,
    )
