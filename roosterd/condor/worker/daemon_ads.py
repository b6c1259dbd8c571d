"""Sends roosterd's own ad to the collectors, and reads those of every roosterd in the pool."""

from classad2 import ClassAd
from htcondor2 import AdType

from roosterd.condor.calls import DaemonAd
from roosterd.condor.worker.collector import Collectors

_IS_OURS = 'MyType == "Roosterd"'
_HEADER = ("Name", "RoosterdRunning", "LastHeardFrom", "AuthenticatedIdentity")
_FRESH_FOR = 60


def advertise(collectors: Collectors, name: str, running: bool, packed: str) -> None:
    values = {"MyType": "Roosterd", "Name": name, "Machine": name}
    values_of_ours = {"RoosterdRunning": running, "RoosterdState": packed}
    collectors.advertise([ClassAd({**values, **values_of_ours})], "UPDATE_AD_GENERIC")


def read(collectors: Collectors, with_state: bool) -> list[DaemonAd]:
    """The collector judges each ad's age, so no clock of another host matters.

    The bindings cannot name the table of a generic type, so this asks for ads of any type.
    """
    names = (*_HEADER, "RoosterdState") if with_state else _HEADER
    ads = collectors.ads(AdType.Any, names, _IS_OURS)
    is_fresh = f"{_IS_OURS} && time() - LastHeardFrom < {_FRESH_FOR}"
    fresh = {ad.string("name") for ad in collectors.ads(AdType.Any, ["Name"], is_fresh)}
    return [
        DaemonAd(
            ad.string("name"),
            ad.flag("roosterdrunning") and ad.string("name") in fresh,
            ad.number("lastheardfrom"),
            ad.string("authenticatedidentity"),
            ad.string("roosterdstate"),
        )
        for ad in ads
    ]
