"""Grouping and caching never change a result: the matcher agrees with plain `symmetricMatch`."""

import time
from functools import cache

import classad2
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from roosterd.core.classads.ad import Ad, evaluate, is_true
from roosterd.core.matching.capacity import SlotCapacity
from roosterd.core.matching.job_class import JobClass, class_key
from roosterd.core.matching.matcher import Matcher
from roosterd.core.matching.slot import Slot
from tests.core.planner.pools import job_attributes, slot_attributes, text_of

MOST = 6

OF_JOBS = [
    "true",
    "HasFoo",
    "TARGET.HasFoo =!= true",
    "TARGET.Rack == 1",
    "Rack > Wish",
    "MY.Wish =?= TARGET.Rack",
    "Memory >= 2 * RequestMemory",
    "TARGET.Memory > 512",
    "511.5 <= Memory",
    "TARGET.Cpus >= Wish",
    "TARGET.Cpus >= TARGET.Rack",
    "TARGET.Memory >= Memory / 2 + 300",
    "TARGET.Disk > 5000 - Wish",
    "MY.Cpus >= 2",
    "Cpus < 3",
    "TARGET.Widgets >= 1",
    'TARGET.Machine == "M1"',
    'Machine =?= "m2"',
    'TARGET.Name != "slot1@m0"',
    'regexp("[12]$", Machine)',
    "TARGET.Score > 2",
    "Picky",
    "eval(Asks)",
    'eval(strcat("Has", "Foo"))',
    'TARGET["Rack"] == 2',
    "(Wish == 1 ? MY : TARGET).Rack == 2",
    "[ a = Rack ].a == 1",
    "member(Rack, { 1, Wish })",
    "Rack",
    "Wish is 1 || Picky",
    "!(Wish isnt 2 && Cpus < 2)",
    'Arch != "a && b)"',
]
OF_SLOTS = [
    "true",
    'User == "alice@test"',
    "TARGET.Wish =!= 2",
    "RequestCpus < Cpus",
    "MY.Memory > 300",
    "Memory >= TARGET.Wish * 400",
    "Score >= 2",
    "TARGET.Picky =!= false",
    "Rack =!= 2",
    'eval("Wi" + "sh") =!= 1',
    "MY.HasFoo is undefined || TARGET[MY.Asks] == 1",
    "ifThenElse(MY.Rack is 1, Cpus > 1, Wish isnt 2)",
    "Rack is 2 ? Wish is 1 ? true : Memory > 100 : Cpus == 1",
    "(RequestMemory - ifThenElse(Wish is undefined, 0, Memory)) <= MY.Memory",
]
TIMED = ["time() % 2 == 0", "CurrentTime % 2 == 1", "Cpus >= time() % 2 * 3", "Tick == 1"]


def formulas(atoms):
    shapes = st.sampled_from(
        [
            "{} && {}",
            "{} && {}",
            "({}) && ({})",
            "{} || {}",
            "!({}) && {}",
            "({}) ?: ({})",
            "{} ? {} : true",
        ]
    )
    return st.recursive(
        st.sampled_from(atoms),
        lambda inner: st.builds(str.format, shapes, inner, inner),
        max_leaves=3,
    )


def choices(**values):
    return {name: st.sampled_from(each) for name, each in values.items()}


def slots(timed):
    always = choices(cpus=[1, 2, 4], memory=[512, 1000, 2048], disk=[3000, 4999, 9000])
    optional = choices(
        HasFoo=[True, False, "Rack == 1"],
        Rack=[1, 2, 2.0, '"one"'],
        Score=[3, "Cpus", "TARGET.Wish + 1", "Rack * 2"],
        custom=[{"Widgets": 0}, {"Widgets": 2}],
        PartitionableSlot=[False],
        Tick=["time() % 2" if timed else 1],
    )
    return st.fixed_dictionaries(always, optional={"Start": formulas(OF_SLOTS + timed), **optional})


def classes(timed):
    always = choices(cpus=[1, 1, 2, "TARGET.Cpus"], memory=[100, 500, "TARGET.Memory / 2 + 1"])
    optional = choices(
        user=["bob"],
        Wish=[1, 2, "TARGET.Rack", *(["time() % 2 + 1"] if timed else [])],
        Picky=["HasFoo", "TARGET.Cpus > 1", False],
        Asks=['"Rack == 1"', '"Memory > 600"'],
        RequestWidgets=[1],
        Rack=[2],
        Machine=['"m2"'],
        Cpus=[2],
    )
    return st.fixed_dictionaries({"needs": formulas(OF_JOBS + timed), **always}, optional=optional)


def histories(timed=()):
    """Each cycle sees some of the same few slots and classes."""
    timed = list(timed) * 4
    some = st.sets(st.integers(0, 4), min_size=2)
    return st.tuples(
        st.sampled_from([0, 1, 2, 32]),
        st.lists(slots(timed), min_size=3, max_size=5),
        st.lists(classes(timed), min_size=3, max_size=5),
        st.lists(st.tuples(some, some), min_size=3, max_size=3),
    )


def one_by_one(job_text, slot_text):
    """Returns how many such jobs the slot takes, found with whole ads and no cache."""
    job, slot = classad2.ClassAd(job_text), classad2.ClassAd(slot_text)
    for placed in range(MOST):
        if not job.symmetricMatch(slot):
            return placed
        if not slot["PartitionableSlot"]:
            return 1
        sizes = {"Widgets": 0} if "Widgets" in slot else {}
        for name, quantum in (("Cpus", 1), ("Memory", 128), ("Disk", 1024), ("Widgets", 1)):
            if name in slot and f"Request{name}" in job:
                asked = classad2.ExprTree(f"MY.Request{name}").eval(job, slot)
                rounded = -(-asked // quantum) * quantum
                sizes[name] = rounded if rounded <= slot[name] else asked
        dynamic = classad2.ClassAd(slot_text)
        dynamic.update(sizes)
        if not is_true(evaluate("MY.Start", Ad.of(dynamic), Ad.of(job))):
            return placed
        slot.update({name: max(0, slot[name] - size) for name, size in sizes.items()})
    return MOST


@cache
def slot_of(text):
    """As in the daemon, an ad that has not changed is the same object."""
    return Slot(Ad.parse(text))


def with_matcher(matcher, job_texts, slot_texts):
    pool = list(map(slot_of, slot_texts))
    queue = [JobClass(class_key("s", ad), "s", ad, MOST) for ad in map(Ad.parse, job_texts)]
    matcher.begin(pool, queue)
    for job in queue:
        pinned = matcher.pinned_slots(job)
        for slot in pool:
            capacity = SlotCapacity.of("", slot, matcher)
            fit = (
                matcher.fits(job).get(capacity.slot_class)
                if pinned is None or slot in pinned
                else None
            )
            yield capacity.take(fit, MOST) if fit else 0


def check_cycle(matcher, machines, queue, cycle):
    slot_texts = [
        text_of(slot_attributes(f"m{n}", **each))
        for n, each in enumerate(machines)
        if n in cycle[0]
    ]
    job_texts = [text_of(job_attributes(**each)) for n, each in enumerate(queue) if n in cycle[1]]
    while True:
        second = int(time.time() - 0.02)  # The library's clock is a coarse one.
        expected = [one_by_one(job, slot) for job in job_texts for slot in slot_texts]
        found = list(with_matcher(matcher, job_texts, slot_texts))
        if found == expected or second == int(time.time()):
            break
    assert found == expected, (job_texts, slot_texts)


@pytest.mark.parametrize("picky", ["TARGET.Cpus > 1", "TARGET.Memory > 300", "Disk > 2000"])
def test_start_may_read_the_dynamic_slot_s_size_through_an_attribute_of_the_job(picky):
    slot = slot_attributes("m", cpus=2, memory=512, disk=3000, Start="TARGET.Picky =!= false")
    jobs = [job_attributes(cpus=1, memory=100, **more) for more in ({}, {"Picky": picky})]

    assert list(with_matcher(Matcher(), list(map(text_of, jobs)), [text_of(slot)])) == [2, 0]


@pytest.mark.slow
@settings(max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(histories())
def test_the_matcher_agrees_with_matching_one_by_one_as_the_pool_changes(history):
    few_values, machines, queue, cycles = history
    matcher = Matcher(few_values)
    for cycle in cycles:
        check_cycle(matcher, machines, queue, cycle)


@pytest.mark.slow
@settings(max_examples=4, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(histories(TIMED), min_size=8, max_size=8))
def test_the_matcher_agrees_with_matching_one_by_one_as_time_passes(pools):
    matchers = [Matcher(few_values) for few_values, *_ in pools]
    for _ in range(2):
        time.sleep(1.03 - time.time() % 1)
        for matcher, (_, machines, queue, cycles) in zip(matchers, pools, strict=True):
            check_cycle(matcher, machines, queue, cycles[0])
