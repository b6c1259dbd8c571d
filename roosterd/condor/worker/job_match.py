"""The part of `why JOB` that runs in the worker which holds the survey."""

from collections.abc import Mapping

from roosterd.condor.worker import schedd
from roosterd.condor.worker.pool_query import SURVEYOR
from roosterd.core.analysis.match_analysis import Fitting, try_everywhere
from roosterd.core.classads.ad import Ad


def examine(name: str, job: Ad, remembered: Mapping[str, bytes]) -> tuple[str, Fitting] | None:
    """The key of the job's class, and the machines it fits. None if the survey lacks the job."""
    snapshot = SURVEYOR.snapshot(remembered)
    asked = Ad({key: text for key, text in job.attrs.items() if key in SURVEYOR.of_jobs})
    least = schedd.job_class(name, asked, 1, "").ad.attrs.items()
    # The schedd adds to the projection whatever that refers to.
    for each in snapshot.classes:
        if each.schedd == name and least <= each.ad.attrs.items() <= job.attrs.items():
            return each.key, try_everywhere(each, snapshot.machines)
    return None
