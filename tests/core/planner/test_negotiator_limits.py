"""Jobs that fit a sleeper and still wake none: limits, quotas and ceilings."""

import pytest

from roosterd.core.enums.jobs import Reason
from roosterd.core.planner.snapshot import NegotiatorConfig
from tests.core.planner.pools import names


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
def test_a_concurrency_limit_bounds_the_wakes(site, knobs, limits, woken):
    site.add(names(8))
    site.negotiator = NegotiatorConfig(knobs)
    site.submit(8, ConcurrencyLimits=f'"{limits}"')
    assert len(site.woken()) == woken


def test_running_jobs_use_up_a_limit_and_the_better_user_gets_the_rest(site):
    site.add(names(8))
    site.add_busy("busy", ConcurrencyLimits='"xsw"')
    site.negotiator = NegotiatorConfig({"XSW_LIMIT": 3}, priorities={"alice@test": 9000.0})
    alice = site.submit(4, ConcurrencyLimits='"xsw"')
    bob = site.submit(4, ConcurrencyLimits='"xsw"', user="bob")
    results = site.plan().results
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
def test_a_group_quota_bounds_the_wakes(site, knobs, group, woken):
    site.add(names(10))
    site.negotiator = NegotiatorConfig(knobs, groups=("a", "a.x", "b"))
    site.submit(10, AccountingGroup=f'"{group}.alice"')
    plan = site.plan()
    assert len(plan.wakes) == woken
    assert plan.idle_jobs()[Reason.GROUP_QUOTA] == 10 - woken


def test_a_ceiling_counts_cores_in_use(site):
    site.add(names(8), cpus=2)
    site.add_busy("busy", cpus=2)
    site.negotiator = NegotiatorConfig(ceilings={"alice@test": 6})
    site.submit(8, cpus=2)
    assert site.plan().idle_jobs() == {Reason.QUEUED: 2, Reason.CEILING: 6}


def test_the_job_that_crosses_a_ceiling_still_starts(site):
    site.add(names(8), cpus=2)
    site.negotiator = NegotiatorConfig(ceilings={"alice@test": 3})
    site.submit(8, cpus=2)
    assert len(site.woken()) == 2


def test_a_job_larger_than_its_groups_quota_starts_alone(site):
    site.add(names(8), cpus=4)
    site.negotiator = NegotiatorConfig({"GROUP_QUOTA_A": 3}, groups=("a",))
    site.submit(8, cpus=4, AccountingGroup='"a.alice"')
    assert len(site.woken()) == 1


@pytest.mark.parametrize(
    ("knobs", "weight", "woken"),
    [
        ({}, "Cpus", 6),
        ({}, "2 * Cpus", 3),
        ({}, "Memory / 512", 2),
        ({}, '"no number"', 6),
        ({"NEGOTIATOR_USE_SLOT_WEIGHTS": 0}, "2 * Cpus", 6),
    ],
)
def test_a_ceiling_counts_the_weight_of_the_slots_that_jobs_get(site, knobs, weight, woken):
    site.add(names(8), SlotWeight=weight)
    site.negotiator = NegotiatorConfig(knobs, ceilings={"alice@test": 6})
    site.submit(8, memory=1536)
    assert len(site.woken()) == woken


@pytest.mark.parametrize(
    ("constraint", "reason"),
    [
        ({"job_constraint": "Project =!= 1"}, Reason.JOB_CONSTRAINT),
        ({"job_constraint": "Favoured"}, Reason.JOB_CONSTRAINT),
        ({"submitter_constraint": '!regexp("^alice@", Name)'}, Reason.SUBMITTER_CONSTRAINT),
    ],
)
def test_jobs_that_a_constraint_leaves_out_wake_nothing(site, constraint, reason):
    site.add(names(4))
    site.negotiator = NegotiatorConfig(**constraint)
    left_out, other = site.submit(2, Project=1), site.submit(1, user="bob", Favoured=True)
    results = site.plan().results
    assert (results[left_out.key].jobs, results[other.key].jobs) == (
        {reason: 2},
        {Reason.QUEUED: 1},
    )


@pytest.mark.parametrize("availability", [Reason.ROOM, Reason.QUEUED])
@pytest.mark.parametrize(
    ("attributes", "reason"),
    [({"Reserved": True}, Reason.SLOT_CONSTRAINT), ({"SlotBrokenCode": 3}, Reason.BROKEN)],
)
def test_a_slot_that_is_left_out_or_broken_takes_no_job(site, availability, attributes, reason):
    site.negotiator = NegotiatorConfig(slot_constraint="Reserved =!= true")
    site.add("a", availability, Special=True, **attributes)
    site.add("b")
    site.submit()
    choosy = site.submit(needs="TARGET.Special")
    plan = site.plan()
    assert [wake.machine for wake in plan.wakes] == ["b"]
    assert plan.results[choosy.key].jobs == {reason: 1}
