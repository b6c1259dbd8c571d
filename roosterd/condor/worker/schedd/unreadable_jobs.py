"""Finds the jobs that make a whole query fail, such as one whose parentheses nest 200 deep."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from roosterd.condor.worker.schedd.queue_queries import QueueQueries
from roosterd.core.classads.ad import quote
from roosterd.core.matching.job_class import JobId

_MAX_RANGES = 8  # One user's unreadable jobs are narrowed down to so many ranges.
_PROCS = 1 << 31


class JobRange(NamedTuple):
    user: str
    first: JobId
    last: JobId
    jobs: int

    def constraint(self) -> str:
        """The constraint is undefined on a group's ad, which has no ids."""
        first, last = (cluster * _PROCS + proc for cluster, proc in (self.first, self.last))
        number = f"ClusterId * {_PROCS} + ProcId"
        return f"(User =?= {quote(self.user)} && {number} >= {first} && {number} <= {last})"


def without(ranges: Iterable[JobRange]) -> str:
    return " && ".join(f"{each.constraint()} =!= true" for each in ranges) or "true"


def find_unreadable(
    queries: QueueQueries, can_read: Callable[[str], bool], seconds: float
) -> list[JobRange]:
    """Halves each user's jobs for as long as time allows. `can_read` tries a constraint."""
    deadline, by_user = time.monotonic() + seconds, defaultdict(list)
    for ad in queries.jobs("JobStatus <= 2", ["user", "clusterid", "procid"]):
        by_user[ad["User"]].append((ad["ClusterId"], ad["ProcId"]))

    def fails(user: str, ids: Sequence[JobId]) -> bool:
        return not can_read(f"{JobRange(user, ids[0], ids[-1], 0).constraint()} =!= false")

    found: list[JobRange] = []
    for user, ids in [(u, sorted(ids)) for u, ids in by_user.items() if fails(u, sorted(ids))]:
        failing, single = deque([ids]), list[list[JobId]]()
        while failing and len(failing) + len(single) < _MAX_RANGES and time.monotonic() < deadline:
            if len(ids := failing.popleft()) == 1:
                single.append(ids)
                continue
            older, newer = ids[: len(ids) // 2], ids[len(ids) // 2 :]
            if fails(user, older):
                failing += [older, newer] if fails(user, newer) else [older]
            else:
                failing.append(newer)
        found += (JobRange(user, ids[0], ids[-1], len(ids)) for ids in (*single, *failing))
    return found
