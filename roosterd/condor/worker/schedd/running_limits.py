"""Reads the MaxJobsRunning of a schedd's users and projects."""

import htcondor2

from roosterd.condor.version import condor_version
from roosterd.condor.worker.ad_checks import readable
from roosterd.core.classads.ad import Ad
from roosterd.core.planner.snapshot import RunningLimit

_FIRST_VERSION = (25, 4)  # An older schedd enforces no such limit.


def read_running_limits(name: str, location: Ad) -> dict[tuple[str, str, str], RunningLimit]:
    """Returns the limits in the form of `Snapshot.running_limits`, as far as the schedd tells.

    A schedd that shows its jobs to anyone still shows these records only to a client that it has
    authenticated. Jobs that an unknown limit withholds are then found by the pool's own evidence.
    """
    if condor_version(location.string("condorversion")) < _FIRST_VERSION:
        return {}
    schedd, limits = htcondor2.Schedd(location.classad), {}
    for sort, attribute, query in (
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
            limits[name, sort, ad.string(attribute).lower()] = limit
    return limits
