"""The commands on a host with no HTCondor and no daemon."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def roosterd(tmp_path):
    (tmp_path / "nodes.csv").write_text("Host;MAC\nn1;2-A-0-0-0-1\n")
    file = tmp_path / "roosterd.toml"
    file.write_text(f'state_dir = "{tmp_path}/state"\ninventory = ["nodes.csv"]\n')

    def run(line):
        words = [sys.executable, "-m", "roosterd", *line.format(config=f"--config {file}").split()]
        env = os.environ | {"CONDOR_CONFIG": "/dev/null"}
        return subprocess.run(words, env=env, capture_output=True, text=True, check=False)

    run.file = file
    return run


def test_the_inventory_needs_no_pool(roosterd):
    (machine,) = json.loads(roosterd("inventory --json {config}").stdout)["machines"]
    assert (machine["name"], machine["mac"]) == ("n1", "02:0a:00:00:00:01")


@pytest.mark.parametrize("line", ["config check {config}", "config {config} check"])
def test_a_misspelt_key_is_wrong_configuration_and_gets_a_suggestion(roosterd, line):
    with roosterd.file.open("a") as file:
        file.write("[rooster]\nmax_boting = 3\n")
    done = roosterd(line)
    assert done.returncode == 2
    assert "max_booting" in done.stderr


@pytest.mark.parametrize(
    ("command", "remedy"),
    [("plan", "COLLECTOR_HOST"), ("status", "roosterd init"), ("wake n1", "start")],
)
def test_a_failure_names_its_remedy_without_a_traceback(roosterd, command, remedy):
    done = roosterd(f"{command} {{config}}")
    assert done.returncode == 1
    assert remedy in done.stderr
    assert "Traceback" not in done.stderr


def test_a_pause_can_be_ordered_before_the_first_start(roosterd):
    assert roosterd("pause {config}").returncode == 0
    status = json.loads(roosterd("status --json {config}").stdout)
    assert status["paused"]
    assert not status["running"]
