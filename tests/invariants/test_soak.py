from collections import Counter

import pytest

from roosterd.core.enums.events import EventKind
from tests.benchmarks.soak import soak


@pytest.mark.slow
def test_every_table_and_collection_stays_bounded_under_churn(tmp_path, monkeypatch):
    # The run is too short to fill these two tables to their real limits.
    monkeypatch.setattr("roosterd.core.lifecycle.wake.unused_wakes._MAX_RECORDS", 50)
    monkeypatch.setattr("roosterd.core.planner.forecast.past_run_times.MAX_KEYS", 200)
    early, late = Counter(), Counter()

    def sample(cycle, sizes):
        peaks = early if cycle <= 210 else late
        peaks |= Counter(sizes)

    events = soak(tmp_path, 600, 10, sample)

    # What kept one entry for each machine, user or event would have nearly trebled.
    grown = {name: (early[name], n) for name, n in late.items() if n > 1.5 * early[name] + 12}
    assert grown.keys() <= {"table daily"}  # The report has rows for each machine and user.
    assert late["descriptors"] <= early["descriptors"]
    assert {"engine.pool_state.machines", "cycles._executor._tasks", "table ads"} <= late.keys()
    assert events[EventKind.FORGOTTEN] > 150
    assert all(events[kind] for kind in (EventKind.QUARANTINED, EventKind.STOPPING, EventKind.HELD))
