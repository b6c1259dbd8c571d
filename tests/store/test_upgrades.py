"""What any release has stored, this one reads."""

import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from roosterd.condor.worker.collector import offline_ads
from roosterd.core.collector_view import CachedAds
from roosterd.core.planner.planner import PlannerMemory
from roosterd.core.policy import Policy
from roosterd.engine import learned
from roosterd.errors import StoreError
from roosterd.store import daily, migrations, opening
from roosterd.store.database import FILE_NAME, Store
from tests.store.comparison import expected_rows, losses
from tests.store.released_databases import (
    END_1_0,
    END_1_1,
    NOTE,
    SAMPLES,
    released_rows,
    restore,
    rows_in,
)

SAMPLES_WITH_TOTALS = [sample for sample in SAMPLES if "daily" in released_rows(sample)]


@pytest.fixture(params=[False, True], ids=["for writing", "as a copy"])
def open_sample(request, tmp_path):
    stores = []

    def opened(sample):
        restore(tmp_path, sample)
        stores.append(Store(tmp_path, copy=request.param))
        return stores[-1]

    yield opened
    for store in stores:
        store.close()


def write_again(old, new):
    """Passes every record through the classes that hold it in the daemon."""
    loaded, pool_state = old.load(Policy()), new.load(Policy())
    for machine in loaded.machines.values():
        pool_state.put(machine)
    pool_state.global_state = loaded.global_state
    pool_state.transaction.events += [event for _, event in old.events(None, 0, 0, 10_000)]
    pool_state.transaction.counters.update(old.counters())
    texts = ("clock", "joined_before")
    new.commit(pool_state, {key: text for key in texts if (text := old.meta(key))})
    versions = old.cached_ad_versions()
    packed = old.cached_ads(versions)
    new.save_cached_ads({name: CachedAds(versions[name], packed[name]) for name in versions})
    for key, override in old.overrides().items():
        new.set_override(key, override)
    memory = PlannerMemory()
    learned.load(old, memory)
    learned.save(new, memory)


@pytest.mark.parametrize("sample", SAMPLES)
def test_the_migration_keeps_every_value(tmp_path, sample):
    restore(tmp_path, sample)
    Store(tmp_path).close()
    assert losses(expected_rows(sample), rows_in(tmp_path / FILE_NAME)) == []


@pytest.mark.parametrize("sample", SAMPLES)
def test_read_and_written_again_it_has_every_value(tmp_path, open_sample, sample):
    """This test names no field, so it fails for one that was dropped, or renamed in vain."""
    (fresh := tmp_path / "fresh").mkdir()
    with closing(Store(fresh)) as new:
        write_again(open_sample(sample), new)
    expected = expected_rows(sample)
    for table in ("daily", "seen"):  # The daemon only adds to these, and the next test reads them.
        expected.pop(table, None)
    assert losses(expected, rows_in(fresh / FILE_NAME)) == []


@pytest.mark.parametrize("sample", SAMPLES_WITH_TOTALS)
def test_the_daily_totals_and_the_periods_seen_are_read(open_sample, sample):
    released, sums = released_rows(sample), Counter()
    for (_day, *key), row in released["daily"].items():
        sums[tuple(key)] += row["value"]
    read = open_sample(sample).daily_rows(0, 2 * END_1_1)
    assert read.sums == pytest.approx(dict(sums))
    periods = [daily.Period(**row, has_use=False) for row in released["seen"].values()]
    assert read.seen == sorted(periods)


def test_some_values_of_1_0_0(open_sample):
    store = open_sample("1.0.0/pool")
    pool_state = store.load(Policy())
    [hold] = pool_state.machines["held-draining"].holds
    assert (hold.reason, hold.then_off, hold.evict_at) == (NOTE, True, END_1_0 + 7195)
    assert (hold.by, hold.source) == ("alice", None)
    assert pool_state.machines["asleep"].nic.mac == "02:00:00:00:00:01"
    assert pool_state.global_state.paused_by == "dave (as root)"
    assert len(store.events_without_totals()) == 262
    [slot] = offline_ads.slots(store.cached_ads(["asleep"])["asleep"])
    assert (slot.ad.string("name"), slot.ad.number("memory")) == ("slot1@asleep", 16384)


def test_some_values_of_1_1_0(open_sample):
    pool_state = open_sample("1.1.0/pool").load(Policy())
    machines = pool_state.machines
    assert [hold.reason for hold in machines["held-draining"].holds] == [NOTE, "new disk"]
    sources = [machines[name].holds[0].source for name in ("lab", "outage-off", "capped")]
    assert sources == ["window", "outage", "cap"]
    assert machines["outage-off"].restore_at == END_1_1 + 7200
    assert machines["retiring"].retired_by == "admin"
    [record] = machines["m-failed"].maintenance
    assert (record.reason, record.stage) == ("kernel 6.12", "failed")
    windows = {window.name: window for window in pool_state.global_state.windows}
    assert windows["transformer test"].machines == {"outage-off", "outage-busy"}
    assert (windows["chiller down"].max_watts, windows["chiller down"].drain_to_cap) == (50, True)


def test_the_cached_ad_of_a_real_startd_can_still_be_unpacked(open_sample):
    name = "stopped.pool.test"
    [slot] = offline_ads.slots(open_sample("1.1.0/real").cached_ads([name])[name])
    assert (slot.name, slot.ad.number("cpus"), slot.offline) == (f"slot1@{name}", 2, True)


def test_release_1_1_0_will_take_an_upgraded_database_for_a_newer_one(tmp_path):
    """That release knows schema 4, and would call a record with a new code corrupt."""
    restore(tmp_path, "1.1.0/pool")
    Store(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as db:
        assert db.execute("PRAGMA user_version").fetchone()[0] == opening.VERSION > 4


def test_an_old_database_with_a_bad_record_is_refused_and_not_migrated(tmp_path):
    restore(tmp_path)
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as db, db:
        db.execute("UPDATE holds SET record = '{}'")
    before = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(StoreError, match="is corrupt"):
        Store(tmp_path)
    assert (tmp_path / FILE_NAME).read_bytes() == before


def test_a_migration_that_fails_at_its_last_step_keeps_no_earlier_step(tmp_path, monkeypatch):
    restore(tmp_path)
    # This step fails as a full disk would: in the file, but not in the rehearsal in memory.
    step = "SELECT json(iif(file = '', '0', 'no JSON')) FROM pragma_database_list;"
    monkeypatch.setattr(migrations, "MIGRATIONS", (*migrations.MIGRATIONS, step))
    with pytest.raises(StoreError):
        Store(tmp_path)
    assert rows_in(tmp_path / FILE_NAME) == released_rows("1.0.0/pool")
