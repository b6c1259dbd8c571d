"""Whole ads: fetched when they change, kept by the store, and used once the collector has none."""

import json
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import classad2

from roosterd.condor.worker import collector
from roosterd.condor.worker.ad_checks import readable
from roosterd.condor.worker.idle_drain import as_sleeper
from roosterd.condor.worker.slot_ads import SlotAd, SlotAdReader, unmarked
from roosterd.core.classads.ad import Ad
from roosterd.core.collector_view import CachedAds
from roosterd.core.planner.snapshot import Slot

_FOREVER = 2**31 - 1


def fetch(versions: Mapping[str, str], stale_after: float) -> dict[str, CachedAds]:
    """Of the machines whose ads are still of the given version."""
    classads = collector.slots(f"{collector.named(versions)} && DynamicSlot =!= true")
    texts = {}
    for classad in classads:
        with suppress(ValueError):  # the reader skips such an ad too
            text = repr(classad)
            texts[Ad.of(classad, text).source()] = text  # with the names' own letter case
    cached_ads = {}
    for name, seen in SlotAdReader().read(classads, time.time() - stale_after).items():
        drained = any(entry.ad.flag("draining") for entry in seen.current)  # its START is gone
        if seen.current and not (drained and not seen.status.drained):
            whole = [texts[entry.ad.source()] for entry in seen.current]
            cached_ads[name] = CachedAds(
                seen.status.version, zlib.compress(json.dumps(whole).encode())
            )
    return cached_ads


def _classads(packed: bytes) -> list[Any]:
    return [classad2.ClassAd(text) for text in json.loads(zlib.decompress(packed))]


def _asleep(classad: Any) -> Ad:
    return as_sleeper(unmarked(Ad.of(classad)))


def slots(packed: bytes) -> list[Slot]:
    return [Slot(_asleep(classad)) for classad in _classads(packed)]


def _offline_ad(classad: Any) -> Any:
    """Site scripts look attributes up by their usual letter case."""
    spelling = {name.lower(): name for name in classad} | {"offline": "Offline"}
    attrs = {
        spelling.get(name, name): text
        for name, text in _asleep(classad).attrs.items()
        if name not in ("roosterdmark", "roosterdreason", "absent", "lastheardfrom")
        and not name.startswith("updatesequence")
    }
    return classad2.ClassAd(Ad(attrs | {"ClassAdLifetime": str(_FOREVER)}).source())


def long_form(name: str, packed: bytes | None) -> str:
    """One whole slot ad, as ROOSTER_WAKEUP_CMD expects it on standard input."""
    if packed:
        classad = _offline_ad(_classads(packed)[0])
    else:
        found = collector.slots(collector.named([name]))
        classad = found[0] if found else classad2.ClassAd({"Machine": name, "Name": name})
    lines = []
    for attribute in classad:
        try:
            line = classad2.ClassAd({attribute: classad.lookup(attribute)}).printOld()
        except UnicodeDecodeError:
            continue
        if line.count("\n") == 1:  # a newline inside a value would forge the next attribute
            lines.append(line)
    return "".join(lines)


def restore(name: str, packed: bytes) -> None:
    """Advertises the offline ads of a machine that roosterd switched off."""
    classads = _classads(packed)
    last_life = max(SlotAd(Ad.of(classad)).startd for classad in classads)
    present = [SlotAd(ad) for ad in readable(collector.slots(collector.named([name])))]
    if not any(not e.offline and not e.absent and e.startd != last_life for e in present):
        collector.advertise([_offline_ad(classad) for classad in classads], "UPDATE_STARTD_AD")
