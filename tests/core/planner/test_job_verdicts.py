from roosterd.core.classads.ad import Ad
from roosterd.core.enums.jobs import Reason
from roosterd.core.matching.job_class import JobClass
from roosterd.core.planner.job_verdicts import find, verdicts_of
from roosterd.core.planner.plan import ClassResult, Plan
from roosterd.core.planner.snapshot import Snapshot

BOB = Ad({"user": '"bob"'})


def reasons(ranges, procs, read_in_full=("ap",)):
    """Each range is a class's first and last ProcId, its number of jobs, and its reason."""
    classes, results = [], {}
    for n, (first, last, count, reason) in enumerate(ranges):
        classes.append(JobClass(str(n), "ap", BOB, count, oldest=(1, first), newest=(1, last)))
        results[str(n)] = ClassResult("bob", {reason: count})
    snapshot = Snapshot({}, classes, read_in_full=frozenset(read_in_full))
    verdicts = verdicts_of(snapshot, Plan(0, results=results))
    found = (find(verdicts, "ap", "bob", (1, proc)) for proc in procs)
    return len(verdicts), [each and next(iter(each.result.jobs)) for each in found]


def test_ids_that_unlike_classes_share_have_no_verdict():
    ranges = [(0, 8, 5, Reason.BUSY), (1, 9, 5, Reason.NO_FIT)]
    ranges += [(10, 18, 5, Reason.HELD), (11, 19, 5, Reason.HELD)]
    assert reasons(ranges, [3, 12, 20]) == (1, [None, "held", None])


def test_many_like_classes_become_few_verdicts():
    ranges = [(n, n, 1, Reason.NO_FIT if n == 500 else Reason.BUSY) for n in range(1000)]
    assert reasons(ranges, [499, 500, 999]) == (3, ["busy", "no_fit", "busy"])


def test_in_a_queue_that_was_read_in_part_a_range_with_gaps_says_nothing():
    ranges = [(0, 8, 5, Reason.BUSY), (10, 14, 5, Reason.BUSY)]
    assert reasons(ranges, [3, 12], read_in_full=()) == (1, [None, "busy"])
