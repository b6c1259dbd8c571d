"""What the real daemon does when something is wrong at its start."""

import subprocess

import pytest

from tests.daemon.daemon_without_pool import ENVIRONMENT
from tests.realpool.daemon import PROGRAM
from tests.store.released_databases import restore
from tests.store.test_refusals import DAMAGE

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["cut short", "newer in the log"])
def test_no_command_touches_a_database_that_is_refused(stopped_daemon, kind):
    damage, cause = DAMAGE[kind]
    database = stopped_daemon.state_dir / "roosterd.db"
    database.parent.mkdir()
    restore(database.parent)
    damage(database)
    before = database.read_bytes()
    for command in ("run", "pause", "status"):
        done = stopped_daemon.cli(command)
        assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
        assert cause in done.stderr
    assert database.read_bytes() == before


def test_a_log_that_nobody_reads_any_more_stops_nothing(stopped_daemon):
    command = [PROGRAM, "run", "--config", stopped_daemon.config_file]
    stopped_daemon.process = subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE)
    with stopped_daemon.process.stderr as log:
        assert b"started" in log.readline()
    assert stopped_daemon.ask("pause")["result"] == "paused"
    assert stopped_daemon.ask("reload") == {"changes": [], "warnings": []}
    assert stopped_daemon.stop() == 0
