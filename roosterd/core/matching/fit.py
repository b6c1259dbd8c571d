"""What a job needs of a slot, once all that is the same for a whole slot class is settled."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from roosterd.core.classads.ad import Attributes, as_number
from roosterd.core.classads.cached_expr import CachedExpr, Side
from roosterd.core.matching.slot import STANDARD_RESOURCES, Consumption

UNLIMITED = 1 << 30

# These are indexes into `Matcher.resources`. GPUs and other custom resources begin at CUSTOM.
CPUS, MEMORY, DISK = map(STANDARD_RESOURCES.index, ("cpus", "memory", "disk"))
CUSTOM = len(STANDARD_RESOURCES)


class Need(NamedTuple):
    """What one job needs of one resource.

    A job takes its rounded request, `cost`. Where that no longer fits, the startd grants the exact
    one, `least`.
    """

    resource: int  # The number is an index into `Matcher.resources`.
    least: int  # So much must be free for a job to start.
    cost: int  # So much is gone once the job has started.

    def left_after(self, free: int, jobs: int) -> int:
        """Returns what is left of the resource once so many jobs have started."""
        if jobs * self.cost <= free:
            return free - jobs * self.cost
        rounded = min(jobs, free // self.cost) if self.cost else jobs
        exact = jobs - rounded
        return max(0, free - rounded * self.cost - exact * self.least)


def how_many(needs: Sequence[Need], free: Sequence[int], most: int = UNLIMITED) -> int:
    """Returns how many jobs with these needs the free resources can hold, up to `most`."""
    for resource, least, cost in needs:
        spare = free[resource] - least
        if spare < 0:
            return 0
        if cost and spare // cost < most:
            if 0 < least < cost:
                # Exact requests fit in what the rounded ones leave over.
                most = min(most, free[resource] // cost + free[resource] % cost // least)
            else:
                most = spare // cost + 1
    return most


def rounded_up(amount: int, step: int) -> int:
    return (amount + step - 1) // step * step


def largest_amounts(free: Iterable[Sequence[int]]) -> list[int]:
    """Returns the largest amount of each resource among some slots."""
    return list(map(max, zip(*free, strict=True)))


class ResourceRequest(NamedTuple):
    """A slot's `Consumption` of one resource, with its expressions bound to one job."""

    resource: int
    amount: CachedExpr
    least: int
    quantum: int
    rounded: CachedExpr | None

    @classmethod
    def of(
        cls, rule: Consumption, resource: int, expr: Callable[[Side, str], CachedExpr]
    ) -> "ResourceRequest":
        rounded = expr(rule.side, rule.rounded) if rule.rounded else None
        return cls(resource, expr(rule.side, rule.amount), rule.least, rule.quantum, rounded)

    def need(self, slot: Attributes) -> Need:
        """Evaluates the request against one slot."""
        asked = as_number(self.amount.value(slot))
        least = self.least if asked is None else max(self.least, math.ceil(asked))
        if self.rounded and (rounded := as_number(self.rounded.value(slot))) is not None:
            return Need(self.resource, least, max(self.least, int(rounded)))
        return Need(self.resource, least, rounded_up(least, self.quantum))


class Fit(NamedTuple):
    """What is left to test when a job class is tried on one slot of a slot class."""

    needs: tuple[Need, ...]
    clauses: tuple[CachedExpr, ...]  # These are the per-slot clauses.
    requests: tuple[ResourceRequest, ...]  # These requests differ from slot to slot.
    on_dynamic_slot: tuple[CachedExpr, ...]  # These clauses of START may change with its size.
    reads_free: bool  # A clause or a request reads what is left of the slot.
    one_by_one: bool  # Each job that is placed may change the answer for the next.
    wants_gpu: bool  # The job asks for a GPU or another custom resource.
    gpu_filter: CachedExpr | None  # This says whether a GPU meets the job's RequireGPUs.

    @property
    def evaluates(self) -> bool:
        """Says whether trying a slot takes a ClassAd evaluation, and not just arithmetic."""
        return bool(self.clauses or self.requests or self.on_dynamic_slot)
