"""Learns how long jobs run, from how fast they leave the queue."""

from collections import Counter
from dataclasses import dataclass, field

from roosterd.core.planner.job_class import JobClass, RuntimeKey
from roosterd.core.planner.snapshot import Snapshot

_MIN_FINISHED = 2  # So many jobs must be seen to finish before their run time is believed.
_SHORTEST = 0.1  # No job starts and ends in fewer seconds.
_MAX_GAP = 600.0  # After so many seconds without a snapshot, what was learned is dropped.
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
    observed_at: float = 0.0
    # Each class that is left to drain has the time at which it last shrank, and its size then.
    left_to_running: dict[str, tuple[float, int]] = field(default_factory=dict)

    def observe(self, snapshot: Snapshot, now: float) -> None:
        elapsed, self.observed_at = now - self.observed_at, now
        totals = Counter(snapshot.running)
        for job in snapshot.classes:
            totals[job.runtime_key] += job.count
        known = self.histories if 0 <= elapsed < _MAX_GAP and not snapshot.left_out else {}
        self.histories = {}
        for key, total in totals.items():
            running = snapshot.running.get(key, 0)
            if seen := known.get(key):
                seen.advance(elapsed, running, total)
            self.histories[key] = seen or _QueueHistory(running, total)
        keys = {job.key for job in snapshot.classes}
        self.left_to_running = {k: v for k, v in self.left_to_running.items() if k in keys}

    def estimate(self, key: RuntimeKey, declared: float | None) -> float | None:
        """Returns the seconds that one job runs, or None if it must be taken to run long."""
        seen = self.histories.get(key) or _QueueHistory(0, 0)
        observed = seen.slot_seconds / seen.finished if seen.finished >= _MIN_FINISHED else None
        # While a pool ramps up, most of the time seen was spent on jobs that still run.
        plausible = (declared or 0) * (2 * seen.finished + seen.running)
        believed = declared and (observed is None or seen.slot_seconds <= plausible)
        seconds = declared if believed else observed
        return max(seconds, seen.quiet, _SHORTEST) if seconds and seconds > 0 else None

    def is_draining(self, job: JobClass, now: float, horizon: float) -> bool:
        """Returns False once a class that was left to drain has not shrunk in twice the horizon."""
        key, idle = job.key, job.count
        since, idle_then = self.left_to_running.get(key, (now, idle))
        self.left_to_running[key] = (now, idle) if idle < idle_then else (since, idle)
        return idle < idle_then or now - since <= 2 * horizon
