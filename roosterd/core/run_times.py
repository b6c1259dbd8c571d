"""Learns how long jobs run, from how fast they leave the queue."""

from collections import Counter
from dataclasses import dataclass

from roosterd.core.snapshot import Family, Snapshot

_ENOUGH = 2  # jobs seen to finish before their pace is believed
_RECENT = 4  # times the running jobs: how many finished jobs the estimate is made of


@dataclass(slots=True)
class _Record:
    running: int
    total: int
    slot_seconds: float = 0.0
    finished: float = 0.0
    quiet: float = 0.0  # seconds with jobs running and none finishing


class RunTimes:
    """Arrivals hide departures, so the estimate errs toward long jobs, and toward waking."""

    def __init__(self) -> None:
        self._records: dict[Family, _Record] = {}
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
            record = self._records[family] = known.get(family) or _Record(running, total)
            if record.running or running:  # with none running, jobs that leave were removed
                finished = max(0, record.total - total)
                record.slot_seconds += elapsed * max(record.running, running)
                record.finished += finished
                record.quiet = 0.0 if finished or not record.running else record.quiet + elapsed
                if record.finished > (recent := _RECENT * max(running, 4)):
                    record.slot_seconds *= recent / record.finished
                    record.finished = recent
            record.running, record.total = running, total
        keys = {job.key for job in snapshot.classes}
        self._promised = {key: each for key, each in self._promised.items() if key in keys}

    def estimate(self, family: Family, declared: float | None) -> float | None:
        """Seconds for one job, or None: assume that it runs long."""
        record = self._records.get(family) or _Record(0, 0)
        observed = record.slot_seconds / record.finished if record.finished >= _ENOUGH else None
        seconds = observed if declared is None or (observed or 0) > 2 * declared else declared
        return max(seconds, record.quiet) if seconds and seconds > 0 else None

    def keeps_its_promise(self, key: str, idle: int, now: float, horizon: float) -> bool:
        """False for a class that was left to drain, and has not shrunk in twice the time."""
        since, idle_then = self._promised.get(key, (now, idle))
        self._promised[key] = (now, idle) if idle < idle_then else (since, idle)
        return idle < idle_then or now - since <= 2 * horizon
