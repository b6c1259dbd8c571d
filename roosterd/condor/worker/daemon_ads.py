"""Sends roosterd's own ad to the collectors, and reads those of every roosterd in the pool."""

from functools import partial

from classad2 import ClassAd
from htcondor2 import AdType, Collector

from roosterd.condor.calls import DaemonAd
from roosterd.condor.worker import knobs
from roosterd.condor.worker.collector import Collectors
from roosterd.condor.worker.forks import ask_each

_IS_OURS = 'MyType == "Roosterd"'
_HEADER = ("Name", "RoosterdRunning", "RoosterdActive", "LastHeardFrom", "AuthenticatedIdentity")
_RUNS_FOR, _ACTIVE_FOR = 60, 25  # An ad proves these two things for so many seconds.
_SEND_TIMEOUT = 4.0


def host_name() -> str:
    return knobs.local("FULL_HOSTNAME")


def advertise(collectors: Collectors, running: bool, active: bool, packed: str) -> None:
    """A collector that hangs delays no other."""
    ad = ClassAd({"MyType": "Roosterd", "Name": host_name(), "Machine": host_name()})
    ad.update({"RoosterdRunning": running, "RoosterdActive": active, "RoosterdState": packed})

    def send(host: str) -> None:
        Collector(host).advertise([ad], "UPDATE_AD_GENERIC")

    ask_each({host: partial(send, host) for host in collectors.hosts()}, _SEND_TIMEOUT)


def read(collectors: Collectors, with_state: bool) -> list[DaemonAd]:
    """The collector judges each ad's age, so no clock of another host matters.

    The bindings cannot name the table of a generic type, so this asks for ads of any type.
    """
    names = (*_HEADER, "RoosterdState") if with_state else _HEADER
    ads = collectors.ads(AdType.Any, names, _IS_OURS)

    def younger_than(seconds: int) -> set[str]:
        constraint = f"{_IS_OURS} && time() - LastHeardFrom < {seconds}"
        return {ad.string("name") for ad in collectors.ads(AdType.Any, ["Name"], constraint)}

    fresh = younger_than(_ACTIVE_FOR) if ads else set()
    alive = fresh if len(fresh) == len(ads) else younger_than(_RUNS_FOR)
    return [
        DaemonAd(
            ad.string("name"),
            ad.flag("roosterdrunning") and ad.string("name") in alive,
            ad.flag("roosterdactive") and ad.string("name") in fresh,
            ad.number("lastheardfrom"),
            ad.string("authenticatedidentity"),
            ad.string("roosterdstate"),
        )
        for ad in ads
    ]
