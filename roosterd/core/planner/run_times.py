"""Learns how long jobs run, from how fast they leave the queue."""

from collections import Counter
from dataclasses import dataclass

from roosterd.core.planner.snapshot import RuntimeKey, Snapshot

_ENOUGH = 2  # jobs seen to finish before their pace is believed
_SHORTEST = 0.1  # no job starts and ends faster
_RECENT = 4  # times the running jobs: how many finished jobs the estimate is made of


@dataclass(slots=True)
class _Record:
    running: int
    total: int
    slot_seconds: float = 0.0
    finished: float = 0.0
    quiet: float = 0.0  # seconds with jobs running and none finishing
    just_left: int = 0

    def advance(self, elapsed: float, running: int, total: int) -> None:
        if self.running or running:  # with none running, jobs that leave were removed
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


class RunTimes:
    """Arrivals hide departures, so the estimate errs toward long jobs, and toward waking."""

    def __init__(self) -> None:
        self._records: dict[RuntimeKey, _Record] = {}
        self._at = 0.0
        self._promised: dict[str, tuple[float, int]] = {}

    def observe(self, snapshot: Snapshot, now: float, longest_gap: float = 600.0) -> None:
        elapsed, self._at = now - self._at, now
        totals = Counter(snapshot.running)
        for job in snapshot.classes:
            totals[job.family] += job.count
        known = self._records if 0 <= elapsed < longest_gap and not snapshot.left_out else {}
        self._records = {}
        for family, total in totals.items():
            running = snapshot.running.get(family, 0)
            if record := known.get(family):
                record.advance(elapsed, running, total)
            self._records[family] = record or _Record(running, total)
        keys = {job.key for job in snapshot.classes}
        self._promised = {key: each for key, each in self._promised.items() if key in keys}

    def estimate(self, family: RuntimeKey, declared: float | None) -> float | None:
        """Seconds for one job, or None: assume that it runs long."""
        record = self._records.get(family) or _Record(0, 0)
        observed = record.slot_seconds / record.finished if record.finished >= _ENOUGH else None
        # While a farm ramps up, most of the time seen was spent on jobs that still run.
        plausible = (declared or 0) * (2 * record.finished + record.running)
        believed = declared and (observed is None or record.slot_seconds <= plausible)
        seconds = declared if believed else observed
        return max(seconds, record.quiet, _SHORTEST) if seconds and seconds > 0 else None

    def keeps_its_promise(self, key: str, idle: int, now: float, horizon: float) -> bool:
        """False for a class that was left to drain, and has not shrunk in twice the time."""
        since, idle_then = self._promised.get(key, (now, idle))
        self._promised[key] = (now, idle) if idle < idle_then else (since, idle)
        return idle < idle_then or now - since <= 2 * horizon
