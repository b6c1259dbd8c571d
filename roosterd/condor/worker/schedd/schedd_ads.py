"""Reads which schedds send jobs to this pool, and what their ads say of their limits."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from htcondor2 import AdType

from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.core.classads.ad import Ad, references
from roosterd.core.classads.lists import split_list
from roosterd.core.planner.snapshot import NegotiatorConfig, ScheddInfo

_LOCATION = ("name", "myaddress", "condorversion")
_OF_SCHEDDS = (*_LOCATION, "collectorhost", "maxjobsrunning", "curbmatchmaking", "autoclusters")
_OF_SUBMITTERS = ("name", "scheddname", "scheddipaddr", "submittertag", "idlejobs")


class Schedds(NamedTuple):
    """The schedds whose jobs are to be read."""

    chosen: Mapping[str, ScheddInfo]
    # The negotiator knows a schedd by this address, even if the schedd's own ad is missing.
    by_address: Mapping[str, str]


def read_schedds(collectors: Collectors, constraint: str, negotiator: NegotiatorConfig) -> Schedds:
    """Reads the ads of the schedds that meet `constraint`, and those of their submitters."""
    ads = {ad.string("name"): ad for ad in collectors.ads(AdType.Schedd, _OF_SCHEDDS, constraint)}
    reads = references(negotiator.submitter_constraint or "true")
    submitters: defaultdict[str, dict[str, Ad]] = defaultdict(dict)
    by_address = {}
    for ad in collectors.ads(AdType.Submitter, {*_OF_SUBMITTERS, *reads.mine, *reads.unscoped}):
        schedd = ad.string("scheddname")
        if schedd in ads or constraint == "true":
            submitters[schedd][ad.string("name").lower()] = ad
            by_address[ad.string("scheddipaddr")] = schedd
    ours = set(map(_host, collectors.hosts()))
    chosen = {name: _info(ad, submitters[name], ours) for name, ad in ads.items() if name}
    return Schedds(chosen, by_address)


def _info(ad: Ad, submitters: Mapping[str, Ad], our_collectors: set[str]) -> ScheddInfo:
    # A schedd advertises to every collector of its FLOCK_TO, so its ad may be of another pool.
    if submitters:  # A submitter's tag is empty in its own pool, and else names the other pool.
        flocks_here = all(submitter.string("submittertag") for submitter in submitters.values())
    else:
        theirs = set(map(_host, split_list(ad.string("collectorhost"))))
        flocks_here = bool(theirs) and theirs.isdisjoint(our_collectors)
    most = int(ad.number("maxjobsrunning", -1))
    return ScheddInfo(
        location=Ad({name: ad.attrs[name] for name in _LOCATION if name in ad.attrs}),
        submitters=submitters,
        flocks_here=flocks_here,
        max_jobs_running=most if most >= 0 else None,
        curbed=ad.flag("curbmatchmaking"),
        autoclusters=int(ad.number("autoclusters")),
    )


def _host(collector: str) -> str:
    """Spells a collector's name so that two spellings of it compare equal."""
    return collector.lower().partition("?")[0].removesuffix(":9618")
