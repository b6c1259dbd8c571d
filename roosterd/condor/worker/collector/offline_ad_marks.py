"""Hides ads from the negotiator, and shows them again.

A mark keeps the slot's own START beside it in the ad, so it can be undone from the ad alone.
"""

import time
from collections.abc import Iterator, Mapping

from classad2 import ClassAd

from roosterd.condor.worker.ad_checks import readable
from roosterd.condor.worker.collector.collectors import READ_BACK, Collectors
from roosterd.condor.worker.collector.machine_poll import read_machines
from roosterd.condor.worker.collector.slot_ads import (
    STATUS_ATTRIBUTES,
    MachineAds,
    SlotAd,
    SlotAdReader,
)
from roosterd.condor.worker.collector.slot_edits import SlotEdit, edit_slots
from roosterd.core.actions import Marking
from roosterd.core.classads.ad import Ad, quote
from roosterd.core.collector_view import CollectorView
from roosterd.core.enums.machines import LIVE_MARKS, MARKS_WITH_REASON, Mark
from roosterd.errors import PoolError

_SUPERSEDED = Marking(Mark.SUPERSEDED, "the machine has come back with other ads")


def set_marks(
    collectors: Collectors, wanted: Mapping[str, Marking], stale_after: float
) -> tuple[CollectorView, bool]:
    reader = SlotAdReader()

    def read() -> tuple[CollectorView, list[SlotEdit]]:
        view, machines = read_machines(collectors, reader, frozenset(wanted), stale_after)
        return view, [edit for name, ads in machines.items() for edit in _edits(ads, wanted[name])]

    if ignored := collectors.ignored_slots(STATUS_ATTRIBUTES, "isString(RoosterdMark)"):
        edits = [_edit(SlotAd(ad), Marking(None)) for ad in readable(ignored)]
        edit_slots(collectors, edits)
    view, edits = read()
    left = edits
    for pause in READ_BACK:
        if left:  # An edit is sent again, because a startd's own update may have undone it.
            edit_slots(collectors, left)
            time.sleep(pause)
            view, left = read()
    return view, not edits or len(left) < len(edits)


def remove_every_mark(collectors: Collectors) -> list[str]:
    def marked() -> list[SlotAd]:
        classads = collectors.slots(STATUS_ATTRIBUTES, "isString(RoosterdMark)")
        classads += collectors.ignored_slots(STATUS_ATTRIBUTES, "isString(RoosterdMark)")
        return [SlotAd(ad) for ad in readable(classads)]

    slots = marked()
    edit_slots(collectors, [_edit(slot, Marking(None)) for slot in slots])
    for pause in READ_BACK:
        if not marked():
            return sorted({slot.machine for slot in slots if slot.machine})
        time.sleep(pause)
    raise PoolError(
        "the collector did not take roosterd's marks; marking needs NEGOTIATOR or "
        "ADVERTISE_STARTD rights there (`roosterd doctor` gives the command)"
    )


def _edits(ads: MachineAds, marking: Marking) -> Iterator[SlotEdit]:
    # The machine may have come up or gone to sleep since the marking was chosen.
    is_for_live_ads = marking.mark in LIVE_MARKS
    wanted = {
        slot: Marking(None) if slot.offline == is_for_live_ads else marking
        for slot in (*ads.current, *ads.stale)
    }
    for slot, due in (wanted | dict.fromkeys(ads.superseded, _SUPERSEDED)).items():
        reason = due.reason if due.mark in MARKS_WITH_REASON else ""
        if (slot.mark, slot.absent, slot.marked_reason) != (due.mark, due.absent, reason):
            yield _edit(slot, due)


def _edit(slot: SlotAd, marking: Marking) -> SlotEdit:
    attrs = slot.ad.attrs
    start = attrs.get("roosterdstart" if slot.mark else "start", "true")
    keys = ("Name", "MyAddress", "StartdIpAddr")
    edit = {key: attrs[key.lower()] for key in keys if key.lower() in attrs}
    edit["MyType"] = '"Machine"'
    if marking.mark:
        others = (f"TARGET.User =!= {quote(user)}" for user in marking.users)
        edit |= {
            "Start": " && ".join([f"({start})", *others]) if marking.users else "false",
            "RoosterdStart": start,
            "RoosterdMark": quote(marking.mark),
            "RoosterdReason": quote(marking.reason),
            "RoosterdFailures": str(marking.failures),
        }
    else:  # A merge cannot delete an attribute.
        ours = ("RoosterdStart", "RoosterdMark", "RoosterdReason", "RoosterdFailures")
        edit |= {"Start": start, **dict.fromkeys(ours, "undefined")}
    if marking.absent or slot.absent:
        edit["Absent"] = "true" if marking.absent else "undefined"
    return SlotEdit(slot, ClassAd(Ad(edit).source()))
