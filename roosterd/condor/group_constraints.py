"""Finds the group whose `constraint` a machine's slot ads meet.

A slot is judged as it is when it is empty, so a machine does not change its group with its jobs.
"""

from collections.abc import Iterable
from functools import lru_cache

from roosterd.condor.sleeper_ad import SLEEPER_ATTRIBUTES, as_sleeper
from roosterd.core.classads.ad import Ad, references
from roosterd.core.policy import GroupConstraints


def group_met(constraints: GroupConstraints, slots: Iterable[Ad]) -> str:
    """Returns the first group whose constraint is true of some slot, or ""."""
    if not constraints:
        return ""
    empty = [as_sleeper(slot) for slot in slots if not slot.flag("dynamicslot")]
    for group, constraint in constraints:
        if any(slot.satisfies(constraint) for slot in empty):
            return group
    return ""


@lru_cache(maxsize=4)
def attributes_read(constraints: GroupConstraints) -> frozenset[str]:
    """Returns the attributes that a query must ask for, so that `group_met` can judge its ads."""
    if not constraints:
        return frozenset()
    names: set[str] = set()
    for _, text in constraints:
        reads = references(text)
        names |= (reads.mine | reads.unscoped) - {"currenttime"}
    return SLEEPER_ATTRIBUTES.union(names, (f"totalslot{name}" for name in names))
