"""How long before an outage its machines must be held, and which running jobs it would hit."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from roosterd.condor.call_records import StartedJob
from roosterd.condor.worker.calls import Worker
from roosterd.core.planner.forecast.past_run_times import PastRunTimes
from roosterd.core.setting_declaration import DAY, HOUR
from roosterd.errors import PoolError
from roosterd.state.session import open_session

_MARGIN = 1.25
_SHORTEST_HOLD = HOUR
_HOLD_IF_UNKNOWN = DAY
_LONGEST_HOLD = 7 * DAY


@dataclass(frozen=True)
class JobAtRisk:
    """A running job that may not finish in time."""

    id: str
    """The job."""
    user: str
    """Whose it is."""
    machine: str
    """Where it runs."""
    started_at: float
    """When it started."""
    ends_at: float | None
    """When it should end; null if nothing tells how long it runs."""


class OutageJobs(NamedTuple):
    running: list[JobAtRisk]
    longest_run: float | None  # No job is known to have run longer. It is None if none has ended.
    notes: list[str]

    def time_to_finish(self, now: float) -> float:
        """Returns how long jobs need, so that one that starts just before the hold can finish."""
        run_times = [max(now, job.ends_at or now) - job.started_at for job in self.running]
        longest = max([self.longest_run or 0.0, *run_times])
        is_unknown = self.longest_run is None or any(not job.ends_at for job in self.running)
        least = _HOLD_IF_UNKNOWN if is_unknown else _SHORTEST_HOLD
        return min(max(least, _MARGIN * longest), _LONGEST_HOLD)

    def hit_by(self, power_down: float) -> list[JobAtRisk]:
        return [job for job in self.running if job.ends_at is None or job.ends_at > power_down]


async def read(config: Path | None, machines: Collection[str], now: float) -> OutageJobs:
    async with open_session(config) as session:
        past = session.pool.planner_memory.run_times.past
        notes = session.notes
        try:
            found, silent = await session.pool.call(
                Worker.running_jobs, session.engine.pool_state.policy.planning.run_time
            )
        except PoolError as error:
            return OutageJobs([], None, [f"the running jobs are unknown: {error}"])
    notes += [f"the jobs of schedd {name} are unknown: {why}" for name, why in silent.items()]
    jobs = [job for each in found.values() for job in each if job.machine in machines]
    running = [
        JobAtRisk(job.id, job.user, job.machine, job.started_at, _end(job, past, now))
        for job in jobs
    ]
    longest = max((max(times) for times in past.seconds.values() if times), default=None)
    return OutageJobs(running, None if silent else longest, notes)


def _end(job: StartedJob, past: PastRunTimes, now: float) -> float | None:
    """Returns None for a job that has outlasted what it declared, and all like it."""
    lasts = max([job.declared_run_time or 0.0, *past.of(job.runtime_key)])
    return job.started_at + lasts if job.started_at + lasts > now else None
