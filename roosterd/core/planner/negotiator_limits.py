"""The negotiator's reasons for not starting a job that fits: limits, quotas and ceilings."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from roosterd.core.enums import Reason
from roosterd.core.planner.snapshot import NegotiatorState, Slot, Usage

_SLACK = 1e-6
_LIMIT = re.compile(
    r"([a-z_]\w*(?:\.[a-z_]\w*)?)(?::(?:(\d{0,9}\.\d{1,6}|\d{1,9})\.?|.*))?", re.ASCII
)
_OVERSUBSCRIPTION = "NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION"


@dataclass(slots=True)
class Quota:
    reason: Reason
    name: str
    size: float
    left: float

    def admits(self, amount: float) -> int:
        """How many more jobs of this weight start. Only a concurrency limit is never crossed."""
        jobs = max(0.0, self.left / amount)
        strict = self.reason is Reason.CONCURRENCY_LIMIT
        return math.floor(jobs + _SLACK) if strict else math.ceil(jobs - _SLACK)


def concurrency_limits(text: str) -> Iterator[tuple[str, float]]:
    """`a,b:2.5` names two limits, and what one job takes of each."""
    for word in re.findall(r"[^,\s]+", text.lower()):
        if limit := _LIMIT.fullmatch(word):  # the negotiator ignores the others
            yield limit[1], float(limit[2] or 1) or 1.0


def limit_knobs(name: str) -> list[str]:
    """The knobs that may set a concurrency limit; the first that is defined does."""
    family, dot, _ = name.upper().rpartition(".")
    of_family = [f"CONCURRENCY_LIMIT_DEFAULT_{family}"] if dot else []
    return [f"{name.upper()}_LIMIT", *of_family, "CONCURRENCY_LIMIT_DEFAULT"]


def quota_knobs(group: str) -> list[str]:
    stems = ("GROUP_QUOTA", "GROUP_QUOTA_DYNAMIC", "GROUP_ACCEPT_SURPLUS", "GROUP_AUTOREGROUP")
    return [*(f"{stem}_{group.upper()}" for stem in stems), *stems[2:], _OVERSUBSCRIPTION]


class NegotiatorLimits:
    """What is left of each cap, given the claims that the collector shows."""

    def __init__(self, negotiator: NegotiatorState, machines: Mapping[str, Sequence[Slot]]) -> None:
        self._negotiator, self._machines = negotiator, machines
        self._groups = {group.lower() for group in negotiator.groups}
        self._caps: dict[tuple[Reason, str], Quota | None] = {}
        claims = Counter(s.usage for slots in machines.values() for s in slots if s.claimed)
        for usage, count in claims.items():
            for cap, amount in self.caps(usage):
                cap.left -= amount * count

    def caps(self, usage: Usage) -> list[tuple[Quota, float]]:
        """Each cap that applies, with how much of it one job uses."""
        uses = [(Reason.CONCURRENCY_LIMIT, *limit) for limit in concurrency_limits(usage.limits)]
        lineage = self._lineage(usage.submitter)
        if not (lineage and self._is_set("GROUP_AUTOREGROUP", lineage[-1])):
            uses += [(Reason.GROUP_QUOTA, group, usage.weight) for group in lineage]
        uses.append((Reason.CEILING, usage.submitter, usage.weight))
        found = ((self._cap(reason, name), amount) for reason, name, amount in uses)
        return [(cap, amount) for cap, amount in found if cap and amount > 0]

    def _cap(self, reason: Reason, name: str) -> Quota | None:
        if (reason, name) not in self._caps:
            size = self._size(reason, name)
            self._caps[reason, name] = None if size is None else Quota(reason, name, size, size)
        return self._caps[reason, name]

    def _size(self, reason: Reason, name: str) -> float | None:
        knobs = self._negotiator.knobs
        if reason is Reason.CONCURRENCY_LIMIT:
            return next((knobs[knob] for knob in limit_knobs(name) if knob in knobs), None)
        if reason is Reason.CEILING:
            return self._negotiator.ceilings.get(name)
        # With surplus, it may use whatever others leave, which an empty machine is.
        return None if self._is_set("GROUP_ACCEPT_SURPLUS", name) else self._quota(name)

    def _is_set(self, stem: str, group: str) -> bool:
        knobs = self._negotiator.knobs
        return bool(knobs.get(f"{stem}_{group.upper()}", knobs.get(stem)))

    @cached_property
    def _cores(self) -> int:
        slots = (slot for slots in self._machines.values() for slot in slots)
        return sum(slot.total.get("cpus", 1) for slot in slots if not slot.dynamic)

    def _quota(self, group: str) -> float:
        """Fixed quotas are served first from the parent's, and dynamic ones share the rest."""
        if not group:
            return self._cores
        knobs, parent = self._negotiator.knobs, group.rpartition(".")[0]
        whole, fixed, shares = self._quota(parent), {}, {}
        for sibling in (each for each in self._groups if each.rpartition(".")[0] == parent):
            if (cores := knobs.get(f"GROUP_QUOTA_{sibling.upper()}", -1)) >= 0:
                fixed[sibling] = cores
            else:
                shares[sibling] = knobs.get(f"GROUP_QUOTA_DYNAMIC_{sibling.upper()}", 0.0)
        promised = sum(fixed.values())
        if group in shares:
            return shares[group] / max(1.0, sum(shares.values())) * max(0.0, whole - promised)
        scaled_down = promised > whole and not knobs.get(_OVERSUBSCRIPTION)
        return fixed[group] * whole / promised if scaled_down else fixed[group]

    def _lineage(self, submitter: str) -> list[str]:
        """The configured groups that a submitter such as `physics.cms.alice@site` is in."""
        parts = submitter.lower().partition("@")[0].split(".")[:-1]
        names = (".".join(parts[: depth + 1]) for depth in range(len(parts)))
        return list(takewhile(self._groups.__contains__, names))
