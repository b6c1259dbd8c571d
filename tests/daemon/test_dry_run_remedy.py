"""A dry run's remedy fits the way in which it was set. tests/deploy has `init trial`'s service."""

import pytest

from roosterd.install import journal
from roosterd.install.dry_run_remedy import dry_run_remedy
from roosterd.settings import load

pytestmark = pytest.mark.slow

VARIABLE = "the variable ROOSTERD_DRY_RUN"


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", "/dev/null")
    (tmp_path / "roosterd.toml").touch()
    return tmp_path / "roosterd.toml"


@pytest.mark.parametrize(
    ("has_flag", "variable", "in_file", "steps"),
    [
        (True, None, "false", "restart roosterd without --dry-run"),
        (False, "true", "false", f"restart roosterd without {VARIABLE}"),
        (False, None, "true", "take dry_run out of FILE, then restart roosterd"),
        (True, "false", "true", "restart roosterd without --dry-run"),
        (
            *(True, "1", "true"),
            f"take dry_run out of FILE, then restart roosterd without --dry-run and {VARIABLE}",
        ),
    ],
)
def test_it_names_all_that_sets_the_dry_run(file, monkeypatch, has_flag, variable, in_file, steps):
    file.write_text(f"dry_run = {in_file}\n")
    if variable:
        monkeypatch.setenv("ROOSTERD_DRY_RUN", variable)
    remedy = dry_run_remedy(load.load(file), has_flag)
    assert remedy == f"To end the dry run, {steps.replace('FILE', str(file))}."


def test_the_token_of_a_trial_must_be_replaced_too(file):
    journal.save(file.parent, journal.Journal(rights=["READ"]))
    config = load.load(file)
    assert dry_run_remedy(config, has_flag=False) == ""
    remedy = dry_run_remedy(config, has_flag=True)
    assert f"run `roosterd init full --take-over --config {file}`" in remedy
    assert remedy.endswith("then restart roosterd without --dry-run.")


@pytest.mark.parametrize("order", ["pause", "wake n1", "config set dry_run false"])
def test_a_refused_order_gives_the_remedy(stopped_daemon, order):
    file = stopped_daemon.config_file
    file.write_text(f"dry_run = true\n{file.read_text()}")
    stopped_daemon.start()
    refused = stopped_daemon.cli(*order.split())
    assert refused.returncode
    assert f"take dry_run out of {file}, then restart roosterd." in refused.stderr
    assert "--dry-run" not in refused.stderr
