"""Finds one job among the pool's schedds."""

from collections import Counter
from dataclasses import dataclass
from enum import IntEnum

from roosterd.condor.client import CondorPool
from roosterd.condor.worker.calls import Worker
from roosterd.core.classads.ad import Ad
from roosterd.errors import RequestError
from roosterd.explain.jobs.job_ids import JobId


class JobStatus(IntEnum):
    """HTCondor's values of a job's JobStatus."""

    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    FINISHED = 4
    HELD = 5
    SENDING_ITS_OUTPUT = 6
    SUSPENDED = 7


def status_word(status: int) -> str:
    try:
        return JobStatus(status).name.lower().replace("_", " ")
    except ValueError:
        return "other"


@dataclass(frozen=True)
class FoundJob:
    id: JobId
    ad: Ad
    statuses: Counter[int]  # The queued jobs that the id covers are counted by JobStatus.
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, schedd: str, ad: Ad) -> "FoundJob":
        job_id = JobId(schedd, int(ad.number("clusterid")), int(ad.number("procid")))
        return cls(job_id, ad, Counter())

    @property
    def status(self) -> int:
        """Returns the job's JobStatus, or 0 if its cluster has yet to make the job."""
        return int(self.ad.number("jobstatus"))

    @property
    def user(self) -> str:
        return self.ad.string("user") or self.ad.string("owner")

    @property
    def machine(self) -> str:
        """Returns the machine on which the job runs, or last ran."""
        slot = self.ad.string("remotehost") or self.ad.string("lastremotehost")
        return slot.rpartition("@")[2].lower()


async def find_job(pool: CondorPool, wanted: JobId) -> FoundJob:
    among = _schedds_named(wanted.schedd.lower(), await pool.call(Worker.schedd_names))
    found, silent = await pool.call(Worker.find_job, among, wanted.cluster, wanted.proc)
    notes = tuple(f"schedd {name} is unknown: {why}" for name, why in silent.items())
    if len(found) > 1:
        each = (f"{name}#{wanted} ({ad.string('user')})" for name, (ad, _) in sorted(found.items()))
        raise RequestError(f"job {wanted} is on several schedds; name one: {', '.join(each)}", 2)
    if not found and silent:
        raise RequestError(f"cannot tell whether job {wanted} exists: {'; '.join(notes)}")
    if not found:
        raise RequestError(
            f"there is no job {wanted} in the queue or history of {', '.join(among)}; "
            "`condor_q -global -allusers` lists the queued ones",
            2,
        )
    [(schedd, (ad, statuses))] = found.items()
    return FoundJob(JobId(schedd, wanted.cluster, int(ad.number("procid"))), ad, statuses, notes)


def _schedds_named(name: str, schedds: list[str]) -> list[str]:
    """Returns the schedds that a full or a short name means. No name means all of them."""
    if exact := [schedd for schedd in schedds if not name or schedd.lower() == name]:
        return exact
    if by_short_name := [schedd for schedd in schedds if schedd.lower().startswith(f"{name}.")]:
        return by_short_name
    raise RequestError(f"no schedd is known as {name}; the pool has {', '.join(schedds)}", 2)
