"""Jobs that will have started elsewhere before a sleeper is up, and how run times are learned."""

from dataclasses import replace

import pytest

from roosterd.core.enums.jobs import Reason
from roosterd.core.policy import PlannerSettings
from tests.core.planner.pools import jobs, names


def test_jobs_of_unknown_length_are_taken_to_be_long(site):
    site.add(names(20))
    site.run(site.submit(10), 5)
    assert len(site.woken()) == 10


def test_jobs_that_running_machines_finish_within_a_boot_wake_nothing(site):
    site.add(names(20))
    site.run(site.submit(12, Seconds=60), 2)
    plan = site.plan(planning=PlannerSettings(run_time="Seconds"))
    assert plan.idle_jobs() == {Reason.SHORT_JOBS: 10, Reason.QUEUED: 2}


def test_the_pace_of_a_queue_is_learned_by_watching_it(site):
    site.add(names(60))
    job = site.submit(60)
    site.run(job, 4)
    assert len(site.woken()) == 60
    site.now += 30
    site.classes = [replace(job, count=56)]
    plan = site.plan()
    assert plan.results[job.key].run_time == 30
    assert len(plan.wakes) == 56 - 4 * 10


def test_jobs_that_were_missed_as_they_started_are_not_taken_for_finished(site):
    site.add(names(60))
    job = site.submit(60)
    for idle, running in ((60, 1), (50, 1), (50, 11)):
        site.now += 15
        site.classes, site.running = [replace(job, count=idle)], {job.runtime_key: running}
        plan = site.plan()
    assert len(plan.wakes) == 50


def test_patience_trades_waiting_for_boots(site):
    site.add(names(20))
    site.submit(20, Seconds=60)
    assert len(site.woken(planning=PlannerSettings(run_time="Seconds"))) == 20
    plan = site.plan(planning=PlannerSettings(run_time="Seconds", patience=180))
    assert len(plan.wakes) == 5
    site.start(plan.wakes)
    assert site.woken(planning=PlannerSettings(run_time="Seconds", patience=180)) == []


def test_jobs_that_claim_to_be_short_and_are_not_get_their_machines(site):
    site.add(names(20))
    site.run(site.submit(10, Seconds=10), 1)
    woken = []
    for _ in range(8):
        woken.append(len(site.woken(planning=PlannerSettings(run_time="Seconds"))))
        site.now += 100
    assert (woken[0], woken[-1]) == (0, 10)


def ran_before(site, job, *times):
    for seconds in times:
        site.planner.memory.run_times.past.add(job.runtime_key, seconds)
    return job


@pytest.mark.parametrize(
    ("like", "times", "run_time"),
    [
        ({}, [3000, 3000, 50, 60, 70], 60),
        ({"cpus": 2}, [60, 60], 60),
        ({}, [60], None),
        ({"user": "bob"}, [60, 60], None),
        ({"Cmd": '"/bin/other"'}, [60, 60], None),
    ],
)
def test_the_latest_like_jobs_give_the_run_time(site, like, times, run_time):
    site.add("n1")
    ran_before(site, jobs(1, **like), *times)
    job = site.submit()
    assert site.plan().results[job.key].run_time == run_time


@pytest.mark.parametrize(
    ("age", "times", "needs", "woken"),
    [
        (500, [600, 600], "", 1),
        (100, [600, 600], "", 3),
        (700, [600, 600], "", 3),
        (700, [800, 600, 600], "", 1),
        (500, [], "", 3),
        (500, [600, 600], "TARGET.Memory > 1000", 3),
    ],
)
def test_slots_that_another_users_jobs_are_about_to_free_count(site, age, times, needs, woken):
    site.add(names(9))
    site.run(ran_before(site, jobs(1, user="bob"), *times), 2, age, memory=512)
    site.submit(3, needs=needs)
    assert len(site.woken()) == woken


def test_without_read_history_the_stored_run_times_count_for_nothing(site):
    site.add(names(4))
    job = site.submit(4)
    for _ in range(3):
        site.planner.memory.run_times.past.add(job.runtime_key, 5.0)
    assert site.plan().results[job.key].run_time == 5
    assert site.plan(planning=PlannerSettings(read_history=False)).results[job.key].run_time is None
