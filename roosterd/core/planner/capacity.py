"""What is left of a slot while the planner packs jobs on it."""

from collections.abc import Mapping, Sequence

from roosterd.core.classads.ad import is_true
from roosterd.core.planner.matcher import UNLIMITED, Fit, Need, SlotClass
from roosterd.core.planner.snapshot import STANDARD_RESOURCES, Slot, gpu_list

DISK = STANDARD_RESOURCES.index("disk")
CUSTOM = len(STANDARD_RESOURCES)  # where GPUs and the like begin in `Room.free`


def how_many(needs: Sequence[Need], free: Sequence[int], most: int = UNLIMITED) -> int:
    for resource, least, cost in needs:
        spare = free[resource] - least
        if spare < 0:
            return 0
        if cost and spare // cost < most:
            most = spare // cost + 1
    return most


class SlotCapacity:
    __slots__ = ("free", "gpus", "kind", "machine", "resources", "slot", "taken")

    def __init__(
        self,
        machine: str,
        slot: Slot,
        kind: SlotClass,
        resources: Sequence[str],
        empty: bool = False,
    ) -> None:
        self.machine, self.slot, self.kind, self.resources = machine, slot, kind, resources
        amounts = slot.total if empty else slot.free
        self.free = [amounts.get(name, 0) for name in resources]
        self.gpus = slot.gpus
        self.taken = False  # a static slot with its one job

    def copy(self) -> "SlotCapacity":
        twin = SlotCapacity.__new__(SlotCapacity)
        twin.machine, twin.slot, twin.kind = self.machine, self.slot, self.kind
        twin.resources, twin.gpus, twin.taken = self.resources, self.gpus, self.taken
        twin.free = self.free.copy()
        return twin

    def clear(self) -> None:
        """Takes back every job that was placed."""
        self.free[:] = [self.slot.free.get(name, 0) for name in self.resources]
        self.gpus, self.taken = self.slot.gpus, False

    @property
    def full(self) -> bool:
        return self.taken or (self.slot.partitionable and self.free[0] <= 0)

    def attrs(self) -> Mapping[str, str]:
        """The slot's ad as it would read by now."""
        attrs = dict(self.slot.ad.attrs)
        for name, amount in zip(self.resources, self.free, strict=True):
            if name in self.slot.free:
                attrs[name] = str(amount)
        if self.slot.gpus:
            attrs["availablegpus"] = gpu_list(self.gpus)
        return attrs

    def accepts(self, fit: Fit) -> bool:
        return self._needs(fit) is not None

    def take(self, fit: Fit, wanted: int) -> int:
        """Places up to `wanted` jobs, and says how many went on."""
        placed = 0
        while placed < wanted and (needs := self._needs(fit)) is not None:
            if not self.slot.partitionable:
                self.taken = True
                return 1
            count = 1 if fit.one_by_one else how_many(needs, self.free, wanted)
            for resource, _, cost in needs:
                # Where the rounded request does not fit, the startd grants the exact one.
                self.free[resource] = max(0, self.free[resource] - cost * count)
                if self.gpus and self.resources[resource] == "gpus":
                    self._assign_gpus(fit, cost * count)
            placed += count
            if not fit.one_by_one:
                break
        return placed

    def _needs(self, fit: Fit) -> Sequence[Need] | None:
        """What one more job would need, or None if it could not start."""
        if self.taken or not how_many(fit.needs, self.free, 1):
            return None
        if not (fit.checks or fit.requests):
            return fit.needs
        attrs = self.attrs()
        needs = (*fit.needs, *(request.need(attrs) for request in fit.requests))
        if how_many(needs, self.free, 1) and all(is_true(c.value(attrs)) for c in fit.checks):
            return needs
        return None

    def _assign_gpus(self, fit: Fit, count: int) -> None:
        left = []
        for gpu in self.gpus:
            alone = {**self.slot.ad.attrs, "availablegpus": gpu_list([gpu])}
            if count and (fit.gpu_filter is None or is_true(fit.gpu_filter.value(alone))):
                count -= 1
            else:
                left.append(gpu)
        self.gpus = tuple(left)
