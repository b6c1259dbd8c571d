"""The part of `why JOB` that runs in the worker which holds the survey."""

from collections.abc import Mapping

from roosterd.core.ads import Ad
from roosterd.explain.misfit import Fitting, try_everywhere
from roosterd.pool import jobs
from roosterd.pool.survey import SURVEYOR


def examine(schedd: str, job: Ad, remembered: Mapping[str, bytes]) -> tuple[str, Fitting] | None:
    """The key of the job's class, and the machines it fits. None if the survey lacks the job."""
    snapshot = SURVEYOR.snapshot(remembered)
    asked = Ad({name: text for name, text in job.attrs.items() if name in SURVEYOR.of_jobs})
    least = jobs.job_class(schedd, asked, 1, "").ad.attrs.items()
    # The schedd adds to the projection whatever that refers to.
    for each in snapshot.classes:
        if each.schedd == schedd and least <= each.ad.attrs.items() <= job.attrs.items():
            return each.key, try_everywhere(each, snapshot.machines)
    return None
