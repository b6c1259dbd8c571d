"""A sleeper is judged as it will be when a job arrives, not as its last ad left it."""

import time

import pytest

from roosterd.core.classads.ad import evaluate
from roosterd.core.enums.jobs import Reason
from roosterd.core.model.wake import JobShare
from tests.core.planner.pools import slot

HOUR = 3600


def clock(at, zone):
    local = time.gmtime(at + zone)
    return local.tm_hour * 60 + local.tm_min, (local.tm_wday + 1) % 7


@pytest.mark.parametrize("zone", [0, HOUR, -8 * HOUR, 5.75 * HOUR, 14 * HOUR, -12 * HOUR])
@pytest.mark.parametrize("age", [90, 13 * HOUR, 100 * HOUR, 400 * 24 * HOUR])
def test_a_sleepers_clock_runs_on_in_its_own_time_zone(zone, age):
    sent = int(time.time()) - age
    minute, day = clock(sent, zone)
    ad = slot("n1", ClockMin=minute, ClockDay=day, MyCurrentTime=sent).ad
    before = time.time()
    seen = evaluate("ClockMin", ad), evaluate("ClockDay", ad)
    assert seen in (clock(before, zone), clock(time.time(), zone))


@pytest.mark.parametrize(
    ("start", "reason"),
    [
        ("KeyboardIdle > 900 && LoadAvg < 0.3", Reason.QUEUED),
        ("time() - EnteredCurrentState > 600", Reason.QUEUED),
        ("KeyboardIdle < 900", Reason.NO_FIT),
        ("Offline is true", Reason.NO_FIT),
    ],
)
def test_a_sleeper_is_taken_to_come_up_at_rest(site, start, reason):
    site.add("n1", Start=start, KeyboardIdle=3, LoadAvg=2.5, EnteredCurrentState=2**31 - 1)
    job = site.submit()
    assert site.plan().results[job.key].jobs == {reason: 1}


@pytest.mark.parametrize(
    ("up_for", "idle", "woken"),
    [(600, 590, []), (600, 5, ["n2"]), (4000, 3990, ["n2"])],
    ids=["left alone", "somebody sits at it", "over an hour"],
)
def test_a_desktop_that_was_woken_is_on_its_way_while_it_is_left_alone(site, up_for, idle, woken):
    job = site.submit()
    records = {"up_since": site.now - up_for, "jobs": (JobShare(job.key, 1, "", "", "", ""),)}
    policy = {"Start": "KeyboardIdle > 5000", "KeyboardIdle": idle, "LastHeardFrom": site.now}
    site.add("n1", Reason.ROOM, records=records, **policy)
    site.add("n2", **policy)
    assert site.woken() == woken
