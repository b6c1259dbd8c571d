"""Says when new jobs call for a plan before the next regular one."""

import math
from collections.abc import Mapping

from roosterd.condor.pool_interface import QueueCounts


class DemandWatch:
    """Follows the counts that each schedd sends to the collector when it gets a job.

    New jobs are planned for at most once in a negotiation interval. So a queue that keeps changing
    is read no more often than by the regular plans alone.
    """

    def __init__(self) -> None:
        self._counts: Mapping[str, QueueCounts] = {}
        self._has_new_jobs = False
        self._planned_at = -math.inf  # The last plan for new jobs began at this time.

    def note_counts(self, counts: Mapping[str, QueueCounts]) -> None:
        """Compares the schedds' counts with the last ones."""
        for schedd, now in counts.items():
            self._has_new_jobs |= _has_new_jobs(self._counts.get(schedd, QueueCounts()), now)
        self._counts = counts

    def note_plan_begun(self, now: float) -> None:
        if self._has_new_jobs:
            self._planned_at = now
        self._has_new_jobs = False

    def wants_a_plan(self, now: float, interval: float) -> bool:
        return self._has_new_jobs and now - self._planned_at >= interval


def _has_new_jobs(before: QueueCounts, now: QueueCounts) -> bool:
    """A schedd does not report when a job starts, so the next job may leave `idle` as it was."""
    return now.idle > before.idle or (now.idle > 0 and now.submitted != before.submitted)
