"""Orders for many machines ask first, but only on a terminal."""

import json
import os
import pty
import subprocess

import pytest

from tests.daemon.daemon_without_pool import ENVIRONMENT
from tests.realpool.daemon import PROGRAM

pytestmark = pytest.mark.slow
DRAIN = ("drain", "--reason", "fan")
OUTAGE = ("outage", "--all", "--from", "Sat 06:00", "--to", "Sat 14:00")


def on_a_terminal(daemon, typed, *words):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed.encode())
    command = [PROGRAM, *words, "--config", daemon.config_file]
    done = subprocess.run(command, env=ENVIRONMENT, stdin=terminal, capture_output=True, text=True)
    os.close(keyboard)
    os.close(terminal)
    return done


def held(daemon):
    return daemon.cli("status", "--held", "--names").stdout.strip()


def test_a_group_is_drained_only_after_a_yes(daemon):
    refused = on_a_terminal(daemon, "\n", *DRAIN, "@rack")
    assert "Drain 3 machines (n[1-3])?" in refused.stderr
    assert (refused.returncode, held(daemon)) == (1, "")
    tried = json.loads(daemon.cli(*DRAIN, "@rack", "--dry-run", "--json").stdout)
    assert (list(tried["results"]), tried["dry_run"], held(daemon)) == (
        ["n1", "n2", "n3"],
        True,
        "",
    )
    on_a_terminal(daemon, "y\n", *DRAIN, "@rack!n3")
    assert held(daemon) == "n[1-2]"


@pytest.mark.parametrize("words", [["n[1-3]"], ["@rack", "--yes"]])
def test_a_few_names_or_the_option_need_no_answer(daemon, words):
    assert "?" not in on_a_terminal(daemon, "n\n", *DRAIN, *words).stderr
    assert held(daemon) == "n[1-3]"


def test_an_outage_always_asks_and_can_be_planned_with_the_daemon_stopped(stopped_daemon):
    stopped_daemon.start()
    assert on_a_terminal(stopped_daemon, "n\n", *OUTAGE).returncode == 1
    assert stopped_daemon.ask("status")["windows"] == []
    stopped_daemon.stop()
    planned = stopped_daemon.cli(*OUTAGE)
    assert "roosterd is not running" in planned.stdout, planned.stderr
    (outage,) = stopped_daemon.start()["windows"]
    assert outage["end"] - outage["start"] == 8 * 3600


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["sleep"], "name some hosts"),
        (["cap", "lots"], "begin with the watts"),
        (["cap", "5kW", "--state", "up"], "the selection has no machine"),
        (["cap", "5kW", "--for", "1h", "--until", "18:00"], "not both"),
        (["outage", "--all", "--from", "2001-01-01", "--to", "18:00"], "is past"),
        (["outage", "--all", "--from", "06:00", "--to", "2001-01-01"], "not after its start"),
        (["outage", "--all", "--from", "soon", "--to", "later"], "--from: 'soon' is not a time"),
        (["maintain", "@rack", "--reason", "x"], "give --run"),
    ],
)
def test_wrong_usage_names_its_cause(daemon, words, cause):
    refused = daemon.cli(*words)
    assert (refused.returncode, cause in refused.stderr) == (2, True), refused.stderr
