"""Asks HTCondor's daemons what `doctor` needs to know. Nothing here changes the pool."""

from collections.abc import Iterable, Mapping
from functools import partial

import htcondor2
from htcondor2 import AdType

from roosterd.condor.call_records import Answers
from roosterd.condor.diagnostics import CollectorInfo, Daemons
from roosterd.condor.worker import knobs
from roosterd.condor.worker.collector import daemon_ads
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.forks import ask_each
from roosterd.condor.worker.negotiator import reschedule
from roosterd.condor.worker.negotiator.negotiator_reader import NegotiatorReader
from roosterd.condor.worker.rights import collector_address, granted_to, may_administer
from roosterd.core.classads.ad import Ad, as_number, evaluate, is_literal, references
from roosterd.core.planner.snapshot import NegotiatorConfig

_STARTD_TIMEOUT = 10.0
_RIGHTS = ("READ", "NEGOTIATOR", "ADVERTISE_STARTD", "DAEMON")
_KNOBS = (
    "COLLECTOR_PERSISTENT_AD_LOG",
    "OFFLINE_LOG",
    "ABSENT_REQUIREMENTS",
    "COLLECTOR_REQUIREMENTS",
)
# A rank is tried on slots of both sizes, since the default one weighs cores and memory.
_SMALL_SLOT = {"cpus": "1", "memory": "1024", "rank": "0", "slotid": "1"}
_LARGE_SLOT = _SMALL_SLOT | {"cpus": "512", "memory": "4000000"}
_SLOT_SIZES = (_SMALL_SLOT, _LARGE_SLOT)
_ASLEEP = {"offline": "true"}
_CLAIMED = {"remoteuser": '"user@domain"', "remoteowner": '"user@domain"', "state": '"Claimed"'}


def check_collectors(hosts: Iterable[str], timeout: float) -> Answers[CollectorInfo]:
    """Asks every collector for roosterd's rights, and for its configuration."""
    return ask_each({host: partial(_check_collector, host) for host in hosts}, timeout)


def _check_collector(host: str) -> CollectorInfo:
    # This query raises if the collector is not there at all.
    htcondor2.Collector(host).query(AdType.Collector, projection=["Name"])
    address = collector_address(host)
    rights = set()
    identity = ""
    for right in _RIGHTS:
        if who := granted_to(address, right):
            rights.add(right)
            # The last right counts, since READ may go to a client that has not said who it is.
            identity = who
    try:
        lookup = knobs.remote(address, "COLLECTOR")
        values = {name: value for name in _KNOBS if (value := lookup(name))}
    except htcondor2.HTCondorException:
        values = None
    is_believed = identity.partition("@")[0] in daemon_ads.identities()
    return CollectorInfo(identity, frozenset(rights), values, is_believed)


def check_startds(addresses: Mapping[str, str], timeout: float) -> Answers[bool]:
    """Asks whether each startd takes roosterd for an administrator."""
    tasks = {name: partial(_is_administrator, address) for name, address in addresses.items()}
    return ask_each(tasks, min(timeout, _STARTD_TIMEOUT))


def _is_administrator(address: str) -> bool:
    with knobs.talking_to_a_node():
        if may_administer(address):
            return True
        # This query raises if the startd is not there at all.
        htcondor2.Collector(address).query(AdType.Startd, projection=["Name"])
    return False


def read_daemons(collectors: Collectors, timeout: float) -> Daemons:
    """Reads which daemons the pool has, and how the negotiator ranks slots."""

    def versions(ad_type: AdType) -> dict[str, str]:
        return {
            name: ad.string("condorversion") for name, ad in collectors.daemons(ad_type).items()
        }

    masters = collectors.ads(AdType.Master, ["Machine"], "ROOSTER_StartTime > 0")
    negotiator = NegotiatorReader(collectors)
    config = negotiator.read((), timeout)
    rank = config.pre_job_rank
    return Daemons(
        negotiators=versions(AdType.Negotiator),
        schedds=versions(AdType.Schedd),
        roosters=[ad.string("machine") for ad in masters],
        ranks_sleepers_last=ranks_sleepers_last(rank),
        evicts_before_waking=not ranks_evictions_last(rank) and _preempts(collectors, config),
        applies_hold_list=negotiator.applies_hold_list(),
        refuses_reschedule=reschedule.is_refused(collectors),
        spreads_over_static=spreads_over_static(config),
        spreads_over_partitionable=spreads_over_partitionable(config),
    )


def _preempts(collectors: Collectors, config: NegotiatorConfig) -> bool:
    return config.may_evict_from(collectors.ads(AdType.Startd, ["Rank"], "DynamicSlot =!= true"))


def spreads_over_static(config: NegotiatorConfig) -> bool:
    """Says whether the ranks go by a slot's number, or leave the order of like slots to chance."""
    post_job_rank = config.post_job_rank or "0"
    reads = _slot_attributes(config.pre_job_rank or "0") | _slot_attributes(post_job_rank)
    return "slotid" in reads or is_literal(post_job_rank)


def spreads_over_partitionable(config: NegotiatorConfig) -> bool:
    """Says whether the ranks are seen not to prefer the slot that has less free."""
    for rank in (config.pre_job_rank, config.post_job_rank):
        values = _ranks_of_each_size(rank or "0", {})
        if values is None:
            return False
        of_the_fuller, of_the_emptier = values
        if of_the_fuller != of_the_emptier:
            return of_the_fuller < of_the_emptier
    return True


def ranks_sleepers_last(rank: str) -> bool:
    """Says whether every free slot that is up beats every sleeper."""
    verdict = _always_beats(rank, {}, _ASLEEP)
    return "offline" in _slot_attributes(rank) if verdict is None else verdict


def ranks_evictions_last(rank: str) -> bool:
    """Says whether every sleeper beats every claimed slot."""
    verdict = _always_beats(rank, _ASLEEP, _CLAIMED)
    if verdict is None:
        return not _slot_attributes(rank).isdisjoint({"remoteuser", "remoteowner"})
    return verdict


def _always_beats(rank: str, winner: Mapping[str, str], loser: Mapping[str, str]) -> bool | None:
    """Says whether a slot of any size in the one state outranks a slot of any size in the other.

    Returns None if the rank is empty, or reads attributes that only this site has.
    """
    winners = _ranks_of_each_size(rank, winner)
    losers = _ranks_of_each_size(rank, loser)
    if winners is None or losers is None:
        return None
    return min(winners) > max(losers)


def _ranks_of_each_size(rank: str, state: Mapping[str, str]) -> list[float] | None:
    values = []
    for size in _SLOT_SIZES:
        value = as_number(evaluate(rank, Ad({**size, **state}), Ad({})))
        if value is None:
            return None
        values.append(value)
    return values


def _slot_attributes(rank: str) -> set[str]:
    reads = references(rank)
    return {*reads.mine, *reads.unscoped}
