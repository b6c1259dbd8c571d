"""Every field survives each route, and only the fields that say so are private."""

import random
from contextlib import closing
from dataclasses import fields, replace

import pytest

from roosterd.control.replies.pool import Overview
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import MaintenanceStage, WindowKind
from roosterd.core.enums.wakes import Cause
from roosterd.core.lifecycle import standby
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.event import Event
from roosterd.core.model.machine import Machine
from roosterd.core.model.pool import GlobalState
from roosterd.core.model.service import Hold, Maintenance, Window
from roosterd.core.model.wake import Wake
from roosterd.core.privacy import public
from roosterd.engine.clock import SystemClock
from roosterd.engine.engine import Engine
from roosterd.simulation.settings import configured
from roosterd.state import collector_ad, image
from roosterd.state.image import Image, PlainPolicy
from roosterd.store.database import UnsavedStore
from tests.state.samples import filled

SETTINGS = """
[[group]]
name = "gpu"
hosts = "g[1-2]"
sleep_method = "hibernate"
sleep_after = "1h"
[[host]]
name = "g1"
mac = "02:00:00:00:00:01"
[[window]]
name = "night"
start = "2099-01-01 22:00"
end = "2099-01-02 06:00"
no_jobs = true
"""


def image_of(machines, toml="", **global_fields):
    with closing(UnsavedStore(None)) as store:
        engine = Engine(store, configured(toml).policy, SystemClock())
        with engine.deciding() as pool:
            pool.update_global(**global_fields)
            for machine in machines:
                pool.put(machine)
        return image.take(engine)


def through_the_ad(sent):
    return collector_ad.unpack(collector_ad.pack(sent))


def differences(one, other):
    return {f.name for f in fields(one) if getattr(one, f.name) != getattr(other, f.name)}


def test_every_field_reaches_an_administrators_command():
    sent = filled(Image)
    assert differences(sent, image.from_lines(image.to_lines(sent))) == set()


def test_every_public_field_reaches_another_host():
    sent = filled(Image)
    received = through_the_ad(sent)
    assert differences(sent, received) == {"memory", "shared_bmcs"}
    assert (received.memory, received.shared_bmcs.keys()) == (None, sent.shared_bmcs.keys())


def test_an_engine_that_is_opened_on_an_image_gives_the_same_image():
    sent = filled(Image)
    engine = image.engine_of(sent, configured().policy)
    with closing(engine.store):
        again = image.take(engine)
        assert engine.store.cached_ads(list(sent.cached_ads)) == sent.cached_ads
    # The session reads the first six from the image itself, and the policy has a test below.
    elsewhere = {"is_active", "dry_run_remedy", "last_plan", "assessments", "overview"}
    elsewhere |= {"memory", "policy"}
    assert differences(sent, again) == elsewhere | {"cached_ads", "ads_left_out"}


def test_another_host_gets_each_machines_rules_and_the_coming_windows():
    names = ["g1", "g2", "n1"]
    policy = configured(SETTINGS).policy(names)
    sent = image_of([Machine(name, State.UP, 1) for name in names], SETTINGS)
    received = through_the_ad(sent).policy.whole()
    assert differences(policy, received) == {"calendar"}
    (ours,), (theirs,) = policy.calendar, received.calendar
    assert (ours.window, ours.first_ending_after(0)) == (
        theirs.window,
        theirs.first_ending_after(0),
    )


def test_the_standby_gets_every_field_but_those_on_its_own_view_of_the_collector():
    sent = through_the_ad(filled(Image))
    pool = PoolState(configured().policy(()), GlobalState(), [Machine("gone", State.UP, 1)])
    standby.follow(pool, sent.global_state, sent.machines)
    assert list(pool.machines.values()) == sent.machines
    own = {"looked_at", "collector_started", "reports_due"}
    assert differences(pool.global_state, sent.global_state) == own


def test_what_a_command_or_a_device_said_is_private():
    record = Maintenance("kernel", "root", MaintenanceStage.FAILED, 1, "--run failed\nkey=s3cret")
    events = [
        Event(1, EventKind.MAINTENANCE, detail={"message": record.output}),
        Event(2, EventKind.FAILED, detail={"message": "10.0.0.9 refuses s3cret", "attempt": 2}),
    ]
    machine = Machine("n1", State.UP, 1, maintenance=(record,))
    sent = replace(image_of([machine]), events=list(enumerate(events)))
    shown = public(sent)
    assert "s3cret" in repr(sent) and "s3cret" not in repr(shown) + repr(through_the_ad(sent))
    assert shown.machines[0].maintenance[0].output == "--run failed"
    assert [event.detail for _, event in shown.events] == [
        {"message": "--run failed"},
        {"message": "", "attempt": 2},
    ]


@pytest.mark.slow
def test_ten_thousand_machines_with_irregular_names_all_reach_the_standby():
    rng, machines = random.Random(1), []
    for number in range(10_000):
        hold = Hold(f"ticket {rng.getrandbits(32)}", "root", rng.random())
        wake = Wake(number, Cause.DEMAND, State.ASLEEP, rng.random(), called_off=True)
        name = f"{rng.getrandbits(128):x}.example.org"
        machines.append(Machine(name, State.WAKING, rng.random(), wake, (hold,), slept_at=9))
    half = frozenset(machine.name for machine in machines[::2])
    outage = Window(WindowKind.OUTAGE, "feed B", machines=half, start=4e9, end=5e9)
    received = through_the_ad(image_of(machines, windows=(outage,)))
    assert (received.machines, received.global_state.windows) == (machines, (outage,))


def test_a_damaged_ad_or_one_of_another_format_is_no_image():
    packed = collector_ad.pack(Image(PlainPolicy(configured().policy(())), filled(Overview)))
    header, _, body = packed.partition(": ")
    assert collector_ad.unpack(packed)
    for bad in ("", "é", body, f"schema 0: {body}", f"{header}: AAAA", packed[:-200]):
        assert collector_ad.unpack(bad) is None
