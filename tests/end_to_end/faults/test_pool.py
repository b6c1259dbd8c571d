"""Collectors, schedds, tokens and nodes fail around the real daemon."""

import shutil
import signal
import time
from pathlib import Path

from tests.end_to_end.fault_helpers import (
    SHORT_TIMEOUT,
    assert_clean_log,
    await_calm,
    await_trouble,
    conditions,
    events,
    machines,
    offspring,
    submit_for,
)
from tests.end_to_end.helpers import await_plans, await_state, settings
from tests.realpool.sandbox import send


def mark(pool, node, collector=0):
    ads = pool.ads(f'Machine == "{node.name}"', collector=collector)
    return [ad.get("RoosterdMark") for ad in ads]


def has_heard_from_both(pool, collector):
    masters = ["-pool", collector.name, "-master", "-af", "Name"]
    return len(pool.condor("condor_status", *masters, check=False).stdout.split()) == 2


def test_after_a_collector_restart_a_wake_waits_for_an_answer_and_nobody_is_lost(pool):
    up = pool.add_node("up", config="UPDATE_INTERVAL = 3")  # The test decides when it reports.
    (sleeper,) = pool.add_sleepers("sleeper")
    daemon = pool.roosterd(settings(more=SHORT_TIMEOUT))
    await_state(daemon, up, "up")
    startd = up.pid("startd")

    send([startd], signal.SIGSTOP)
    pool.collectors[0].restart()
    pool.wait_until(lambda: daemon.status()["pool_in_doubt"], what="roosterd doubts the collector")
    pool.submit()
    pool.wait_until(lambda: sleeper.packets, what="roosterd gives up on the frozen startd")
    story = [event["kind"] for event in events(daemon, "queued", "unreachable", "started")]
    assert story == ["queued", "unreachable", "started"]
    assert not up.slots()
    assert machines(daemon)[up.name]["state"] == "up"

    send([startd], signal.SIGCONT)
    pool.wait_until(up.slots, what="the startd reports again")
    assert not events(daemon, "missing")
    assert_clean_log(daemon)


def test_no_machine_is_blamed_while_the_collector_hangs(pool):
    (node,) = pool.add_sleepers("n1", dead=True)
    daemon = pool.roosterd(settings('timeout = "12s"\nrepeat = "1s"\nbackoff = 1', SHORT_TIMEOUT))
    pool.submit()
    deadline = await_state(daemon, node, "waking")["wake"]["deadline"]
    pool.collectors[0].freeze()
    frozen = time.time()
    assert "no collector answered" in await_trouble(daemon, "negotiation_failed", "pool")
    pool.wait_until(lambda: time.time() > max(deadline, frozen + 22))
    assert machines(daemon)[node.name]["state"] == "waking"
    assert node.packets[-1] > frozen + 8

    pool.collectors[0].thaw()
    failure = pool.wait_until(lambda: events(daemon, "failed"), what="the wake ends")[0]
    assert (failure["detail"]["blamed"], failure["detail"]["failures"]) == (False, 0)
    await_calm(daemon)
    assert_clean_log(daemon)


def test_with_one_of_two_collectors_lost_it_goes_on_and_catches_the_other_up(make_pool):
    pool = make_pool(collectors=2)
    pool.wait_until(lambda: all(has_heard_from_both(pool, each) for each in pool.collectors))
    wanted, held = pool.add_sleepers("wanted held")
    # These nodes lose power faster than real ones, before the second collector has heard.
    offline_ads = pool.condor("condor_status", "-l", "-pool", pool.collectors[0].name).stdout
    pool.condor("condor_advertise", "-multiple", "UPDATE_STARTD_AD", input=offline_ads)
    daemon = pool.roosterd(settings(more=SHORT_TIMEOUT))
    await_state(daemon, held, "asleep")
    submit_for(pool, wanted)
    pool.collectors[0].kill()
    await_state(daemon, wanted, "up")
    daemon.cli("drain", "held", "--reason", "fan", check=False)
    pool.wait_until(lambda: mark(pool, held, 1) == ["held"], 60, "the second collector is marked")

    pool.collectors[0].start()  # The negotiator reads this collector, so the mark must be here.
    pool.wait_until(lambda: mark(pool, held, 0) == ["held"], 60, "the first collector is marked")
    assert not events(daemon, "missing", "failed")

    pool.collectors[0].freeze()
    await_plans(daemon, 3)
    assert not events(daemon, "missing", "failed")
    assert_clean_log(daemon)


def test_a_hung_schedd_and_crashing_workers_stop_no_other_job(make_pool):
    pool = make_pool(schedds=3)
    first, second = pool.add_sleepers("first second")
    pool.negotiator.kill()  # A negotiator stuck on one schedd can hold up the others.
    submit_for(pool, second, schedd=1, user="bob")
    pool.schedds[1].freeze()
    daemon = pool.roosterd(settings(more=SHORT_TIMEOUT))
    await_trouble(daemon, "schedd_unreachable", pool.schedds[1].name)
    submit_for(pool, first, schedd=2)
    await_state(daemon, first, "waking")

    for crash in (signal.SIGSEGV, signal.SIGKILL):
        send(offspring(daemon), crash)
        await_plans(daemon, 1)
    await_state(daemon, first, "up")
    assert not second.packets

    pool.schedds[1].thaw()
    await_state(daemon, second, "up")
    await_calm(daemon)
    assert not events(daemon, "missing", "failed")
    assert_clean_log(daemon)


def test_an_expired_token_is_named_and_a_new_one_needs_no_restart(make_pool):
    pool = make_pool(
        "SEC_READ_AUTHENTICATION = REQUIRED\nSEC_READ_AUTHENTICATION_METHODS = IDTOKENS\n"
        "SEC_CLIENT_AUTHENTICATION_METHODS = IDTOKENS\nSEC_DEFAULT_SESSION_DURATION = 5\n"
    )
    (node,) = pool.add_sleepers("n1")
    brief = pool.token(lifetime=15)
    daemon = pool.roosterd(settings(more=SHORT_TIMEOUT), brief)
    await_state(daemon, node, "asleep")
    assert "token" in await_trouble(daemon, "negotiation_failed", "pool")
    pool.submit()
    assert machines(daemon)[node.name]["state"] == "asleep"

    old, new = (Path(env["_CONDOR_SEC_TOKEN_DIRECTORY"], "token") for env in (brief, pool.token()))
    old.unlink()  # A worker that finds no token at all must look again later.
    errors = len(daemon.log())
    pool.wait_until(lambda: time.time() > new.stat().st_mtime + 4)
    shutil.copy(new, old)
    await_state(daemon, node, "up")
    await_calm(daemon)
    assert "recovered" in daemon.log()[errors:]


def test_what_a_node_left_behind_under_its_old_address_and_slots_is_no_supply(pool):
    moved = pool.add_node("moved")
    shrunk = pool.add_node("shrunk", cpus=3, static=True)
    pool.put_to_sleep()
    daemon = pool.roosterd(settings())
    await_state(daemon, shrunk, "asleep")
    moved.move()
    moved.cpus = 2  # The negotiator prefers the old, smaller ad.
    shrunk.cpus = 1
    for node in (moved, shrunk):
        node.power_on()
    for node in (moved, shrunk):
        await_state(daemon, node, "up")

    pool.submit(6)
    pool.wait_until(lambda: len(pool.starts()) == 3, what="the three real cores are busy")
    await_plans(daemon, 2)
    left_behind = pool.ads("Offline =?= true")
    assert left_behind
    assert {(ad["RoosterdMark"], ad["Start"]) for ad in left_behind} == {("superseded", False)}
    assert not events(daemon, "queued")

    pool.remove_jobs()
    pool.put_to_sleep()
    for node in (moved, shrunk):
        await_state(daemon, node, "asleep")
    daemon.cli("pause")
    pool.submit(6)
    wakes = daemon.json("plan")["wake"]
    supply = {wake["name"]: sum(share["count"] for share in wake["jobs"]) for wake in wakes}
    assert supply == {moved.name: 2, shrunk.name: 1}
    daemon.cli("resume")
    for node in (moved, shrunk):
        await_state(daemon, node, "up")
    assert not conditions(daemon)
