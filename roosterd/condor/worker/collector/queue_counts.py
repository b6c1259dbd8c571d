"""Reads the counts of jobs that the schedds send to the collector."""

from htcondor2 import AdType

from roosterd.condor.pool_interface import QueueCounts
from roosterd.condor.worker.collector.collectors import Collectors


def read(collectors: Collectors, constraint: str) -> dict[str, QueueCounts]:
    """Returns the counts of each schedd that meets the constraint.

    A schedd sends its ad within SCHEDD_MIN_INTERVAL of a submit or a release.
    """
    ads = collectors.ads(AdType.Schedd, ["Name", "TotalIdleJobs", "JobsSubmitted"], constraint)
    return {
        ad.string("name"): QueueCounts(
            idle=int(ad.number("totalidlejobs")), submitted=int(ad.number("jobssubmitted"))
        )
        for ad in ads
    }
