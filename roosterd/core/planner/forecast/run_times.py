"""Estimates how long jobs run: from how fast they leave the queue, and else from like jobs."""

import math
from collections import Counter
from dataclasses import dataclass, field
from statistics import median

from roosterd.core.matching.job_class import JobClass, RuntimeKey, schedd_of
from roosterd.core.planner.forecast.past_run_times import PastRunTimes
from roosterd.core.planner.snapshot import Snapshot

_MIN_FINISHED = 2  # So many jobs must be seen to finish before their run time is believed.
_SHORTEST = 0.1  # No job starts and ends in fewer seconds.
_MAX_GAP = 600.0  # After so many seconds without a snapshot, what was learned is dropped.
_LATEST = 3  # Users change their jobs, so only so many of the past ones give the estimate.
_RECENT = 4  # The estimate rests on so many finished jobs for each running one.
_FEW_RUNNING = 4  # Fewer running jobs count as so many.


@dataclass(slots=True)
class _QueueHistory:
    """What the snapshots have shown of the jobs with one `RuntimeKey`."""

    running: int
    total: int  # So many jobs are idle or running.
    slot_seconds: float = 0.0  # Jobs ran for so long in all, while so many finished.
    finished: float = 0.0
    quiet: float = 0.0  # Jobs have run for so many seconds with none finishing.
    just_left: int = 0  # So many jobs left the queue between the last two snapshots.

    def advance(self, elapsed: float, running: int, total: int) -> None:
        """Takes in the counts of a snapshot that is `elapsed` seconds after the last."""
        if self.running or running:  # With no job running, those that leave were removed.
            left = max(0, self.total - total)
            # A job that starts while the queue is read is missed once, and then is back.
            came_back = min(self.just_left, max(0, total - self.total))
            self.slot_seconds += elapsed * max(self.running, running)
            self.finished = max(0.0, self.finished + left - came_back)
            if self.running and not left:
                self.quiet += elapsed
            else:
                self.quiet = 0.0
            self.just_left = left
            recent = _RECENT * max(running, _FEW_RUNNING)
            if self.finished > recent:
                self.slot_seconds *= recent / self.finished
                self.finished = recent
        self.running = running
        self.total = total

    def run_time(self) -> float | None:
        """Returns the seconds for each finished job, once enough have finished."""
        return self.slot_seconds / self.finished if self.finished >= _MIN_FINISHED else None

    def contradicts(self, expected: float) -> bool:
        """Says whether the jobs are seen to take over twice as long as expected."""
        # While a pool ramps up, most of the time seen was spent on jobs that still run.
        plausible = expected * (2 * self.finished + self.running)
        return self.finished >= _MIN_FINISHED and self.slot_seconds > plausible


@dataclass
class RunTimes:
    """What is known of how long jobs run.

    New submissions mask finished jobs, so run times come out long, which errs toward waking.
    """

    histories: dict[RuntimeKey, _QueueHistory] = field(default_factory=dict)
    past: PastRunTimes = field(default_factory=PastRunTimes)
    observed_at: float = 0.0
    # Each class that waits for running jobs to end has the time at which it last shrank, and its
    # last size.
    left_to_running: dict[str, tuple[float, int]] = field(default_factory=dict)

    def observe(self, snapshot: Snapshot, now: float) -> None:
        """Learns from the jobs that have left the queue since the last snapshot."""
        elapsed = now - self.observed_at
        self.observed_at = now
        totals = Counter(snapshot.running)
        for job in snapshot.classes:
            totals[job.runtime_key] += job.count
        is_comparable = 0 <= elapsed < _MAX_GAP and not snapshot.left_out
        known = self.histories if is_comparable else {}
        self._remember({key: seen for key, seen in known.items() if key not in totals})
        self.histories = {}
        for key, total in totals.items():
            running = snapshot.running.get(key, 0)
            if seen := known.get(key):
                seen.advance(elapsed, running, total)
            self.histories[key] = seen or _QueueHistory(running, total)
        keys = {job.key for job in snapshot.classes}
        self.left_to_running = {
            key: waited for key, waited in self.left_to_running.items() if key in keys
        }

    def _remember(self, ended: dict[RuntimeKey, _QueueHistory]) -> None:
        """Keeps the run times of queues that have emptied, where no schedd's history has them."""
        for key, seen in ended.items():
            seconds = seen.run_time()
            if seconds is not None and schedd_of(key) not in self.past.read_until:
                for _ in range(_MIN_FINISHED):  # `estimate` does not believe a single run.
                    self.past.add(key, seconds)

    def _history(self, key: RuntimeKey) -> _QueueHistory:
        return self.histories.get(key) or _QueueHistory(running=0, total=0)

    def estimate(self, key: RuntimeKey, declared: float | None) -> float | None:
        """Returns the seconds that one job runs, or None if it must be taken to run long.

        The declared time goes first and that of past jobs next, unless the queue contradicts it.
        """
        seen = self._history(key)
        past = self.past.of(key)
        seconds = declared
        if not seconds and len(past) >= _MIN_FINISHED:
            seconds = median(past[-_LATEST:])
        if not seconds or seen.contradicts(seconds):
            seconds = seen.run_time()
        if seconds is None or seconds <= 0:
            return None
        return max(seconds, seen.quiet, _SHORTEST)

    def time_left(self, key: RuntimeKey, estimate: float | None, age: float) -> float:
        """Returns how much longer a job runs that has run for `age` seconds."""
        if estimate is None:
            return math.inf
        seen = self._history(key)
        if seen.quiet < estimate:
            if age < estimate:
                return estimate - age
            if seen.finished:
                return estimate  # Like jobs keep finishing, so the slot's ad is likely out of date.
        longer = [seconds for seconds in self.past.of(key) if seconds > age]
        return median(longer[-_LATEST:]) - age if longer else math.inf

    def may_wait(self, job: JobClass, now: float, horizon: float) -> bool:
        """Returns False once a class that was left to wait has not shrunk in twice the horizon."""
        since, idle_then = self.left_to_running.get(job.key, (now, job.count))
        return job.count < idle_then or now - since <= 2 * horizon

    def note_waiting(self, job: JobClass, now: float) -> None:
        """Notes that the plan leaves jobs of the class to slots that other jobs will free."""
        since, idle_then = self.left_to_running.get(job.key, (now, job.count))
        if job.count < idle_then:
            since = now
        self.left_to_running[job.key] = since, job.count
