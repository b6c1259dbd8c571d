"""Jobs that fit a sleeper and still wake none: limits, quotas, ceilings, and short jobs."""

from dataclasses import replace

import pytest

from roosterd.core.enums import Reason
from roosterd.core.planner.snapshot import NegotiatorState
from roosterd.core.policy import Planning
from tests.core.planner.pools import Pool, names


@pytest.fixture
def farm():
    return Pool()


# Limits, quotas and ceilings


@pytest.mark.parametrize(
    ("knobs", "limits", "woken"),
    [
        ({"XSW_LIMIT": 2}, "xsw", 2),
        ({"XSW_LIMIT": 5}, "XSW:2", 2),
        ({"XSW_LIMIT": 2}, "xsw:.5", 4),
        ({"XSW_LIMIT": 5, "DB_LIMIT": 3}, "xsw, db", 3),
        ({"CONCURRENCY_LIMIT_DEFAULT": 4, "CONCURRENCY_LIMIT_DEFAULT_BIG": 1}, "big.one", 1),
        ({"CONCURRENCY_LIMIT_DEFAULT": 4}, "other", 4),
        ({"CONCURRENCY_LIMIT_DEFAULT": 4}, "not-a-name", 8),
        ({}, "xsw", 8),
    ],
)
def test_a_concurrency_limit_bounds_the_wakes(farm, knobs, limits, woken):
    farm.add(names(8))
    farm.negotiator = NegotiatorState(knobs)
    farm.submit(8, ConcurrencyLimits=f'"{limits}"')
    assert len(farm.woken()) == woken


def test_running_jobs_use_up_a_limit_and_the_better_user_gets_the_rest(farm):
    farm.add(names(8))
    farm.add_busy("busy", ConcurrencyLimits='"xsw"')
    farm.negotiator = NegotiatorState({"XSW_LIMIT": 3}, priorities={"alice@test": 9000.0})
    alice = farm.submit(4, ConcurrencyLimits='"xsw"')
    bob = farm.submit(4, ConcurrencyLimits='"xsw"', user="bob")
    results = farm.plan().results
    assert results[bob.key].jobs == {Reason.QUEUED: 2, Reason.CONCURRENCY_LIMIT: 2}
    assert results[alice.key].jobs == {Reason.CONCURRENCY_LIMIT: 4}
    assert results[alice.key].cap == ("xsw", 3)


@pytest.mark.parametrize(
    ("knobs", "group", "woken"),
    [
        ({"GROUP_QUOTA_A": 3}, "a", 3),
        ({"GROUP_QUOTA_A": 3}, "A.unlisted", 3),
        ({"GROUP_QUOTA_A": 3}, "unlisted", 10),
        ({"GROUP_QUOTA_A": 3, "GROUP_ACCEPT_SURPLUS": 1}, "a", 10),
        ({"GROUP_QUOTA_A": 3, "GROUP_ACCEPT_SURPLUS": 1, "GROUP_ACCEPT_SURPLUS_A": 0}, "a", 3),
        ({"GROUP_QUOTA_DYNAMIC_A": 0.4}, "a", 4),
        ({"GROUP_QUOTA_DYNAMIC_A": 0.5, "GROUP_QUOTA_B": 6}, "a", 2),
        ({"GROUP_QUOTA_DYNAMIC_A": 1.0, "GROUP_QUOTA_DYNAMIC_B": 1.0}, "a", 5),
        ({"GROUP_QUOTA_A": 30, "GROUP_QUOTA_B": 70}, "a", 3),
        (
            {
                "GROUP_QUOTA_A": 30,
                "GROUP_QUOTA_B": 70,
                "NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION": 1,
            },
            "a",
            10,
        ),
        ({"GROUP_QUOTA_A": 8, "GROUP_QUOTA_DYNAMIC_A.X": 0.25}, "a.x", 2),
        ({"GROUP_QUOTA_A": 4, "GROUP_QUOTA_A.X": 1, "GROUP_ACCEPT_SURPLUS_A.X": 1}, "a.x", 4),
        ({"GROUP_QUOTA_A": 4, "GROUP_QUOTA_A.X": 1, "GROUP_AUTOREGROUP_A.X": 1}, "a.x", 10),
        ({}, "a", 0),
    ],
)
def test_a_group_quota_bounds_the_wakes(farm, knobs, group, woken):
    farm.add(names(10))
    farm.negotiator = NegotiatorState(knobs, groups=("a", "a.x", "b"))
    farm.submit(10, AccountingGroup=f'"{group}.alice"')
    plan = farm.plan()
    assert len(plan.wakes) == woken
    assert plan.idle_jobs()[Reason.GROUP_QUOTA] == 10 - woken


def test_a_ceiling_counts_cores_in_use(farm):
    farm.add(names(8), cpus=2)
    farm.add_busy("busy", cpus=2)
    farm.negotiator = NegotiatorState(ceilings={"alice@test": 6})
    farm.submit(8, cpus=2)
    assert farm.plan().idle_jobs() == {Reason.QUEUED: 2, Reason.CEILING: 6}


def test_the_job_that_crosses_a_ceiling_still_starts(farm):
    farm.add(names(8), cpus=2)
    farm.negotiator = NegotiatorState(ceilings={"alice@test": 3})
    farm.submit(8, cpus=2)
    assert len(farm.woken()) == 2


def test_a_job_larger_than_its_groups_quota_starts_alone(farm):
    farm.add(names(8), cpus=4)
    farm.negotiator = NegotiatorState({"GROUP_QUOTA_A": 3}, groups=("a",))
    farm.submit(8, cpus=4, AccountingGroup='"a.alice"')
    assert len(farm.woken()) == 1


# Short jobs


def test_jobs_of_unknown_length_are_taken_to_be_long(farm):
    farm.add(names(20))
    farm.running = {farm.submit(10).family: 5}
    assert len(farm.woken()) == 10


def test_jobs_that_running_machines_finish_within_a_boot_wake_nothing(farm):
    farm.add(names(20))
    farm.running = {farm.submit(12, Seconds=60).family: 2}
    plan = farm.plan(planning=Planning(run_time="Seconds"))
    assert plan.idle_jobs() == {Reason.DRAINING: 10, Reason.QUEUED: 2}


def test_the_pace_of_a_queue_is_learned_by_watching_it(farm):
    farm.add(names(60))
    job = farm.submit(60)
    farm.running = {job.family: 4}
    assert len(farm.woken()) == 60
    farm.now += 30
    farm.classes = [replace(job, count=56)]
    plan = farm.plan()
    assert plan.results[job.key].run_time == 30
    assert len(plan.wakes) == 56 - 4 * 10


def test_jobs_that_were_missed_as_they_started_are_not_taken_for_finished(farm):
    farm.add(names(60))
    job = farm.submit(60)
    for idle, running in ((60, 1), (50, 1), (50, 11)):
        farm.now += 15
        farm.classes, farm.running = [replace(job, count=idle)], {job.family: running}
        plan = farm.plan()
    assert len(plan.wakes) == 50


def test_patience_trades_waiting_for_boots(farm):
    farm.add(names(20))
    farm.submit(20, Seconds=60)
    assert len(farm.woken(planning=Planning(run_time="Seconds"))) == 20
    plan = farm.plan(planning=Planning(run_time="Seconds", patience=180))
    assert len(plan.wakes) == 5
    farm.start(plan.wakes)
    assert farm.woken(planning=Planning(run_time="Seconds", patience=180)) == []


def test_jobs_that_claim_to_be_short_and_are_not_get_their_machines(farm):
    farm.add(names(20))
    farm.running = {farm.submit(10, Seconds=10).family: 1}
    woken = []
    for _ in range(8):
        woken.append(len(farm.woken(planning=Planning(run_time="Seconds"))))
        farm.now += 100
    assert (woken[0], woken[-1]) == (0, 10)


def test_a_futile_class_wakes_nothing_and_others_go_on(farm):
    farm.add("a b c")
    futile = farm.submit(2)
    farm.submit(1, user="bob")
    plan = farm.plan(futile=frozenset([futile.key]))
    assert plan.idle_jobs() == {Reason.FUTILE: 2, Reason.QUEUED: 1}
