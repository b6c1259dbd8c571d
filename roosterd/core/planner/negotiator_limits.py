"""The negotiator's reasons for not starting a job that fits: constraints, limits and quotas."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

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
# The first group is a limit's name. The second is the amount, if a number follows the colon.
_LIMIT = re.compile(
    r"([a-z_]\w*(?:\.[a-z_]\w*)?)(?::(?:(\d{0,9}\.\d{1,6}|\d{1,9})\.?|.*))?", re.ASCII
)
_OVERSUBSCRIPTION = "NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION"
_WEIGHTED = (Reason.GROUP_QUOTA, Reason.CEILING)  # These quotas are counted in SLOT_WEIGHT.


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
        if self.reason in _WEIGHTED:
            return math.ceil(jobs - _EPSILON)
        return math.floor(jobs + _EPSILON)


class QuotaUse(NamedTuple):
    """One job uses this amount of the quota."""

    quota: Quota
    amount: float


def concurrency_limits(text: str) -> Iterator[tuple[str, float]]:
    """Yields each limit in a text such as `a,b:2.5`, with the amount that one job takes."""
    for word in split_list(text.lower()):
        if limit := _LIMIT.fullmatch(word):  # The negotiator ignores a malformed limit.
            amount = float(limit[2] or 0)
            yield limit[1], amount if amount > 0 else 1.0


def limit_knobs(name: str) -> list[str]:
    """Returns the knobs that may set a concurrency limit. The first that is defined sets it."""
    knobs = [f"{name.upper()}_LIMIT"]
    prefix, dot, _ = name.upper().rpartition(".")
    if dot:
        knobs.append(f"CONCURRENCY_LIMIT_DEFAULT_{prefix}")
    return [*knobs, "CONCURRENCY_LIMIT_DEFAULT"]


def quota_knobs(group: str) -> list[str]:
    """Returns the knobs that bear on a group's quota."""
    with_default = ("GROUP_ACCEPT_SURPLUS", "GROUP_AUTOREGROUP")
    stems = ("GROUP_QUOTA", "GROUP_QUOTA_DYNAMIC", *with_default)
    of_group = [f"{stem}_{group.upper()}" for stem in stems]
    return [*of_group, *with_default, _OVERSUBSCRIPTION]


class NegotiatorLimits:
    """What is left of each quota, given the claims that the collector shows."""

    def __init__(self, snapshot: Snapshot, matcher: Matcher) -> None:
        self._snapshot = snapshot
        self._negotiator = snapshot.negotiator
        self._matcher = matcher
        self._slot_constraint = self._constraint(self._negotiator.slot_constraint)
        self._poolsize_constraint = self._constraint(self._negotiator.poolsize_constraint)
        self._slot_weight = matcher.exprs.get(Side.SLOT, "MY.SlotWeight", NO_JOB)
        self._uses_slot_weights = self._negotiator.knobs.get("NEGOTIATOR_USE_SLOT_WEIGHTS", True)
        self._groups = {group.lower() for group in self._negotiator.groups}
        self._quotas: dict[tuple[Reason, str], Quota | None] = {}  # None means no limit.
        self._refused: dict[tuple[str, str], bool] = {}  # The key is a schedd and a submitter.
        self._subtract_claims()

    def _constraint(self, text: str) -> CachedExpr | None:
        return self._matcher.exprs.get(Side.SLOT, text, NO_JOB) if text else None

    def _subtract_claims(self) -> None:
        claims = Counter(
            slot.usage._replace(weight=self._weight(slot.ad.attrs))
            for slot in self._snapshot.slots()
            if slot.claimed and self.considers(slot.ad)
        )
        for usage, count in claims.items():
            for quota, amount in self._quotas_of(usage):
                quota.left -= amount * count

    def considers(self, slot: Ad) -> bool:
        """Says whether a slot's ad meets NEGOTIATOR_SLOT_CONSTRAINT."""
        return _meets(self._slot_constraint, slot)

    def withholds(self, job: JobClass) -> Reason | None:
        """Returns the negotiator's constraint that the jobs or their submitter fail, if any."""
        text = self._negotiator.job_constraint
        if text and not is_true(self._matcher.expr(job, Side.JOB, text).value({})):
            return Reason.JOB_CONSTRAINT
        if self._negotiator.submitter_constraint:
            key = job.schedd, job.usage.submitter
            if key not in self._refused:
                self._refused[key] = self._refuses(job.schedd, job.usage.submitter)
            if self._refused[key]:
                return Reason.SUBMITTER_CONSTRAINT
        return None

    def _refuses(self, schedd: str, submitter: str) -> bool:
        """Says whether the submitter fails NEGOTIATOR_SUBMITTER_CONSTRAINT."""
        text = self._negotiator.submitter_constraint
        info = self._snapshot.schedds.get(schedd)
        if info and (ad := info.submitters.get(submitter.lower())):
            return not is_true(evaluate(text, Ad(ad.attrs)))
        # A submitter's ad follows its first job by some seconds, and its names often decide.
        names_only = Ad({"name": quote(submitter), "scheddname": quote(schedd)})
        return evaluate(text, names_only) is False

    def quotas(self, job: JobClass, fits: Mapping[SlotClass, Fit]) -> list[QuotaUse]:
        """Returns each quota that applies, with the amount that one job uses."""
        quotas = self._quotas_of(job.usage)
        if fits and any(quota.reason in _WEIGHTED for quota, _ in quotas):
            claims = (self._claim(slot_class.sample, fit) for slot_class, fit in fits.items())
            weight = min(map(self._weight, claims))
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
        """Returns what a claim on the slot counts against group quotas and ceilings."""
        if not self._uses_slot_weights:
            return 1.0
        weight = as_number(self._slot_weight.value(slot))
        if weight is None or weight < 0:
            return Ad(slot).number("cpus", 1)
        return weight

    def _quotas_of(self, usage: Usage) -> list[QuotaUse]:
        uses = []

        def add(reason: Reason, name: str, amount: float) -> None:
            quota = self._quota(reason, name)
            if quota and amount > 0:
                uses.append(QuotaUse(quota, amount))

        for limit, amount in concurrency_limits(usage.limits):
            add(Reason.CONCURRENCY_LIMIT, limit, amount)
        groups = self._groups_of(usage.submitter)
        if groups and not self._is_set("GROUP_AUTOREGROUP", groups[-1]):
            for group in groups:
                add(Reason.GROUP_QUOTA, group, usage.weight)
        add(Reason.CEILING, usage.submitter, usage.weight)
        return uses

    def _quota(self, reason: Reason, name: str) -> Quota | None:
        if (reason, name) not in self._quotas:
            size = self._size(reason, name)
            self._quotas[reason, name] = None if size is None else Quota(reason, name, size, size)
        return self._quotas[reason, name]

    def _size(self, reason: Reason, name: str) -> float | None:
        """Returns the quota's whole size, or None if nothing limits it."""
        knobs = self._negotiator.knobs
        if reason is Reason.CONCURRENCY_LIMIT:
            return next((knobs[knob] for knob in limit_knobs(name) if knob in knobs), None)
        if reason is Reason.CEILING:
            return self._negotiator.ceilings.get(name)
        # A group that accepts surplus may use whatever others leave, such as an empty machine.
        return None if self._is_set("GROUP_ACCEPT_SURPLUS", name) else self._group_quota(name)

    def _is_set(self, stem: str, group: str) -> bool:
        """Says whether a knob is true for the group, or else for all groups."""
        knobs = self._negotiator.knobs
        return bool(knobs.get(f"{stem}_{group.upper()}", knobs.get(stem)))

    @cached_property
    def _pool_size(self) -> float:
        """Returns the size of the root group, from which all quotas are cut."""
        counted = [
            slot
            for slot in self._snapshot.slots()
            if self.considers(slot.ad) and _meets(self._poolsize_constraint, slot.ad)
        ]
        if self._uses_slot_weights:
            return sum(self._weight(slot.ad.attrs) for slot in counted)
        return sum(slot.free.get("cpus", 1) if slot.partitionable else 1 for slot in counted)

    def _group_quota(self, group: str) -> float:
        """Returns a group's quota. Fixed quotas come first, and dynamic ones share the rest."""
        if not group:
            return self._pool_size
        knobs = self._negotiator.knobs
        parent = _parent_of(group)
        of_parent = self._group_quota(parent)
        fixed: dict[str, float] = {}
        dynamic: dict[str, float] = {}
        for sibling in self._groups:
            if _parent_of(sibling) != parent:
                continue
            if (cores := knobs.get(f"GROUP_QUOTA_{sibling.upper()}", -1)) >= 0:
                fixed[sibling] = cores
            else:
                dynamic[sibling] = knobs.get(f"GROUP_QUOTA_DYNAMIC_{sibling.upper()}", 0.0)

        all_fixed = sum(fixed.values())
        if group in dynamic:
            share = dynamic[group] / max(1.0, sum(dynamic.values()))
            return share * max(0.0, of_parent - all_fixed)
        if all_fixed > of_parent and not knobs.get(_OVERSUBSCRIPTION):
            return fixed[group] * of_parent / all_fixed
        return fixed[group]

    def _groups_of(self, submitter: str) -> list[str]:
        """Returns the configured groups that a submitter such as `physics.cms.alice@x` is in."""
        parts = submitter.lower().partition("@")[0].split(".")[:-1]
        names = (".".join(parts[: depth + 1]) for depth in range(len(parts)))
        return list(takewhile(lambda name: name in self._groups, names))


def _parent_of(group: str) -> str:
    return group.rpartition(".")[0]


def _meets(constraint: CachedExpr | None, slot: Ad) -> bool:
    return constraint is None or is_true(constraint.value(slot.attrs))
