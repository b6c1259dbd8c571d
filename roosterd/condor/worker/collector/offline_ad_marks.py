"""Hides ads from the negotiator, and shows them again.

A mark keeps the slot's own START beside it in the ad, so it can be undone from the ad alone.
"""

import time
from collections.abc import Iterator, Mapping

from roosterd.condor.worker.ad_checks import readable
from roosterd.condor.worker.collector.ad_edits import SlotEdit, send_edits
from roosterd.condor.worker.collector.collectors import READ_BACK, Collectors
from roosterd.condor.worker.collector.machine_ads import MachineAds, SlotAdReader
from roosterd.condor.worker.collector.machine_poll import read_machines
from roosterd.condor.worker.collector.slot_ads import STATUS_ATTRIBUTES, SlotAd
from roosterd.core.actions import Marking
from roosterd.core.classads.ad import quote
from roosterd.core.collector_view import CollectorView
from roosterd.core.enums.machines import LIVE_MARKS, MARKS_WITH_REASON, Mark
from roosterd.errors import PoolError

_SUPERSEDED = Marking(Mark.SUPERSEDED, "the machine has come back with other ads")
_NO_MARK = Marking(None)
_HAS_A_MARK = "isString(RoosterdMark)"


def set_marks(
    collectors: Collectors, wanted: Mapping[str, Marking], stale_after: float
) -> tuple[CollectorView, bool]:
    """Marks the ads of these machines as wanted, and unmarks any ad that roosterd now ignores.

    Returns the machines as they read afterwards, and False if the collector took none of the edits.
    """
    reader = SlotAdReader()

    def read() -> tuple[CollectorView, list[SlotEdit]]:
        view, machines = read_machines(collectors, reader, frozenset(wanted), stale_after)
        return view, [edit for name, ads in machines.items() for edit in _edits(ads, wanted[name])]

    ignored = readable(collectors.ignored_slots(STATUS_ATTRIBUTES, _HAS_A_MARK))
    send_edits(collectors, [_edit(SlotAd(ad), _NO_MARK) for ad in ignored])
    view, needed = read()
    left = needed
    for pause in READ_BACK:
        if not left:
            break
        # An edit is sent again, because a startd's own update may have undone it.
        send_edits(collectors, left)
        time.sleep(pause)
        view, left = read()
    return view, not needed or len(left) < len(needed)


def remove_every_mark(collectors: Collectors) -> list[str]:
    """Unmarks every ad, and returns the machines that had a mark."""

    def marked() -> list[SlotAd]:
        classads = collectors.slots(STATUS_ATTRIBUTES, _HAS_A_MARK)
        classads += collectors.ignored_slots(STATUS_ATTRIBUTES, _HAS_A_MARK)
        return [SlotAd(ad) for ad in readable(classads)]

    slots = marked()
    send_edits(collectors, [_edit(slot, _NO_MARK) for slot in slots])
    for pause in READ_BACK:
        if not marked():
            return sorted({slot.machine for slot in slots if slot.machine})
        time.sleep(pause)
    raise PoolError(
        "the collector did not take roosterd's marks; marking needs NEGOTIATOR or "
        "ADVERTISE_STARTD rights there (`roosterd doctor` gives the command)"
    )


def _edits(ads: MachineAds, marking: Marking) -> Iterator[SlotEdit]:
    """Yields an edit for each ad of one machine that does not yet read as it should."""
    is_for_live_ads = marking.mark in LIVE_MARKS
    wanted = {}
    for slot in (*ads.current, *ads.stale):
        # The machine may have come up or gone to sleep since the marking was chosen.
        is_live = not slot.offline
        wanted[slot] = marking if is_live == is_for_live_ads else _NO_MARK
    for slot in ads.superseded:
        wanted[slot] = _SUPERSEDED
    for slot, due in wanted.items():
        reason = due.reason if due.mark in MARKS_WITH_REASON else ""
        if (slot.mark, slot.absent, slot.marked_reason) != (due.mark, due.absent, reason):
            yield _edit(slot, due)


def _edit(slot: SlotAd, marking: Marking) -> SlotEdit:
    """Returns the edit that gives the slot this marking, in place of any that it has."""
    attrs = slot.ad.attrs
    start = attrs.get("roosterdstart" if slot.mark else "start", "true")  # This is the slot's own.
    if marking.mark:
        edit = {
            "Start": _marked_start(start, marking),
            "RoosterdStart": start,
            "RoosterdMark": quote(marking.mark),
            "RoosterdReason": quote(marking.reason),
            "RoosterdFailures": str(marking.failures),
        }
    else:  # A merge cannot delete an attribute.
        ours = ("RoosterdStart", "RoosterdMark", "RoosterdReason", "RoosterdFailures")
        edit = {"Start": start, **dict.fromkeys(ours, "undefined")}
    if marking.absent:
        edit["Absent"] = "true"
    elif slot.absent:
        edit["Absent"] = "undefined"
    return SlotEdit.of(slot, edit)


def _marked_start(own_start: str, marking: Marking) -> str:
    """Returns a START that refuses the marking's users, or everyone if it names none."""
    if not marking.users:
        return "false"
    refusals = (f"TARGET.User =!= {quote(user)}" for user in marking.users)
    return " && ".join([f"({own_start})", *refusals])
