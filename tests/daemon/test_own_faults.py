"""The real daemon, when its log is not read or its database is replaced."""

import contextlib
import shutil
import sqlite3
import subprocess
import urllib.request

import pytest

from roosterd.control import client
from tests.daemon.daemon_without_pool import ENVIRONMENT
from tests.devices import wait_until
from tests.realpool.daemon import PROGRAM
from tests.store.released_databases import restore
from tests.telemetry.watching import samples

pytestmark = pytest.mark.slow


def scrape(daemon):
    with urllib.request.urlopen(f"http://127.0.0.1:{daemon.port}/metrics", timeout=60) as answer:
        return samples(answer.read().decode())


def answers(daemon):
    with contextlib.suppress(client.NoDaemon):
        return daemon.ask("status")


def test_a_log_that_is_never_read_stops_nothing_and_is_reported(stopped_daemon):
    daemon = stopped_daemon
    daemon.config_file.write_text(daemon.config_file.read_text().replace("1-3", "1-3000"))
    command = [PROGRAM, "run", "--config", daemon.config_file]
    daemon.process = subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE)
    with daemon.process.stderr:
        wait_until(lambda: answers(daemon))
        for letter in "abcd":
            daemon.ask("drain", hosts=["n[1-3000]"], reason=letter * 500)
        wait_until(lambda: scrape(daemon)["log_lines_dropped_total",])
        wait_until(lambda: "log_blocked" in str(daemon.ask("status", most=0)["troubles"]))
        assert daemon.ask("pause")["result"] == "paused"
        assert daemon.stop() == 0


def delete_all(database):
    for file in database.parent.glob("roosterd.db*"):
        file.unlink()


def move_a_backup_over(database):
    restore(database.parent.parent)
    (database.parent.parent / database.name).replace(database)


def copy_a_backup_over(database):
    restore(database.parent.parent)
    shutil.copyfile(database.parent.parent / database.name, database)


@pytest.mark.parametrize(
    ("damage", "is_kept"),
    [
        (delete_all, False),
        (lambda database: database.unlink(), False),
        (lambda database: database.with_suffix(".db-wal").unlink(), True),
        (lambda database: database.write_bytes(b""), True),
        (lambda database: database.write_bytes(b"not a database\n" * 9000), True),
        (move_a_backup_over, True),
        (copy_a_backup_over, True),
    ],
)
def test_a_database_that_is_replaced_is_written_anew(daemon, damage, is_kept):
    daemon.ask("drain", hosts=["n1"], reason="before")
    daemon.ask("set", key="rooster.max_booting", value="7")
    damage(daemon.state_dir / "roosterd.db")
    wait_until(lambda: "database_rewritten" in daemon.log())
    daemon.ask("drain", hosts=["n2"], reason="after")
    assert scrape(daemon)["database_rewrites_total",] == 1
    assert bool(list(daemon.state_dir.glob("roosterd.db.found-*"))) == is_kept

    daemon.process.kill()
    daemon.process.wait()
    held = {m["name"]: m["hold"]["reason"] for m in daemon.start()["machines"]}
    assert held == {"n1": "before", "n2": "after"}
    assert "7" in next(
        x for x in daemon.cli("config", "show").stdout.split("\n") if "max_boot" in x
    )


def test_a_backup_and_a_reader_are_no_replacement(daemon):
    daemon.ask("drain", hosts=["n1"], reason="before")
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "roosterd.db")) as db:
        db.execute("VACUUM INTO ?", [str(daemon.home / "backup")])
        db.execute("SELECT * FROM holds").fetchall()
    daemon.ask("drain", hosts=["n2"], reason="after")
    assert "database_rewritten" not in daemon.log()
