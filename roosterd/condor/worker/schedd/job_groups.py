"""Turns the ads that a schedd sends for its groups of idle jobs into `JobGroup`s."""

import re
import time
from collections.abc import Collection
from typing import NamedTuple

from roosterd.core.classads.ad import Ad, evaluate
from roosterd.core.matching.class_merging import JobGroup
from roosterd.core.matching.job_class import JobId

# The digest file is named after its cluster, and so keeps two factories' jobs in separate groups.
_FACTORY = (
    "totalsubmitprocs",
    "jobmaterializenextprocid",
    "jobmaterializelimit",
    "jobmaterializepaused",
    "jobmaterializedigestfile",
    "lastholdreasoncode",
)
# Every query for groups asks for these too.
GROUP_ATTRIBUTES = frozenset({*_FACTORY, "autoclusterid", "jobcooldownexpiration"})
# Id numbers a group within one answer, so it would change a class's key as others come and go.
_ADDED = frozenset("id jobstatus managed jobcount jobids servertime mytype targettype".split())
_SUBMITTED_ON_HOLD = 15  # This is a HoldReasonCode.
_JOB_ID = re.compile(r"(\d+)\.(\d+)")
_ARITHMETIC = re.compile(r"[\d ()]+[-+*/%][-+*/%\d ()]+")


class SkippedJobs(NamedTuple):
    """roosterd cannot plan for these jobs. Some between the first and the last may be fine."""

    first: JobId
    last: JobId
    job_ids: str
    cause: str


def id_ends(job_ids: str) -> tuple[JobId, JobId]:
    """Returns the first and the last id in a group's JobIds."""
    ids = _JOB_ID.findall(job_ids) or [(0, 0)]
    first_cluster, first_proc = ids[0]
    last_cluster, last_proc = ids[-1]
    return (int(first_cluster), int(first_proc)), (int(last_cluster), int(last_proc))


def skipped(job_ids: str, cause: str) -> SkippedJobs:
    """Returns the record of the jobs in a group's JobIds, which are skipped for this cause."""
    return SkippedJobs(*id_ends(job_ids), job_ids, cause)


def bookkeeping(projection: Collection[str]) -> frozenset[str]:
    """Returns the attributes of a group's ad that say nothing about where its jobs can run."""
    return _ADDED | GROUP_ATTRIBUTES.difference(projection) | {"autoclusterid"}


def job_group(ad: Ad, dropped: frozenset[str]) -> JobGroup:
    """Converts a group's ad, and leaves the `dropped` attributes out of the ad that it keeps."""
    oldest, newest = id_ends(ad.attrs.get("jobids", ""))
    is_factory = "jobmaterializenextprocid" in ad.attrs
    return JobGroup(
        Ad({name: _worked_out(text) for name, text in ad.attrs.items() if name not in dropped}),
        jobs=int(ad.number("jobcount", 1)),
        oldest=oldest,
        newest=newest,
        autocluster=int(ad.number("autoclusterid", -1)),
        cooling_down=ad.number("jobcooldownexpiration") >= time.time(),
        unmaterialized=_unmaterialized(ad, newest) if is_factory else 0,
    )


def _worked_out(text: str) -> str:
    """Returns the value of an expression that is only arithmetic, and any other as it is.

    condor_submit leaves `request_memory = 100 + $(Process)` as a sum, which is a size too.
    """
    value = evaluate(text, Ad({})) if _ARITHMETIC.fullmatch(text) else None
    return text if value is None else str(value)


def _unmaterialized(ad: Ad, newest: JobId) -> int:
    """Returns how many more jobs a factory will make as fast as machines take them.

    They are taken to be like its latest job. Held jobs count against max_idle, so a factory whose
    jobs begin on hold makes no more until somebody releases them.
    """
    total = ad.number("totalsubmitprocs")
    made = ad.number("jobmaterializenextprocid")
    _, newest_proc = newest
    if newest_proc != made - 1:  # Only the group with the factory's latest job counts the rest.
        return 0
    if ad.number("jobmaterializepaused") or ad.number("lastholdreasoncode") == _SUBMITTED_ON_HOLD:
        return 0
    # Under max_materialize, the jobs in the queue are all that can ever run at once.
    if 0 < ad.number("jobmaterializelimit") < total:
        return 0
    return max(0, int(total - made))
