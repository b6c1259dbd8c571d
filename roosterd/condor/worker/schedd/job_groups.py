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
GROUP_ATTRIBUTES = frozenset({*_FACTORY, "autoclusterid", "jobcooldownexpiration"})
# Id numbers a group within one answer, so it would change a class's key as others come and go.
_ADDED = frozenset("id jobstatus managed jobcount jobids servertime mytype targettype".split())
_SUBMITTED_ON_HOLD = 15
_JOB_ID = re.compile(r"(\d+)\.(\d+)")
_ARITHMETIC = re.compile(r"[\d ()]+[-+*/%][-+*/%\d ()]+")


class SkippedJobs(NamedTuple):
    """roosterd cannot plan for these jobs. Some between the first and the last may be fine."""

    first: JobId
    last: JobId
    job_ids: str
    cause: str


def id_ends(job_ids: str) -> tuple[JobId, JobId]:
    ids = _JOB_ID.findall(job_ids) or [(0, 0)]
    return (int(ids[0][0]), int(ids[0][1])), (int(ids[-1][0]), int(ids[-1][1]))


def skipped(job_ids: str, cause: str) -> SkippedJobs:
    return SkippedJobs(*id_ends(job_ids), job_ids, cause)


def bookkeeping(projection: Collection[str]) -> frozenset[str]:
    """Returns the attributes of a group's ad that say nothing about where its jobs can run."""
    return _ADDED | GROUP_ATTRIBUTES.difference(projection) | {"autoclusterid"}


def job_group(ad: Ad, dropped: frozenset[str]) -> JobGroup:
    oldest, newest = id_ends(ad.attrs.get("jobids", ""))
    return JobGroup(
        Ad({name: _worked_out(text) for name, text in ad.attrs.items() if name not in dropped}),
        int(ad.number("jobcount", 1)),
        oldest,
        newest,
        int(ad.number("autoclusterid", -1)),
        ad.number("jobcooldownexpiration") >= time.time(),
        _unmaterialized(ad, newest) if "jobmaterializenextprocid" in ad.attrs else 0,
    )


def _worked_out(text: str) -> str:
    """condor_submit leaves `request_memory = 100 + $(Process)` as a sum, which is a size too."""
    value = evaluate(text, Ad({})) if _ARITHMETIC.fullmatch(text) else None
    return text if value is None else str(value)


def _unmaterialized(ad: Ad, newest: JobId) -> int:
    """Returns how many more jobs a factory will make as fast as machines take them.

    They are taken to be like its latest job. Held jobs count against max_idle, so a factory whose
    jobs begin on hold makes no more until somebody releases them.
    """
    total, made, limit, paused = (ad.number(name) for name in _FACTORY[:4])
    if newest[1] != made - 1 or paused or ad.number("lastholdreasoncode") == _SUBMITTED_ON_HOLD:
        return 0
    # Under max_materialize, the jobs in the queue are all that can ever run at once.
    return 0 if 0 < limit < total else max(0, int(total - made))
