"""Jobs that fit a sleeper and wake none, because their schedd does not offer them."""

from dataclasses import replace

import pytest

from roosterd.core.classads.ad import Ad
from roosterd.core.enums.jobs import Reason
from roosterd.core.matching.job_class import Rejection, runtime_key
from roosterd.core.planner.snapshot import NegotiatorActivity, RunningLimit, ScheddInfo
from tests.core.planner.pools import SCHEDD, jobs, names


def with_schedd(site, **fields):
    site.add(names(8))
    site.more["schedds"] = {SCHEDD: ScheddInfo(Ad({}), **fields)}


@pytest.mark.parametrize(("most", "running", "woken"), [(2, 0, 2), (5, 3, 2), (2, 3, 0), (0, 0, 0)])
def test_a_schedd_starts_no_more_than_max_jobs_running(site, most, running, woken):
    with_schedd(site, max_jobs_running=most)
    site.running = {
        runtime_key(SCHEDD, jobs(1, user="carol").ad): running,
        runtime_key("other.test", jobs(1).ad): 100,
    }
    site.submit(4)
    bob = site.submit(4, user="bob", memory=256)
    plan = site.plan()
    assert len(plan.wakes) == woken
    assert plan.results[bob.key].cap == (f"schedd {SCHEDD}", most)


def test_a_parallel_job_counts_as_one_running_job(site):
    with_schedd(site, max_jobs_running=2)
    site.add(names(9, "mpi"), DedicatedScheduler=f'"DedicatedScheduler@{SCHEDD}"')
    site.submit(3, JobUniverse=11, MinHosts=3)
    assert len(site.woken()) == 6


@pytest.mark.parametrize(("sort", "name"), [("user", "alice@test"), ("project", "higgs")])
def test_a_limit_of_a_user_or_project_stops_only_their_jobs(site, sort, name):
    with_schedd(site)
    site.more["running_limits"] = {(SCHEDD, sort, name): RunningLimit(most=3, running=2)}
    limited, other = site.submit(4, ProjectName='"Higgs"'), site.submit(4, user="bob")
    results = site.plan().results
    assert results[limited.key].jobs == {Reason.QUEUED: 1, Reason.MAX_JOBS_RUNNING: 3}
    assert results[other.key].jobs == {Reason.QUEUED: 4}


@pytest.mark.parametrize(
    ("submitters", "reason"),
    [
        ({"alice@test": Ad({"idlejobs": "2"})}, Reason.QUEUED),
        ({"alice@test": Ad({"idlejobs": "0"})}, Reason.NOT_FLOCKING),
        ({"bob@test": Ad({"idlejobs": "2"})}, Reason.NOT_FLOCKING),
    ],
)
def test_jobs_of_another_pool_count_once_their_submitter_flocks_here(site, submitters, reason):
    with_schedd(site, flocks_here=True, submitters=submitters)
    job = site.submit(2)
    assert site.plan().results[job.key].jobs == {reason: 2}


def test_jobs_in_a_cool_down_wake_nothing(site):
    with_schedd(site)
    site.classes.append(job := replace(jobs(2), cooling_down=True))
    assert site.plan().results[job.key].jobs == {Reason.COOL_DOWN: 2}


@pytest.mark.parametrize(
    ("rejection", "reason"), [(None, Reason.CURBED), (Rejection(1.0, ""), Reason.QUEUED)]
)
def test_a_curb_is_believed_once_a_cycle_has_ignored_the_jobs(site, rejection, reason):
    with_schedd(site, curbed=True)
    site.classes.append(job := replace(jobs(2), rejection=rejection))
    assert site.plan().results[job.key].jobs == {Reason.QUEUED: 2}

    site.now += 60
    site.more["activity"] = NegotiatorActivity(last_cycle=site.now - 10, period=60)
    assert site.plan().results[job.key].jobs == {reason: 2}
