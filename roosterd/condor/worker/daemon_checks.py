"""Asks HTCondor's daemons what `doctor` needs to know. Nothing here changes the pool."""

import re
import socket
from collections.abc import Iterable, Mapping
from functools import partial

import htcondor2
from htcondor2 import AdType

from roosterd.condor.calls import Answers
from roosterd.condor.diagnostics import CollectorInfo, Daemons
from roosterd.condor.worker import knobs
from roosterd.condor.worker.collector import Collectors
from roosterd.condor.worker.forks import ask_each
from roosterd.condor.worker.negotiator import NegotiatorReader
from roosterd.core.classads.ad import Ad, as_number, evaluate, references

_STARTD_TIMEOUT = 10.0
_RIGHTS = ("READ", "NEGOTIATOR", "ADVERTISE_STARTD", "DAEMON")
_KNOBS = ("COLLECTOR_PERSISTENT_AD_LOG", "OFFLINE_LOG", "ABSENT_REQUIREMENTS")
_HOST = re.compile(r"<?(?:\[(?P<v6>.+?)\]|(?P<name>[^:?>]+))(?::(?P<port>\d+))?\??(?P<more>[^>]*)")
_SMALL_SLOT = {"cpus": "1", "memory": "1024", "rank": "0", "slotid": "1"}
_LARGE_SLOT = _SMALL_SLOT | {"cpus": "512", "memory": "4000000"}


def check_collectors(hosts: Iterable[str], timeout: float) -> Answers[CollectorInfo]:
    return ask_each({host: partial(_check_collector, host) for host in hosts}, timeout)


def _check_collector(host: str) -> CollectorInfo:
    htcondor2.Collector(host).query(AdType.Collector, projection=["Name"])
    address = _address(host)
    granted = {right: who for right in _RIGHTS if (who := _granted_to(address, right))}
    try:
        lookup = knobs.remote(address, "COLLECTOR")
        values = {name: value for name in _KNOBS if (value := lookup(name))}
    except htcondor2.HTCondorException:
        values = None
    # READ comes first, and may be granted to a client that has not said who it is.
    return CollectorInfo([*granted.values()][-1] if granted else "", frozenset(granted), values)


def _address(host: str) -> str:
    """Uses no ad, since a collector holds its peers' ads too, and at first not its own."""
    parts = _HOST.match(host)
    assert parts
    name = parts["v6"] or parts["name"]
    port = parts["port"] or knobs.local("COLLECTOR_PORT") or 9618
    # IPv4 sorts before IPv6.
    family, *_, place = min(socket.getaddrinfo(name, None, type=socket.SOCK_STREAM))
    ip = place[0] if family is socket.AF_INET else f"[{place[0]}]"
    return f"<{ip}:{port}?{parts['more'] or f'alias={name}'}>"


def _granted_to(address: str, right: str) -> str:
    """Returns who has this right, or "". A ping is authorized, and then does nothing."""
    try:
        answer = Ad.of(htcondor2.ping(address, right))
    except htcondor2.HTCondorException:
        return ""
    allowed = answer.flag("authorizationsucceeded")
    return (answer.string("myremoteusername") or "unauthenticated") if allowed else ""


def check_startds(addresses: Mapping[str, str], timeout: float) -> Answers[bool]:
    tasks = {name: partial(_is_administrator, address) for name, address in addresses.items()}
    return ask_each(tasks, min(timeout, _STARTD_TIMEOUT))


def _is_administrator(address: str) -> bool:
    if _granted_to(address, "ADMINISTRATOR"):
        return True
    # This query raises if the startd is not there at all.
    htcondor2.Collector(address).query(AdType.Startd, projection=["Name"])
    return False


def read_daemons(collectors: Collectors, timeout: float) -> Daemons:
    def versions(ad_type: AdType) -> dict[str, str]:
        return {n: ad.string("condorversion") for n, ad in collectors.daemons(ad_type).items()}

    masters = collectors.ads(AdType.Master, ["Machine"], "ROOSTER_StartTime > 0")
    rank = NegotiatorReader(collectors).read((), timeout).pre_job_rank
    roosters = [ad.string("machine") for ad in masters]
    return Daemons(
        versions(AdType.Negotiator), versions(AdType.Schedd), roosters, ranks_sleepers_last(rank)
    )


def ranks_sleepers_last(rank: str) -> bool:
    up, asleep = (
        [as_number(evaluate(rank, Ad(slot | state), Ad({}))) for slot in (_SMALL_SLOT, _LARGE_SLOT)]
        for state in ({}, {"offline": "true"})
    )
    if None in (*up, *asleep):  # The rank is empty, or reads attributes that only this site has.
        found = references(rank)
        return "offline" in found.mine | found.unscoped
    return all((live or 0) > (sleeper or 0) for live in up for sleeper in asleep)
