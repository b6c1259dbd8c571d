"""Reads the status of machines from the collector, with few attributes and no schedd."""

import time
from collections.abc import Collection, Mapping
from dataclasses import replace

from roosterd.condor.group_constraints import attributes_read
from roosterd.condor.worker.ad_checks import readable
from roosterd.condor.worker.collector import offline_ads
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.collector.machine_ads import MachineAds, SlotAdReader
from roosterd.condor.worker.collector.slot_ads import STATUS_ATTRIBUTES, SlotAd
from roosterd.condor.worker.negotiator.negotiator_activity import last_cycle
from roosterd.core.addresses import host_name, short_name
from roosterd.core.collector_view import CollectorView

# After a clean shutdown the offline ad stands for only ten seconds, less than a negotiation cycle.
_JUST_CHANGED = "(Offline =?= true && LastHeardFrom > time() - 20) || RoosterdBootDelayed =?= true"
_MAX_CHANGED = 200


def poll_machines(
    collectors: Collectors, reader: SlotAdReader, machines: Collection[str], stale_after: float
) -> CollectorView | None:
    """Reads these machines and any that has just slept or booted. Returns None for none."""
    constraint = _JUST_CHANGED
    # A machine that is known only by its short name has its full name in its ads.
    if short_names := [name for name in machines if name == short_name(name)]:
        listed = ",".join(short_names)
        constraint += f' || stringListIMember(split(Machine, ".")[0], "{listed}")'
    ads = readable(collectors.slots(["Machine"], constraint)[:_MAX_CHANGED])
    others = (host_name(ad.string("machine")) for ad in ads)
    asked = frozenset({*machines, *filter(None, others)})
    if not asked:
        return None
    view, _ = read_machines(collectors, reader, asked, stale_after)
    return replace(view, last_cycle=last_cycle(collectors))


def read_machines(
    collectors: Collectors, reader: SlotAdReader, asked: frozenset[str] | None, stale_after: float
) -> tuple[CollectorView, dict[str, MachineAds]]:
    """Reads the machines that are `asked` for, or all of them if that is None."""
    at = time.time()
    groups = collectors.group_constraints
    classads = collectors.slots(STATUS_ATTRIBUTES | attributes_read(groups), machines=asked)
    started = collectors.started_at()
    machines = reader.read(classads, at - stale_after, collectors.lag, groups)
    statuses = {name: ads.status for name, ads in machines.items()}
    view = CollectorView(
        at, statuses, collector_started=started, whole=asked is None, asked=asked or frozenset()
    )
    return view, machines


def machines_meeting(
    collectors: Collectors, constraint: str, remembered: Mapping[str, bytes]
) -> set[str]:
    """Has the collector judge its ads, and judges the packed ads of the machines that it lacks."""
    ads = readable(collectors.slots(["Name", "Machine"], constraint))
    names = {SlotAd(ad).machine for ad in ads}
    for name, packed in remembered.items():
        if any(slot.ad.satisfies(constraint) for slot in offline_ads.slots(packed)):
            names.add(name)
    return names
