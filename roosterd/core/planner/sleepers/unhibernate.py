"""What ROOSTER_UNHIBERNATE, the node's UNHIBERNATE and ROOSTER_UNHIBERNATE_RANK say of a sleeper.

The stock UNHIBERNATE turns true at the first match and stays true for ever, so its present value
says nothing. roosterd asks twice instead: as if the machine had just been matched (may it wake?),
and as if it had never been (must it wake?).
"""

import math
from collections.abc import Sequence

from roosterd.core.classads.ad import as_number, is_true
from roosterd.core.classads.cached_expr import ExprCache, Side
from roosterd.core.classads.clauses import split
from roosterd.core.matching.matcher import JUST_MATCHED
from roosterd.core.matching.slot import Slot
from roosterd.core.matching.slot_classes import NO_JOB
from roosterd.core.policy import PlannerSettings

_NEVER_MATCHED = dict.fromkeys([*JUST_MATCHED, "offlinematches"], "undefined")


class UnhibernatePolicy:
    def __init__(self, planning: PlannerSettings, exprs: ExprCache) -> None:
        self._clauses = [exprs.get(Side.SLOT, c, NO_JOB) for c in split(planning.unhibernate)]
        reads = {name for clause in self._clauses for name in clause.reads}
        self._reads = tuple(reads.difference(JUST_MATCHED))
        self._rank = exprs.get(Side.JOB, planning.rank, NO_JOB) if planning.rank else None
        self._answers: dict[tuple[str | None, ...], tuple[bool, bool]] = {}

    def may_and_must_wake(self, slot: Slot) -> tuple[bool, bool]:
        key = tuple(map(slot.advertised.attrs.get, self._reads))
        if key not in self._answers:
            asleep = {**slot.advertised.attrs, "offline": "true"}
            may, must = (
                all(is_true(clause.value({**asleep, **history})) for clause in self._clauses)
                for history in (JUST_MATCHED, _NEVER_MATCHED)
            )
            self._answers[key] = may or must, must
        return self._answers[key]

    def site_rank(self, slots: Sequence[Slot], queued: bool) -> float:
        if self._rank is None:
            return 0.0
        if self._rank.volatile and queued:
            return math.inf  # Otherwise each new `random()` would withdraw the last plan's wakes.
        # With `random()` in the rank, every machine needs a value of its own.
        value = self._rank.fresh_value if self._rank.volatile else self._rank.value
        return max(as_number(value(slot.advertised.attrs)) or 0.0 for slot in slots)
