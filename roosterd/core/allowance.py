"""The negotiator's reasons for not starting a job that fits: limits, quotas and ceilings."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from roosterd.core.snapshot import Negotiator, Slot, Usage
from roosterd.core.terms import Reason


@dataclass(slots=True)
class Cap:
    reason: Reason
    name: str
    size: float
    left: float


def concurrency_limits(text: str) -> Iterator[tuple[str, float]]:
    """`a,b:2.5` names two limits, and what one job takes of each."""
    for name, amount in re.findall(r"([\w.]+)(?::(\d+\.?\d*))?", text.lower(), re.ASCII):
        yield name, float(amount or 1) or 1.0


def limit_knobs(name: str) -> list[str]:
    """The knobs that may set a concurrency limit; the first that is defined does."""
    family, dot, _ = name.upper().rpartition(".")
    of_family = [f"CONCURRENCY_LIMIT_DEFAULT_{family}"] if dot else []
    return [f"{name.upper()}_LIMIT", *of_family, "CONCURRENCY_LIMIT_DEFAULT"]


def quota_knobs(group: str) -> list[str]:
    stems = ("GROUP_QUOTA", "GROUP_QUOTA_DYNAMIC", "GROUP_ACCEPT_SURPLUS", "GROUP_AUTOREGROUP")
    return [*(f"{stem}_{group.upper()}" for stem in stems), *stems[2:]]


class Allowance:
    """What is left of each cap, given the claims that the collector shows."""

    def __init__(self, negotiator: Negotiator, machines: Mapping[str, Sequence[Slot]]) -> None:
        self._negotiator, self._machines = negotiator, machines
        self._groups = {group.lower() for group in negotiator.groups}
        self._caps: dict[tuple[Reason, str], Cap | None] = {}
        claims = Counter(s.usage for slots in machines.values() for s in slots if s.claimed)
        for usage, count in claims.items():
            for cap, amount in self.caps(usage):
                cap.left -= amount * count

    def caps(self, usage: Usage) -> list[tuple[Cap, float]]:
        """Each cap that applies, with how much of it one job uses."""
        uses = [(Reason.CONCURRENCY_LIMIT, *limit) for limit in concurrency_limits(usage.limits)]
        uses += [(Reason.GROUP_QUOTA, g, usage.weight) for g in self._lineage(usage.submitter)]
        uses.append((Reason.CEILING, usage.submitter, usage.weight))
        found = ((self._cap(reason, name), amount) for reason, name, amount in uses)
        return [(cap, amount) for cap, amount in found if cap]

    def _cap(self, reason: Reason, name: str) -> Cap | None:
        if (reason, name) not in self._caps:
            size = self._size(reason, name)
            self._caps[reason, name] = None if size is None else Cap(reason, name, size, size)
        return self._caps[reason, name]

    def _size(self, reason: Reason, name: str) -> float | None:
        knobs = self._negotiator.knobs
        if reason is Reason.CONCURRENCY_LIMIT:
            return next((knobs[knob] for knob in limit_knobs(name) if knob in knobs), None)
        if reason is Reason.CEILING:
            return self._negotiator.ceilings.get(name)
        for stem in ("GROUP_ACCEPT_SURPLUS", "GROUP_AUTOREGROUP"):
            if knobs.get(f"{stem}_{name.upper()}", knobs.get(stem)):
                return None  # it may use whatever others leave, which an empty machine is
        return math.ceil(self._quota(name) - 1e-6)

    def _quota(self, group: str) -> float:
        if not group:
            slots = (slot for slots in self._machines.values() for slot in slots)
            return sum(slot.total.get("cpus", 1) for slot in slots if not slot.dynamic)
        knobs = self._negotiator.knobs
        if (fixed := knobs.get(f"GROUP_QUOTA_{group.upper()}")) is not None:
            return fixed
        share = knobs.get(f"GROUP_QUOTA_DYNAMIC_{group.upper()}", 0.0)
        return share * self._quota(group.rpartition(".")[0])

    def _lineage(self, submitter: str) -> list[str]:
        """The configured groups that a submitter such as `physics.cms.alice@site` is in."""
        parts = submitter.lower().partition("@")[0].split(".")[:-1]
        names = (".".join(parts[: depth + 1]) for depth in range(len(parts)))
        return [name for name in names if name in self._groups]
