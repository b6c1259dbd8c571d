"""Groups of idle jobs become one class where no slot can tell them apart."""

import random

import pytest

from roosterd.core.classads.ad import evaluate, is_true
from roosterd.core.matching.class_merging import MAX_EXACT, JobGroup, Merger, mergeable
from roosterd.core.matching.job_class import JOB_ATTRIBUTES
from roosterd.core.matching.slot_tests import SlotTests
from tests.core.planner.pools import SCHEDD, jobs, slot


def group(proc, **attributes):
    return JobGroup(jobs(1, **attributes).ad, 1, (1, proc), (1, proc))


def merged(groups, slots=()):
    """Returns the classes by their keys, and the key that each group is found under."""
    tested = mergeable(groups, JOB_ATTRIBUTES)
    merger = Merger(SlotTests.mentioning(tested, slots))
    classes, merging = merger.classes(SCHEDD, groups, tested)
    return {job.key: job for job in classes}, [merger.key(SCHEDD, g, merging) for g in groups]


@pytest.mark.parametrize(
    ("starts", "count"),
    [
        (["true"], 1),
        (["true || Serial > 3"], 1),
        (["MY.Cache is undefined || TARGET[MY.Cache] == TARGET.Serial"], 1),
        (["MY.Cache is undefined ? true : Serial % 2 == 0"], 1),
        (["Serial >= 0"], 1),
        (["Serial < 10", "true"], 2),
        (["Serial < 10", "TARGET.Serial % 2 == 0"], 4),
        (['TARGET[strcat("Ser", "ial")] < 10'], 40),
    ],
)
def test_jobs_of_one_class_get_the_same_verdict_from_every_slot(starts, count):
    slots = [slot(f"n{number}", Start=start) for number, start in enumerate(starts)]
    groups = [group(proc, Serial=proc) for proc in range(40)]

    classes, keys = merged(groups, slots)

    assert (len(classes), sum(job.count for job in classes.values())) == (count, 40)
    for each, key in zip(groups, keys, strict=True):
        for ad in (each_slot.ad for each_slot in slots):
            own, of_class = (evaluate("MY.Start", ad, job) for job in (each.ad, classes[key].ad))
            assert is_true(own) == is_true(of_class)


def test_an_attribute_that_the_job_itself_reads_keeps_classes_apart():
    groups = [group(proc, Serial=proc, needs="TARGET.Rack == Serial") for proc in range(40)]
    assert len(merged(groups)[0]) == 40


def test_sizes_are_exact_up_to_the_limit():
    groups = [group(proc, memory=100 + proc) for proc in range(MAX_EXACT)]
    assert len(merged(groups)[0]) == MAX_EXACT


def test_beyond_the_limit_close_sizes_are_one_class_with_the_least_of_them():
    rng = random.Random(1)
    sizes = [(rng.randint(100, 64000), rng.randint(10**3, 10**8)) for _ in range(3 * MAX_EXACT)]
    groups = [group(n, memory=memory, RequestDisk=disk) for n, (memory, disk) in enumerate(sizes)]

    classes, keys = merged(groups)

    assert MAX_EXACT / 4 < len(classes) <= MAX_EXACT
    assert sum(job.count for job in classes.values()) == len(groups)
    for (memory, disk), key in zip(sizes, keys, strict=True):
        assert memory * 0.95 - 128 < classes[key].ad.number("requestmemory") <= memory
        assert classes[key].ad.number("requestdisk") <= disk
