"""Every name that users of release 1.0.0 could see is still there.

surface-1.0.0.json was collected from that release. A name may be added to the product, but a line
of that file may not be changed to make a test pass.
"""

import tempfile
from pathlib import Path

import pytest

from tests.devices import Mosquitto
from tests.release import surface, surface_pool, surface_running
from tests.release.surface import RELEASED
from tests.telemetry.watching import Subscriber


@pytest.fixture
def home():
    # The path of tmp_path is too long for a socket's name.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def assert_kept(section, today):
    gone = sorted(set(RELEASED[section]) - today)
    assert not gone, "\n  ".join([f"Gone from {section} since 1.0.0:", *gone])


@pytest.mark.parametrize("section", ["commands", "file_keys", "node_names"])
def test_declared_names_are_kept(section):
    assert_kept(section, getattr(surface, section)())


def test_each_set_of_codes_is_still_within_one_enum():
    today = surface.enums().values()
    gone = {
        name: min((set(codes).difference(values) for values in today), key=len)
        for name, codes in RELEASED["enums"].items()
    }
    gone = {name: codes for name, codes in gone.items() if codes}
    assert not gone, f"Codes gone since 1.0.0, by the enum that had them: {gone}"


def test_names_that_are_too_rare_to_provoke_are_still_in_the_source():
    today = surface.strings()
    rare = RELEASED["strings"].items()
    gone = [f"{group}: {name}" for group, names in rare for name in names if name not in today]
    assert not gone, f"Gone since 1.0.0: {gone}"
    assert_kept("rare_event_details", today | surface.keywords())


@pytest.mark.slow
@pytest.mark.parametrize("section", ["settings", "inventory", "simulation"])
def test_printed_names_are_kept(section, home):
    assert_kept(section, getattr(surface_running, section)(home))


@pytest.mark.slow
def test_commands_send_only_what_a_released_daemon_accepts(home):
    today = surface_running.requests(home)
    assert_kept("requests", today)
    # The daemon of 1.0.0 has one set of fields for all commands, and `status` sent this one.
    assert "status: most" in RELEASED["requests"]
    new = sorted(today - {*RELEASED["requests"], "events: most"})
    assert not new, f"Commands of 1.0.0 did not send these, and its daemon may refuse them: {new}"


@pytest.mark.slow
@pytest.mark.peer
def test_names_of_a_running_daemon_are_kept(home, tmp_path):
    with Mosquitto(tmp_path) as broker, Subscriber(broker) as subscriber:
        today = surface_running.daemon(home, broker.port, subscriber.heard)
    # This daemon has seen no machine, and only one that was seen can be known to lack the gate.
    assert_kept("daemon", today | {"socket drain gives held_without_gate"})


def test_names_that_need_a_pool_are_kept(make_pool):
    assert_kept("pool", surface_pool.collect(make_pool("LICENCE_LIMIT = 1")))
