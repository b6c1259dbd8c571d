"""Reads the run times of finished jobs from the schedds' histories."""

import math
import time
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import htcondor2

from roosterd.condor.call_records import HISTORY_TIMEOUT, Answers
from roosterd.condor.worker.ad_checks import readable
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.forks import ask_each
from roosterd.condor.worker.schedd import job_lookup
from roosterd.core.classads.ad import Ad
from roosterd.core.matching.job_class import RuntimeKey, runtime_key
from roosterd.core.planner.forecast.past_job import HISTORY_ATTRIBUTES, PastJob
from roosterd.core.planner.forecast.past_run_times import PastRunTimes

_COMPLETED = "JobStatus == 4"
_PROJECTION = """User Cmd RequestCpus CompletionDate RemoteWallClockTime
    LastRemoteWallClockTime""".split()
_MAX_JOBS = 1000  # One reading takes so many of the latest jobs.
_TIMEOUT = 3.0  # A plan waits for the reading, so a slow history is given up soon.
_EVERY = 30.0  # A history is read at most once in so many seconds.
_AFTER_FAILURE = 600.0


class _FinishedJob(NamedTuple):
    ended_at: float
    key: RuntimeKey
    seconds: float


class HistoryReader:
    """Follows the schedds' histories, and reads one only after its queue has changed."""

    def __init__(self) -> None:
        self._due_at: dict[str, float] = {}
        self._queue_read_at: dict[str, float] = {}

    def read(self, schedds: Mapping[str, tuple[Ad, float]], past: PastRunTimes) -> None:
        """Adds to `past` the run times of the jobs that have finished since the last reading.

        Each schedd comes with its location, and the time at which its queue last changed.
        """
        now = time.monotonic()
        tasks = {}
        for name, (location, changed_at) in schedds.items():
            is_due = now >= self._due_at.get(name, -math.inf)
            if is_due and changed_at != self._queue_read_at.get(name):
                self._queue_read_at[name] = changed_at
                tasks[name] = partial(_finished, name, location, past.read_until.get(name, 0.0))
        answers, failures = ask_each(tasks, _TIMEOUT)
        self._due_at |= dict.fromkeys(answers, now + _EVERY)
        self._due_at |= dict.fromkeys(failures, now + _AFTER_FAILURE)
        for name, jobs in answers.items():
            for job in jobs:
                past.add(job.key, job.seconds)
                past.read_until[name] = min(job.ended_at, time.time())


def _finished(name: str, location: Ad, after: float) -> list[_FinishedJob]:
    """Returns the jobs that one schedd has completed after this time, the oldest first."""
    known = f"{_COMPLETED} && CompletionDate <= {after:.0f}"
    schedd = htcondor2.Schedd(location.classad)
    jobs = []
    for ad in readable(schedd.history(_COMPLETED, _PROJECTION, match=_MAX_JOBS, since=known)):
        seconds = ad.number("lastremotewallclocktime") or ad.number("remotewallclocktime")
        jobs.append(
            _FinishedJob(ad.number("completiondate"), runtime_key(name, ad), max(1.0, seconds))
        )
    return sorted(jobs)


def past_jobs(collectors: Collectors, since: float, most: int) -> Answers[list[PastJob]]:
    """Reads from each schedd's history up to `most` jobs that were submitted since then."""
    located = job_lookup.schedds(collectors).items()
    tasks = {name: partial(_submitted_since, location, since, most) for name, location in located}
    return ask_each(tasks, HISTORY_TIMEOUT)


def _submitted_since(location: Ad, since: float, most: int) -> list[PastJob]:
    ads = htcondor2.Schedd(location.classad).history(
        f"QDate >= {since:.0f}",
        sorted(HISTORY_ATTRIBUTES),
        match=most,
        since=job_lookup.history_older_than(since),
    )
    return [PastJob.of(ad) for ad in readable(ads)]
