"""Estimates how long jobs run: from how fast they leave the queue, and else from like jobs."""

import math
from collections import Counter
from dataclasses import dataclass, field
from statistics import median

from roosterd.core.matching.job_class import JobClass, RuntimeKey
from roosterd.core.planner.forecast.past_run_times import PastRunTimes
from roosterd.core.planner.snapshot import Snapshot

_MIN_FINISHED = 2  # So many jobs must be seen to finish before their run time is believed.
_SHORTEST = 0.1  # No job starts and ends in fewer seconds.
_MAX_GAP = 600.0  # After so many seconds without a snapshot, what was learned is dropped.
_LATEST = 3  # Users change their jobs, so only so many of the past ones give the estimate.
_RECENT = 4  # The estimate rests on so many finished jobs for each running one.


@dataclass(slots=True)
class _QueueHistory:
    running: int
    total: int
    slot_seconds: float = 0.0
    finished: float = 0.0
    quiet: float = 0.0  # Jobs have run for so many seconds with none finishing.
    just_left: int = 0

    def advance(self, elapsed: float, running: int, total: int) -> None:
        if self.running or running:  # With no job running, those that leave were removed.
            left = max(0, self.total - total)
            # A job that starts while the queue is read is missed once, and then is back.
            came_back = min(self.just_left, max(0, total - self.total))
            self.slot_seconds += elapsed * max(self.running, running)
            self.finished = max(0.0, self.finished + left - came_back)
            self.quiet = 0.0 if left or not self.running else self.quiet + elapsed
            self.just_left = left
            if self.finished > (recent := _RECENT * max(running, 4)):
                self.slot_seconds *= recent / self.finished
                self.finished = recent
        self.running, self.total = running, total


@dataclass
class RunTimes:
    """New submissions mask finished jobs, so run times come out long, which errs toward waking."""

    histories: dict[RuntimeKey, _QueueHistory] = field(default_factory=dict)
    past: PastRunTimes = field(default_factory=PastRunTimes)
    observed_at: float = 0.0
    # Each class that is left to drain has the time at which it last shrank, and its size then.
    left_to_running: dict[str, tuple[float, int]] = field(default_factory=dict)

    def observe(self, snapshot: Snapshot, now: float) -> None:
        elapsed, self.observed_at = now - self.observed_at, now
        totals = Counter(snapshot.running)
        for job in snapshot.classes:
            totals[job.runtime_key] += job.count
        known = self.histories if 0 <= elapsed < _MAX_GAP and not snapshot.left_out else {}
        self._remember({key: seen for key, seen in known.items() if key not in totals})
        self.histories = {}
        for key, total in totals.items():
            running = snapshot.running.get(key, 0)
            if seen := known.get(key):
                seen.advance(elapsed, running, total)
            self.histories[key] = seen or _QueueHistory(running, total)
        keys = {job.key for job in snapshot.classes}
        self.left_to_running = {k: v for k, v in self.left_to_running.items() if k in keys}

    def _remember(self, ended: dict[RuntimeKey, _QueueHistory]) -> None:
        """A schedd may keep no history, and then what was seen of its queue has to do."""
        for key, seen in ended.items():
            if seen.finished >= _MIN_FINISHED and key.split("\n")[0] not in self.past.read_until:
                for _ in range(_MIN_FINISHED):
                    self.past.add(key, seen.slot_seconds / seen.finished)

    def estimate(self, key: RuntimeKey, declared: float | None) -> float | None:
        """Returns the seconds that one job runs, or None if it must be taken to run long."""
        seen, past = self.histories.get(key) or _QueueHistory(0, 0), self.past.of(key)
        observed = seen.slot_seconds / seen.finished if seen.finished >= _MIN_FINISHED else None
        expected = declared or (median(past[-_LATEST:]) if len(past) >= _MIN_FINISHED else None)
        # While a pool ramps up, most of the time seen was spent on jobs that still run.
        plausible = (expected or 0) * (2 * seen.finished + seen.running)
        believed = expected and (observed is None or seen.slot_seconds <= plausible)
        seconds = expected if believed else observed
        return max(seconds, seen.quiet, _SHORTEST) if seconds and seconds > 0 else None

    def time_left(self, key: RuntimeKey, estimate: float | None, age: float) -> float:
        """Returns how much longer a job runs that has run for `age` seconds."""
        seen = self.histories.get(key) or _QueueHistory(0, 0)
        if estimate is None or age < estimate > seen.quiet:
            return (estimate or math.inf) - age
        if seen.finished and seen.quiet < estimate:
            return estimate  # Like jobs keep finishing, so the slot's ad is likely out of date.
        longer = [seconds for seconds in self.past.of(key) if seconds > age]
        return median(longer[-_LATEST:]) - age if longer else math.inf

    def may_wait(self, job: JobClass, now: float, horizon: float) -> bool:
        """Returns False once a class that was left to drain has not shrunk in twice the horizon."""
        since, idle_then = self.left_to_running.get(job.key, (now, job.count))
        return job.count < idle_then or now - since <= 2 * horizon

    def note_waiting(self, job: JobClass, now: float) -> None:
        since, idle_then = self.left_to_running.get(job.key, (now, job.count))
        self.left_to_running[job.key] = now if job.count < idle_then else since, job.count
