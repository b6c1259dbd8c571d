"""Merges one user's groups of idle jobs into job classes.

A schedd groups jobs by every attribute that any slot mentions. Groups become one class here if no
slot can tell them apart. If a user still has very many, so do groups of nearly the same size.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from roosterd.core.classads.ad import Ad, Attributes, all_expressions, references
from roosterd.core.matching.fit import rounded_up
from roosterd.core.matching.job_class import JobClass, JobId, class_key
from roosterd.core.matching.slot_tests import LiveTest, SlotTestEvaluator, SlotTests

MAX_EXACT = 1000  # Beyond so many classes of one user, sizes that are close count as the same.

_FEW_VALUES = 8  # An attribute with no more values than this is left to part the classes.
_MAX_EVALUATIONS = 200_000  # Past so many, a user's further groups keep their exact values.
_MAX_DIGITS = 18  # A longer number is not rounded.
# Each size has the unit in which it is counted.
_MEMORY = {"requestmemory": 128, "memoryusage": 128, "imagesize": 131072, "residentsetsize": 131072}
_DISK = {"requestdisk": 1024, "diskusage": 1024}
_SIZES = frozenset({*_MEMORY, *_DISK})
# Sizes are close if so many of their highest bits agree, for memory and for disk.
_PRECISIONS = ((16, 16), (10, 6), (8, 4), (7, 3), (6, 2), (6, 1), (5, 1), (4, 1), (3, 1), (1, 1))


class JobGroup(NamedTuple):
    """Idle jobs that the schedd reports as one, with the ad of one of them."""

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
    return frozenset(name for name in names if len({ad.get(name) for ad in ads}) > _FEW_VALUES)


class Merger:
    """Merges groups of jobs by what these tests of the pool's slots make of them."""

    def __init__(self, tests: SlotTests) -> None:
        self.tests = tests
        self.volatile = False  # A verdict may change as time passes.
        self._evaluator = SlotTestEvaluator(tests)
        self._evaluations = 0
        self._live: dict[object, list[LiveTest]] = {}

    def read_by_slots(self, ads: Iterable[Ad], names: frozenset[str]) -> frozenset[str]:
        """Returns those of the attributes that some slot really reads of some of these jobs."""
        if not (self.tests.tests and names):
            return frozenset()
        reads = {live.reads for ad in ads for live in self._live_tests(ad, names)}
        return frozenset().union(*reads)

    def classes(
        self, schedd: str, groups: Sequence[JobGroup], tested: frozenset[str]
    ) -> tuple[list[JobClass], Merging]:
        """Merges one user's groups. Of the `tested` attributes, only the slots' verdicts count."""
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
        """Returns the key of the class that this group has, or would have, in such a merging."""
        like = self._verdicts(group.ad, merging.tested) if merging.tested else group.ad.attrs
        return class_key(schedd, Ad(_rounded(like, merging.precision)), group.cooling_down)

    def _live_tests(self, ad: Ad, names: frozenset[str]) -> list[LiveTest]:
        """Returns the tests that read any of these attributes, for jobs otherwise like this."""
        unknown = names | _SIZES
        rest = tuple([pair for pair in ad.attrs.items() if pair[0] not in unknown])
        live = self._live.get((names, rest))
        if live is None:
            live = self._live[names, rest] = self._evaluator.live(Ad(dict(rest)), names, unknown)
            self.volatile |= any(test.volatile for test in live)
        return live

    def _verdicts(self, ad: Ad, tested: frozenset[str]) -> Attributes:
        """Returns the ad with the slots' verdicts in place of the tested attributes' values."""
        live = self._live_tests(ad, tested) if self.tests.tests else []
        self._evaluations += len(live)
        if self._evaluations > _MAX_EVALUATIONS:
            return ad.attrs
        results = [self._evaluator.result(test, ad) for test in live]
        verdicts = f'"{repr(results).encode().hex()}"'  # Hexadecimal digits need no escaping.
        return {name: verdicts if name in tested else text for name, text in ad.attrs.items()}


def _precision(ads: Sequence[Attributes]) -> tuple[int, int] | None:
    """Returns the finest precision that leaves few enough classes, or next to as few as any."""
    if len({tuple(ad.items()) for ad in ads}) <= MAX_EXACT:
        return None
    names = sorted(_SIZES.intersection(set().union(*{tuple(ad) for ad in ads})))
    # Each row stands for one class: a number for all its other attributes, and then its sizes.
    rows = set()
    numbers: dict[object, int] = {}
    for ad in ads:
        rest = tuple([pair for pair in ad.items() if pair[0] not in _SIZES and pair[0] != "cmd"])
        sizes = (_highest_bits(name, ad.get(name, ""), _PRECISIONS[0]) for name in names)
        rows.add((numbers.setdefault(rest, len(numbers)), *sizes))
    classes_at = {}
    for precision in _PRECISIONS:
        rest_column, *size_columns = zip(*rows, strict=True)
        coarser_columns = []
        for name, column in zip(names, size_columns, strict=True):
            coarser = {size: _highest_bits(name, size, precision) for size in set(column)}
            coarser_columns.append(map(coarser.get, column))
        rows = set(zip(rest_column, *coarser_columns, strict=True))
        if len(rows) <= MAX_EXACT:
            return precision
        classes_at[precision] = len(rows)
    fewest = len(rows)
    return next(precision for precision, count in classes_at.items() if count <= 2 * fewest)


@lru_cache(maxsize=4096)
def _highest_bits(name: str, text: str, precision: tuple[int, int]) -> str:
    """Rounds a size up, so that a round number such as 4096 is the largest of its class."""
    if not (text.isdigit() and len(text) <= _MAX_DIGITS):
        return text
    memory_bits, disk_bits = precision
    if name in _MEMORY:
        unit = _MEMORY[name]
        bits = memory_bits
    else:
        unit = _DISK[name]
        bits = disk_bits
    size = int(text)
    units_below = max(0, size - 1) // unit
    step = unit << max(0, units_below.bit_length() - bits)
    return str(rounded_up(size, step))


def _rounded(ad: Attributes, precision: tuple[int, int] | None) -> Attributes:
    """Returns the ad with rounded sizes, and without the command."""
    if precision is None:
        return ad
    sizes = {name: _highest_bits(name, ad[name], precision) for name in _SIZES if name in ad}
    return {**ad, **sizes, "cmd": '""'}


def _job_class(key: str, schedd: str, groups: Sequence[JobGroup]) -> JobClass:
    """Joins groups into a class with their least sizes, so that no job is taken for a misfit."""
    first = min(groups, key=lambda group: group.oldest)
    newest = max(group.newest for group in groups)
    jobs = sum(group.jobs for group in groups)
    unmaterialized = sum(group.unmaterialized for group in groups)
    return JobClass(
        key=key,
        schedd=schedd,
        ad=first.ad.replace(_least_sizes(groups)) if len(groups) > 1 else first.ad,
        count=jobs + unmaterialized,
        job_ids=id_range(first.oldest, newest, jobs),
        oldest=first.oldest,
        newest=newest,
        unmaterialized=unmaterialized,
        autoclusters=frozenset(group.autocluster for group in groups if group.autocluster >= 0),
        cooling_down=first.cooling_down,
    )


def _least_sizes(groups: Sequence[JobGroup]) -> Mapping[str, str]:
    least = {}
    for name in _SIZES.intersection(groups[0].ad.attrs):
        texts = (group.ad.attrs[name] for group in groups)
        least[name] = min(texts, key=lambda digits: (len(digits), digits))
    return least


def id_range(first: JobId, last: JobId, jobs: int) -> str:
    """Lists jobs as the schedd does: `1.0`, `1.0 1.1` or `1.0 ... 1.9`."""
    ends = dict.fromkeys(f"{cluster}.{proc}" for cluster, proc in (first, last))
    separator = " ... " if jobs > 2 else " "
    return separator.join(ends)
