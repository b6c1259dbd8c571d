"""Hides offline ads from the negotiator, and shows them again.

A mark keeps the slot's own START beside it in the ad, so it can be undone from the ad alone.
"""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import classad2

from roosterd.condor.worker import collector
from roosterd.condor.worker.ad_checks import readable
from roosterd.condor.worker.slot_ads import STATUS_ATTRIBUTES, MachineAds, SlotAd, SlotAdReader
from roosterd.core.actions import Marking
from roosterd.core.classads.ad import Ad, quote
from roosterd.core.collector_view import CollectorView
from roosterd.core.enums import Mark
from roosterd.errors import PoolError

_SUPERSEDED = Marking(Mark.SUPERSEDED, "the machine has come back with other ads")
_READ_BACK = (0.05, 0.3, 1.0, 2.0)  # the collector applies an update some time after taking it
NO_RIGHTS = (
    "the collector did not take roosterd's marks; marking needs NEGOTIATOR rights there "
    "(`roosterd doctor` gives the command)"
)


def set_marks(wanted: Mapping[str, Marking], stale_after: float) -> tuple[CollectorView, bool]:
    """The machines as they read afterwards, and whether the collector took any change."""
    reader = SlotAdReader()
    collector.started_at()  # compares the clocks

    def read() -> tuple[float, dict[str, MachineAds], list[Any]]:
        at = time.time()
        classads = collector.slots(collector.named(wanted), STATUS_ATTRIBUTES)
        machines = reader.read(classads, at - stale_after)
        edits = [e for name, seen in machines.items() for e in _edits(seen, wanted[name])]
        return at, machines, edits

    at, machines, edits = read()
    collector.advertise(edits, "MERGE_STARTD_AD")
    left = edits
    for pause in _READ_BACK:
        if left:
            time.sleep(pause)
            at, machines, left = read()
    statuses = {name: seen.status for name, seen in machines.items()}
    view = CollectorView(at, statuses, collector.started_at(), False, frozenset(wanted))
    return view, not edits or len(left) < len(edits)


def remove_every_mark() -> list[str]:
    """The machines that had one."""

    def marked() -> list[SlotAd]:
        classads = collector.slots("isString(RoosterdMark)", STATUS_ATTRIBUTES)
        return [SlotAd(ad) for ad in readable(classads)]

    entries = marked()
    collector.advertise([_edit(entry, Marking(None)) for entry in entries], "MERGE_STARTD_AD")
    for pause in _READ_BACK:
        if not marked():
            return sorted({entry.machine for entry in entries if entry.machine})
        time.sleep(pause)
    raise PoolError(NO_RIGHTS)


def _edits(seen: MachineAds, marking: Marking) -> Iterator[Any]:
    pairs = [(entry, marking if entry.offline else Marking(None)) for entry in seen.current]
    for entry, due in (
        *pairs,
        *((superseded_ad, _SUPERSEDED) for superseded_ad in seen.superseded_ads),
    ):
        if (entry.mark, entry.absent) != (due.mark, due.absent):
            yield _edit(entry, due)


def _edit(entry: SlotAd, marking: Marking) -> Any:
    attrs = entry.ad.attrs
    start = attrs.get("roosterdstart" if entry.mark else "start", "true")
    keys = {"Name": "name", "MyAddress": "myaddress", "StartdIpAddr": "startdipaddr"}
    edit = {name: attrs[key] for name, key in keys.items() if key in attrs} | {
        "MyType": '"Machine"'
    }
    if marking.mark:
        edit |= {
            "Start": "false",
            "RoosterdStart": start,
            "RoosterdMark": quote(marking.mark),
            "RoosterdReason": quote(" ".join(marking.reason.replace("\\", "/").split())),
            "RoosterdFailures": str(marking.failures),
        }
    else:  # a merge cannot delete an attribute
        ours = ("RoosterdStart", "RoosterdMark", "RoosterdReason", "RoosterdFailures")
        edit |= {"Start": start, **dict.fromkeys(ours, "undefined")}
    if marking.absent or entry.absent:
        edit["Absent"] = "true" if marking.absent else "undefined"
    return classad2.ClassAd(Ad(edit).source())
