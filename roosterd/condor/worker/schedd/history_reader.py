"""Reads the run times of finished jobs from the schedds' histories."""

import math
import time
from collections.abc import Mapping
from functools import partial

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
_PROJECTION = ["User", "Cmd", "RequestCpus", "CompletionDate"]
_PROJECTION += ["RemoteWallClockTime", "LastRemoteWallClockTime"]
_MAX_JOBS = 1000  # One reading takes so many of the latest jobs.
_TIMEOUT = 3.0  # A plan waits for the reading, so a slow history is given up soon.
_EVERY, _AFTER_FAILURE = 30.0, 600.0


class HistoryReader:
    def __init__(self) -> None:
        self._due_at: dict[str, float] = {}
        self._queue_read_at: dict[str, float] = {}

    def read(self, schedds: Mapping[str, tuple[Ad, float]], past: PastRunTimes) -> None:
        """Each schedd comes with its location, and the time at which its queue last changed."""
        now, tasks = time.monotonic(), {}
        for name, (location, changed_at) in schedds.items():
            is_due = now >= self._due_at.get(name, -math.inf)
            if is_due and changed_at != self._queue_read_at.get(name):
                self._queue_read_at[name] = changed_at
                tasks[name] = partial(_finished, name, location, past.read_until.get(name, 0.0))
        answers, failures = ask_each(tasks, _TIMEOUT) if tasks else ({}, {})
        self._due_at |= dict.fromkeys(answers, now + _EVERY)
        self._due_at |= dict.fromkeys(failures, now + _AFTER_FAILURE)
        for name, jobs in answers.items():
            for ended_at, key, seconds in jobs:
                past.add(key, seconds)
                past.read_until[name] = min(ended_at, time.time())


def _finished(name: str, location: Ad, after: float) -> list[tuple[float, RuntimeKey, float]]:
    """Returns when each job ended, its key and its run time, the oldest first."""
    known = f"{_COMPLETED} && CompletionDate <= {after:.0f}"
    schedd = htcondor2.Schedd(location.classad)
    ads = readable(schedd.history(_COMPLETED, _PROJECTION, match=_MAX_JOBS, since=known))
    return sorted(
        (
            ad.number("completiondate"),
            runtime_key(name, ad),
            max(1.0, ad.number("lastremotewallclocktime") or ad.number("remotewallclocktime")),
        )
        for ad in ads
    )


def past_jobs(collectors: Collectors, since: float, most: int) -> Answers[list[PastJob]]:
    located = job_lookup.schedds(collectors).items()
    tasks = {name: partial(_submitted_since, at, since, most) for name, at in located}
    return ask_each(tasks, HISTORY_TIMEOUT)


def _submitted_since(location: Ad, since: float, most: int) -> list[PastJob]:
    older = f"EnteredCurrentStatus < {since - 3600:.0f}"  # History is only roughly sorted.
    schedd, names = htcondor2.Schedd(location.classad), sorted(HISTORY_ATTRIBUTES)
    ads = schedd.history(f"QDate >= {since:.0f}", names, match=most, since=older)
    return [PastJob.of(ad) for ad in readable(ads)]
