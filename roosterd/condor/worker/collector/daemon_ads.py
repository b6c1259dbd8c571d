"""Sends roosterd's own ad to the collectors, and reads those of every roosterd in the pool.

Users and nodes can send ads too, so an ad counts only if the collector has stamped it with one of
roosterd's identities. That stamp can be trusted only in the table of the type Generic: a query for
any type also returns a node's last ad before its sleep, in which the node may write any identity.
"""

import hashlib
import time
from functools import partial

from classad2 import ClassAd, ExprTree
from htcondor2 import AdType, Collector

from roosterd.condor import tokens
from roosterd.condor.call_records import DaemonAd, OwnAd
from roosterd.condor.worker import knobs
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.forks import ask_each
from roosterd.core.classads.ad import Ad, quote
from roosterd.core.classads.lists import split_list

# These are all that is read of an ad, short of its large image.
_HEADER = """Name Machine LastHeardFrom RoosterdRunning RoosterdActive RoosterdTerm
    RoosterdDigest""".split()
_IS_OF_THIS_KIND = "isString(RoosterdDigest)"
_RUNS_FOR = 60  # An ad proves for so many seconds that its sender runs.
_ACTIVE_FOR = 25  # An ad proves for so many seconds that its sender is the active one.
_SENT_AGAIN_WITHIN = 4  # A roosterd takes so many seconds to notice that its ad was overwritten.
_SEND_TIMEOUT = 4.0


def host_name() -> str:
    """Returns this host's name in the pool."""
    return knobs.local("FULL_HOSTNAME")


def identities() -> list[str]:
    """Returns the users whose ads are believed to be a roosterd's.

    These are the names before the "@", since two managers may well differ in their UID_DOMAIN.
    """
    return split_list(knobs.local("ROOSTERD_IDENTITIES")) or [tokens.FULL.user, tokens.WAKE.user]


def advertise(collectors: Collectors, own: OwnAd) -> None:
    """Sends roosterd's own ad to every collector."""
    ad = {
        "MyType": "Generic",
        "Name": f"roosterd{own.suffix}@{host_name()}",
        "Machine": host_name(),
        "RoosterdRunning": own.running,
        "RoosterdActive": own.active,
        "RoosterdTerm": own.term,
        "RoosterdImage": own.image,
        "RoosterdDigest": hashlib.sha256(own.image.encode()).hexdigest(),
    }
    _send(collectors, [ClassAd(ad)], "UPDATE_AD_GENERIC")


def remove(collectors: Collectors) -> None:
    """Withdraws the ads of this host's roosterd.

    Release 23.0 goes by the Requirements, and later ones by the Name.
    """
    queries = []
    for ad in collectors.ads(AdType.Generic, ["Name"], _from_host(host_name())):
        query = ClassAd({"MyType": "Query", "TargetType": "Generic", "Name": ad.string("name")})
        query["Requirements"] = ExprTree(f"TARGET.Name == {quote(ad.string('name'))}")
        queries.append(query)
    if queries:
        _send(collectors, queries, "INVALIDATE_ADS_GENERIC")


def _send(collectors: Collectors, ads: list[ClassAd], command: str) -> None:
    """Sends the ads to each collector from a fork, so that one that hangs delays no other."""

    def send(host: str) -> None:
        Collector(host).advertise(ads, command)

    ask_each({host: partial(send, host) for host in collectors.hosts()}, _SEND_TIMEOUT)


def _is_from_roosterd() -> str:
    user = 'splitUserName(AuthenticatedIdentity ?: "unauthenticated")[0]'
    return f"stringListMember({user}, {quote(','.join(identities()))})"


def _believed() -> str:
    return f"{_IS_OF_THIS_KIND} && {_is_from_roosterd()}"


def _from_host(host: str) -> str:
    return f"{_believed()} && Machine == {quote(host)}"


def _younger_than(seconds: int) -> str:
    """Returns a constraint on an ad's age.

    The collector judges each ad's age, so no clock of another host matters.
    """
    return f"time() - LastHeardFrom < {seconds}"


def read(collectors: Collectors) -> list[DaemonAd]:
    """Returns the newest ad of each host."""
    ads = sorted(collectors.ads(AdType.Generic, _HEADER, _believed()), key=_heard)
    newest = {ad.string("machine"): ad for ad in ads}

    def hosts_heard_within(seconds: int) -> set[str]:
        recent = collectors.ads(
            AdType.Generic, ["Machine"], f"{_believed()} && {_younger_than(seconds)}"
        )
        return {ad.string("machine") for ad in recent}

    if not newest:
        return []
    fresh = hosts_heard_within(_ACTIVE_FOR)
    are_all_fresh = fresh >= newest.keys()
    alive = fresh if are_all_fresh else hosts_heard_within(_RUNS_FOR)
    return [
        DaemonAd(
            name=ad.string("name"),
            host=host,
            is_local=host == host_name(),
            running=ad.flag("roosterdrunning") and host in alive,
            active=ad.flag("roosterdactive") and host in fresh,
            term=int(ad.number("roosterdterm")),
            heard=_heard(ad),
            digest=ad.string("roosterddigest"),
        )
        for host, ad in newest.items()
    ]


def _heard(ad: Ad) -> float:
    return ad.number("lastheardfrom")


def read_patiently(collectors: Collectors) -> list[DaemonAd]:
    """Reads the ads, and waits a few seconds if none is active and one has just been forged.

    A node can overwrite any ad, so a command waits for the true one to be sent again.
    """
    forged = f"{_IS_OF_THIS_KIND} && !{_is_from_roosterd()} && {_younger_than(_SENT_AGAIN_WITHIN)}"
    deadline = time.monotonic() + _SENT_AGAIN_WITHIN
    while True:
        ads = read(collectors)
        if any(ad.active for ad in ads) or time.monotonic() > deadline:
            return ads
        if not collectors.query(AdType.Generic, ["Name"], forged):
            return ads
        time.sleep(0.5)


def read_image(collectors: Collectors, name: str) -> str:
    """Returns the packed image in the ad of this name, or "".

    The ad is read unchecked, since the image is far larger than the limit on the ads that users
    write.
    """
    constraint = f"{_believed()} && Name == {quote(name)}"
    ads = collectors.query(AdType.Generic, ["RoosterdImage"], constraint)
    return str(ads[0].get("RoosterdImage", "")) if ads else ""
