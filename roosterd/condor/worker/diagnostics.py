"""What `doctor` asks of HTCondor's daemons. Nothing here changes the pool."""

import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import htcondor2

from roosterd.condor.worker import collector, gate
from roosterd.condor.worker.forks import Forks
from roosterd.condor.worker.negotiator import NegotiatorReader
from roosterd.condor.worker.pool_query import SURVEYOR
from roosterd.core.classads.ad import Ad
from roosterd.errors import PoolError

_RIGHTS = ("NEGOTIATOR", "ADVERTISE_STARTD")
_KNOBS = ("COLLECTOR_PERSISTENT_AD_LOG", "OFFLINE_LOG", "ABSENT_REQUIREMENTS")
_HOST = re.compile(r"<?(?:\[(?P<v6>.+?)\]|(?P<name>[^:?>]+))(?::(?P<port>\d+))?\??(?P<more>[^>]*)")


@dataclass(frozen=True)
class CollectorInfo:
    identity: str  # who it takes roosterd for
    rights: frozenset[str]
    knobs: Mapping[str, str] | None  # None if it does not show its configuration


@dataclass(frozen=True)
class Daemons:
    negotiators: Mapping[str, str]  # each with its CondorVersion
    schedds: Mapping[str, str]
    roosters: list[str]  # hosts whose master runs a condor_rooster
    pre_job_rank: str


def ask_collectors(timeout: float) -> dict[str, CollectorInfo | PoolError]:
    tasks = {host: partial(_ask_collector, host) for host in collector.hosts()}
    return Forks[CollectorInfo]().gather(tasks, timeout)


def _ask_collector(host: str) -> CollectorInfo:
    htcondor2.Collector(host).query(htcondor2.AdType.Collector, projection=["Name"])
    address = _address(host)
    granted = {right: who for right in ("READ", *_RIGHTS) if (who := _granted(address, right))}
    try:
        found = gate.read_settings(address, [*_KNOBS, *(f"COLLECTOR.{k}" for k in _KNOBS)])
        knobs = {k: found.get(f"COLLECTOR.{k}", found.get(k, "")) for k in _KNOBS}
        knobs = {name: value for name, value in knobs.items() if value not in ("", "Not defined")}
    except gate.NodeError:
        knobs = None
    # READ comes first, and may be granted to a client that has not said who it is.
    return CollectorInfo([*granted.values()][-1] if granted else "", frozenset(granted), knobs)


def _address(host: str) -> str:
    """Not from an ad: a collector holds its peers' too, and just after a start not its own."""
    parts = _HOST.match(host)
    assert parts
    name = parts["v6"] or parts["name"]
    port = parts["port"] or htcondor2.param.get("COLLECTOR_PORT", 9618)
    family, *_, place = min(socket.getaddrinfo(name, None, type=socket.SOCK_STREAM))  # IPv4 first
    ip = place[0] if family is socket.AF_INET else f"[{place[0]}]"
    return f"<{ip}:{port}?{parts['more'] or f'alias={name}'}>"


def _granted(address: str, right: str) -> str:
    """Who has this right, or the empty string. A ping is authorized, and then does nothing."""
    try:
        answer = Ad.of(htcondor2.ping(address, right))
    except htcondor2.HTCondorException:
        return ""
    allowed = answer.flag("authorizationsucceeded")
    return (answer.string("myremoteusername") or "unauthenticated") if allowed else ""


def ask_nodes(addresses: Mapping[str, str], timeout: float) -> dict[str, bool | PoolError]:
    """Whether each startd takes roosterd for an administrator."""
    tasks = {name: partial(_is_administrator, address) for name, address in addresses.items()}
    return Forks[bool]().gather(tasks, timeout)


def _is_administrator(address: str) -> bool:
    if _granted(address, "ADMINISTRATOR"):
        return True
    htcondor2.Collector(address).query(htcondor2.AdType.Startd, projection=["Name"])  # is it there?
    return False


def read_daemons(timeout: float) -> Daemons:
    def versions(ad_type: object) -> dict[str, str]:
        ads = map(Ad.of, collector.query(ad_type, projection=["Name", "CondorVersion"]))
        return {ad.string("name"): ad.string("condorversion") for ad in ads}

    masters = collector.query(htcondor2.AdType.Master, "ROOSTER_StartTime > 0", ["Machine"])
    return Daemons(
        negotiators=versions(htcondor2.AdType.Negotiator),
        schedds=versions(htcondor2.AdType.Schedd),
        roosters=[Ad.of(ad).string("machine") for ad in masters],
        pre_job_rank=NegotiatorReader().read((), timeout).pre_job_rank,
    )


def leaky_gates() -> list[str]:
    """Machines of the last survey whose gate, once closed, some slot's START would get past."""
    leaky = []
    for name, seen in SURVEYOR.machines.items():
        ads = [entry.ad for entry in seen.current if not entry.offline]
        if any("roosterdgateopen" in ad.attrs for ad in ads) and gate.ungated_slots(ads):
            leaky.append(name)
    return leaky
