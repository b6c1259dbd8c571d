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
        """Returns the slots' tests that may read any of these attributes of a job."""
        if not names:
            return cls()
        expressions = frozenset().union(*{slot.expressions for slot in slots})
        exprs = ExprCache(expressions)
        classes = SlotClasses(FEW_VALUES)
        classes.sort(slots, set(), exprs)
        tests = set()
        for slot_type in classes.types:
            for test in _tests_of(slot_type.sample):
                expr = exprs.get(test.side, test.text, NO_JOB)
                if not expr.by_name and expr.of_job.isdisjoint(names):
                    continue
                known = [name for name in expr.reads if name in slot_type.uniform]
                for part in slot_type.parts(known):
                    attrs = part[0].sample.ad.attrs
                    tests.add(test._replace(slot=tuple((name, attrs.get(name)) for name in known)))
        return cls(frozenset(tests), expressions) if tests else cls()


def _tests_of(slot: Slot) -> Iterator[SlotTest]:
    """Yields the slot's clauses and consumption rules, as yet without any of its attributes."""
    for text in slot.clauses:
        yield SlotTest(Side.SLOT, text, slot=(), is_clause=True)
    for rule in slot.consumption:
        yield SlotTest(rule.side, rule.amount, slot=(), is_clause=False)
        if rule.rounded:
            yield SlotTest(Side.JOB, rule.rounded, slot=(), is_clause=False)


class LiveTest(NamedTuple):
    """What remains of a test for some jobs, once the branches that they never reach are cut."""

    test: SlotTest
    slot: Attributes
    reads: frozenset[str]  # It may read these of the job attributes in question.
    settled: bool  # It has the same result on all its slots, so it can be evaluated here.
    volatile: bool


class SlotTestEvaluator:
    """Applies a pool's tests to jobs."""

    def __init__(self, tests: SlotTests) -> None:
        # The results become part of class keys, so their order must not depend on a hash.
        self._tests = sorted(tests.tests, key=repr)
        self._exprs = ExprCache(tests.expressions)

    def live(self, job: Ad, names: frozenset[str], unknown: frozenset[str]) -> list[LiveTest]:
        """Returns the tests that read any of `names`, whatever values the job has for `unknown`."""
        get = self._exprs.for_job(job)
        live = []
        for test in self._tests:
            slot = {name: text for name, text in test.slot if text is not None}
            uniform = frozenset(name for name, _ in test.slot)
            known = KnownAttributes(get, job.attrs, slot, uniform, unknown, literal_jobs=True)
            text = known.pruned(test.side, test.text)
            expr = get(test.side, text)
            reads = names if expr.by_name else names.intersection(expr.of_job)
            if reads:
                settled = known._replace(unknown_of_job=frozenset()).settles(expr)
                live.append(LiveTest(test._replace(text=text), slot, reads, settled, expr.volatile))
        return live

    def result(self, live: LiveTest, job: Ad) -> object:
        """Returns the test's verdict on the job, or else the job's values that it would read."""
        expr = self._exprs.get(live.test.side, live.test.text, job)
        if not live.settled or expr.job.expressions:
            return tuple(map(job.attrs.get, sorted(live.reads)))
        value = expr.fresh_value(live.slot)
        return is_true(value) if live.test.is_clause else value
