"""Sorts slots into classes that agree on every attribute that matching reads and has few values."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roosterd.core.classads.ad import Ad
from roosterd.core.classads.cached_expr import CachedExpr, ExprCache, Side
from roosterd.core.matching.slot import STANDARD_RESOURCES, Consumption, Slot

NO_JOB = Ad({})
FEW_VALUES = 32


@dataclass(slots=True, eq=False)
class SlotClass:
    sample: Slot


@dataclass(slots=True, eq=False)
class SlotType:
    """Slot classes with the same clauses and the same resources."""

    sample: Slot
    # Each of these attributes has one value in a whole class, full or empty, or is absent from it.
    uniform: frozenset[str]
    classes: list[SlotClass] = field(default_factory=list)
    _parts: dict[tuple[str, ...], list[list[SlotClass]]] = field(default_factory=dict)

    def is_shared(self, expr: CachedExpr) -> bool:
        return not expr.by_name and self.uniform.issuperset(expr.reads)

    def parts(self, names: Collection[str]) -> list[list[SlotClass]]:
        """Returns the classes in groups that agree on the uniform ones of these attributes."""
        key = tuple([name for name in names if name in self.uniform])
        if key not in self._parts:
            parts = defaultdict(list)
            for each in self.classes:
                parts[tuple(map(each.sample.ad.attrs.get, key))].append(each)
            self._parts[key] = list(parts.values())
        return self._parts[key]


class _TypeKey(NamedTuple):
    clauses: tuple[str, ...]
    consumption: tuple[Consumption, ...]
    resources: tuple[str, ...]
    lacks: tuple[str, ...]
    backfill: bool


class SlotClasses:
    """Keeps its classes from cycle to cycle, so that what was worked out for them still holds."""

    def __init__(self, few_values: int) -> None:
        self.resources: tuple[str, ...] = STANDARD_RESOURCES
        self.of: dict[Slot, SlotClass] = {}
        self.types: list[SlotType] = []
        self._few_values = few_values
        self._shared: tuple[str, ...] = ()
        self._uniform: frozenset[str] = frozenset()
        self._classes: dict[tuple[_TypeKey, object], SlotClass] = {}

    def sort(self, slots: Sequence[Slot], read: set[str], exprs: ExprCache) -> bool:
        """Jobs read the attributes in `read`. Returns True if `types` is a new list."""
        named = {name for names in {tuple(slot.free) for slot in slots} for name in names}
        resources = (*STANDARD_RESOURCES, *sorted(named.difference(STANDARD_RESOURCES)))
        changing = (*resources, "availablegpus")
        shared, absent = self._shared_and_absent(slots, read, changing, exprs)
        uniform = absent.union(shared)
        same = (resources, shared, uniform) == (self.resources, self._shared, self._uniform)
        self.resources, self._shared, self._uniform = resources, shared, uniform
        known, self._classes, self.of = self._classes if same else {}, {}, {}
        for slot in slots:
            attrs = slot.ad.attrs
            lacks = tuple([name for name in changing if name not in attrs])
            kind = _TypeKey(slot.clauses, slot.consumption, tuple(slot.free), lacks, slot.backfill)
            key = kind, tuple(map(attrs.get, shared))
            if (found := self._classes.get(key)) is None:
                found = self._classes[key] = known.get(key) or SlotClass(slot)
            self.of[slot] = found
        if same and known.keys() == self._classes.keys():
            return False
        types: dict[_TypeKey, SlotType] = {}
        for (kind, _), each in self._classes.items():
            if kind not in types:
                types[kind] = SlotType(each.sample, uniform.union(kind.lacks))
            types[kind].classes.append(each)
        self.types = list(types.values())
        return True

    def _shared_and_absent(
        self, slots: Sequence[Slot], read: set[str], changing: Sequence[str], exprs: ExprCache
    ) -> tuple[tuple[str, ...], frozenset[str]]:
        """Returns the attributes read in matching that have few values, and those no slot has."""
        texts = {text for clauses in {slot.clauses for slot in slots} for text in clauses}
        texts |= {*read, *(f"consumption{name}" for name in changing)}
        names = {name for text in texts for name in exprs.get(Side.SLOT, text, NO_JOB).reads}
        rounded = {c.rounded for each in {slot.consumption for slot in slots} for c in each}
        names.update(*(exprs.get(Side.JOB, text, NO_JOB).reads for text in rounded if text))
        ads = [slot.ad.attrs for slot in slots]
        present = names.intersection(set().union(*{tuple(ad) for ad in ads}))
        many = {n for n in present if len({ad.get(n) for ad in ads}) > self._few_values}
        shared = present.difference(many, changing)
        return tuple(sorted(shared)), frozenset(names.difference(present, changing))
