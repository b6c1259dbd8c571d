"""What any release has stored, this one reads."""

import sqlite3
from contextlib import closing

import pytest

from roosterd.condor.worker import offline_ads
from roosterd.core.collector_view import CachedAds
from roosterd.core.policy import Policy
from roosterd.store import schema
from roosterd.store.database import FILE_NAME, Store
from tests.store import expected
from tests.store.sample import END, SAMPLES, released_rows, restore, rows


@pytest.fixture(params=[False, True], ids=["for writing", "as a copy"])
def store(request, tmp_path):
    restore(tmp_path)
    with closing(Store(tmp_path, copy=request.param)) as store:
        yield store


def by_name(machines):
    return {machine.name: machine for machine in machines}


def all_events(store):
    return dict(store.events(None, 0, 0, 1000))


def test_machines_keep_their_wakes_holds_gates_and_power_downs(store):
    assert store.load(Policy()).machines == by_name(expected.MACHINES)


def test_the_pause_the_stagger_windows_and_the_strikes_are_kept(store):
    assert store.load(Policy()).global_state == expected.FARM


def test_an_open_breaker_is_kept(tmp_path):
    restore(tmp_path, "breaker")
    with closing(Store(tmp_path)) as store:
        pool_state = store.load(Policy())
    assert pool_state.global_state == expected.FARM_WITH_BREAKER_OPEN
    assert pool_state.machines == by_name(expected.MACHINES_WITH_BREAKER_OPEN)


def test_the_history_is_kept(store):
    events, firsts = all_events(store), expected.FIRST_EVENT_OF_EACH_KIND
    assert len(events) == store.last_event_id() == expected.EVENT_COUNT
    assert {number: events[number] for number in firsts} == firsts


def test_the_counters_the_overrides_and_the_clock_are_kept(store):
    assert store.counters() == expected.TALLIES
    assert store.overrides() == {
        "wake.timeout": ("20m", "bob", END - 300),
        "rooster.max_unhibernate": ("5", "dave (as root)", END - 60.5),
    }
    assert store.meta("clock") == '["5d1c7e0a-3b52-4f0e-9a41-6c2f8d7b1e90", 1749999770.0]'


def test_a_stored_ad_can_still_be_unpacked(store):
    assert store.cached_ad_versions() == {"asleep": "9f2c41d07ab35e68"}
    [slot] = offline_ads.slots(store.cached_ads(["asleep"])["asleep"])
    assert (slot.ad.string("name"), slot.ad.number("memory")) == ("slot1@asleep", 16384)


def write_again(old, new):
    loaded, pool_state = old.load(Policy()), new.load(Policy())
    for machine in loaded.machines.values():
        pool_state.put(machine)
    pool_state.global_state = loaded.global_state
    pool_state.events += all_events(old).values()
    pool_state.counters.update(old.counters())
    new.commit(pool_state, {"clock": old.meta("clock")})
    versions = old.cached_ad_versions()
    packed = old.cached_ads(versions)
    new.keep_cached_ads({name: CachedAds(versions[name], packed[name]) for name in versions})
    for key, override in old.overrides().items():
        new.set_override(key, override)


def losses(released, written, path=""):
    """Yields each released value that is absent or different. New keys are allowed."""
    if isinstance(released, dict) and isinstance(written, dict):
        for key, value in released.items():
            if key in written:
                yield from losses(value, written[key], f"{path}/{key}")
            else:
                yield f"{path}/{key} is gone"
    elif isinstance(released, list) and isinstance(written, list) and len(released) == len(written):
        yield from losses(dict(enumerate(released)), dict(enumerate(written)), path)
    elif released != written or isinstance(released, bool) != isinstance(written, bool):
        yield f"{path} was {released!r} and is {written!r}"


@pytest.mark.parametrize("sample", SAMPLES)
def test_written_again_it_has_every_released_key_and_value(tmp_path, sample):
    """This test names no field, so it fails for a field that was renamed in every Python file."""
    restore(tmp_path, sample)
    (fresh := tmp_path / "fresh").mkdir()
    with closing(Store(tmp_path)) as old, closing(Store(fresh)) as new:
        write_again(old, new)
    with closing(sqlite3.connect(fresh / FILE_NAME)) as db:
        assert list(losses(released_rows(sample), rows(db))) == []


def test_a_migration_that_fails_halfway_changes_nothing(tmp_path, monkeypatch):
    restore(tmp_path)
    monkeypatch.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, "DELETE FROM holds; NONSENSE;"))
    with pytest.raises(schema.StoreError):
        Store(tmp_path)
    monkeypatch.undo()
    with closing(Store(tmp_path)) as store:
        assert store.load(Policy()).machines["held-asleep"].hold
