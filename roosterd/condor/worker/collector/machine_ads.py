"""Sorts the collector's slot ads into machines, and works out the status of each."""

import hashlib
import ipaddress
import re
import socket
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from classad2 import ClassAd

from roosterd.condor.group_constraints import group_met
from roosterd.condor.worker import ad_checks
from roosterd.condor.worker.collector.slot_ads import (
    SlotAd,
    awake_until,
    start_verdict,
    startds_of,
    unmarked,
)
from roosterd.condor.worker.startd.hold_gate import gate_of, hold_note, surplus_until
from roosterd.condor.worker.startd.idle_drain import (
    BUSY_STATES,
    foreign_drain_reason,
    is_drained,
)
from roosterd.core.addresses import mac_address
from roosterd.core.classads.ad import Ad
from roosterd.core.collector_view import DEFAULT_VACATE_TIME, MachineStatus, hardware
from roosterd.core.enums.machines import Mark
from roosterd.core.enums.service import Gate
from roosterd.core.matching.slot import is_broken, is_kept_for_parallel_jobs
from roosterd.core.model.machine import Nic
from roosterd.core.policy import GroupConstraints
from roosterd.core.setting_declaration import DAY

_SAME_SLEEP = 3600  # Offline ads further apart than this are from different sleeps.
_MAX_JOB_IDS = 10
_DEFAULT_WAKE_PORT = 9
# A node writes its own ad, so these bound what is believed of it.
_MAX_FAILURES = 1000
_MAX_CLAIMS = 1 << 20
_TIMED_START_LASTS = 10  # A START that reads the time is tried again after so many seconds.


class MachineAds(NamedTuple):
    """One machine's status, and the ads that it was worked out from."""

    status: MachineStatus
    current: Sequence[SlotAd]  # These are of the present boot or sleep.
    superseded: Sequence[SlotAd]  # These offline ads are left from an earlier boot.
    stale: Sequence[SlotAd] = ()  # The machine has only these ads, which are too old.


class SlotAdReader:
    """Sorts slot ads into machines.

    It remembers the last answer, so that an ad that has not changed costs one comparison.
    """

    def __init__(self) -> None:
        self._by_text: dict[str, SlotAd] = {}
        self._by_slots: dict[object, MachineAds] = {}
        self.skipped: list[str] = []

    def read(
        self,
        classads: list[ClassAd],
        stale_before: float,
        lag: float = 0,
        groups: GroupConstraints = (),
    ) -> dict[str, MachineAds]:
        """Returns the ads of each machine, and lists the unusable ads in `skipped`.

        This empties `classads` as it goes, because parsed ads are most of a large pool's memory.
        `lag` is how far the collector's clock is behind ours.
        """
        stale_before -= lag
        machines = {}
        by_slots: dict[object, MachineAds] = {}
        for name, slots in self._slots_by_machine(classads).items():
            is_timed = any(slot.has_timed_start for slot in slots)
            period = stale_before // _TIMED_START_LASTS if is_timed else 0
            # The key has all that the last answer for this machine depended on.
            ages = frozenset((slot, slot.heard < stale_before) for slot in slots)
            key = lag, period, groups, ages
            known = self._by_slots.get(key)
            machines[name] = known or _machine_ads(slots, stale_before, lag, groups)
            if machines[name].status.gate is not Gate.BOOTING:  # Booting ends with no new ad.
                by_slots[key] = machines[name]
        self._by_slots = by_slots
        return machines

    def _slots_by_machine(self, classads: list[ClassAd]) -> dict[str, list[SlotAd]]:
        self.skipped = []
        by_text = {}
        by_machine = defaultdict(list)
        while classads:
            classad = classads.pop()
            try:
                text = repr(classad)
                slot = self._by_text.get(text) or _checked(classad, text)
            except (ValueError, OverflowError) as error:
                self.skipped.append(f"{ad_checks.label(classad, 'Name')}: {error}")
            else:
                by_text[text] = slot
                by_machine[slot.machine].append(slot)
        self._by_text = by_text
        return by_machine


def _checked(classad: ClassAd, text: str) -> SlotAd:
    slot = SlotAd(ad_checks.read(classad, text))
    if not slot.machine:
        raise ValueError("its Machine is no host name")
    if "name" not in slot.ad.attrs:
        raise ValueError(f"it is of {slot.machine}, which must give each slot a Name")
    return slot


def _machine_ads(
    slots: Sequence[SlotAd], stale_before: float, lag: float, groups: GroupConstraints
) -> MachineAds:
    """Parts the ads of the present boot or sleep, which has the newest ad, from older ones.

    The collector keys an ad by name and address, so a machine that comes back on a new address
    may leave its old ads behind.
    """
    fresh = [slot for slot in slots if slot.offline or slot.heard >= stale_before]
    # An Absent ad counts only if it has roosterd's own mark.
    usable = [slot for slot in fresh if not slot.absent or slot.mark is not None]
    if not usable:
        return _without_usable_ads(slots)
    live = [slot for slot in usable if not slot.offline]
    namesakes = _namesakes(live)
    if namesakes:
        # The host that was there first stands for the machine, so its status does not alternate.
        newest = _newest(namesakes[0])
    elif surely_up := _sure_to_be_up(usable):
        newest = _newest(surely_up)
    else:
        newest = _newest(usable)
    current = _without_orphans([slot for slot in usable if _same_boot(slot, newest)])
    current.sort(key=lambda slot: slot.ad.attrs["name"])
    superseded = [slot for slot in usable if slot.offline and slot not in current]
    status = _status(newest, current, superseded, lag)
    if group := group_met(groups, (unmarked(slot.ad) for slot in current)):
        status = status._replace(group=group)
    if status.live:
        status = status._replace(startds=startds_of(live))
    if namesakes:
        status = status._replace(conflict=True, jobs_running=sum(map(_claims, namesakes)))
    return MachineAds(status, current, superseded)


def _without_usable_ads(slots: Sequence[SlotAd]) -> MachineAds:
    stale = [slot for slot in slots if not (slot.offline or slot.absent)]
    marks = {slot.mark for slot in stale} or {None}
    marks_agree = len(marks) == 1
    status = MachineStatus(stale=bool(stale), marks_agree=marks_agree, mark=marks.pop())
    return MachineAds(status, current=(), superseded=(), stale=stale)


def _newest(slots: Sequence[SlotAd]) -> SlotAd:
    """Returns the ad that was heard last, and a superseded one only if there is no other."""
    return max(slots, key=lambda slot: (slot.mark is not Mark.SUPERSEDED, slot.heard, slot.offline))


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
    still_up = [
        slots for slots in by_host.values() if any(slot.heard > last_start + 1 for slot in slots)
    ]
    return still_up if len(still_up) > 1 else []


def _uptime(slot: SlotAd) -> float:
    return slot.ad.number("mycurrenttime", slot.heard) - slot.startd


def _sure_to_be_up(slots: Sequence[SlotAd]) -> list[SlotAd]:
    """Returns the live ads that no offline ad refutes, however much newer that is.

    A machine that goes to sleep runs no job, and sends an offline ad for each of its own slots.
    """
    asleep = {slot.ad.attrs["name"].lower() for slot in slots if slot.offline}
    if not asleep:
        return []
    live = [slot for slot in slots if not (slot.offline or slot.dynamic)]
    if _claims(live) or any(slot.ad.attrs["name"].lower() not in asleep for slot in live):
        return live
    return []


def _without_orphans(slots: list[SlotAd]) -> list[SlotAd]:
    """Drops the ads of deleted dynamic slots, which can stay in the collector as Claimed.

    A parent keeps as many of its newest children as it counts, and any that is newer than itself.
    """
    kept = [slot for slot in slots if not slot.dynamic]
    parents = {
        slot.ad.number("slotid"): slot for slot in kept if "numdynamicslots" in slot.ad.attrs
    }
    places = {slot_id: parent.ad.number("numdynamicslots") for slot_id, parent in parents.items()}
    children = [slot for slot in slots if slot.dynamic]
    for child in sorted(children, key=lambda slot: -slot.heard):
        slot_id = child.ad.number("slotid")
        if slot_id not in parents:
            kept.append(child)
        elif places[slot_id] > 0 or child.heard > parents[slot_id].heard:
            kept.append(child)
            places[slot_id] -= 1
    return kept


def _same_boot(slot: SlotAd, newest: SlotAd) -> bool:
    """Says whether the ad is of the same boot as the newest one, or of the same sleep."""
    if (slot.offline, slot.host) != (newest.offline, newest.host):
        return False
    if slot.offline:
        replaced = slot.mark is Mark.SUPERSEDED and newest.mark is not Mark.SUPERSEDED
        return not replaced and newest.heard - slot.heard < _SAME_SLEEP
    # An ad with another address may be from a second startd on the same host.
    return slot.startd == newest.startd or slot.address != newest.address


def _status(
    newest: SlotAd, current: Sequence[SlotAd], superseded: Iterable[SlotAd], lag: float
) -> MachineStatus:
    """Sums up the current ads. What a machine has only once is taken from the newest."""
    ads = [slot.ad for slot in current]
    idle_claims = sum(map(is_kept_for_parallel_jobs, ads))
    vacate_time = newest.ad.number("machinemaxvacatetime", DEFAULT_VACATE_TIME)
    have_one_mark = all(slot.mark is newest.mark for slot in current)
    are_old_ads_marked = all(slot.mark is Mark.SUPERSEDED for slot in superseded)
    return MachineStatus(
        live=not newest.offline,
        offline=newest.offline,
        heard=newest.heard + lag,
        startd=max(slot.startd for slot in current),
        address=newest.address,
        version=_version(newest, current),
        nic=_nic(newest),
        hardware=hardware(newest.ad.number("totalcpus"), newest.ad.number("totalmemory")),
        alias=_alias(newest),
        hibernated=newest.ad.number("hibernationlevel") > 0,
        has_owner=not newest.offline and any(ad.string("state") == "Owner" for ad in ads),
        foreign_drain="" if newest.offline else foreign_drain_reason(ads),
        start=start_verdict(current),
        vacate_time=max(0.0, min(vacate_time, DAY)),
        wakeable=newest.ad.attrs.get("iswakeable") != "false",
        jobs_running=0 if newest.offline else _claims(current) - idle_claims,
        idle_claims=idle_claims,
        users=tuple(sorted({ad.string("remoteuser") for ad in ads} - {""})),
        job_ids=_job_ids(ads),
        job_starts=int(max(ad.number("jobstarts") for ad in ads)),
        gate=gate_of(ads),
        hold_note=newest.marked_reason if newest.mark is Mark.HELD else hold_note(ads),
        drained=is_drained(ads) or (newest.offline and newest.ad.flag("draining")),
        awake_until=awake_until(ads),
        surplus_until=surplus_until(ads, lag),
        mark=newest.mark,
        marked_reason=newest.marked_reason,
        marked_absent=newest.absent,
        marked_failures=max(0, min(_MAX_FAILURES, int(newest.ad.number("roosterdfailures")))),
        marks_agree=have_one_mark and are_old_ads_marked,
    )


def _alias(slot: SlotAd) -> str:
    """Returns the host name in the slot's address, or "" if that is just the machine's name."""
    named = re.search(r"[?&]alias=([^&>]+)", slot.address)
    alias = named[1].lower() if named else ""
    return "" if alias == slot.machine else alias


def _job_ids(ads: Sequence[Ad]) -> tuple[str, ...]:
    running = [ad for ad in ads if "jobid" in ad.attrs][:_MAX_JOB_IDS]
    return tuple(f"{ad.string('jobid'):.30} ({ad.string('remoteuser'):.80})" for ad in running)


def _claims(slots: Sequence[SlotAd]) -> int:
    """Counts the busy slots, or the dynamic slots that their parents report if those are more."""
    busy = [slot for slot in slots if slot.ad.string("state") in BUSY_STATES]
    # A partitionable slot's count of its children may reach the collector before they do.
    children = sum(int(slot.ad.number("numdynamicslots")) for slot in slots if not slot.dynamic)
    # A broken dynamic slot can stay with no claim, and its parent still counts it.
    broken = [slot for slot in slots if slot.dynamic and slot not in busy and is_broken(slot.ad)]
    return max(len(busy), min(children - len(broken), _MAX_CLAIMS))


def _version(newest: SlotAd, current: Sequence[SlotAd]) -> str:
    """Returns a digest that changes when the machine's cached ads should be fetched again.

    A reconfig can change any attribute unseen, so each machine's version also changes hourly.
    """
    ads = [slot.ad for slot in current if not slot.dynamic]
    since: object = newest.heard
    if not newest.offline:
        # Each machine's hour begins at another second, so that they do not all change at once.
        hour = (newest.heard + zlib.crc32(newest.machine.encode())) // 3600
        since = max(slot.startd for slot in current), hour, [ad.attrs.get("start") for ad in ads]
    text = repr((newest.offline, since, newest.address, [ad.attrs["name"] for ad in ads]))
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _nic(slot: SlotAd) -> Nic:
    """Returns where a magic packet for the slot's machine should go."""
    port = int(slot.ad.number("wakeport", _DEFAULT_WAKE_PORT))
    if not 0 < port < 65536:
        port = _DEFAULT_WAKE_PORT
    mac = mac_address(slot.ad.string("hardwareaddress"))
    nic = Nic(mac, port=port, address=slot.host[:64] or None)
    try:
        address = int.from_bytes(socket.inet_pton(socket.AF_INET, slot.host))
        host_bits = _host_bits(slot.ad.string("subnetmask"))
    except (OSError, ValueError):
        return nic
    if host_bits <= 1:  # A /31 or a /32 has no broadcast address.
        return nic._replace(broadcast=slot.host)
    return nic._replace(broadcast=socket.inet_ntoa((address | host_bits).to_bytes(4)))


@lru_cache(maxsize=64)
def _host_bits(mask: str) -> int:
    return int(ipaddress.IPv4Network(f"0.0.0.0/{mask}").hostmask)
