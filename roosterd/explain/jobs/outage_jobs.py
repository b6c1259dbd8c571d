"""How long before an outage the draining must begin, and which running jobs it would hit."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from roosterd.condor.call_records import StartedJob
from roosterd.condor.worker.calls import Worker
from roosterd.core.planner.forecast.past_run_times import PastRunTimes
from roosterd.core.setting_declaration import DAY, HOUR
from roosterd.errors import PoolError
from roosterd.state.session import open_session

_MARGIN = 1.25
_SHORTEST_DRAIN, _DRAIN_IF_UNKNOWN, _LONGEST_DRAIN = HOUR, DAY, 7 * DAY


class JobAtRisk(NamedTuple):
    id: str
    user: str
    machine: str
    started_at: float
    ends_at: float | None  # This is None if nothing tells how long the job runs.


class OutageJobs(NamedTuple):
    running: list[JobAtRisk]
    longest_run: float | None  # No job is known to have run longer. It is None if none has ended.
    notes: list[str]

    def drain_time(self, now: float) -> float:
        """A job that starts just before the draining should still finish."""
        seen = [max(now, job.ends_at or now) - job.started_at for job in self.running]
        is_unknown = self.longest_run is None or any(not job.ends_at for job in self.running)
        least = _DRAIN_IF_UNKNOWN if is_unknown else _SHORTEST_DRAIN
        return min(max(least, _MARGIN * max([self.longest_run or 0.0, *seen])), _LONGEST_DRAIN)

    def hit_by(self, power_down: float) -> list[JobAtRisk]:
        return [job for job in self.running if job.ends_at is None or job.ends_at > power_down]


async def read(config: Path | None, machines: Collection[str], now: float) -> OutageJobs:
    async with open_session(config) as session:
        past, notes = session.pool.planner_memory.run_times.past, session.notes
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
    """A job that has outlasted what it declared, and all like it, may run for any time."""
    lasts = max([job.declared_run_time or 0.0, *past.of(job.runtime_key)])
    return job.started_at + lasts if job.started_at + lasts > now else None
