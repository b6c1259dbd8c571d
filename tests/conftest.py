"""Fixtures for all tests, the order in which they run, and what a skip means."""

import contextlib
import os
import sys
from collections import defaultdict

import pytest

from tests.realpool import Pool, why_unavailable

pytest_plugins = ("tests.daemon.daemon_without_pool", "tests.settings.site")

LONGEST_FIRST = ("pool", "slow", "peer")


@pytest.fixture
def make_pool():
    """Starts real pools, with Pool's arguments, and ends them after the test."""
    if reason := why_unavailable():
        pytest.skip(reason)
    with contextlib.ExitStack() as pools:
        yield lambda *args, kind=Pool, **options: pools.enter_context(kind(*args, **options))


@pytest.fixture
def pool(make_pool):
    """Gives a running pool with the default configuration and no nodes."""
    return make_pool()


@pytest.fixture(autouse=True)
def close_simulated_daemons():
    yield
    if daemons := sys.modules.get("tests.simulation.controlled_daemon"):
        daemons.close_all()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "make_pool" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.pool)
    items.sort(key=lambda item: [not item.get_closest_marker(name) for name in LONGEST_FIRST])


def fail_if_skipped_in_ci(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"With CI=true every test must run. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))


def pytest_terminal_summary(terminalreporter):
    skipped = defaultdict(list)
    for report in terminalreporter.stats.get("skipped", []):
        skipped[report.longrepr[2].removeprefix("Skipped: ")].append(report.nodeid)
    if skipped:
        terminalreporter.section("tests that did not run", yellow=True)
    for reason, tests in skipped.items():
        terminalreporter.line("\n    ".join([f"{reason}:", *sorted(tests)]))
