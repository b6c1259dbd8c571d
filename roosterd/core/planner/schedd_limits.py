"""A schedd's reasons for not offering an idle job to this pool's negotiator."""

from collections import Counter

from roosterd.core.enums.jobs import Reason
from roosterd.core.matching.job_class import JobClass
from roosterd.core.planner.negotiator_limits import Quota
from roosterd.core.planner.snapshot import Snapshot


class ScheddLimits:
    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self._schedds, self._now = snapshot.schedds, now
        running: Counter[str] = Counter()
        for key, count in snapshot.running.items():
            running[key.partition("\n")[0]] += count
        self._quotas = {
            (name, "schedd", ""): _quota(f"schedd {name}", info.max_jobs_running, running[name])
            for name, info in self._schedds.items()
            if info.max_jobs_running is not None
        }
        for (schedd, sort, name), limit in snapshot.running_limits.items():
            self._quotas[schedd, sort, name] = _quota(f"{sort} {name}", *limit)

    def withholds(self, job: JobClass) -> Reason | None:
        info = self._schedds.get(job.schedd)
        if info and info.flocks_here:
            # A schedd advertises to every pool in FLOCK_TO, but idle jobs only where it flocks now.
            submitter = info.submitters.get(job.usage.submitter.lower())
            if not (submitter and submitter.number("idlejobs")):
                return Reason.NOT_FLOCKING
        if job.cooling_down:
            return Reason.COOL_DOWN
        if at := job.ad.number("deferraltime"):
            early = job.ad.number("deferralpreptime") + job.ad.number("scheddinterval")
            if self._now < at - early:
                return Reason.DEFERRED
        return None

    def is_curbed(self, job: JobClass) -> bool:
        """A large submission curbs a schedd for a moment, and its ad says so for minutes."""
        return job.schedd in self._schedds and self._schedds[job.schedd].curbed

    def quotas(self, job: JobClass) -> list[tuple[Quota, float]]:
        """A parallel job has one shadow for all its slots, so its slots share one job's amount."""
        names = {"schedd": "", "user": job.user, "project": job.ad.string("projectname")}
        found = (self._quotas.get((job.schedd, sort, n.lower())) for sort, n in names.items())
        return [(quota, 1 / job.width) for quota in found if quota]


def _quota(name: str, most: int, running: int) -> Quota:
    return Quota(Reason.MAX_JOBS_RUNNING, name, most, most - running)
