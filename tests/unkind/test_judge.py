"""The judge finds what it is there to find."""

import pytest

from tests.realpool.events import JobEvent
from tests.unkind.judge import Spell, judge

POWER = {"n1": [(0, False), (110, True), (150, False)], "n2": [(0, False), (300, True)]}


def events(*rows):
    return [JobEvent(kind, "1.0", at, "n1" if kind == "start" else None, "cm") for kind, at in rows]


@pytest.mark.parametrize(
    ("end", "spells", "killed"),
    [
        ([("finish", 140)], [], []),
        ([("evict", 140)], [], ["1.0"]),
        ([("evict", 140)], [Spell("n1", "drain", 139)], []),
        ([], [], ["1.0"]),
        ([("disconnect", 151)], [Spell("n1", "crash", 149)], []),
        ([("disconnect", 151)], [Spell("n2", "crash", 149)], ["1.0"]),
    ],
)
def test_a_job_is_killed_unless_it_finishes_or_a_fault_ends_it(end, spells, killed):
    verdict = judge(events(("submit", 100), ("start", 120), *end), POWER, spells, 400)
    assert (verdict.killed, verdict.waits, verdict.boots) == (killed, [20], 2)


@pytest.mark.parametrize(
    ("spells", "seconds"),
    [([], 200), ([Spell("n2", "dead", 0)], 0), ([Spell("n2", "sick", 130, 220)], 80)],
)
def test_only_a_healthy_sleeper_counts_against_a_wait(spells, seconds):
    verdict = judge(events(("submit", 100)), {"n2": POWER["n2"]}, spells, 400)
    assert (verdict.longest_beside_a_sleeper, verdict.never_started) == (seconds, 1)
