"""Finds out whether slots can tell jobs apart by an attribute, or merely mention it."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from roosterd.core.classads.ad import Ad, Attributes, Expressions, is_true
from roosterd.core.classads.branches import KnownAttributes
from roosterd.core.classads.cached_expr import ExprCache, Side
from roosterd.core.matching.slot import Slot
from roosterd.core.matching.slot_classes import FEW_VALUES, NO_JOB, SlotClasses


class SlotTest(NamedTuple):
    """A clause or a consumption policy, on the slots that agree on these attributes."""

    side: Side
    text: str
    slot: tuple[tuple[str, str | None], ...]
    is_clause: bool


class SlotTests(NamedTuple):
    """The tests of a pool that mention some job attributes."""

    tests: frozenset[SlotTest] = frozenset()
    expressions: Expressions = frozenset()

    @classmethod
    def mentioning(cls, names: Collection[str], slots: Sequence[Slot]) -> "SlotTests":
        if not names:
            return cls()
        expressions = frozenset().union(*{slot.expressions for slot in slots})
        exprs, classes, tests = ExprCache(expressions), SlotClasses(FEW_VALUES), set()
        classes.sort(slots, set(), exprs)
        for each in classes.types:
            for side, text, is_clause in _texts(each.sample):
                expr = exprs.get(side, text, NO_JOB)
                if expr.by_name or not expr.of_job.isdisjoint(names):
                    known = [name for name in expr.reads if name in each.uniform]
                    for part in each.parts(known):
                        values = map(part[0].sample.ad.attrs.get, known)
                        slot = tuple(zip(known, values, strict=True))
                        tests.add(SlotTest(side, text, slot, is_clause))
        return cls(frozenset(tests), expressions) if tests else cls()


def _texts(slot: Slot) -> Iterator[tuple[Side, str, bool]]:
    yield from ((Side.SLOT, text, True) for text in slot.clauses)
    for each in slot.consumption:
        yield each.side, each.amount, False
        if each.rounded:
            yield Side.JOB, each.rounded, False


class LiveTest(NamedTuple):
    """What remains of a test for some jobs, once the branches that they never reach are cut."""

    test: SlotTest
    slot: Attributes
    reads: frozenset[str]  # It may read these of the job attributes in question.
    settled: bool  # It has the same result on all its slots, so it can be evaluated here.
    volatile: bool


class SlotTestEvaluator:
    def __init__(self, tests: SlotTests) -> None:
        self._tests, self._exprs = sorted(tests.tests, key=repr), ExprCache(tests.expressions)

    def live(self, job: Ad, names: frozenset[str], unknown: frozenset[str]) -> list[LiveTest]:
        """Returns the tests that read any of `names`, whatever values the job has for `unknown`."""
        found, get = [], self._exprs.for_job(job)
        for test in self._tests:
            slot = {name: text for name, text in test.slot if text is not None}
            uniform = frozenset(name for name, _ in test.slot)
            known = KnownAttributes(get, job.attrs, slot, uniform, unknown, literal_jobs=True)
            expr = get(test.side, text := known.pruned(test.side, test.text))
            if reads := names if expr.by_name else names.intersection(expr.of_job):
                settled = known._replace(unknown_of_job=frozenset()).settles(expr)
                found.append(
                    LiveTest(test._replace(text=text), slot, reads, settled, expr.volatile)
                )
        return found

    def result(self, live: LiveTest, job: Ad) -> object:
        expr = self._exprs.get(live.test.side, live.test.text, job)
        if not live.settled or expr.job.expressions:
            return tuple(map(job.attrs.get, sorted(live.reads)))
        value = expr.fresh_value(live.slot)
        return is_true(value) if live.test.is_clause else value
