"""The queries that read a schedd's queue."""

import hashlib
from collections.abc import Collection, Iterator
from typing import NamedTuple

import htcondor2
from classad2 import ClassAd

from roosterd.condor.worker.ad_checks import readable
from roosterd.condor.worker.forks import extend_deadline
from roosterd.core.classads.ad import Ad, quote
from roosterd.core.matching.job_class import Rejection

IDLE, RUNNING = "JobStatus == 1", "JobStatus == 2"
MAX_GROUPS = 130_000  # Beyond so many groups, the users with the most jobs are read in part.

# Scheduler, grid and local universe jobs never run on a machine of the pool. Nor does a job that
# another daemon manages, as the job router does with one that it has sent elsewhere.
_NEEDS_A_SLOT = (
    'JobUniverse =!= 7 && JobUniverse =!= 9 && JobUniverse =!= 12 && Managed =!= "External"'
)
_SAMPLE = 2000  # Of more idle jobs than this, only a sample is compared with the last reading.
_NEARLY = 0.9  # A group that the schedd sends twice counts twice toward its limit.
_PER_USER = 20.0
_MAX_REJECTIONS = 10_000


class Fingerprint(NamedTuple):
    idle: int
    running: int
    sample: bytes


class QueueQueries:
    """Asks about the jobs that need a slot and meet `constraint`."""

    def __init__(self, location: Ad, constraint: str = "true") -> None:
        self._schedd = htcondor2.Schedd(location.classad)
        self._constraint = f"{_NEEDS_A_SLOT} && {constraint}"

    def jobs(self, constraint: str, names: Collection[str], limit: int = -1) -> list[ClassAd]:
        ads: list[ClassAd] = self._schedd.query(
            f"{constraint} && {self._constraint}", list(names), limit=limit
        )
        return ads

    def groups(self, constraint: str, names: Collection[str], limit: int = -1) -> list[ClassAd]:
        """The schedd tests the constraint on each group too, and logs a line per list item."""
        projection = ",".join(sorted({*names, "jobstatus", "jobuniverse", "managed"}))
        wanted = f"{constraint} && {self._constraint}"
        grouping = htcondor2.QueryOpt.GroupBy
        return once_each(self._schedd.query(wanted, [projection], limit=limit, opts=grouping))

    def idle_groups(self, names: Collection[str]) -> tuple[list[ClassAd], int]:
        """Returns about MAX_GROUPS groups at most, and the number of jobs in the others."""
        groups = self.groups(IDLE, names, MAX_GROUPS)
        if len(groups) < _NEARLY * MAX_GROUPS:
            return groups, 0
        groups.clear()
        counts = {ad["User"]: ad["JobCount"] for ad in self.groups(IDLE, ["user"])}
        part = MAX_GROUPS // len(counts)
        large = [f"User =?= {quote(user)}" for user, count in counts.items() if count > part]
        groups += self.groups(f"{IDLE} && !({' || '.join(large) or 'false'})", names)
        part = (MAX_GROUPS - len(groups)) // max(1, len(large))
        for user in large:
            extend_deadline(_PER_USER)
            groups += self.groups(f"{IDLE} && {user}", names, part)
        return groups, max(0, sum(counts.values()) - sum(ad["JobCount"] for ad in groups))

    def fingerprint(self, names: Collection[str]) -> Fingerprint:
        """Unlike a query for groups, this writes nothing to the SchedLog."""
        (totals,) = self._schedd.query(self._constraint, opts=htcondor2.QueryOpt.SummaryOnly)
        idle, digest = int(totals["Idle"]), hashlib.blake2b(digest_size=16)
        sampled = f"{IDLE} && (ClusterId + ProcId) % {1 + idle // _SAMPLE} == 0"
        for ad in self.jobs(sampled, {*names, "clusterid", "procid"}, 2 * _SAMPLE):
            ad["ServerTime"] = 0
            digest.update(ascii(_text(ad)).encode())
        return Fingerprint(idle, int(totals["Running"]), digest.digest())

    def has_moved_since(self, at: float) -> bool:
        return bool(self.jobs(f"EnteredCurrentStatus >= {at:.0f}", ["clusterid"], limit=1))

    def rejections(self, since: float) -> Iterator[tuple[int, Rejection]]:
        """Yields autoclusters, oldest rejection first. The schedd notes one on one job alone."""
        names = ["autoclusterid", "lastrejmatchtime", "lastrejmatchreason"]
        ads = self.jobs(f"{IDLE} && LastRejMatchTime >= {since:.0f}", names, _MAX_REJECTIONS)
        for ad in sorted(readable(ads), key=lambda ad: ad.number("lastrejmatchtime")):
            at, reason = ad.number("lastrejmatchtime"), ad.string("lastrejmatchreason").strip()
            yield int(ad.number("autoclusterid", -1)), Rejection(at, reason)


def once_each(groups: list[ClassAd]) -> list[ClassAd]:
    """Drops repeats. Whenever its socket backs up, the schedd sends its current group again."""
    return list({group["Id"]: group for group in groups}.values())


def _text(ad: ClassAd) -> str:
    try:
        return repr(ad)
    except ValueError:  # The ad is not UTF-8, and will be skipped.
        return ""
