"""Every name that users of a release could see is still there.

Each surface-*.json was collected from its release. A name may be added to the product, but a line
of those files may not be changed to make a test pass. The control socket is private, so the
collectors use only commands.
"""

import tempfile
from pathlib import Path

import pytest

from roosterd.core.enums.events import EventReason
from roosterd.core.enums.machines import Why
from tests.devices import Mosquitto
from tests.release import surface, surface_pool, surface_running
from tests.release.surface import RELEASED
from tests.telemetry.watching import Subscriber

# Each of these names was changed on purpose: to this one, with this upgrade step in the changelog.
CHANGED = {
    "exit 0: maintain n3 --reason kernel --run true --json": (
        "exit 1: maintain n3 --reason kernel --run true --json",
        "`maintain` exits with 1 if it skips a machine",
    )
}


@pytest.fixture
def home():
    # The path of tmp_path is too long for a socket's name.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def is_kept(name, today):
    if name not in CHANGED:
        return name in today
    successor, upgrade_step = CHANGED[name]
    return successor in today and upgrade_step in (surface.PROJECT / "CHANGELOG.md").read_text()


def assert_kept(section, today):
    gone = [
        f"{name} (since {release})"
        for release, names in RELEASED.items()
        for name in names.get(section, ())
        if not is_kept(name, today)
    ]
    assert not gone, "\n  ".join([f"Gone from {section}:", *gone])


@pytest.mark.parametrize("section", ["commands", "file_keys", "node_names"])
def test_declared_names_are_kept(section):
    assert_kept(section, getattr(surface, section)())


@pytest.mark.parametrize("release", RELEASED)
def test_each_set_of_codes_is_still_within_one_enum(release):
    enums = surface.enums()
    # The reason of an event may also be the name of a rule of the intent.
    reasons = [*EventReason, *Why]
    today = [*enums.values(), reasons]
    gone = {
        name: min((set(codes).difference(values) for values in today), key=len)
        for name, codes in RELEASED[release]["enums"].items()
    }
    gone = {name: codes for name, codes in gone.items() if codes}
    assert not gone, f"Codes gone since {release}, by the enum that had them: {gone}"


@pytest.mark.parametrize("release", RELEASED)
@pytest.mark.slow
def test_names_that_are_too_rare_to_provoke_are_still_in_the_source(release):
    today = surface.strings()
    rare = RELEASED[release]["strings"].items()
    gone = [f"{group}: {name}" for group, names in rare for name in names if name not in today]
    assert not gone, f"Gone since {release}: {gone}"


def test_rare_details_of_events_and_rare_fields_are_still_in_the_source():
    assert_kept("rare_event_details", surface.strings() | surface.keywords())
    assert_kept("rare_fields", surface.strings() | surface.keywords() | surface.attributes())


@pytest.mark.slow
@pytest.mark.parametrize("section", ["settings", "inventory", "simulation", "stored"])
def test_printed_names_are_kept(section, home):
    assert_kept(section, getattr(surface_running, section)(home))


@pytest.mark.slow
@pytest.mark.peer
def test_names_of_a_running_daemon_are_kept(home, tmp_path):
    with Mosquitto(tmp_path) as broker, Subscriber(broker) as subscriber:
        today = surface_running.daemon(home, broker.port, subscriber.heard)
    assert_kept("daemon", today)


def test_names_that_need_a_pool_are_kept(make_pool):
    assert_kept("pool", surface_pool.collect(make_pool("LICENCE_LIMIT = 1")))
