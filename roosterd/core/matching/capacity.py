"""What is left of a slot while the planner places jobs on it."""

from collections.abc import Sequence
from dataclasses import dataclass

from roosterd.core.classads.ad import Attributes, is_true
from roosterd.core.matching.fit import CPUS, Fit, Need, how_many
from roosterd.core.matching.matcher import Matcher
from roosterd.core.matching.slot import Slot, gpu_list
from roosterd.core.matching.slot_classes import SlotClass


@dataclass(slots=True, eq=False)
class SlotCapacity:
    """One slot, less the jobs that a plan has put on it so far."""

    machine: str
    slot: Slot
    slot_class: SlotClass
    resources: Sequence[str]
    free: list[int]  # There is one amount for each of `resources`.
    gpus: tuple[str, ...]  # These are the property ads of the free GPUs.
    taken: bool = False  # The slot is static, and has its one job.

    @classmethod
    def of(
        cls, machine: str, slot: Slot, matcher: Matcher, *, empty: bool = False
    ) -> "SlotCapacity":
        """Returns what the slot has free, or with `empty` what it has when no job is on it."""
        amounts = slot.total if empty else slot.free
        free = [amounts.get(name, 0) for name in matcher.resources]
        return cls(machine, slot, matcher.slot_classes[slot], matcher.resources, free, slot.gpus)

    def copy(self) -> "SlotCapacity":
        return SlotCapacity(
            self.machine,
            self.slot,
            self.slot_class,
            self.resources,
            self.free.copy(),
            self.gpus,
            self.taken,
        )

    def clear(self) -> None:
        """Takes back every job that was placed."""
        self.free[:] = [self.slot.free.get(name, 0) for name in self.resources]
        self.gpus = self.slot.gpus
        self.taken = False

    @property
    def full(self) -> bool:
        return self.taken or (self.slot.partitionable and self.free[CPUS] <= 0)

    def accepts(self, fit: Fit) -> bool:
        """Says whether one more job could start."""
        return self._needs(fit) is not None

    def take(self, fit: Fit, wanted: int) -> int:
        """Places up to `wanted` jobs, and returns how many were placed."""
        placed = 0
        while placed < wanted:
            needs = self._needs(fit)
            if needs is None:
                break
            if not self.slot.partitionable:
                self.taken = True
                return 1
            count = 1 if fit.one_by_one else how_many(needs, self.free, wanted)
            for need in needs:
                self.free[need.resource] = need.left_after(self.free[need.resource], count)
                if self.gpus and self.resources[need.resource] == "gpus":
                    self._assign_gpus(fit, need.cost * count)
            placed += count
            if not fit.one_by_one:
                break
        return placed

    def _needs(self, fit: Fit) -> Sequence[Need] | None:
        """Returns what one more job would need, or None if it could not start."""
        if self.taken or not how_many(fit.needs, self.free, 1):
            return None
        if not fit.evaluates:
            return fit.needs
        attrs = self._attrs() if fit.reads_free else self.slot.ad.attrs
        needs = fit.needs
        if fit.requests:
            needs = (*needs, *(request.need(attrs) for request in fit.requests))
            if not how_many(needs, self.free, 1):
                return None
        for clause in fit.clauses:
            if not is_true(clause.value(attrs)):
                return None
        if fit.on_dynamic_slot and not self._would_activate(fit, needs):
            return None
        return needs

    def _would_activate(self, fit: Fit, needs: Sequence[Need]) -> bool:
        """Says whether START also holds on the dynamic slot that the job would get."""
        sizes = {
            self.resources[need.resource]: min(need.cost, self.free[need.resource])
            for need in needs
            if need.cost
        }
        attrs = self.slot.dynamic_ad(sizes)
        return all(is_true(clause.value(attrs)) for clause in fit.on_dynamic_slot)

    def _attrs(self) -> Attributes:
        """Returns the slot's ad as it would read with the jobs that are placed so far."""
        attrs = dict(self.slot.ad.attrs)
        for name, amount in zip(self.resources, self.free, strict=True):
            if name in self.slot.free:
                attrs[name] = str(amount)
        if self.slot.gpus:
            attrs["availablegpus"] = gpu_list(self.gpus)
        return attrs

    def _assign_gpus(self, fit: Fit, count: int) -> None:
        """Uses up the first `count` free GPUs that the job would accept."""
        left = []
        for gpu in self.gpus:
            alone = {**self.slot.ad.attrs, "availablegpus": gpu_list([gpu])}
            if count and (fit.gpu_filter is None or is_true(fit.gpu_filter.value(alone))):
                count -= 1
            else:
                left.append(gpu)
        self.gpus = tuple(left)
