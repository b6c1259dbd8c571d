"""How startds round requests up. No ad says so: only a startd that is up can be asked."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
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


def with_rounding(
    snapshot: Snapshot, machines: Mapping[str, MachineInput]
) -> Iterator[tuple[str, list[Slot]]]:
    """Yields the machines that do not round as HTCondor does by default, with slots that say so.

    A machine that was never asked is taken to round as most of its group do, or most of the pool.
    """
    told = Counter((each.group, each.rounding) for each in machines.values() if each.rounding)
    of_group = {group: rounding for (group, rounding), _ in reversed(told.most_common())}
    of_pool = told.most_common(1)[0][0][1] if told else snapshot.rounding
    if not (any(of_pool) or any(any(rounding) for _, rounding in told)):
        return
    for name, machine in machines.items():
        rounding = machine.rounding or of_group.get(machine.group, of_pool)
        if any(rounding) and name in snapshot.machines:
            yield name, [_copy(slot, rounding) for slot in snapshot.machines[name]]


def _copy(slot: Slot, rounding: Rounding) -> Slot:
    if not slot.partitionable:
        return slot
    if slot not in _copies or _copies[slot][0] != rounding:
        texts = zip(MODIFY_REQUEST.values(), rounding, strict=True)
        ad = slot.advertised.replace({name: quote(text) for name, text in texts if text})
        _copies[slot] = rounding, Slot(ad)
    return _copies[slot][1]


def is_known(snapshot: Snapshot, machines: Mapping[str, MachineInput]) -> bool:
    return bool(snapshot.rounding) or any(each.rounding for each in machines.values())


def needless_without_rounding(
    placed: Sequence[Placement], wakes: Sequence[Sequence[Placement]]
) -> Iterator[str]:
    """Yields the last wakes, as far as their jobs would fit elsewhere if nothing were rounded."""
    regained: defaultdict[SlotCapacity, list[Placement]] = defaultdict(list)
    for each in (*placed, *(placement for wake in wakes for placement in wake)):
        if each.capacity.slot.partitionable and not each.capacity.full:
            regained[each.capacity].append(each)
    spare = [_unrounded(capacity, placements) for capacity, placements in regained.items()]
    for wake in reversed(wakes):
        machine = wake[0].capacity.machine
        spare = [each for each in spare if each.machine != machine and not each.full]
        for _, demand, jobs in wake:
            left = jobs
            for capacity in spare:
                if left and (fit := demand.fits.get(capacity.slot_class)):
                    left -= capacity.take(_exact(fit), left)
            if left:
                return
        yield machine


def _unrounded(capacity: SlotCapacity, placements: Sequence[Placement]) -> SlotCapacity:
    copy = capacity.copy()
    copy.clear()
    for _, demand, jobs in placements:
        copy.take(_exact(demand.fits[capacity.slot_class]), jobs)
    return copy


def _exact(fit: Fit) -> Fit:
    needs = (n if n.resource == DISK else n._replace(cost=min(n.cost, n.least)) for n in fit.needs)
    return fit._replace(needs=tuple(needs))
