"""Edits slot ads in the collectors."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import htcondor2
from classad2 import ClassAd

from roosterd.condor.worker.collector.collectors import ABSENT_TOO, Collectors
from roosterd.condor.worker.collector.slot_ads import SlotAd
from roosterd.condor.worker.rights import collector_address, granted_to
from roosterd.core.classads.ad import Ad, quote

# An update that a startd sends between the reading and the writing is lost, so that time is short.
_MACHINES_AT_ONCE = 10


class SlotEdit(NamedTuple):
    slot: SlotAd
    changes: ClassAd  # These include the attributes by which the collector finds the ad.

    @classmethod
    def of(cls, slot: SlotAd, changes: Mapping[str, str]) -> "SlotEdit":
        """Returns the edit that gives each of these attributes its text."""
        attrs = slot.ad.attrs
        names = ("Name", "MyAddress", "StartdIpAddr")
        keys = {name: attrs[name.lower()] for name in names if name.lower() in attrs}
        return cls(slot, ClassAd(Ad({**changes, **keys, "MyType": '"Machine"'}).source()))


def send_edits(collectors: Collectors, edits: Sequence[SlotEdit]) -> None:
    """Sends the edits to every collector, with whichever right roosterd has there.

    A merge is one step, but needs NEGOTIATOR, which also reads the pool's secrets. With only
    ADVERTISE_STARTD, the whole ad is read and at once sent back with the edit in it. A collector
    never replies, even to refuse an edit, so the caller must read the ads back.
    """
    if not edits:
        return
    for host in collectors.hosts():
        with suppress(htcondor2.HTCondorException, OSError):
            collector = htcondor2.Collector(host)
            if granted_to(collector_address(host), "NEGOTIATOR"):
                collector.advertise([edit.changes for edit in edits], "MERGE_STARTD_AD")
            else:
                _send_back_whole(collector, edits)


def _send_back_whole(collector: htcondor2.Collector, edits: Sequence[SlotEdit]) -> None:
    by_key = {_key(edit.slot.ad.classad): edit.changes for edit in edits}
    machines = sorted({edit.slot.machine for edit in edits})
    for start in range(0, len(machines), _MACHINES_AT_ONCE):
        listed = quote(",".join(machines[start : start + _MACHINES_AT_ONCE]))
        constraint = f"stringListIMember(Machine, {listed}) && {ABSENT_TOO}"
        edited = []
        for classad in collector.query(htcondor2.AdType.Startd, constraint):
            if changes := by_key.get(_key(classad)):
                for name in changes:
                    classad[name] = changes.lookup(name)
                edited.append(classad)
        if edited:
            collector.advertise(edited, "UPDATE_STARTD_AD")


def _key(classad: ClassAd) -> tuple[str, ...]:
    """Returns what identifies the ad that an edit is for.

    An edit does not apply to a slot that has since woken, or gone to sleep.
    """
    texts = (
        repr(classad.lookup(name)) if name in classad else ""
        for name in ("Name", "MyAddress", "Offline")
    )
    return tuple(texts)
