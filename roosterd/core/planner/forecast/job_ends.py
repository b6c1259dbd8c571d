"""Estimates when running jobs will end."""

from collections import defaultdict
from collections.abc import Sequence

from roosterd.core.matching.job_class import RuntimeKey, user_and_cores
from roosterd.core.planner.forecast.past_run_times import PastRunTimes
from roosterd.core.planner.snapshot import RunningJob, Snapshot


class RunningKeys:
    """Finds the keys that a running job may have. Its slot's ad does not name its command."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._by_user: defaultdict[str, list[RuntimeKey]] = defaultdict(list)
        self._by_user_and_cores: defaultdict[tuple[str, int], list[RuntimeKey]] = defaultdict(list)
        for key in snapshot.running:
            user, cores = user_and_cores(key)
            self._by_user[user].append(key)
            self._by_user_and_cores[user, cores].append(key)

    def of(self, job: RunningJob) -> Sequence[RuntimeKey]:
        with_its_cores = self._by_user_and_cores.get((job.user, job.sizes.get("cpus", -1)))
        return with_its_cores or self._by_user[job.user]


def time_until_all_end(
    jobs: Sequence[RunningJob], keys: RunningKeys, past: PastRunTimes, now: float
) -> float:
    """Returns the seconds in which the jobs, as likely as not, will all have ended.

    Each job is judged by the past jobs of its keys that ran for longer than it has. With none, it
    is taken to be as likely as not to outlast twice its age, as in a long tail.
    """
    longest = 0.0
    for job in jobs:
        # Each job must have ended with this chance, for all to have ended with a chance of a half.
        chance = 0.5 ** (1 / len(jobs))
        age = max(0.0, now - job.started)
        longer = sorted(each for key in keys.of(job) for each in past.of(key) if each > age)
        run_time = longer[int(chance * len(longer))] if longer else age / (1 - chance)
        longest = max(longest, run_time - age)
    return longest
