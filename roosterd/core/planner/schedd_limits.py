"""A schedd's reasons for not offering an idle job to this pool's negotiator."""

from collections import Counter

from roosterd.core.enums.jobs import Reason
from roosterd.core.matching.job_class import JobClass, schedd_of
from roosterd.core.planner.negotiator_limits import Quota, QuotaUse
from roosterd.core.planner.snapshot import Snapshot


class ScheddLimits:
    """Says which jobs their schedds hold back, and what is left of each limit on running jobs."""

    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self._schedds = snapshot.schedds
        self._now = now
        self._quotas = _running_quotas(snapshot)

    def withholds(self, job: JobClass) -> Reason | None:
        """Returns the reason why the schedd offers none of the jobs now, if there is one."""
        info = self._schedds.get(job.schedd)
        # A schedd advertises to every pool in FLOCK_TO, but idle jobs only where it flocks now.
        if info and info.flocks_here and not info.advertises_idle_jobs(job.usage.submitter):
            return Reason.NOT_FLOCKING
        if job.cooling_down:
            return Reason.COOL_DOWN
        if deferred_until := job.ad.number("deferraltime"):
            lead = job.ad.number("deferralpreptime") + job.ad.number("scheddinterval")
            if self._now < deferred_until - lead:
                return Reason.DEFERRED
        return None

    def is_curbed(self, job: JobClass) -> bool:
        """Says whether the schedd's ad says that it is curbed.

        That alone proves little: a large submission curbs a schedd for a moment, and its ad says so
        for minutes.
        """
        return job.schedd in self._schedds and self._schedds[job.schedd].curbed

    def quotas(self, job: JobClass) -> list[QuotaUse]:
        """Returns the limits on running jobs that apply to the class."""
        # A parallel job has one shadow for all its slots, so its slots share one job's amount.
        amount = 1 / job.width
        names = {"schedd": "", "user": job.user, "project": job.ad.string("projectname")}
        uses = []
        for scope, name in names.items():
            if quota := self._quotas.get((job.schedd, scope, name.lower())):
                uses.append(QuotaUse(quota, amount))
        return uses


def _running_quotas(snapshot: Snapshot) -> dict[tuple[str, str, str], Quota]:
    """Returns each limit under a key as in `Snapshot.running_limits`, with the schedds' own."""
    running: Counter[str] = Counter()
    for key, count in snapshot.running.items():
        running[schedd_of(key)] += count
    quotas = {}
    for schedd, info in snapshot.schedds.items():
        if (most := info.max_jobs_running) is not None:
            quotas[schedd, "schedd", ""] = _quota(f"schedd {schedd}", most, running[schedd])
    for (schedd, scope, name), limit in snapshot.running_limits.items():
        quotas[schedd, scope, name] = _quota(f"{scope} {name}", limit.most, limit.running)
    return quotas


def _quota(name: str, most: int, running: int) -> Quota:
    return Quota(Reason.MAX_JOBS_RUNNING, name, size=most, left=most - running)
