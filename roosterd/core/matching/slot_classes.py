"""Sorts slots into classes that agree on every attribute that matching reads and has few values."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roosterd.core.classads.ad import Ad
from roosterd.core.classads.cached_expr import CachedExpr, ExprCache, Side
from roosterd.core.matching.slot import STANDARD_RESOURCES, Consumption, Slot

NO_JOB = Ad({})
FEW_VALUES = 32  # An attribute with more values in the pool is tested slot by slot.


@dataclass(slots=True, eq=False)
class SlotClass:
    """Slots on which every shared clause has one value. `sample` stands for them all."""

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
        """Says whether the expression has one value on all the slots of a class."""
        return not expr.by_name and self.uniform.issuperset(expr.reads)

    def parts(self, names: Collection[str]) -> list[list[SlotClass]]:
        """Returns the classes in groups that agree on the uniform ones of these attributes."""
        key = tuple([name for name in names if name in self.uniform])
        if key not in self._parts:
            parts = defaultdict(list)
            for slot_class in self.classes:
                values = tuple(map(slot_class.sample.ad.attrs.get, key))
                parts[values].append(slot_class)
            self._parts[key] = list(parts.values())
        return self._parts[key]


class _TypeKey(NamedTuple):
    clauses: tuple[str, ...]
    consumption: tuple[Consumption, ...]
    resources: tuple[str, ...]
    lacks: tuple[str, ...]  # Other slots of the pool have these resources.
    backfill: bool


class SlotClasses:
    """The classes of a pool's slots. They last from cycle to cycle, and so do caches on them."""

    def __init__(self, few_values: int) -> None:
        self.resources: tuple[str, ...] = STANDARD_RESOURCES
        self.of: dict[Slot, SlotClass] = {}
        self.types: list[SlotType] = []
        self._few_values = few_values
        self._shared: tuple[str, ...] = ()
        self._uniform: frozenset[str] = frozenset()
        self._classes: dict[tuple[_TypeKey, object], SlotClass] = {}

    def sort(self, slots: Sequence[Slot], read: set[str], exprs: ExprCache) -> bool:
        """Sorts the slots for jobs that read these attributes. Returns True if `types` changed."""
        named = set().union(*{tuple(slot.free) for slot in slots})
        resources = (*STANDARD_RESOURCES, *sorted(named.difference(STANDARD_RESOURCES)))
        changing = (*resources, "availablegpus")  # Placing a job changes these attributes.
        shared, absent = self._shared_and_absent(slots, read, changing, exprs)
        uniform = absent.union(shared)
        same_criteria = (resources, shared, uniform) == (
            self.resources,
            self._shared,
            self._uniform,
        )
        self.resources = resources
        self._shared = shared
        self._uniform = uniform

        known = self._classes if same_criteria else {}
        self._classes = {}
        self.of = {}
        for slot in slots:
            attrs = slot.ad.attrs
            lacks = tuple([name for name in changing if name not in attrs])
            type_key = _TypeKey(
                slot.clauses, slot.consumption, tuple(slot.free), lacks, slot.backfill
            )
            key = type_key, tuple(map(attrs.get, shared))
            slot_class = self._classes.get(key)
            if slot_class is None:
                slot_class = self._classes[key] = known.get(key) or SlotClass(slot)
            self.of[slot] = slot_class
        if same_criteria and known.keys() == self._classes.keys():
            return False
        self.types = self._by_type()
        return True

    def _by_type(self) -> list[SlotType]:
        types: dict[_TypeKey, SlotType] = {}
        for (type_key, _), slot_class in self._classes.items():
            if type_key not in types:
                types[type_key] = SlotType(slot_class.sample, self._uniform.union(type_key.lacks))
            types[type_key].classes.append(slot_class)
        return list(types.values())

    def _shared_and_absent(
        self, slots: Sequence[Slot], read: set[str], changing: Sequence[str], exprs: ExprCache
    ) -> tuple[tuple[str, ...], frozenset[str]]:
        """Returns the attributes read in matching that have few values, and those no slot has."""
        # Like slots share their tuples, so each inner set leaves only a few to go through.
        texts = set().union(*{slot.clauses for slot in slots})
        texts |= {*read, *(f"consumption{name}" for name in changing)}
        names = {name for text in texts for name in exprs.get(Side.SLOT, text, NO_JOB).reads}
        for rule in set().union(*{slot.consumption for slot in slots}):
            if rule.rounded:
                names.update(exprs.get(Side.JOB, rule.rounded, NO_JOB).reads)
        ads = [slot.ad.attrs for slot in slots]
        present = names.intersection(set().union(*{tuple(ad) for ad in ads}))
        many = {name for name in present if len({ad.get(name) for ad in ads}) > self._few_values}
        shared = present.difference(many, changing)
        absent = names.difference(present, changing)
        return tuple(sorted(shared)), frozenset(absent)
