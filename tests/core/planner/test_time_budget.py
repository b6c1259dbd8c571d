"""The planner keeps to its time budget, and one user's costly jobs never stop another's.

Time is a counter here: every look at the clock costs one tick.
"""

from itertools import count

import pytest

from roosterd.core.classads.complexity import check_complexity
from roosterd.core.enums.jobs import Reason
from roosterd.core.planner.snapshot import NegotiatorConfig
from roosterd.core.policy import PlannerSettings
from tests.core.planner.pools import Site, names


def plan_within(site, ticks):
    return site.plan(spent=count().__next__, planning=PlannerSettings(budget=ticks))


def test_past_the_budget_the_planner_acts_on_what_it_has(site):
    site.add(names(100))
    for memory in range(100):
        site.submit(1, memory=100 + memory)
    plan = plan_within(site, 60)
    jobs = plan.idle_jobs()
    assert not plan.complete
    assert jobs[Reason.QUEUED] == len(plan.wakes) > 0
    assert jobs[Reason.QUEUED] + jobs[Reason.NOT_EXAMINED] == 100


def test_wherever_time_runs_out_each_job_is_counted_once():
    for ticks in range(1, 1500, 53):
        site = Site()
        site.add("up", Reason.ROOM, cpus=3)
        site.add(names(9), cpus=10)
        for cpus, user in ((6, "alice"), (7, "alice"), (2, "bob")):
            site.submit(3, cpus=cpus, user=user, needs="Cpus % 11 > 0")
        plan = plan_within(site, ticks)
        woken_for = sum(share.count for wake in plan.wakes for share in wake.jobs)
        assert (plan.idle_jobs().total(), plan.idle_jobs()[Reason.QUEUED]) == (9, woken_for)


def test_every_class_gets_its_turn_over_the_cycles(site):
    site.add(names(100))
    waiting = {site.submit(1, memory=100 + memory).key for memory in range(100)}
    for _ in range(25):
        waiting -= {s.job_class for wake in plan_within(site, 60).wakes for s in wake.jobs}
    assert waiting == set()


def test_jobs_that_machines_are_waking_for_get_no_second_machine_when_time_is_short(site):
    site.add(names(99))
    for memory in range(40):
        site.submit(1, memory=100 + memory)
    for _ in range(40):
        site.start(plan_within(site, 60).wakes)
    assert sum(s.availability is Reason.WAKING for s in site.machine_inputs.values()) == 40


def test_a_user_with_a_thousand_classes_does_not_keep_another_waiting(site):
    site.add(names(50))
    for memory in range(1000):
        site.submit(1, memory=2000 + memory)
    bob = site.submit(1, user="bob")
    for _ in range(3):
        assert plan_within(site, 40).results[bob.key].jobs == {Reason.QUEUED: 1}


@pytest.mark.parametrize(
    "awkward",
    [
        pytest.param({"needs": " || ".join(f"Foo == {n}" for n in range(3000))}, id="huge"),
        pytest.param({"needs": " && ".join(f"Cpus > -{n}" for n in range(1000))}, id="long"),
        pytest.param({"cpus": "1e308", "memory": -5, "RequestDisk": '"much"'}, id="nonsense"),
        pytest.param({"memory": "ifThenElse(Retry, 2 * RequestMemory, 128)"}, id="itself"),
        pytest.param({"Seconds": "1e-320", "ConcurrencyLimits": '"a:0, b:1e-320"'}, id="tiny"),
    ],
)
def test_an_awkward_job_is_planned_and_does_not_stop_another(site, awkward):
    site.add("up", Reason.ROOM)
    site.add("a b c")
    site.negotiator = NegotiatorConfig({"CONCURRENCY_LIMIT_DEFAULT": 9})
    check_complexity(site.submit(1, **awkward).ad)
    site.submit(2, user="bob")
    plan = site.plan(planning=PlannerSettings(run_time="Seconds"))
    assert plan.complete
    assert plan.idle_jobs()[Reason.ROOM] + plan.idle_jobs()[Reason.QUEUED] >= 2


@pytest.mark.parametrize("availability", [Reason.QUEUED, Reason.ROOM])
def test_jobs_that_must_ask_every_slot_anew_do_not_keep_another_user_waiting(site, availability):
    site.add(names(200), availability, Start='User == "alice@test"')
    site.add("bobs")
    site.negotiator = NegotiatorConfig(priorities={"alice@test": 1.0})
    for number in range(20):
        site.submit(1, needs=f"size(Name) + {number} > time()")
    bob = site.submit(1, user="bob")
    for _ in range(4):
        plan = plan_within(site, 1000)
        assert not plan.complete
        assert plan.results[bob.key].jobs == {Reason.QUEUED: 1}
