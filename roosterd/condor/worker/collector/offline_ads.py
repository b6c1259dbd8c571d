"""Whole slot ads, which are packed for the store and used once the collector has none."""

import json
import time
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress

from classad2 import ClassAd

from roosterd.condor.sleeper_ad import as_sleeper
from roosterd.condor.worker.ad_checks import readable
from roosterd.condor.worker.collector.collectors import READ_BACK, Collectors
from roosterd.condor.worker.collector.machine_ads import SlotAdReader
from roosterd.condor.worker.collector.slot_ads import SlotAd, unmarked
from roosterd.condor.worker.startd import request_rounding
from roosterd.core.classads.ad import Ad
from roosterd.core.collector_view import CachedAds
from roosterd.core.matching.slot import Slot
from roosterd.core.planner.good_ads import flag_changes

_FOREVER = 2**31 - 1  # With this ClassAdLifetime, the collector never lets the ad expire.
_REMOVAL_ROUNDS = 6
_PRESENCE = ("Name", "Machine", "Offline", "Absent", "DaemonStartTime")
# With an old match in its ad, condor_rooster would wake the machine for a job that is long gone.
_NOT_RESTORED = frozenset(
    """classadlifetime roosterdmark roosterdreason absent lastheardfrom machinelastmatchtime
    machinematchcount offlinematches""".split()
)


def fetch(
    collectors: Collectors, earlier: Mapping[str, bytes | None], stale_after: float
) -> dict[str, CachedAds]:
    """Fetches and packs the whole ads of the machines in `earlier`, and notes what has changed."""
    classads = collectors.slots((), "DynamicSlot =!= true", machines=earlier)
    texts = _original_texts(classads)
    machines = SlotAdReader().read(classads, time.time() - stale_after, collectors.lag)
    live_addresses = {
        name: machines[name].status.address
        for name in earlier
        if name in machines and machines[name].status.live
    }
    roundings = request_rounding.of_startds(live_addresses)
    cached_ads = {}
    for name, ads in machines.items():
        # Someone else's drain has replaced the slot's START, so the ad is not worth keeping.
        spoiled = any(slot.ad.flag("draining") for slot in ads.current) and not ads.status.drained
        if spoiled or not ads.current:
            continue
        packed_before = earlier.get(name)
        before = slots(packed_before) if packed_before else []
        cached_ads[name] = CachedAds(
            version=ads.status.version,
            packed=_pack([texts[slot.ad.source()] for slot in ads.current]),
            rounding=roundings.get(name, ()),
            flags=flag_changes(before, [ad.slot for ad in ads.current]),
        )
    return cached_ads


def _original_texts(classads: list[ClassAd]) -> dict[str, str]:
    """Maps each ad's `source` to its original text, which keeps the letter case of its names."""
    texts = {}
    for classad in classads:
        with suppress(ValueError):  # The reader skips such an ad too.
            text = repr(classad)
            texts[Ad.of(classad, text).source()] = text
    return texts


def slots(packed: bytes) -> list[Slot]:
    """Returns the slots in these packed ads, as they would be with their machine asleep."""
    return [Slot(_asleep(classad)) for classad in _unpack(packed)]


def long_form(collectors: Collectors, name: str, packed: bytes | None) -> str:
    """Returns one whole slot ad, with a line for each attribute, as a wake script reads it."""
    if packed:
        classad = _offline_ad(_unpack(packed)[0])
    else:
        advertised = collectors.slots((), machines=[name])
        classad = advertised[0] if advertised else ClassAd({"Machine": name, "Name": name})
    lines = []
    for attribute in classad:
        with suppress(UnicodeDecodeError):
            lines.append(ClassAd({attribute: classad.lookup(attribute)}).printOld())
    # A newline inside a value would forge the next attribute.
    return "".join(line for line in lines if line.count("\n") == 1)


def restore(collectors: Collectors, packed_ads: Mapping[str, bytes]) -> bool:
    """Advertises the packed ads as offline ads.

    Says whether the collector took any, or none was needed.
    """
    unpacked = {name: _unpack(packed) for name, packed in packed_ads.items()}
    last_starts = {
        name: max(SlotAd(Ad.of(classad)).startd for classad in classads)
        for name, classads in unpacked.items()
    }
    offline_ads = {name: list(map(_offline_ad, classads)) for name, classads in unpacked.items()}
    for slot in _present(collectors, unpacked):
        # A live ad from another start of the startd means that the machine is back already.
        if not (slot.offline or slot.absent) and slot.startd != last_starts.get(slot.machine):
            offline_ads.pop(slot.machine, None)
    collectors.advertise([ad for ads in offline_ads.values() for ad in ads], "UPDATE_STARTD_AD")
    for pause in READ_BACK:
        if not offline_ads or any(not slot.absent for slot in _present(collectors, offline_ads)):
            return True
        time.sleep(pause)
    return False


def _present(collectors: Collectors, names: Collection[str]) -> list[SlotAd]:
    classads = collectors.slots(_PRESENCE, machines=names) if names else []
    return [SlotAd(ad) for ad in readable(classads)]


def remove(collectors: Collectors, name: str) -> str:
    """Invalidates the machine's ads. Returns why they are still there, or "".

    This takes several rounds: under EXPIRE_INVALIDATED_ADS, the first only makes an ad Absent.
    """
    for _ in range(_REMOVAL_ROUNDS):
        classads = collectors.slots(["Name", "MyAddress", "StartdIpAddr"], machines=[name])
        if not classads:
            return ""
        query = {"MyType": "Query", "TargetType": "Machine"}
        collectors.advertise([ClassAd({**ad, **query}) for ad in classads], "INVALIDATE_STARTD_ADS")
        time.sleep(0.5)
    return "the collector keeps its ads; give roosterd's token the right ADVERTISE_STARTD"


def _pack(texts: list[str]) -> bytes:
    return zlib.compress(json.dumps(texts).encode())


def _unpack(packed: bytes) -> list[ClassAd]:
    return [ClassAd(text) for text in json.loads(zlib.decompress(packed))]


def _asleep(classad: ClassAd) -> Ad:
    return as_sleeper(unmarked(Ad.of(classad)))


def _offline_ad(classad: ClassAd) -> ClassAd:
    """Returns the ad that the collector should have of this slot while it sleeps."""
    # Site scripts look attributes up by their usual letter case.
    spelling = {name.lower(): name for name in classad} | {"offline": "Offline"}
    attrs = {
        spelling.get(name, name): text
        for name, text in _asleep(classad).attrs.items()
        if name not in _NOT_RESTORED and not name.startswith("updatesequence")
    }
    return ClassAd(Ad(attrs | {"ClassAdLifetime": str(_FOREVER)}).source())
