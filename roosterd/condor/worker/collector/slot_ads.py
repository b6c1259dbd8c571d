"""Reads one slot ad, and the facts that a machine's slot ads state together."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from roosterd.condor.sleeper_ad import as_sleeper
from roosterd.condor.worker.startd.hold_gate import GATE_ATTRIBUTES
from roosterd.condor.worker.startd.idle_drain import (
    DRAIN_ATTRIBUTES,
)
from roosterd.core.addresses import host_name
from roosterd.core.classads.ad import Ad
from roosterd.core.enums.machines import MARKS_WITH_REASON, Mark
from roosterd.core.hold_notes import MAX_NOTE_LENGTH
from roosterd.core.matching import start_clauses
from roosterd.core.matching.slot import Slot
from roosterd.core.model.machine import Startd, StartVerdict

STATUS_ATTRIBUTES = GATE_ATTRIBUTES.union(
    DRAIN_ATTRIBUTES,
    """name machine myaddress startdipaddr absent lastheardfrom daemonstarttime state dynamicslot
    numdynamicslots jobstarts hardwareaddress subnetmask wakeport roosterdmark roosterdfailures
    roosterdstart slotid jobid remoteuser slotbrokencode roosterdreason iswakeable
    totalcpus totalmemory roosterdawakeuntil machinemaxvacatetime hibernationlevel
    activity jobuniverse""".split(),
)
_MAX_TIME = 1 << 40  # A node writes its own ad, so no later time is believed of it.
_MARKS = {mark.value: mark for mark in Mark}


class SlotAd:
    """One slot ad as the collector has it."""

    def __init__(self, ad: Ad) -> None:
        self.ad = ad
        name = ad.string("machine") or ad.string("name").rpartition("@")[2]
        self.machine = host_name(name) or ""
        self.address = ad.string("myaddress") or ad.string("startdipaddr")
        # An address reads `<10.0.0.1:9618?alias=...>`, with an IPv6 host in square brackets.
        self.host = self.address.partition("?")[0].rpartition(":")[0].strip("<[]")
        self.heard = ad.number("lastheardfrom")
        # The time of its start tells one run of a startd from the next. An offline ad has none.
        self.startd = int(ad.number("daemonstarttime"))
        self.offline = ad.flag("offline")
        self.dynamic = ad.flag("dynamicslot")
        self.mark = _MARKS.get(ad.string("roosterdmark"))
        has_reason = self.mark in MARKS_WITH_REASON
        self.marked_reason = ad.string("roosterdreason")[:MAX_NOTE_LENGTH] if has_reason else ""
        self.absent = ad.flag("absent")

    @property
    def startd_name(self) -> str:
        """The slot's name without the `slot1@` before it."""
        return self.ad.string("name").lower().split("@", 1)[-1]

    @cached_property
    def slot(self) -> Slot:
        """The slot as the planner should see it."""
        ad = unmarked(self.ad)
        if self.offline and "draining" in ad.attrs:
            # A slot that was drained when it went to sleep advertises `Start = false`.
            return Slot(as_sleeper(ad))
        return Slot(ad)

    @cached_property
    def has_timed_start(self) -> bool:
        """Whether the slot's START can change with no new ad, because it reads the time.

        A sleeper's START is judged once, by what its ad says when it is first read.
        """
        return not self.offline and start_clauses.changes_with_time(unmarked(self.ad))


def start_verdict(slots: Sequence[SlotAd]) -> StartVerdict | None:
    """Judges the START of one machine's slots.

    Returns None for a startd that drains or stops, and so does not show its START.
    """
    parents = [slot for slot in slots if not slot.dynamic]
    if any(not slot.offline and _hides_its_start(unmarked(slot.ad)) for slot in parents):
        return None
    ads = [slot.slot.ad if slot.offline else unmarked(slot.ad) for slot in parents]
    return start_clauses.verdict_of(ads)


def _hides_its_start(slot: Ad) -> bool:
    """Says whether the ad refuses every job for a reason other than the slot's own START.

    A drain puts its own expression in the place of START, and may let some jobs in by it.
    """
    is_closed_by_drain = slot.flag("draining") and slot.attrs.get("start") == "false"
    return is_closed_by_drain or slot.attrs.get("requirements") == "false"


def unmarked(ad: Ad) -> Ad:
    """Returns the ad without roosterd's own mark and hold, which the pool state knows better."""
    changes = {"roosterdgateopen": "true"} if "roosterdgateopen" in ad.attrs else {}
    if ad.string("roosterdmark"):
        changes["start"] = ad.attrs.get("roosterdstart", "true")
    if not changes and "roosterdstart" not in ad.attrs:
        return ad
    return ad.replace(changes, without=("roosterdstart",))


def startds_of(live: Iterable[SlotAd]) -> tuple[Startd, ...]:
    """Returns each startd with the address of its newest ad."""
    oldest_first = sorted(live, key=lambda slot: slot.heard)
    addresses = {(slot.startd_name, slot.host): slot.address for slot in oldest_first}
    return tuple(sorted(Startd(name, host, address) for (name, host), address in addresses.items()))


def awake_until(ads: Sequence[Ad]) -> int | None:
    """Returns until when every slot is told to stay awake, or None if none takes that order."""
    times = (ad.number("roosterdawakeuntil") for ad in ads if "roosterdawakeuntil" in ad.attrs)
    return min((int(max(0, min(until, _MAX_TIME))) for until in times), default=None)
