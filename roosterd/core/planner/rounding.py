"""How startds round requests up. No ad says so: only a startd that is up can be asked."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from weakref import WeakKeyDictionary

from roosterd.core.classads.ad import quote
from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.fit import DISK, Fit
from roosterd.core.matching.slot import MODIFY_REQUEST, Slot
from roosterd.core.model.machine import Rounding
from roosterd.core.planner.demand import Placement
from roosterd.core.planner.plan import MachineInput
from roosterd.core.planner.snapshot import Snapshot

# The matcher's caches go by a slot's identity, so each copy lives as long as its original.
_copies: WeakKeyDictionary[Slot, tuple[Rounding, Slot]] = WeakKeyDictionary()


def with_rounding(snapshot: Snapshot, machines: Mapping[str, MachineInput]) -> Snapshot:
    """Returns the snapshot with slots that say how they round, where that is not by default.

    A machine that was never asked is taken to round as most of its group do, or most of the pool.
    """
    told = Counter((each.group, each.rounding) for each in machines.values() if each.rounding)
    commonest_first = [answer for answer, _ in told.most_common()]
    of_group: dict[str, Rounding] = {}
    for group, rounding in commonest_first:
        of_group.setdefault(group, rounding)
    of_pool = commonest_first[0][1] if told else snapshot.rounding

    # A rounding has one text for each resource, and an empty text means HTCondor's default.
    if not any(of_pool) and not any(any(rounding) for _, rounding in told):
        return snapshot
    slots = dict(snapshot.machines)
    for name, machine in machines.items():
        rounding = machine.rounding or of_group.get(machine.group, of_pool)
        if any(rounding) and name in slots:
            slots[name] = [_copy(slot, rounding) for slot in slots[name]]
    return replace(snapshot, machines=slots)


def _copy(slot: Slot, rounding: Rounding) -> Slot:
    if not slot.partitionable:
        return slot
    if slot not in _copies or _copies[slot][0] != rounding:
        texts = zip(MODIFY_REQUEST.values(), rounding, strict=True)
        ad = slot.advertised.replace({name: quote(text) for name, text in texts if text})
        _copies[slot] = rounding, Slot(ad)
    return _copies[slot][1]


def is_known(snapshot: Snapshot, machines: Mapping[str, MachineInput]) -> bool:
    """Says whether anything tells how this pool's startds round."""
    return bool(snapshot.rounding) or any(each.rounding for each in machines.values())


def needless_without_rounding(
    placed: Sequence[Placement], wakes: Sequence[Sequence[Placement]]
) -> Iterator[str]:
    """Yields the last wakes, as far as their jobs would fit elsewhere if nothing were rounded."""
    by_slot: defaultdict[SlotCapacity, list[Placement]] = defaultdict(list)
    for placement in chain(placed, *wakes):
        if placement.capacity.slot.partitionable and not placement.capacity.full:
            by_slot[placement.capacity].append(placement)
    room = [_unrounded(capacity, placements) for capacity, placements in by_slot.items()]
    for wake in reversed(wakes):
        machine = wake[0].capacity.machine
        room = [capacity for capacity in room if capacity.machine != machine and not capacity.full]
        for _, demand, jobs in wake:
            left = jobs
            for capacity in room:
                if left and (fit := demand.fits.get(capacity.slot_class)):
                    left -= capacity.take(_exact(fit), left)
            if left:
                return
        yield machine


def _unrounded(capacity: SlotCapacity, placements: Sequence[Placement]) -> SlotCapacity:
    """Returns a copy of the slot on which the same jobs take just what they ask for."""
    copy = capacity.copy()
    copy.clear()
    for _, demand, jobs in placements:
        copy.take(_exact(demand.fits[capacity.slot_class]), jobs)
    return copy


def _exact(fit: Fit) -> Fit:
    """Returns the fit of jobs whose requests, other than for disk, are not rounded."""
    needs = tuple(
        need if need.resource == DISK else need._replace(cost=min(need.cost, need.least))
        for need in fit.needs
    )
    return fit._replace(needs=needs)
