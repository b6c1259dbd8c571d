"""Finds the jobs that make a whole query fail, such as one whose parentheses nest 200 deep."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from roosterd.condor.worker.schedd.queue_queries import QueueQueries
from roosterd.core.classads.ad import quote
from roosterd.core.matching.job_class import JobId

_MAX_RANGES = 8  # One user's unreadable jobs are narrowed down to so many ranges.
_PROCS = 1 << 31  # No ProcId reaches this, so a job's two ids can be made one number.


class JobRange(NamedTuple):
    """The jobs of one user from one id to another."""

    user: str
    first: JobId
    last: JobId
    jobs: int

    def constraint(self) -> str:
        """Returns the constraint that these jobs meet.

        The constraint is undefined on a group's ad, which has no ids.
        """
        first, last = (cluster * _PROCS + proc for cluster, proc in (self.first, self.last))
        number = f"ClusterId * {_PROCS} + ProcId"
        return f"(User =?= {quote(self.user)} && {number} >= {first} && {number} <= {last})"


def without(ranges: Iterable[JobRange]) -> str:
    """Returns a constraint that leaves these jobs out, and that a group's ad still meets."""
    return " && ".join(f"{jobs.constraint()} =!= true" for jobs in ranges) or "true"


def find_unreadable(
    queries: QueueQueries, can_read: Callable[[str], bool], seconds: float
) -> list[JobRange]:
    """Returns the ranges that hold the unreadable jobs. `can_read` tries a constraint."""
    deadline = time.monotonic() + seconds
    by_user = defaultdict(list)
    idle_or_running = "JobStatus <= 2"
    for ad in queries.jobs(idle_or_running, ["user", "clusterid", "procid"]):
        by_user[ad["User"]].append((ad["ClusterId"], ad["ProcId"]))
    for ids in by_user.values():
        ids.sort()

    def fails(user: str, ids: list[JobId]) -> bool:
        return not can_read(f"{_range_of(user, ids).constraint()} =!= false")

    failing_users = [user for user, ids in by_user.items() if fails(user, ids)]
    ranges: list[JobRange] = []
    for user in failing_users:
        parts = _narrow_down(by_user[user], partial(fails, user), deadline)
        ranges += (_range_of(user, part) for part in parts)
    return ranges


def _range_of(user: str, ids: Sequence[JobId]) -> JobRange:
    return JobRange(user, first=ids[0], last=ids[-1], jobs=len(ids))


def _narrow_down(
    ids: list[JobId], fails: Callable[[list[JobId]], bool], deadline: float
) -> list[list[JobId]]:
    """Halves a failing list of jobs for as long as time allows, and returns the parts that fail."""
    to_halve = deque([ids])
    single: list[list[JobId]] = []
    while to_halve and len(to_halve) + len(single) < _MAX_RANGES and time.monotonic() < deadline:
        part = to_halve.popleft()
        if len(part) == 1:
            single.append(part)
            continue
        middle = len(part) // 2
        older = part[:middle]
        newer = part[middle:]
        if not fails(older):
            to_halve.append(newer)  # The whole fails, so this half needs no test.
            continue
        to_halve.append(older)
        if fails(newer):
            to_halve.append(newer)
    return [*single, *to_halve]
