"""What ROOSTER_UNHIBERNATE, the node's UNHIBERNATE and ROOSTER_UNHIBERNATE_RANK say of a sleeper.

The stock UNHIBERNATE turns true at the first match and stays true for ever, so its present value
says nothing. roosterd asks twice instead: as if the machine had just been matched (may it wake?),
and as if it had never been (must it wake?).
"""

import math
from collections.abc import Sequence
from enum import Enum, auto

from roosterd.core.classads.ad import Attributes, as_number, is_true
from roosterd.core.classads.cached_expr import ExprCache, Side
from roosterd.core.classads.clauses import split
from roosterd.core.matching.matcher import JUST_MATCHED
from roosterd.core.matching.slot import Slot
from roosterd.core.matching.slot_classes import NO_JOB
from roosterd.core.policy import PlannerSettings

_NEVER_MATCHED = dict.fromkeys([*JUST_MATCHED, "offlinematches"], "undefined")


class Unhibernate(Enum):
    """When a slot's UNHIBERNATE is true."""

    NEVER = auto()
    IF_MATCHED = auto()
    ALWAYS = auto()


class UnhibernatePolicy:
    """Evaluates the site's expressions, once for all the slots that agree on what they read."""

    def __init__(self, planning: PlannerSettings, exprs: ExprCache) -> None:
        self._clauses = [exprs.get(Side.SLOT, text, NO_JOB) for text in split(planning.unhibernate)]
        reads = {name for clause in self._clauses for name in clause.reads}
        self._reads = tuple(reads.difference(JUST_MATCHED))
        self._rank = exprs.get(Side.JOB, planning.rank, NO_JOB) if planning.rank else None
        self._answers: dict[tuple[str | None, ...], Unhibernate] = {}

    def when(self, slot: Slot) -> Unhibernate:
        """Returns when UNHIBERNATE would be true for the slot, if its machine slept."""
        key = tuple(map(slot.advertised.attrs.get, self._reads))
        if key not in self._answers:
            asleep = {**slot.advertised.attrs, "offline": "true"}
            if self._is_true({**asleep, **_NEVER_MATCHED}):
                self._answers[key] = Unhibernate.ALWAYS
            elif self._is_true({**asleep, **JUST_MATCHED}):
                self._answers[key] = Unhibernate.IF_MATCHED
            else:
                self._answers[key] = Unhibernate.NEVER
        return self._answers[key]

    def _is_true(self, attrs: Attributes) -> bool:
        return all(is_true(clause.value(attrs)) for clause in self._clauses)

    def site_rank(self, slots: Sequence[Slot], *, queued: bool) -> float:
        """Returns the highest ROOSTER_UNHIBERNATE_RANK among one machine's slots."""
        if self._rank is None:
            return 0.0
        if self._rank.volatile and queued:
            return math.inf  # Otherwise each new `random()` would withdraw the last plan's wakes.
        # With `random()` in the rank, every machine needs a value of its own.
        value = self._rank.fresh_value if self._rank.volatile else self._rank.value
        return max(as_number(value(slot.advertised.attrs)) or 0.0 for slot in slots)
