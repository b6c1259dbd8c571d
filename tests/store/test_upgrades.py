"""What any release has stored, this one reads."""

import sqlite3
from contextlib import closing

import pytest

from roosterd.condor.worker import offline_ads
from roosterd.core.collector_view import CachedAds
from roosterd.core.policy import Policy
from roosterd.errors import StoreError
from roosterd.store import migrations
from roosterd.store.database import FILE_NAME, Store
from tests.store import released_values
from tests.store.released_databases import END, SAMPLES, released_rows, restore, rows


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
    assert store.load(Policy()).machines == by_name(released_values.MACHINES)


def test_the_pause_the_stagger_windows_and_the_class_backoffs_are_kept(store):
    assert store.load(Policy()).global_state == released_values.GLOBAL_STATE


def test_an_open_breaker_is_kept(tmp_path):
    restore(tmp_path, "breaker")
    with closing(Store(tmp_path)) as store:
        pool_state = store.load(Policy())
    assert pool_state.global_state == released_values.GLOBAL_STATE_WITH_BREAKER_OPEN
    assert pool_state.machines == by_name(released_values.MACHINES_WITH_BREAKER_OPEN)


def test_the_history_is_kept(store):
    events, firsts = all_events(store), released_values.FIRST_EVENT_OF_EACH_KIND
    assert len(events) == store.last_event_id() == released_values.EVENT_COUNT
    assert {number: events[number] for number in firsts} == firsts


def test_the_counters_the_overrides_and_the_clock_are_kept(store):
    counters = {(name, *labels): value for (name, labels), value in store.counters().items()}
    assert counters == released_values.COUNTERS
    assert store.overrides() == {
        "wake.timeout": ("20m", "bob", END - 300),
        "rooster.max_unhibernate": ("5", "dave (as root)", END - 60.5),
    }
    assert store.meta("clock") == '["5d1c7e0a-3b52-4f0e-9a41-6c2f8d7b1e90", 1749999770.0]'


def test_a_stored_ad_can_still_be_unpacked(store):
    assert store.cached_ad_versions() == {"asleep": "9f2c41d07ab35e68"}
    [slot] = offline_ads.slots(store.cached_ads(["asleep"])["asleep"])
    assert (slot.ad.string("name"), slot.ad.number("memory")) == ("slot1@asleep", 16384)


META = ("clock", "totals_lack_events_to")


def write_again(old, new):
    loaded, pool_state = old.load(Policy()), new.load(Policy())
    for machine in loaded.machines.values():
        pool_state.put(machine)
    pool_state.global_state = loaded.global_state
    pool_state.transaction.events += all_events(old).values()
    pool_state.transaction.counters.update(old.counters())
    new.commit(pool_state, {key: record for key in META if (record := old.meta(key))})
    versions = old.cached_ad_versions()
    packed = old.cached_ads(versions)
    new.save_cached_ads({name: CachedAds(versions[name], packed[name]) for name in versions})
    for key, override in old.overrides().items():
        new.set_override(key, override)


def rows_in(state_dir):
    with closing(sqlite3.connect(state_dir / FILE_NAME)) as db:
        return rows(db)


def losses(released, written, path=""):
    """Yields each released value that is absent or different. New keys and items are allowed."""
    if isinstance(released, dict) and isinstance(written, dict):
        for key, value in released.items():
            if key in written:
                yield from losses(value, written[key], f"{path}/{key}")
            else:
                yield f"{path}/{key} is gone"
    elif isinstance(released, list) and isinstance(written, list) and len(released) <= len(written):
        yield from losses(dict(enumerate(released)), dict(enumerate(written)), path)
    elif released != written or isinstance(released, bool) != isinstance(written, bool):
        yield f"{path} was {released!r} and is {written!r}"


@pytest.mark.parametrize("sample", SAMPLES)
def test_written_again_it_has_every_migrated_key_and_value(tmp_path, sample):
    """This test names no field, so it fails for a field that was renamed with no migration."""
    restore(tmp_path, sample)
    (fresh := tmp_path / "fresh").mkdir()
    with closing(Store(tmp_path)) as old, closing(Store(fresh)) as new:
        write_again(old, new)
    assert list(losses(rows_in(tmp_path), rows_in(fresh))) == []


@pytest.mark.parametrize("sample", SAMPLES)
def test_the_migration_changes_only_the_keys_that_it_converts(tmp_path, sample):
    """The converted keys are compared with literal values in the tests above."""
    restore(tmp_path, sample)
    Store(tmp_path).close()
    migrated = rows_in(tmp_path)
    migrated["meta"]["farm"] = migrated["meta"].pop("global") | {"key": "farm"}
    for row in migrated["holds"].values():
        [row["record"]] = row["record"]
    changed = {loss.rpartition("/")[2] for loss in losses(released_rows(sample), migrated)}
    converted = "misses arrival gated gate_failure stop breaker_opened_at strikes doubt_until"
    assert changed == {f"{key} is gone" for key in converted.split()}


def test_an_old_database_with_a_bad_record_is_refused_and_not_migrated(tmp_path):
    restore(tmp_path)
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as db, db:
        db.execute("UPDATE holds SET record = '{}'")
    before = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(StoreError, match="is corrupt"):
        Store(tmp_path)
    assert (tmp_path / FILE_NAME).read_bytes() == before


def test_a_migration_that_fails_halfway_changes_nothing(tmp_path, monkeypatch):
    restore(tmp_path)
    monkeypatch.setattr(
        migrations, "MIGRATIONS", (*migrations.MIGRATIONS, "DELETE FROM holds; NONSENSE;")
    )
    with pytest.raises(StoreError):
        Store(tmp_path)
    monkeypatch.undo()
    with closing(Store(tmp_path)) as store:
        assert store.load(Policy()).machines["held-asleep"].hold
