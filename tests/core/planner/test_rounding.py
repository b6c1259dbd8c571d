"""Startds round requests up, each by its own MODIFY_REQUEST_EXPR_*."""

import pytest

from roosterd.core.enums.wakes import Limit
from roosterd.core.model.machine import DEFAULT_ROUNDING
from tests.core.planner.pools import names

TO_100_MB = ("", "quantize(RequestMemory, {100})", "")


@pytest.mark.parametrize(
    ("rounding", "memory", "woken"),
    [
        (DEFAULT_ROUNDING, 2000, 12),
        (TO_100_MB, 2000, 6),
        (("", "RequestMemory", ""), 1333, 4),
        (("", "max({RequestMemory, 2000})", ""), 1500, 6),
        (("quantize(RequestCpus, {4})", "", ""), 128, 6),
    ],
)
def test_a_machine_takes_as_many_jobs_as_its_rounding_allows(site, rounding, memory, woken):
    site.add(names(12), cpus=8, memory=4000, records={"rounding": rounding})
    site.submit(12, memory=memory)
    assert len(site.woken()) == woken


@pytest.mark.parametrize(
    ("rounding", "policy", "woken"),
    [
        (DEFAULT_ROUNDING, {"ConsumptionMemory": "TARGET.RequestMemory"}, 12),
        (TO_100_MB, {"ConsumptionMemory": "RequestMemory"}, 6),
        (("", "MY.RequestMemory + TARGET.Cpus", ""), {"ConsumptionMemory": "RequestMemory"}, 12),
        (("", "RequestMemory * 2", ""), {"ConsumptionMemory": "1000"}, 4),
        (("8", "RequestMemory", ""), {"ConsumptionCpus": "TARGET.RequestCpus"}, 12),
    ],
)
def test_a_consumption_policy_sees_the_rounded_request(site, rounding, policy, woken):
    site.add(names(12), cpus=8, memory=4000, records={"rounding": rounding}, **policy)
    site.submit(12, memory=2000)
    assert len(site.woken()) == woken


def test_a_machine_that_was_never_asked_rounds_as_its_group_does(site):
    size = {"cpus": 4, "memory": 4000}
    site.add("a1 a2", Start="false", records={"rounding": DEFAULT_ROUNDING}, **size)
    site.add("b1", Start="false", records={"rounding": TO_100_MB, "group": "b"}, **size)
    site.add("b2 b3", records={"group": "b"}, **size)
    site.submit(2, memory=2000)
    assert site.woken() == ["b2"]


@pytest.mark.parametrize(("told", "waiting"), [((), 1), (DEFAULT_ROUNDING, 0)])
def test_a_wake_that_only_an_assumed_rounding_needs_waits_for_a_startd(site, told, waiting):
    site.more["rounding"] = ()
    site.add("n1 n2", cpus=4, memory=4000, records={"rounding": told})
    site.submit(2, memory=2000)
    limits = [wake.awaits for wake in site.plan().wakes]
    assert (len(limits), limits.count(Limit.ROUNDING)) == (2, waiting)
