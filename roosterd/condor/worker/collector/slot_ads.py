"""Turns slot ads into what the core knows: the status of each machine, and its slots."""

import hashlib
import ipaddress
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from classad2 import ClassAd

from roosterd.condor.sleeper_ad import as_sleeper
from roosterd.condor.worker import ad_checks
from roosterd.condor.worker.startd.hold_gate import GATE_ATTRIBUTES, gate_of, hold_note
from roosterd.condor.worker.startd.idle_drain import (
    BUSY_STATES,
    DRAIN_ATTRIBUTES,
    foreign_drain_reason,
    is_drained,
)
from roosterd.core.addresses import host_name, mac_address
from roosterd.core.classads.ad import Ad
from roosterd.core.collector_view import DEFAULT_VACATE_TIME, MachineStatus, hardware
from roosterd.core.enums.machines import MARKS_WITH_REASON, Mark
from roosterd.core.enums.service import Gate
from roosterd.core.hold_notes import MAX_NOTE_LENGTH
from roosterd.core.matching import start_clauses
from roosterd.core.matching.slot import Slot, is_broken, is_kept_for_parallel_jobs
from roosterd.core.model.machine import Nic, Startd, StartVerdict
from roosterd.core.setting_declaration import DAY

STATUS_ATTRIBUTES = GATE_ATTRIBUTES.union(
    DRAIN_ATTRIBUTES,
    """name machine myaddress startdipaddr absent lastheardfrom daemonstarttime state dynamicslot
    numdynamicslots jobstarts hardwareaddress subnetmask wakeport roosterdmark roosterdfailures
    roosterdstart slotid jobid remoteuser slotbrokencode roosterdreason iswakeable
    totalcpus totalmemory roosterdawakeuntil machinemaxvacatetime hibernationlevel
    activity jobuniverse""".split(),
)
_SAME_SLEEP = 3600  # Offline ads further apart than this are from different sleeps.
_MAX_JOB_IDS = 10
_TIMED_START_LASTS = 10  # A START that reads the time is tried again after so many seconds.
_MARKS = {mark.value: mark for mark in Mark}


class SlotAd:
    """One slot ad as the collector has it."""

    def __init__(self, ad: Ad) -> None:
        self.ad = ad
        name = ad.string("machine") or ad.string("name").rpartition("@")[2]
        self.machine = host_name(name) or ""
        self.address = ad.string("myaddress") or ad.string("startdipaddr")
        self.host = self.address.partition("?")[0].rpartition(":")[0].strip("<[]")
        self.heard = ad.number("lastheardfrom")
        self.startd = int(ad.number("daemonstarttime"))
        self.offline = ad.flag("offline")
        self.dynamic = ad.flag("dynamicslot")
        self.mark = _MARKS.get(ad.string("roosterdmark"))
        has_reason = self.mark in MARKS_WITH_REASON
        self.marked_reason = ad.string("roosterdreason")[:MAX_NOTE_LENGTH] if has_reason else ""
        self.absent = ad.flag("absent")

    @property
    def startd_name(self) -> str:
        return self.ad.string("name").lower().split("@", 1)[-1]

    @cached_property
    def slot(self) -> Slot:
        ad = unmarked(self.ad)
        return Slot(as_sleeper(ad) if self.offline and "draining" in ad.attrs else ad)

    @cached_property
    def has_timed_start(self) -> bool:
        """A sleeper's START is judged once, by what its ad says when it is first read."""
        return not self.offline and start_clauses.changes_with_time(unmarked(self.ad))


def start_verdict(slots: Sequence[SlotAd]) -> StartVerdict | None:
    """Returns None for a startd that drains or stops, and so does not show its START."""
    whole = [slot for slot in slots if not slot.dynamic]
    if any(not slot.offline and _hides_its_start(unmarked(slot.ad)) for slot in whole):
        return None
    return start_clauses.verdict_of([s.slot.ad if s.offline else unmarked(s.ad) for s in whole])


def _hides_its_start(slot: Ad) -> bool:
    """A drain puts its own expression in the place of START, and may let some jobs in by it."""
    is_closed_by_drain = slot.flag("draining") and slot.attrs.get("start") == "false"
    return is_closed_by_drain or slot.attrs.get("requirements") == "false"


def unmarked(ad: Ad) -> Ad:
    """Returns the ad without roosterd's own mark and hold, which the pool state knows better."""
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
    superseded: Sequence[SlotAd]  # These offline ads are left from an earlier boot.
    stale: Sequence[SlotAd] = ()  # The machine has only these ads, which are too old.


class SlotAdReader:
    """Remembers the last answer, so that an ad that has not changed costs one comparison."""

    def __init__(self) -> None:
        self._by_text: dict[str, SlotAd] = {}
        self._by_slots: dict[object, MachineAds] = {}
        self.skipped: list[str] = []

    def read(
        self, classads: list[ClassAd], stale_before: float, lag: float = 0
    ) -> dict[str, MachineAds]:
        """Empties `classads` as it goes, because parsed ads are most of a large pool's memory.

        `lag` is how far the collector's clock is behind ours.
        """
        by_text, self.skipped = {}, []
        stale_before -= lag
        by_machine = defaultdict(list)
        while classads:
            classad = classads.pop()
            try:
                text = repr(classad)
                slot = by_text[text] = self._by_text.get(text) or _checked(classad, text)
            except (ValueError, OverflowError) as error:
                self.skipped.append(f"{ad_checks.label(classad, 'Name')}: {error}")
            else:
                by_machine[slot.machine].append(slot)
        machines = {}
        by_slots: dict[object, MachineAds] = {}
        for name, group in by_machine.items():
            is_timed = any(slot.has_timed_start for slot in group)
            period = stale_before // _TIMED_START_LASTS if is_timed else 0
            key = lag, period, frozenset((slot, slot.heard < stale_before) for slot in group)
            machines[name] = self._by_slots.get(key) or _machine_ads(group, stale_before, lag)
            if machines[name].status.gate is not Gate.BOOTING:  # Booting ends with no new ad.
                by_slots[key] = machines[name]
        self._by_text, self._by_slots = by_text, by_slots
        return machines


def _checked(classad: ClassAd, text: str) -> SlotAd:
    slot = SlotAd(ad_checks.read(classad, text))
    if not slot.machine:
        raise ValueError("its Machine is no host name")
    if "name" not in slot.ad.attrs:
        raise ValueError(f"it is of {slot.machine}, which must give each slot a Name")
    return slot


def _machine_ads(slots: Sequence[SlotAd], stale_before: float, lag: float) -> MachineAds:
    """Parts the ads of the present boot or sleep, which has the newest ad, from older ones."""
    fresh = [slot for slot in slots if slot.offline or slot.heard >= stale_before]
    usable = [slot for slot in fresh if not slot.absent or slot.mark is not None]
    if not usable:
        stale = [slot for slot in slots if not (slot.offline or slot.absent)]
        marks = {slot.mark for slot in stale} or {None}
        status = MachineStatus(stale=bool(stale), marks_agree=len(marks) == 1, mark=marks.pop())
        return MachineAds(status, (), (), stale)
    namesakes = _namesakes([slot for slot in usable if not slot.offline])
    # The host that was there first stands for the machine, so that its status does not alternate.
    candidates = namesakes[0] if namesakes else _sure_to_be_up(usable) or usable
    newest = max(candidates, key=lambda s: (s.mark is not Mark.SUPERSEDED, s.heard, s.offline))
    current = _without_orphans([slot for slot in usable if _same_boot(slot, newest)])
    current.sort(key=lambda slot: slot.ad.attrs["name"])
    superseded = [s for s in usable if s.offline and s not in current]
    status = _status(newest, current, superseded, lag)
    if status.live:
        status = status._replace(startds=startds_of([slot for slot in usable if not slot.offline]))
    if namesakes:
        status = status._replace(conflict=True, jobs_running=sum(map(_claims, namesakes)))
    return MachineAds(status, current, superseded)


def startds_of(live: Iterable[SlotAd]) -> tuple[Startd, ...]:
    """Returns each startd with the address of its newest ad."""
    addresses = {(s.startd_name, s.host): s.address for s in sorted(live, key=lambda s: s.heard)}
    return tuple(sorted(Startd(name, host, at) for (name, host), at in addresses.items()))


def _namesakes(live: Sequence[SlotAd]) -> list[list[SlotAd]]:
    """Returns the slots of each host, the oldest first, if several hosts were up at one time.

    A machine that has moved leaves ads too, but none that is newer than its next start.
    """
    by_host = defaultdict(list)
    for slot in sorted(live, key=lambda slot: slot.startd):
        by_host[slot.host].append(slot)
    if len(by_host) < 2:
        return []
    # The nodes' clocks may differ, so each start is dated by the collector's.
    last_start = max(slot.heard - _uptime(slot) for slot in live)
    since = [own for own in by_host.values() if any(slot.heard > last_start + 1 for slot in own)]
    return since if len(since) > 1 else []


def _uptime(slot: SlotAd) -> float:
    return slot.ad.number("mycurrenttime", slot.heard) - slot.startd


def _sure_to_be_up(slots: Sequence[SlotAd]) -> list[SlotAd]:
    """Returns the live ads that no offline ad refutes, however much newer that is.

    A machine that goes to sleep runs no job, and sends an offline ad for each of its own slots.
    """
    if not (asleep := {slot.ad.attrs["name"].lower() for slot in slots if slot.offline}):
        return []
    live = [slot for slot in slots if not (slot.offline or slot.dynamic)]
    if _claims(live) or any(slot.ad.attrs["name"].lower() not in asleep for slot in live):
        return live
    return []


def _without_orphans(slots: list[SlotAd]) -> list[SlotAd]:
    """Drops the ads of deleted dynamic slots, which can stay in the collector as Claimed."""
    kept = [slot for slot in slots if not slot.dynamic]
    parents = {s.ad.number("slotid"): s for s in kept if "numdynamicslots" in s.ad.attrs}
    left = {number: parent.ad.number("numdynamicslots") for number, parent in parents.items()}
    for child in sorted((s for s in slots if s.dynamic), key=lambda slot: -slot.heard):
        number = child.ad.number("slotid")
        if number not in parents or left[number] > 0 or child.heard > parents[number].heard:
            kept.append(child)
            left[number] = left.get(number, 0) - 1
    return kept


def _same_boot(slot: SlotAd, newest: SlotAd) -> bool:
    if (slot.offline, slot.host) != (newest.offline, newest.host):
        return False
    if slot.offline:
        replaced = slot.mark is Mark.SUPERSEDED and newest.mark is not Mark.SUPERSEDED
        return not replaced and newest.heard - slot.heard < _SAME_SLEEP
    return slot.startd == newest.startd or slot.address != newest.address


def _status(
    newest: SlotAd, current: Sequence[SlotAd], superseded: Iterable[SlotAd], lag: float
) -> MachineStatus:
    ads, ad = [slot.ad for slot in current], newest.ad
    alias = re.search(r"[?&]alias=([^&>]+)", newest.address)
    idle_claims = sum(map(is_kept_for_parallel_jobs, ads))
    return MachineStatus(
        live=not newest.offline,
        offline=newest.offline,
        heard=newest.heard + lag,
        startd=max(slot.startd for slot in current),
        address=newest.address,
        version=_version(newest, current),
        nic=_nic(newest),
        hardware=hardware(ad.number("totalcpus"), ad.number("totalmemory")),
        alias=alias[1].lower() if alias and alias[1].lower() != newest.machine else "",
        hibernated=ad.number("hibernationlevel") > 0,
        has_owner=not newest.offline and any(each.string("state") == "Owner" for each in ads),
        foreign_drain="" if newest.offline else foreign_drain_reason(ads),
        start=start_verdict(current),
        vacate_time=max(0.0, min(ad.number("machinemaxvacatetime", DEFAULT_VACATE_TIME), DAY)),
        wakeable=ad.attrs.get("iswakeable") != "false",
        jobs_running=0 if newest.offline else _claims(current) - idle_claims,
        idle_claims=idle_claims,
        users=tuple(sorted({each.string("remoteuser") for each in ads} - {""})),
        job_ids=_job_ids(ads),
        job_starts=int(max(each.number("jobstarts") for each in ads)),
        gate=gate_of(ads),
        hold_note=newest.marked_reason if newest.mark is Mark.HELD else hold_note(ads),
        drained=is_drained(ads) or (newest.offline and ad.flag("draining")),
        awake_until=awake_until(ads),
        mark=newest.mark,
        marked_reason=newest.marked_reason,
        marked_absent=newest.absent,
        marked_failures=max(0, min(1000, int(ad.number("roosterdfailures")))),
        marks_agree=all(slot.mark is newest.mark for slot in current)
        and all(slot.mark is Mark.SUPERSEDED for slot in superseded),
    )


def awake_until(ads: Sequence[Ad]) -> int | None:
    times = (ad.number("roosterdawakeuntil") for ad in ads if "roosterdawakeuntil" in ad.attrs)
    return min((int(max(0, min(until, 1 << 40))) for until in times), default=None)


def _job_ids(ads: Sequence[Ad]) -> tuple[str, ...]:
    running = [ad for ad in ads if "jobid" in ad.attrs][:_MAX_JOB_IDS]
    return tuple(f"{ad.string('jobid'):.30} ({ad.string('remoteuser'):.80})" for ad in running)


def _claims(slots: Sequence[SlotAd]) -> int:
    # A partitionable slot's count of its children may reach the collector before they do.
    busy = [s for s in slots if s.ad.string("state") in BUSY_STATES]
    children = sum(int(s.ad.number("numdynamicslots")) for s in slots if not s.dynamic)
    # A broken dynamic slot can stay with no claim, and its parent still counts it.
    children -= sum(s.dynamic and s not in busy and is_broken(s.ad) for s in slots)
    return max(len(busy), min(children, 1 << 20))


def _version(newest: SlotAd, current: Sequence[SlotAd]) -> str:
    """A reconfig can change any attribute unseen, so each machine's version also changes hourly."""
    ads = [slot.ad for slot in current if not slot.dynamic]
    since: object = newest.heard
    if not newest.offline:
        hour = (newest.heard + zlib.crc32(newest.machine.encode())) // 3600
        since = max(slot.startd for slot in current), hour, [ad.attrs.get("start") for ad in ads]
    text = repr((newest.offline, since, newest.address, [ad.attrs["name"] for ad in ads]))
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _nic(slot: SlotAd) -> Nic:
    mac, port = mac_address(slot.ad.string("hardwareaddress")), int(slot.ad.number("wakeport", 9))
    nic = Nic(mac, port=port if 0 < port < 65536 else 9, address=slot.host[:64] or None)
    try:
        address, host_bits = (
            ipaddress.IPv4Address(slot.host),
            _host_bits(slot.ad.string("subnetmask")),
        )
    except ValueError:
        return nic
    broadcast = int(address) | host_bits if host_bits > 1 else address
    return nic._replace(broadcast=str(ipaddress.IPv4Address(broadcast)))


@lru_cache(maxsize=64)
def _host_bits(mask: str) -> int:
    return int(ipaddress.IPv4Network(f"0.0.0.0/{mask}").hostmask)
