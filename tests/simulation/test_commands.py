"""`roosterd demo` and `roosterd simulate`, run as a user runs them."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

SCENARIO = """
description = "<script>alert(1)</script>"
duration = "20m"
[[machines]]
names = "n[1-6]"
boot = ["1m", "3m"]
[[jobs]]
count = 6
run_time = "1h"
[settings.rooster]
max_powered = 3
"""


def roosterd(*args, **env):
    command = [sys.executable, "-m", "roosterd", *map(str, args)]
    env = {**os.environ, "CONDOR_CONFIG": os.devnull, "ROOSTERD_CONFIG": os.devnull, **env}
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=300)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "small.toml").write_text(SCENARIO)
    return tmp_path / "small.toml"


def test_the_demo_ignores_the_host_and_quarantines_the_dead_machine(tmp_path):
    broken = tmp_path / "broken"
    broken.write_text("this is no configuration\n")
    hostile = {"CONDOR_CONFIG": str(broken), "ROOSTERD_WAKE__MAX_FAILURES": "9"}
    done = roosterd("demo", "--config", broken, **hostile, TMPDIR=str(tmp_path))
    assert (done.returncode, done.stderr) == (0, "")
    assert "32 of 32 finished" in done.stdout
    assert "7, of which 0 wasted" in done.stdout
    assert "node02, after 2 failed wakes; START = False" in done.stdout
    assert "\x1b" not in done.stdout
    assert list(tmp_path.iterdir()) == [broken]


def test_the_scenario_beats_the_configuration_and_set_beats_both(file, tmp_path):
    config, page = tmp_path / "roosterd.toml", tmp_path / "report.html"
    config.write_text("[rooster]\nmax_powered = 1\n[wake]\nwatts = 100\n")
    first = json.loads(roosterd("simulate", file, "--config", config, "--json").stdout)
    assert (first["boots"], first["jobs_waiting"]) == (3, 3)
    assert first["kwh"] == 0.097  # Two of the three machines wait a minute for the negotiator.
    done = roosterd("simulate", file, "--set", "rooster.max_powered=5", "--html", page)
    assert "Boots          5\n" in done.stdout
    assert "rooster.max_powered = 5  (--set)" in done.stdout
    assert "&lt;script&gt;" in page.read_text()
    assert "<script" not in page.read_text()


def test_a_misspelt_setting_is_refused_with_its_source(file):
    done = roosterd("simulate", file, "--set", "rooster.max_boting=5")
    assert done.returncode == 2
    assert "--set: rooster.max_boting: unknown key; did you mean rooster.max_booting" in done.stderr


def test_a_snapshot_of_a_real_pool_is_simulated_and_nothing_is_woken(pool):
    sleepers = pool.add_sleepers("n1 n2", cpus=4)
    pool.wait_until_up([pool.add_node("busy", cpus=1)])
    pool.submit(1, seconds=600, extra='requirements = Machine == "busy.pool.test"')
    pool.wait_until(lambda: pool.ads('Activity == "Busy"'), what="the job runs")
    pool.submit(4, seconds=600, extra='requirements = Machine != "busy.pool.test"')
    report = pool.roosterd("", start=False).json("simulate", "--live", "--run-time", "2h")
    assert (report["machines"], report["jobs"], report["jobs_finished"]) == (3, 4, 4)
    assert (report["boots"], report["wasted_boots"]) == (1, 0)
    assert not any(node.packets for node in sleepers)
