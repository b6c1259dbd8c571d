"""The comparison reports each kind of disagreement, and excuses only what the order decides."""

from collections import Counter
from dataclasses import replace

import pytest

from tests.differential.case import Case, Cluster, JobClass, Machine
from tests.differential.compare import Kind, Plan, compare

A, B = JobClass(0), JobClass(1)
FOUR = Cluster(count=4)
LIMITED = replace(FOUR, limits=frozenset(["db"]))
N1, N2 = Machine("n1"), Machine("n2")


def compared(planned, started, clusters=(FOUR, FOUR), machines=(N1, N2), complete=True):
    """Each side lists the jobs of each machine."""
    planned, started = ({n: Counter(jobs) for n, jobs in s.items()} for s in (planned, started))
    return compare(Case(machines, clusters), Plan(planned, complete), started)


def kinds(*arguments, **options):
    return [each.kind for each in compared(*arguments, **options).disagreements]


def test_the_same_jobs_on_other_machines_agree():
    result = compared({"n1": [A, A, B]}, {"n1": [A], "n2": [A, B]})
    assert result.disagreements == []
    assert (result.started, result.not_started, result.excused) == (3, 5, 0)


@pytest.mark.parametrize(
    ("planned", "started", "kind"),
    [
        ({}, {"n1": [A]}, Kind.STARTED_BUT_NOT_PLANNED),
        ({"n1": [A, B]}, {"n1": [A, A, B]}, Kind.TOO_FEW_PLANNED),
        ({"n1": [A], "n2": [B]}, {"n2": [B]}, Kind.PLANNED_BUT_NOT_STARTED),
        ({"n1": [A], "n2": [A]}, {"n1": [A]}, Kind.TOO_MANY_PLANNED),
        ({"n1": []}, {}, Kind.WOKEN_FOR_NO_JOB),
    ],
)
def test_each_kind_is_reported(planned, started, kind):
    assert kinds(planned, started) == [kind]


def test_an_incomplete_plan_is_reported():
    assert kinds({}, {}, complete=False) == [Kind.PLAN_INCOMPLETE]


def test_the_order_decides_which_class_gets_a_machine():
    result = compared({"n1": [A]}, {"n1": [B]})
    assert result.disagreements == []
    assert (result.started, result.not_started, result.excused) == (0, 0, 8)


def test_a_contest_for_one_machine_does_not_excuse_another():
    assert kinds({"n1": [A], "n2": [A]}, {"n1": [B]}) == [Kind.PLANNED_BUT_NOT_STARTED]


def test_the_order_decides_which_class_gets_a_limit_only_if_both_have_it():
    sides = {"n1": [A]}, {"n2": [B]}
    assert kinds(*sides, clusters=(LIMITED, LIMITED)) == []
    assert len(kinds(*sides, clusters=(LIMITED, FOUR))) == 2


def test_a_limit_does_not_excuse_planning_more_than_it_admits():
    sides = {"n1": [A, A], "n2": [B]}, {"n1": [A], "n2": [B]}
    assert kinds(*sides, clusters=(LIMITED, LIMITED)) == [Kind.TOO_MANY_PLANNED]


def test_a_quota_admits_more_jobs_on_slots_that_weigh_less():
    clusters = (replace(LIMITED, weight_varies=True),)
    assert kinds({"n1": [A, A]}, {"n2": [A]}, clusters) == []
    assert kinds({"n1": [A, A]}, {"n1": [A]}, clusters) == [Kind.TOO_MANY_PLANNED]


@pytest.mark.parametrize(
    "options",
    [
        {"machines": (replace(N1, order_matters=True),)},
        {"clusters": (replace(FOUR, order_matters=True), FOUR)},
    ],
)
def test_the_order_on_one_machine_matters_only_between_different_jobs(options):
    assert kinds({"n1": [A, B]}, {"n1": [A, A, B]}, **options) == []
    assert kinds({"n1": [A]}, {"n1": [A, A]}, **options) == [Kind.TOO_FEW_PLANNED]


def test_jobs_that_differ_are_compared_one_by_one():
    first, second = JobClass(0, 0), JobClass(0, 1)
    clusters = (Cluster(count=2, jobs_differ=True),)
    (found,) = compared({"n1": [first]}, {"n1": [first, second]}, clusters).disagreements
    assert found.detail == "cluster 0, job 1: planned none, started 1 on n1"


@pytest.mark.parametrize(("user_ahead", "found"), [("alice", 0), ("bob", 1)])
def test_a_schedd_at_its_limit_offers_nothing_behind_the_same_users_idle_jobs(user_ahead, found):
    limited = replace(FOUR, limits=frozenset(["schedd"]))
    assert len(kinds({"n1": [B]}, {}, (replace(limited, user=user_ahead), limited))) == found
