"""The planner keeps to its time budget, and one user's costly jobs never stop another's.

Time is a counter here: every look at the clock costs one tick.
"""

from itertools import count

import pytest

from roosterd.core.classads.complexity import require_affordable
from roosterd.core.enums import Reason
from roosterd.core.planner.snapshot import NegotiatorState
from roosterd.core.policy import Planning
from tests.core.planner.pools import Pool, jobs, names


def plan_within(farm, ticks):
    return farm.plan(spent=count().__next__, planning=Planning(budget=ticks))


def test_past_the_budget_the_planner_acts_on_what_it_has():
    farm = Pool()
    farm.add(names(100))
    for memory in range(100):
        farm.submit(1, memory=100 + memory)
    plan = plan_within(farm, 60)
    jobs = plan.idle_jobs()
    assert not plan.complete
    assert jobs[Reason.QUEUED] == len(plan.wakes) > 0
    assert jobs[Reason.QUEUED] + jobs[Reason.NOT_EXAMINED] == 100


def test_wherever_time_runs_out_each_job_is_counted_once():
    for ticks in range(1, 1500, 53):
        farm = Pool()
        farm.add("up", Reason.ROOM, cpus=3)
        farm.add(names(9), cpus=10)
        for cpus, user in ((6, "alice"), (7, "alice"), (2, "bob")):
            farm.submit(3, cpus=cpus, user=user, needs="Cpus % 11 > 0")
        plan = plan_within(farm, ticks)
        woken_for = sum(share.count for wake in plan.wakes for share in wake.jobs)
        assert (plan.idle_jobs().total(), plan.idle_jobs()[Reason.QUEUED]) == (9, woken_for)


def test_every_class_gets_its_turn_over_the_cycles():
    farm = Pool()
    farm.add(names(100))
    waiting = {farm.submit(1, memory=100 + memory).key for memory in range(100)}
    for _ in range(25):
        waiting -= {s.job_class for wake in plan_within(farm, 60).wakes for s in wake.jobs}
    assert waiting == set()


def test_jobs_that_machines_are_waking_for_get_no_second_machine_when_time_is_short():
    farm = Pool()
    farm.add(names(99))
    for memory in range(40):
        farm.submit(1, memory=100 + memory)
    for _ in range(40):
        farm.start(plan_within(farm, 60).wakes)
    assert sum(s.availability is Reason.WAKING for s in farm.machine_inputs.values()) == 40


def test_a_user_with_a_thousand_classes_does_not_keep_another_waiting():
    farm = Pool()
    farm.add(names(50))
    for memory in range(1000):
        farm.submit(1, memory=2000 + memory)
    bob = farm.submit(1, user="bob")
    for _ in range(3):
        assert plan_within(farm, 40).results[bob.key].jobs == {Reason.QUEUED: 1}


DOUBLING = {f"A{n}": f"A{n + 1} + A{n + 1}" for n in range(60)} | {"A60": 1}
STRINGS = {f"A{n}": f"strcat(A{n + 1}, A{n + 1})" for n in range(60)} | {"A60": '"x"'}
BY_NAME = {f"A{n}": f'eval("A{n + 1}") + eval("A{n + 1}")' for n in range(60)} | {"A60": 1}
NESTED = "[" + "; ".join(f"{name} = {text}" for name, text in DOUBLING.items()) + "]"
CIRCLE = {f"A{n}": " + ".join(f"A{m}" for m in range(30)) for n in range(30)}


@pytest.mark.parametrize(
    "costly",
    [
        pytest.param({"needs": "A0 > 0", **DOUBLING}, id="requirements"),
        pytest.param({"needs": "size(A0) > 0", **STRINGS}, id="strings"),
        pytest.param({"needs": "A0 > 0", **BY_NAME}, id="eval"),
        pytest.param({"needs": f"{NESTED}.A0 > 0"}, id="nested ad"),
        pytest.param({"needs": "A0 > 0", **CIRCLE}, id="circle"),
        pytest.param({"cpus": "A0", **DOUBLING}, id="request"),
        pytest.param({"Rank": "A0", **DOUBLING}, id="rank"),
        pytest.param({"ConcurrencyLimits": "A0", **STRINGS}, id="limits"),
        pytest.param({"Seconds": "A0", **DOUBLING}, id="run time"),
    ],
)
def test_a_job_that_would_never_finish_evaluating_is_refused(costly):
    with pytest.raises(ValueError, match="refer to each other too often"):
        require_affordable(jobs(1, **costly).ad)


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
def test_an_awkward_job_is_planned_and_does_not_stop_another(awkward):
    farm = Pool()
    farm.add("up", Reason.ROOM)
    farm.add("a b c")
    farm.negotiator = NegotiatorState({"CONCURRENCY_LIMIT_DEFAULT": 9})
    require_affordable(farm.submit(1, **awkward).ad)
    farm.submit(2, user="bob")
    plan = farm.plan(planning=Planning(run_time="Seconds"))
    assert plan.complete
    assert plan.idle_jobs()[Reason.ROOM] + plan.idle_jobs()[Reason.QUEUED] >= 2


@pytest.mark.parametrize("offers", [Reason.QUEUED, Reason.ROOM])
def test_jobs_that_must_ask_every_slot_anew_do_not_keep_another_user_waiting(offers):
    farm = Pool()
    farm.add(names(200), offers, Start='User == "alice@test"')
    farm.add("bobs")
    farm.negotiator = NegotiatorState(priorities={"alice@test": 1.0})
    for number in range(20):
        farm.submit(1, needs=f"size(Name) + {number} > time()")
    bob = farm.submit(1, user="bob")
    for _ in range(4):
        plan = plan_within(farm, 1000)
        assert not plan.complete
        assert plan.results[bob.key].jobs == {Reason.QUEUED: 1}
