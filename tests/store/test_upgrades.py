"""What any release has stored, this one reads."""

from contextlib import closing

import pytest

from roosterd.core.policy import Policy
from roosterd.store import schema
from roosterd.store.database import Store
from tests.store.sample import restore


@pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
def test_a_database_of_each_schema_keeps_its_content(tmp_path, version):
    restore(tmp_path, version)
    with closing(Store(tmp_path)) as store:
        ledger = store.load(Policy())
        events = [event for _, event in store.events(["dead"], 0, 0, 1000)]
        overrides, tallies = store.overrides(), store.tallies()
        remembered = store.portrait_versions()
    machines = ledger.machines

    assert {name: (machine.state, machine.failures) for name, machine in machines.items()} == {
        "asleep": ("asleep", 0),
        "busy": ("up", 0),
        "dead": ("quarantined", 2),
        "held": ("asleep", 0),
        "missing": ("missing", 0),
        "queued": ("queued", 0),
        "resting": ("backoff", 1),
        "waking": ("waking", 0),
    }
    hold, wake = machines["held"].hold, machines["waking"].wake
    assert (hold.reason, hold.by) == ('the fan\'s "rattle" in the café', "alice")
    assert (wake.id, wake.methods, wake.deadline - wake.started_at) == (5, ("ipmi",), 120)
    assert [share.count for share in wake.jobs] == [1]
    assert (machines["busy"].jobs_running, machines["busy"].boots) == (1, 1)
    assert (ledger.farm.paused_by, ledger.farm.last_wake_id) == ("admin", 6)
    assert [event.kind for event in events][-2:] == ["failed", "quarantined"]
    assert overrides["wake.timeout"][:2] == ("20m", "bob")
    assert tallies["wakes", "wol", "failed"] == 3
    assert remembered.keys() == machines.keys() - {"missing"}


def test_a_migration_that_fails_halfway_changes_nothing(tmp_path, monkeypatch):
    restore(tmp_path)
    monkeypatch.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, "DELETE FROM holds; NONSENSE;"))
    with pytest.raises(schema.StoreError):
        Store(tmp_path)
    monkeypatch.undo()
    with closing(Store(tmp_path)) as store:
        assert store.load(Policy()).machines["held"].hold
