"""The negotiator's reasons for not starting a job that fits: constraints, limits and quotas."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from roosterd.core.classads.ad import Ad, Attributes, as_number, evaluate, is_true, quote
from roosterd.core.classads.cached_expr import CachedExpr, Side
from roosterd.core.classads.lists import split_list
from roosterd.core.enums.jobs import Reason
from roosterd.core.matching.fit import Fit
from roosterd.core.matching.job_class import JobClass
from roosterd.core.matching.matcher import Matcher
from roosterd.core.matching.slot import Slot, Usage
from roosterd.core.matching.slot_classes import NO_JOB, SlotClass
from roosterd.core.planner.snapshot import Snapshot

_EPSILON = 1e-6
_LIMIT = re.compile(
    r"([a-z_]\w*(?:\.[a-z_]\w*)?)(?::(?:(\d{0,9}\.\d{1,6}|\d{1,9})\.?|.*))?", re.ASCII
)
_OVERSUBSCRIPTION = "NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION"
_WEIGHTED = (Reason.GROUP_QUOTA, Reason.CEILING)


@dataclass(slots=True)
class Quota:
    """A concurrency limit, a group's quota, a submitter's ceiling or a limit of a schedd."""

    reason: Reason
    name: str
    size: float
    left: float
    planned: float = 0.0  # The plan's own jobs have used so much.

    def admits(self, amount: float) -> int:
        """Returns how many more such jobs start. The last may cross a group quota or a ceiling."""
        jobs = max(0.0, self.left / amount)
        strict = self.reason not in _WEIGHTED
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

    def __init__(self, snapshot: Snapshot, matcher: Matcher) -> None:
        negotiator = self._negotiator = snapshot.negotiator
        self._machines, self._schedds = snapshot.machines, snapshot.schedds
        self._matcher = matcher
        self._slot_constraint, self._poolsize_constraint = (
            matcher.exprs.get(Side.SLOT, text, NO_JOB) if text else None
            for text in (negotiator.slot_constraint, negotiator.poolsize_constraint)
        )
        self._slot_weight = matcher.exprs.get(Side.SLOT, "MY.SlotWeight", NO_JOB)
        self._groups = {group.lower() for group in negotiator.groups}
        self._quotas: dict[tuple[Reason, str], Quota | None] = {}
        self._refused: dict[tuple[str, str], bool] = {}
        claimed = (slot for slots in self._machines.values() for slot in slots if slot.claimed)
        claims = Counter(
            slot.usage._replace(weight=self._weight(slot.ad.attrs))
            for slot in claimed
            if self.considers(slot.ad)
        )
        for usage, count in claims.items():
            for quota, amount in self._quotas_of(usage):
                quota.left -= amount * count

    def considers(self, slot: Ad) -> bool:
        """Says whether a slot's ad meets NEGOTIATOR_SLOT_CONSTRAINT."""
        return _meets(self._slot_constraint, slot)

    def withholds(self, job: JobClass) -> Reason | None:
        text = self._negotiator.job_constraint
        if text and not is_true(self._matcher.expr(job, Side.JOB, text).value({})):
            return Reason.JOB_CONSTRAINT
        if self._negotiator.submitter_constraint:
            if (key := (job.schedd, job.usage.submitter)) not in self._refused:
                self._refused[key] = self._refuses(*key)
            if self._refused[key]:
                return Reason.SUBMITTER_CONSTRAINT
        return None

    def _refuses(self, schedd: str, submitter: str) -> bool:
        text, info = self._negotiator.submitter_constraint, self._schedds.get(schedd)
        if info and (ad := info.submitters.get(submitter.lower())):
            return not is_true(evaluate(text, Ad(ad.attrs)))
        # A submitter's ad follows its first job by some seconds, and its names often decide.
        return evaluate(text, Ad({"name": quote(submitter), "scheddname": quote(schedd)})) is False

    def quotas(self, job: JobClass, fits: Mapping[SlotClass, Fit]) -> list[tuple[Quota, float]]:
        """Returns each quota that applies, with the amount that one job uses."""
        quotas = self._quotas_of(job.usage)
        if fits and any(quota.reason in _WEIGHTED for quota, _ in quotas):
            weight = min(self._weight(self._claim(each.sample, fit)) for each, fit in fits.items())
            return self._quotas_of(job.usage._replace(weight=weight))
        return quotas

    def _claim(self, slot: Slot, fit: Fit) -> Attributes:
        """Returns the ad of the slot that one job would hold."""
        if not slot.partitionable:
            return slot.ad.attrs
        needs = (*fit.needs, *(request.need(slot.ad.attrs) for request in fit.requests))
        taken = {self._matcher.resources[need.resource]: need.cost for need in needs if need.cost}
        return {**slot.ad.attrs, **{name: str(taken.get(name, 0)) for name in slot.free}}

    def _weight(self, slot: Attributes) -> float:
        if not self._negotiator.knobs.get("NEGOTIATOR_USE_SLOT_WEIGHTS", True):
            return 1.0
        weight = as_number(self._slot_weight.value(slot))
        return Ad(slot).number("cpus", 1) if weight is None or weight < 0 else weight

    def _quotas_of(self, usage: Usage) -> list[tuple[Quota, float]]:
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
    def _pool_size(self) -> float:
        slots = [s for slots in self._machines.values() for s in slots if self.considers(s.ad)]
        counted = [slot for slot in slots if _meets(self._poolsize_constraint, slot.ad)]
        if self._negotiator.knobs.get("NEGOTIATOR_USE_SLOT_WEIGHTS", True):
            return sum(self._weight(slot.ad.attrs) for slot in counted)
        return sum(slot.free.get("cpus", 1) if slot.partitionable else 1 for slot in counted)

    def _group_quota(self, group: str) -> float:
        """Fixed quotas are served first from the parent's, and dynamic ones share the rest."""
        if not group:
            return self._pool_size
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


def _meets(constraint: CachedExpr | None, slot: Ad) -> bool:
    return constraint is None or is_true(constraint.value(slot.attrs))
