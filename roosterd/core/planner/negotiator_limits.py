"""The negotiator's reasons for not starting a job that fits: limits, quotas and ceilings."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from roosterd.core.classads.lists import split_list
from roosterd.core.enums import Reason
from roosterd.core.planner.slot import Slot, Usage
from roosterd.core.planner.snapshot import NegotiatorConfig

_EPSILON = 1e-6
_LIMIT = re.compile(
    r"([a-z_]\w*(?:\.[a-z_]\w*)?)(?::(?:(\d{0,9}\.\d{1,6}|\d{1,9})\.?|.*))?", re.ASCII
)
_OVERSUBSCRIPTION = "NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION"


@dataclass(slots=True)
class Quota:
    """A concurrency limit, a group's quota or a submitter's ceiling."""

    reason: Reason
    name: str
    size: float
    left: float

    def admits(self, amount: float) -> int:
        """Returns how many more such jobs start. The last may cross a group quota or a ceiling."""
        jobs = max(0.0, self.left / amount)
        strict = self.reason is Reason.CONCURRENCY_LIMIT
        return math.floor(jobs + _EPSILON) if strict else math.ceil(jobs - _EPSILON)


def concurrency_limits(text: str) -> Iterator[tuple[str, float]]:
    """Yields each limit in a text such as `a,b:2.5`, with the amount that one job takes."""
    for word in split_list(text.lower()):
        if limit := _LIMIT.fullmatch(word):  # The negotiator ignores a malformed limit.
            yield limit[1], float(limit[2] or 1) or 1.0


def limit_knobs(name: str) -> list[str]:
    """Returns the knobs that may set a concurrency limit. The first that is defined sets it."""
    prefix, dot, _ = name.upper().rpartition(".")
    of_prefix = [f"CONCURRENCY_LIMIT_DEFAULT_{prefix}"] if dot else []
    return [f"{name.upper()}_LIMIT", *of_prefix, "CONCURRENCY_LIMIT_DEFAULT"]


def quota_knobs(group: str) -> list[str]:
    stems = ("GROUP_QUOTA", "GROUP_QUOTA_DYNAMIC", "GROUP_ACCEPT_SURPLUS", "GROUP_AUTOREGROUP")
    return [*(f"{stem}_{group.upper()}" for stem in stems), *stems[2:], _OVERSUBSCRIPTION]


class NegotiatorLimits:
    """What is left of each quota, given the claims that the collector shows."""

    def __init__(
        self, negotiator: NegotiatorConfig, machines: Mapping[str, Sequence[Slot]]
    ) -> None:
        self._negotiator, self._machines = negotiator, machines
        self._groups = {group.lower() for group in negotiator.groups}
        self._quotas: dict[tuple[Reason, str], Quota | None] = {}
        claims = Counter(s.usage for slots in machines.values() for s in slots if s.claimed)
        for usage, count in claims.items():
            for quota, amount in self.quotas(usage):
                quota.left -= amount * count

    def quotas(self, usage: Usage) -> list[tuple[Quota, float]]:
        """Returns each quota that applies, with the amount that one job uses."""
        uses = [(Reason.CONCURRENCY_LIMIT, *limit) for limit in concurrency_limits(usage.limits)]
        groups = self._groups_of(usage.submitter)
        if not (groups and self._is_set("GROUP_AUTOREGROUP", groups[-1])):
            uses += [(Reason.GROUP_QUOTA, group, usage.weight) for group in groups]
        uses.append((Reason.CEILING, usage.submitter, usage.weight))
        found = ((self._quota(reason, name), amount) for reason, name, amount in uses)
        return [(quota, amount) for quota, amount in found if quota and amount > 0]

    def _quota(self, reason: Reason, name: str) -> Quota | None:
        if (reason, name) not in self._quotas:
            size = self._size(reason, name)
            self._quotas[reason, name] = None if size is None else Quota(reason, name, size, size)
        return self._quotas[reason, name]

    def _size(self, reason: Reason, name: str) -> float | None:
        knobs = self._negotiator.knobs
        if reason is Reason.CONCURRENCY_LIMIT:
            return next((knobs[knob] for knob in limit_knobs(name) if knob in knobs), None)
        if reason is Reason.CEILING:
            return self._negotiator.ceilings.get(name)
        # A group that accepts surplus may use whatever others leave, such as an empty machine.
        return None if self._is_set("GROUP_ACCEPT_SURPLUS", name) else self._group_quota(name)

    def _is_set(self, stem: str, group: str) -> bool:
        knobs = self._negotiator.knobs
        return bool(knobs.get(f"{stem}_{group.upper()}", knobs.get(stem)))

    @cached_property
    def _cores(self) -> int:
        slots = (slot for slots in self._machines.values() for slot in slots)
        return sum(slot.total.get("cpus", 1) for slot in slots if not slot.dynamic)

    def _group_quota(self, group: str) -> float:
        """Fixed quotas are served first from the parent's, and dynamic ones share the rest."""
        if not group:
            return self._cores
        knobs, parent = self._negotiator.knobs, group.rpartition(".")[0]
        whole, fixed, shares = self._group_quota(parent), {}, {}
        for sibling in (each for each in self._groups if each.rpartition(".")[0] == parent):
            if (cores := knobs.get(f"GROUP_QUOTA_{sibling.upper()}", -1)) >= 0:
                fixed[sibling] = cores
            else:
                shares[sibling] = knobs.get(f"GROUP_QUOTA_DYNAMIC_{sibling.upper()}", 0.0)
        all_fixed = sum(fixed.values())
        if group in shares:
            return shares[group] / max(1.0, sum(shares.values())) * max(0.0, whole - all_fixed)
        scaled_down = all_fixed > whole and not knobs.get(_OVERSUBSCRIPTION)
        return fixed[group] * whole / all_fixed if scaled_down else fixed[group]

    def _groups_of(self, submitter: str) -> list[str]:
        """Returns the configured groups that a submitter such as `physics.cms.alice@x` is in."""
        parts = submitter.lower().partition("@")[0].split(".")[:-1]
        names = (".".join(parts[: depth + 1]) for depth in range(len(parts)))
        return list(takewhile(self._groups.__contains__, names))
