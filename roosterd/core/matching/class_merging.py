"""Merges one user's groups of idle jobs into job classes.

A schedd groups jobs by every attribute that any slot mentions. Groups become one class here if no
slot can tell them apart. If a user still has very many, so do groups of nearly the same size.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from roosterd.core.classads.ad import Ad, Attributes, all_expressions, references
from roosterd.core.matching.job_class import JobClass, JobId, class_key
from roosterd.core.matching.slot_tests import LiveTest, SlotTestEvaluator, SlotTests

MAX_EXACT = 1000  # Beyond so many classes of one user, sizes that are close count as the same.

_FEW_VALUES = 8  # An attribute with no more values than this is left to part the classes.
_MAX_EVALUATIONS = 200_000
_MEMORY = {"requestmemory": 128, "memoryusage": 128, "imagesize": 131072, "residentsetsize": 131072}
_DISK = {"requestdisk": 1024, "diskusage": 1024}  # Each size has the unit in which it is counted.
_SIZES = frozenset({*_MEMORY, *_DISK})
# Sizes are close if so many of their highest bits agree, for memory and for disk.
_PRECISIONS = ((16, 16), (10, 6), (8, 4), (7, 3), (6, 2), (6, 1), (5, 1), (4, 1), (3, 1), (1, 1))


class JobGroup(NamedTuple):
    ad: Ad
    jobs: int
    oldest: JobId
    newest: JobId
    autocluster: int = -1
    cooling_down: bool = False
    unmaterialized: int = 0


class Merging(NamedTuple):
    """How one user's groups were merged."""

    tested: frozenset[str] = frozenset()  # Of these attributes, only the slots' verdicts count.
    precision: tuple[int, int] | None = None


def mergeable(groups: Sequence[JobGroup], needed: Collection[str]) -> frozenset[str]:
    """Returns the attributes that have many values, and that only slots may read."""
    if len(groups) <= _FEW_VALUES:
        return frozenset()
    ads = [group.ad.attrs for group in groups]
    names = set().union(*{tuple(ad) for ad in ads}).difference(needed)
    for _, text in all_expressions(group.ad for group in groups):
        names -= references(text).mine | references(text).unscoped
    return frozenset(n for n in names if len({ad.get(n) for ad in ads}) > _FEW_VALUES)


@dataclass
class Merger:
    tests: SlotTests
    volatile: bool = False  # A verdict may change as time passes.
    _live: dict[object, list[LiveTest]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._evaluator, self._evaluations = SlotTestEvaluator(self.tests), 0

    def read_by_slots(self, ads: Iterable[Ad], names: frozenset[str]) -> frozenset[str]:
        """Returns those of the attributes that some slot really reads of some of these jobs."""
        lives = (self._live_tests(ad, names) for ad in ads) if self.tests.tests and names else ()
        return frozenset().union(*{live.reads for each in lives for live in each})

    def classes(
        self, schedd: str, groups: Sequence[JobGroup], tested: frozenset[str]
    ) -> tuple[list[JobClass], Merging]:
        self._evaluations = 0
        if tested:
            likes = [self._verdicts(group.ad, tested) for group in groups]
        else:
            likes = [group.ad.attrs for group in groups]
        precision = _precision(likes) if len(groups) > MAX_EXACT else None
        merged = defaultdict(list)
        for group, like in zip(groups, likes, strict=True):
            merged[group.cooling_down, tuple(_rounded(like, precision).items())].append(group)
        classes = [
            _job_class(class_key(schedd, Ad(dict(like)), cooling_down), schedd, own)
            for (cooling_down, like), own in merged.items()
        ]
        return classes, Merging(tested, precision)

    def key(self, schedd: str, group: JobGroup, merging: Merging) -> str:
        like = self._verdicts(group.ad, merging.tested) if merging.tested else group.ad.attrs
        return class_key(schedd, Ad(_rounded(like, merging.precision)), group.cooling_down)

    def _live_tests(self, ad: Ad, names: frozenset[str]) -> list[LiveTest]:
        unknown = names | _SIZES
        rest = tuple([pair for pair in ad.attrs.items() if pair[0] not in unknown])
        if (live := self._live.get((names, rest))) is None:
            live = self._live[names, rest] = self._evaluator.live(Ad(dict(rest)), names, unknown)
            self.volatile |= any(each.volatile for each in live)
        return live

    def _verdicts(self, ad: Ad, tested: frozenset[str]) -> Attributes:
        """Returns the ad with the slots' verdicts in place of the tested attributes' values."""
        live = self._live_tests(ad, tested) if self.tests.tests else []
        self._evaluations += len(live)
        if self._evaluations > _MAX_EVALUATIONS:
            return ad.attrs
        verdicts = repr([self._evaluator.result(each, ad) for each in live]).encode().hex()
        return {n: f'"{verdicts}"' if n in tested else text for n, text in ad.attrs.items()}


def _precision(ads: Sequence[Attributes]) -> tuple[int, int] | None:
    """Returns the finest precision that leaves few enough classes, or next to as few as any."""
    if len({tuple(ad.items()) for ad in ads}) <= MAX_EXACT:
        return None
    names = sorted(_SIZES.intersection(set().union(*{tuple(ad) for ad in ads})))
    others: dict[object, int] = {}
    rows = set()
    for ad in ads:
        rest = tuple([pair for pair in ad.items() if pair[0] not in _SIZES and pair[0] != "cmd"])
        sizes = (_highest_bits(name, ad.get(name, ""), _PRECISIONS[0]) for name in names)
        rows.add((others.setdefault(rest, len(others)), *sizes))
    counts = {}
    for precision in _PRECISIONS:
        columns = zip(*rows, strict=True)
        firsts = next(columns)
        coarser = (
            map({v: _highest_bits(name, v, precision) for v in set(column)}.get, column)
            for name, column in zip(names, columns, strict=True)
        )
        rows = set(zip(firsts, *coarser, strict=True))
        if len(rows) <= MAX_EXACT:
            return precision
        counts[precision] = len(rows)
    return next(each for each, count in counts.items() if count <= 2 * len(rows))


@lru_cache(maxsize=4096)
def _highest_bits(name: str, text: str, precision: tuple[int, int]) -> str:
    """Rounds a size up, so that a round number such as 4096 is the largest of its class."""
    if not (text.isdigit() and len(text) < 19):
        return text
    unit, bits = (_MEMORY[name], precision[0]) if name in _MEMORY else (_DISK[name], precision[1])
    step = unit << max(0, (max(0, int(text) - 1) // unit).bit_length() - bits)
    return str(-(-int(text) // step) * step)


def _rounded(ad: Attributes, precision: tuple[int, int] | None) -> Attributes:
    if precision is None:
        return ad
    sizes = {name: _highest_bits(name, ad[name], precision) for name in _SIZES if name in ad}
    return {**ad, **sizes, "cmd": '""'}


def _job_class(key: str, schedd: str, groups: Sequence[JobGroup]) -> JobClass:
    """The class has its smallest jobs' sizes, so that no job that fits is taken for a misfit."""
    first = min(groups, key=lambda group: group.oldest)
    newest, unmade = max(g.newest for g in groups), sum(g.unmaterialized for g in groups)
    jobs = sum(group.jobs for group in groups)
    return JobClass(
        key,
        schedd,
        first.ad.replace(_least_sizes(groups)) if len(groups) > 1 else first.ad,
        jobs + unmade,
        id_range(first.oldest, newest, jobs),
        first.oldest,
        newest,
        unmade,
        frozenset(group.autocluster for group in groups if group.autocluster >= 0),
        cooling_down=first.cooling_down,
    )


def _least_sizes(groups: Sequence[JobGroup]) -> Mapping[str, str]:
    names = _SIZES.intersection(groups[0].ad.attrs)
    return {n: min((g.ad.attrs[n] for g in groups), key=lambda t: (len(t), t)) for n in names}


def id_range(first: JobId, last: JobId, jobs: int) -> str:
    """Lists jobs as the schedd does."""
    ends = dict.fromkeys(f"{cluster}.{proc}" for cluster, proc in (first, last))
    return (" ... " if jobs > 2 else " ").join(ends)
