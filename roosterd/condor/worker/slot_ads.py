"""Turns slot ads into what the core knows: a Sighting of each machine, and its Slots."""

import hashlib
import ipaddress
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from roosterd.condor.worker import ad_checks, collector
from roosterd.condor.worker.gate import GATE_ATTRIBUTES, gate_of, hold_note
from roosterd.condor.worker.idle_drain import DRAIN_ATTRIBUTES, as_sleeper, is_drained
from roosterd.core.addresses import host_name, mac_address
from roosterd.core.classads.ad import Ad
from roosterd.core.collector_view import MachineStatus
from roosterd.core.enums import Gate, Mark
from roosterd.core.model import Nic
from roosterd.core.planner.snapshot import Slot

STATUS_ATTRIBUTES = (
    GATE_ATTRIBUTES
    | DRAIN_ATTRIBUTES
    | frozenset(
        """name machine myaddress startdipaddr absent lastheardfrom daemonstarttime state
        dynamicslot numdynamicslots jobstarts hardwareaddress subnetmask wakeport roosterdmark
        roosterdfailures roosterdstart slotid jobid remoteuser""".split()
    )
)
_SAME_SLEEP = 3600  # offline ads further apart than this are from different nights
_MOST_JOB_IDS = 10
_MARKS = {mark.value: mark for mark in Mark}


class SlotAd:
    """One slot ad as the collector has it."""

    def __init__(self, ad: Ad) -> None:
        self.ad = ad
        self.machine = host_name(ad.string("machine") or ad.string("name").rpartition("@")[2])
        self.address = ad.string("myaddress") or ad.string("startdipaddr")
        self.host = self.address.partition("?")[0].rpartition(":")[0].strip("<[]")
        self.heard = ad.number("lastheardfrom")
        self.startd = int(ad.number("daemonstarttime"))
        self.offline = ad.flag("offline")
        self.dynamic = ad.flag("dynamicslot")
        self.mark = _MARKS.get(ad.string("roosterdmark"))
        self.absent = ad.flag("absent")

    @cached_property
    def slot(self) -> Slot:
        ad = unmarked(self.ad)
        return Slot(as_sleeper(ad) if self.offline and "draining" in ad.attrs else ad)


def unmarked(ad: Ad) -> Ad:
    """The ad without what roosterd itself did to it, which the ledger knows better."""
    changes = {"roosterdgateopen": "true"} if "roosterdgateopen" in ad.attrs else {}
    if ad.string("roosterdmark"):
        changes["start"] = ad.attrs.get("roosterdstart", "true")
    if not changes and "roosterdstart" not in ad.attrs:
        return ad
    kept = {name: text for name, text in ad.attrs.items() if name != "roosterdstart"}
    return Ad(kept | changes)


class MachineAds(NamedTuple):
    status: MachineStatus
    current: Sequence[SlotAd]
    superseded_ads: Sequence[SlotAd]  # offline ads that an earlier life of the machine left behind


class SlotAdReader:
    """Remembers the last answer, so that an ad that has not changed costs one comparison."""

    def __init__(self) -> None:
        self._entries: dict[str, SlotAd] = {}
        self._seen: dict[object, MachineAds] = {}
        self.skipped: list[str] = []

    def read(self, classads: list[Any], stale_before: float) -> dict[str, MachineAds]:
        """Empties `classads` as it goes: parsed ads are most of a large pool's memory."""
        entries, self.skipped, lag = {}, [], collector.lag()
        stale_before -= lag
        by_machine = defaultdict(list)
        while classads:
            classad = classads.pop()
            try:
                text = repr(classad)
                entry = entries[text] = self._entries.get(text) or _entry(classad, text)
            except (ValueError, OverflowError) as error:
                self.skipped.append(f"{ad_checks.label(classad, 'Name')}: {error}")
            else:
                by_machine[entry.machine].append(entry)
        machines = {}
        seen: dict[object, MachineAds] = {}
        for name, group in by_machine.items():
            key = lag, frozenset((entry, entry.heard < stale_before) for entry in group)
            machines[name] = self._seen.get(key) or _see(group, stale_before, lag)
            if machines[name].status.gate is not Gate.BOOTING:  # which ends with no new ad
                seen[key] = machines[name]
        self._entries, self._seen = entries, seen
        return {name: each for name, each in machines.items() if name}


def _entry(classad: Any, text: str) -> SlotAd:
    entry = SlotAd(ad_checks.read(classad, text))
    if not entry.machine:
        raise ValueError("its Machine is no host name")
    if "name" not in entry.ad.attrs:
        raise ValueError(f"it is of {entry.machine}, which must give each slot a Name")
    return entry


def _see(entries: Sequence[SlotAd], stale_before: float, lag: float) -> MachineAds:
    """The newest ad says which life of the machine is the present one."""
    usable = [
        e
        for e in entries
        if (e.offline or e.heard >= stale_before) and (not e.absent or e.mark is not None)
    ]
    if not usable:
        return MachineAds(MachineStatus(), (), ())
    newest = max(usable, key=lambda e: (e.mark is not Mark.SUPERSEDED, e.heard, e.offline))
    current = _without_orphans([entry for entry in usable if _same_life(entry, newest)])
    current.sort(key=lambda entry: entry.ad.attrs["name"])
    superseded_ads = [e for e in usable if e.offline and e not in current]
    status = _status(newest, current, superseded_ads)
    return MachineAds(
        status._replace(heard=newest.heard + lag) if lag else status, current, superseded_ads
    )


def _without_orphans(entries: list[SlotAd]) -> list[SlotAd]:
    """A deleted dynamic slot's ad can stay in the collector, still Claimed. Its parent knows."""
    kept = [entry for entry in entries if not entry.dynamic]
    parents = {e.ad.number("slotid"): e for e in kept if "numdynamicslots" in e.ad.attrs}
    left = {number: parent.ad.number("numdynamicslots") for number, parent in parents.items()}
    for child in sorted((e for e in entries if e.dynamic), key=lambda entry: -entry.heard):
        number = child.ad.number("slotid")
        if number not in parents or left[number] > 0 or child.heard > parents[number].heard:
            kept.append(child)
            left[number] = left.get(number, 0) - 1
    return kept


def _same_life(entry: SlotAd, newest: SlotAd) -> bool:
    if (entry.offline, entry.host) != (newest.offline, newest.host):
        return False
    if entry.offline:
        replaced = entry.mark is Mark.SUPERSEDED and newest.mark is not Mark.SUPERSEDED
        return not replaced and newest.heard - entry.heard < _SAME_SLEEP
    return entry.startd == newest.startd or entry.address != newest.address


def _status(
    newest: SlotAd, current: Sequence[SlotAd], superseded_ads: Iterable[SlotAd]
) -> MachineStatus:
    ads, ad = [entry.ad for entry in current], newest.ad
    gate = gate_of(ads)
    if gate is Gate.NONE and "roosterdgateopen" in ad.attrs:
        gate = Gate.OPEN if newest.offline else Gate.BOOTING  # it has not reported yet
    alias = re.search(r"[?&]alias=([^&>]+)", newest.address)
    return MachineStatus(
        live=not newest.offline,
        offline=newest.offline,
        heard=newest.heard,
        startd=max(entry.startd for entry in current),
        address=newest.address,
        version=_version(newest, current),
        nic=_nic(newest),
        own_address=not alias or alias[1].lower() == newest.machine,
        jobs_running=0 if newest.offline else _claims(current),
        job_ids=_job_ids(ads),
        job_starts=int(max(each.number("jobstarts") for each in ads)),
        gate=gate,
        hold_note=hold_note(ads) if gate in (Gate.CLOSED, Gate.BYPASSED) else "",
        drained=is_drained(ads)
        or (newest.offline and "draining" in ad.attrs and ad.flag("draining")),
        mark=newest.mark,
        marked_absent=newest.absent,
        marked_failures=max(0, min(1000, int(ad.number("roosterdfailures")))),
        marks_agree=all(entry.mark is newest.mark for entry in current)
        and all(superseded_ad.mark is Mark.SUPERSEDED for superseded_ad in superseded_ads),
    )


def _job_ids(ads: Sequence[Ad]) -> tuple[str, ...]:
    running = [ad for ad in ads if "jobid" in ad.attrs][:_MOST_JOB_IDS]
    return tuple(f"{ad.string('jobid'):.30} ({ad.string('remoteuser'):.80})" for ad in running)


def _claims(entries: Sequence[SlotAd]) -> int:
    """A partitionable slot's count of its children may reach the collector before they do."""
    busy = [e for e in entries if e.ad.string("state") in ("Claimed", "Preempting", "Matched")]
    children = sum(int(e.ad.number("numdynamicslots")) for e in entries if not e.dynamic)
    return max(len(busy), min(children, 1 << 20))


def _version(newest: SlotAd, current: Sequence[SlotAd]) -> str:
    names = [entry.ad.attrs["name"] for entry in current if not entry.dynamic]
    life = newest.heard if newest.offline else max(entry.startd for entry in current)
    text = repr((newest.offline, life, newest.address, names))
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _nic(entry: SlotAd) -> Nic:
    port = int(entry.ad.number("wakeport", 9))
    return Nic(
        mac_address(entry.ad.string("hardwareaddress")),
        _broadcast(entry.host, entry.ad.string("subnetmask")),
        port if 0 < port < 65536 else 9,
    )


def _broadcast(host: str, mask: str) -> str | None:
    try:
        address = int(ipaddress.IPv4Address(host))
        return str(ipaddress.IPv4Address(address | _host_bits(mask)))
    except ValueError:
        return None


@lru_cache(maxsize=64)
def _host_bits(mask: str) -> int:
    return int(ipaddress.IPv4Network(f"0.0.0.0/{mask}").hostmask)
