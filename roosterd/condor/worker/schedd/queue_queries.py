"""The queries that read a schedd's queue, and the limits that it puts on its users."""

import hashlib
from collections.abc import Collection, Iterator
from typing import NamedTuple

import htcondor2
from classad2 import ClassAd

from roosterd.condor.version import condor_version
from roosterd.condor.worker.ad_checks import readable
from roosterd.condor.worker.forks import extend_deadline
from roosterd.core.classads.ad import Ad, quote
from roosterd.core.matching.job_class import Rejection
from roosterd.core.planner.snapshot import RunningLimit

IDLE = "JobStatus == 1"
RUNNING = "JobStatus == 2"
MAX_GROUPS = 130_000  # Beyond so many groups, the users with the most jobs are read in part.

# Scheduler, grid and local universe jobs never run on a machine of the pool. Nor does a job that
# another daemon manages, as the job router does with one that it has sent elsewhere.
_NEEDS_A_SLOT = (
    'JobUniverse =!= 7 && JobUniverse =!= 9 && JobUniverse =!= 12 && Managed =!= "External"'
)
_SAMPLE = 2000  # Of more idle jobs than this, only a sample is compared with the last reading.
_NEARLY = 0.9  # A group that the schedd sends twice counts twice toward its limit.
_PER_USER = 20.0  # Reading one such user's groups may take so many seconds more.
_MAX_REJECTIONS = 10_000
_RUNNING_LIMITS_SINCE = (25, 4)  # An older schedd enforces no MaxJobsRunning of a user or project.


class Fingerprint(NamedTuple):
    """What shows, at little cost, that a queue has changed."""

    idle: int
    running: int
    sample: bytes  # This is a digest of some of the idle jobs.


class QueueQueries:
    """Asks about the jobs that need a slot and meet `constraint`."""

    def __init__(self, location: Ad, constraint: str = "true") -> None:
        self._schedd = htcondor2.Schedd(location.classad)
        self._constraint = f"{_NEEDS_A_SLOT} && {constraint}"

    def jobs(self, constraint: str, names: Collection[str], limit: int = -1) -> list[ClassAd]:
        """Returns these attributes of each job, unchecked."""
        ads: list[ClassAd] = self._schedd.query(
            f"{constraint} && {self._constraint}", list(names), limit=limit
        )
        return ads

    def groups(self, constraint: str, names: Collection[str], limit: int = -1) -> list[ClassAd]:
        """Returns one ad, with a JobCount, for each group of jobs that agree in these attributes.

        The schedd tests the constraint on each group's ad too, so the projection must have all that
        the constraint reads, or nothing comes back. The projection is sent as one string, because
        the schedd logs a line for each item of a list.
        """
        projection = ",".join(sorted({*names, "jobstatus", "jobuniverse", "managed"}))
        wanted = f"{constraint} && {self._constraint}"
        grouping = htcondor2.QueryOpt.GroupBy
        return once_each(self._schedd.query(wanted, [projection], limit=limit, opts=grouping))

    def idle_groups(self, names: Collection[str]) -> tuple[list[ClassAd], int]:
        """Returns about MAX_GROUPS groups at most, and the number of jobs in the others."""
        groups = self.groups(IDLE, names, MAX_GROUPS)
        if len(groups) < _NEARLY * MAX_GROUPS:
            return groups, 0
        # Users with few jobs are read in full, and the others share what is left of the limit.
        groups.clear()  # This frees the memory before the next answers come.
        counts = {ad["User"]: ad["JobCount"] for ad in self.groups(IDLE, ["user"])}
        equal_part = MAX_GROUPS // len(counts)
        large_users = [
            f"User =?= {quote(user)}" for user, jobs in counts.items() if jobs > equal_part
        ]
        is_of_a_large_user = " || ".join(large_users) or "false"
        groups += self.groups(f"{IDLE} && !({is_of_a_large_user})", names)
        limit = (MAX_GROUPS - len(groups)) // max(1, len(large_users))
        for is_of_this_user in large_users:
            extend_deadline(_PER_USER)
            groups += self.groups(f"{IDLE} && {is_of_this_user}", names, limit)
        return groups, max(0, sum(counts.values()) - sum(ad["JobCount"] for ad in groups))

    def fingerprint(self, names: Collection[str]) -> Fingerprint:
        """Counts the jobs, and digests these attributes of a sample of the idle ones.

        Unlike a query for groups, this writes nothing to the SchedLog.
        """
        (totals,) = self._schedd.query(self._constraint, opts=htcondor2.QueryOpt.SummaryOnly)
        idle = int(totals["Idle"])
        digest = hashlib.blake2b(digest_size=16)
        sampled = f"{IDLE} && (ClusterId + ProcId) % {1 + idle // _SAMPLE} == 0"
        for ad in self.jobs(sampled, {*names, "clusterid", "procid"}, 2 * _SAMPLE):
            ad["ServerTime"] = 0  # The schedd adds the time of its answer to every ad.
            digest.update(ascii(_text(ad)).encode())
        return Fingerprint(idle, int(totals["Running"]), digest.digest())

    def has_moved_since(self, at: float) -> bool:
        """Says whether some job has entered its present status since then."""
        return bool(self.jobs(f"EnteredCurrentStatus >= {at:.0f}", ["clusterid"], limit=1))

    def rejections(self, since: float) -> Iterator[tuple[int, Rejection]]:
        """Yields each autocluster that the negotiator has rejected since then, the oldest first.

        The schedd notes a rejection on one job of the autocluster alone.
        """
        names = ["autoclusterid", "lastrejmatchtime", "lastrejmatchreason"]
        # Most jobs lack the attribute. After `undefined &&` the schedd would test all the rest too.
        was_rejected = f"(LastRejMatchTime >= {since:.0f}) =?= true"
        ads = self.jobs(f"{was_rejected} && {IDLE}", names, _MAX_REJECTIONS)
        for ad in sorted(readable(ads), key=lambda ad: ad.number("lastrejmatchtime")):
            at = ad.number("lastrejmatchtime")
            reason = ad.string("lastrejmatchreason").strip()
            yield int(ad.number("autoclusterid", -1)), Rejection(at, reason)


def once_each(groups: list[ClassAd]) -> list[ClassAd]:
    """Drops repeats. Whenever its socket backs up, the schedd sends its current group again."""
    return list({group["Id"]: group for group in groups}.values())


def _text(ad: ClassAd) -> str:
    try:
        return repr(ad)
    except ValueError:  # The ad is not UTF-8, and will be skipped.
        return ""


def read_running_limits(name: str, location: Ad) -> dict[tuple[str, str, str], RunningLimit]:
    """Returns the limits in the form of `Snapshot.running_limits`, as far as the schedd tells.

    A schedd that shows its jobs to anyone still shows these records only to a client that it has
    authenticated. Jobs that an unknown limit withholds are then found by the pool's own evidence.
    """
    if condor_version(location.string("condorversion")) < _RUNNING_LIMITS_SINCE:
        return {}
    schedd = htcondor2.Schedd(location.classad)
    limits = {}
    for kind, attribute, query in (
        ("user", "user", schedd.queryUserAds),
        ("project", "name", schedd.queryProjectAds),
    ):
        names = [attribute, "MaxJobsRunning", "NumRunning", "NumSuspended"]
        try:
            records = query("MaxJobsRunning >= 0", names)
        except htcondor2.HTCondorException:
            continue
        for ad in readable(records):
            running = int(ad.number("numrunning") + ad.number("numsuspended"))
            limit = RunningLimit(int(ad.number("maxjobsrunning")), running)
            limits[name, kind, ad.string(attribute).lower()] = limit
    return limits
