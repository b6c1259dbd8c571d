"""kill -9 at random moments, on a pool where wakes start, fail and are marked all the time."""

import random
import time
from contextlib import closing
from itertools import pairwise

from roosterd.core.policy import Policy
from roosterd.store.database import Store
from tests.end_to_end.fault_helpers import (
    assert_clean_log,
    await_gone,
    await_start_on,
    offspring,
    submit_for,
)
from tests.end_to_end.helpers import await_state

WINDOW = 2
SETTINGS = f"""
[negotiation]\ninterval = "0.5s"
[rooster]\ninterval = {WINDOW}\nmax_unhibernate = 1\ntick = "0.5s"
[wake]\ntimeout = "2s"\nrepeat = "0.5s"\nbackoff = 0\nmax_failures = 100000
[breaker]\nfailures = 0
[[host]]\nname = "good"\ntimeout = "10m"
"""


def stored(daemon):
    """Returns the state and the events as a new daemon would find them, and changes no file."""
    with closing(Store(daemon.state_dir, copy=True)) as store:
        assert store._db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return store.load(Policy()), [event for _, event in store.events(None, 0, 0, 10**6)]


def assert_nothing_lost(before, after, events):
    assert after.global_state.last_wake_id >= before.global_state.last_wake_id
    for name, old in before.machines.items():
        new = after.machines[name]
        own = [event for event in events if event.machine == name]
        assert new.hold == old.hold
        assert new.failures == sum(e.kind == "failed" and e.detail["blamed"] for e in own)
        started = [e.wake_id for e in own if e.kind == "started"]
        ended = [e.wake_id for e in own if e.kind in ("failed", "up") and e.wake_id]
        assert started == ended + ([new.wake.id] if new.state == "waking" else [])
        if old.state == new.state == "waking" and old.wake.id == new.wake.id:
            assert new.wake.deadline == old.wake.deadline


def assert_only_stored_wakes_were_sent(nodes, events):
    starts = [event.at for event in events if event.kind == "started"]
    assert all(later - earlier >= WINDOW for earlier, later in pairwise(starts))
    for node in nodes:
        steps = [e for e in events if e.machine == node.name and e.kind in ("started", "failed")]
        for packet in node.packets:
            # A packet may still be on its way when its wake is given up.
            last = [step for step in steps if step.at <= packet][-1]
            assert last.kind == "started" or packet - last.at < 5


def kill_at_random(pool, kills, seed):
    """Returns the events of all the daemon's lives."""
    chance = random.Random(seed)
    deaf = [pool.add_node(name, deaf=True) for name in ("deaf1", "deaf2", "held")]
    good = pool.add_node("good")
    pool.put_to_sleep()
    daemon = pool.roosterd(SETTINGS)
    await_state(daemon, deaf[2], "asleep")
    daemon.cli("drain", "held", "--reason", "fan", check=False)
    for node in pool.nodes:
        submit_for(pool, node, seconds=86400)

    before, _ = stored(daemon)
    assert before.machines[deaf[2].name].hold
    for _ in range(kills):
        if chance.random() < 0.75:  # Otherwise the daemon dies while it starts.
            pool.wait_until(daemon._is_listening, what="it has started")
            pool.wait_until(lambda: daemon.status()["planned_at"], what="it has planned")
        time.sleep(chance.uniform(0, 1.5))
        started = offspring(daemon)
        assert daemon.kill() == -9, daemon.log()
        await_gone(pool, started)
        after, events = stored(daemon)
        assert_nothing_lost(before, after, events)
        before = after
        daemon.start(wait=False)

    pool.wait_until(daemon._is_listening, what="it has started")
    await_start_on(pool, good)
    pool.wait_until(lambda: all(node.packets for node in deaf[:2]), what="each is tried")
    assert daemon.stop() == 0
    after, events = stored(daemon)
    assert_nothing_lost(before, after, events)
    assert_only_stored_wakes_were_sent(pool.nodes, events)
    assert (len(good.boots), deaf[2].packets, pool.evictions()) == (1, [], [])
    assert_clean_log(daemon)
    return events
