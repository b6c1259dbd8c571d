"""Before a migration, the database is copied, so that the older release can be put back."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from roosterd.errors import StoreError
from roosterd.store import opening
from roosterd.store.database import FILE_NAME, Store
from tests.store.released_databases import released_rows, restore, rows_in
from tests.store.test_refusals import NEWER, contents, crashed_after, sql

SAMPLE = "1.1.0/pool"
FIRST_COPY, SECOND_COPY = "roosterd.db.schema-4.1", "roosterd.db.schema-4.2"

# No file may grow past 64 KiB. A write beyond that fails or, with SIG_DFL, kills the process.
UPGRADE_WITHOUT_ROOM = """
import pathlib, resource, signal, sys
from roosterd.store.database import Store

signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (65536, 65536))
Store(pathlib.Path(sys.argv[1]))
"""


@pytest.fixture
def database(tmp_path):
    restore(tmp_path, SAMPLE)
    return tmp_path / FILE_NAME


def upgrade(database):
    Store(database.parent).close()


def upgrade_without_room(database, handler):
    command = [sys.executable, "-c", UPGRADE_WITHOUT_ROOM, database.parent, handler]
    return subprocess.run(command, capture_output=True, text=True)


def beside(database):
    return sorted(file.name for file in database.parent.glob(f"{FILE_NAME}.*"))


def header(file):
    with closing(sqlite3.connect(file)) as db:
        names = ("application_id", "user_version", "integrity_check")
        return [db.execute(f"PRAGMA {name}").fetchone()[0] for name in names]


@pytest.mark.parametrize(("sample", "schema"), [("1.0.0/pool", 1), ("1.1.0/pool", 4)])
def test_the_copy_is_the_database_as_the_old_release_left_it(tmp_path, sample, schema):
    restore(tmp_path, sample)
    upgrade(tmp_path / FILE_NAME)
    upgrade(tmp_path / FILE_NAME)
    copy = tmp_path / f"roosterd.db.schema-{schema}.1"
    assert beside(tmp_path / FILE_NAME) == [copy.name]
    assert rows_in(copy) == released_rows(sample)
    assert header(copy) == [opening.APPLICATION_ID, schema, "ok"]


def test_the_copy_has_what_was_still_in_the_write_ahead_log(database):
    crashed_after("UPDATE overrides SET who = 'erin'")(database)
    upgrade(database)
    overrides = rows_in(database.with_name(FIRST_COPY))["overrides"]
    assert {row["who"] for row in overrides.values()} == {"erin"}


def test_the_copy_has_the_owner_and_the_mode_of_the_database(database):
    database.chmod(0o640)
    if os.geteuid() == 0:  # With no daemon running, an order by root migrates the database.
        os.chown(database, 1234, 5678)
    upgrade(database)
    old, new = database.stat(), database.with_name(FIRST_COPY).stat()
    assert (new.st_uid, new.st_gid, new.st_mode) == (old.st_uid, old.st_gid, old.st_mode)


def test_a_new_database_and_a_reader_make_no_copy(database):
    Store(database.parent, copy=True).close()
    database.write_bytes(b"")
    upgrade(database)
    assert beside(database) == []


def test_a_second_upgrade_keeps_the_first_copy_too(database):
    upgrade(database)
    shutil.copyfile(database.with_name(FIRST_COPY), database)
    sql("DELETE FROM events")(database)
    upgrade(database)
    assert rows_in(database.with_name(FIRST_COPY)) == released_rows(SAMPLE)
    assert rows_in(database.with_name(SECOND_COPY))["events"] == {}


def test_an_upgrade_that_is_tried_again_makes_no_equal_copy(database):
    before = database.read_bytes()
    upgrade(database)
    database.write_bytes(before)
    upgrade(database)
    assert beside(database) == [FIRST_COPY]


@pytest.mark.slow
def test_with_no_room_for_the_copy_nothing_is_migrated(database):
    before = contents(database.parent)
    done = upgrade_without_room(database, "SIG_IGN")
    assert f"cannot keep a copy of {database} before its upgrade" in done.stderr
    assert contents(database.parent) == before


@pytest.mark.slow
def test_half_a_copy_is_never_taken_for_one(database):
    before = database.read_bytes()
    assert upgrade_without_room(database, "SIG_DFL").returncode == -signal.SIGXFSZ
    assert beside(database) == ["roosterd.db.unfinished-copy"]
    assert database.read_bytes() == before
    upgrade(database)
    assert beside(database) == [FIRST_COPY]
    assert rows_in(database.with_name(FIRST_COPY)) == released_rows(SAMPLE)


def test_the_refusal_of_a_newer_database_names_the_latest_copy_that_would_open(database):
    sql(NEWER)(database)
    for ending in ("1.11", "4.9", "4.10", f"{opening.VERSION + 1}.1", "4.11.gz"):
        database.with_name(f"roosterd.db.schema-{ending}").touch()
    with pytest.raises(StoreError, match=r"restore \S+/roosterd\.db\.schema-4\.10, the copy"):
        Store(database.parent)
