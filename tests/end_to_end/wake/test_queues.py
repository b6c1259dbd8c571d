"""Queues as real users fill them, read from a real schedd and planned on real ads."""

import json

import pytest

from tests.end_to_end.helpers import await_plans, settings
from tests.realpool import cloned_sleepers
from tests.realpool.real_policies import CACHE_CLAUSE, LIMITS_WITH_CATALOGS, LONG_START


@pytest.fixture
def sleepers(pool):
    """Advertises like sleepers. The negotiator is off, so the plan is the planner's alone."""
    (donor,) = pool.add_sleepers("donor", config="START = false")
    pool.negotiator.kill()

    def advertise(count, cpus=1, stem="n", **attributes):
        sizes = {"Cpus": cpus, "Memory": 4096 * cpus, "Disk": 10**8}
        each = sizes | {f"TotalSlot{name}": size for name, size in sizes.items()} | attributes
        cloned_sleepers.advertise(pool, donor, {f"{stem}{n}": each for n in range(count)})
        mine = f'regexp("^{stem}[0-9]", Machine)'
        listing = ("condor_status", "-af", "Name", "-constraint", mine)
        pool.wait_until(lambda: len(pool.condor(*listing).stdout.split()) == count)

    return advertise


def classes(plan):
    return {jobs["job_class"] for wake in plan["wake"] for jobs in wake["jobs"]}


def test_a_factory_counts_only_while_it_will_go_on(pool, sleepers):
    sleepers(30)
    planner = pool.roosterd(start=False)
    stalled = pool.submit(200, extra="max_idle = 3\nhold = true")
    pool.wait_until(lambda: len(pool.jobs()) == 3, what="jobs materialize")
    assert planner.json("plan")["wake"] == []

    pool.condor("condor_release", stalled, user="alice")
    for _ in range(2):
        pool.submit(6, extra="max_idle = 2", user="bob")
    pool.wait_until(lambda: len(pool.jobs("JobStatus == 1")) == 7, what="jobs materialize")
    assert planner.json("plan")["idle_jobs"] == {"queued": 3 + 6 + 6}

    pool.condor("condor_hold", "-constraint", 'Owner == "bob" && ProcId >= 0', user="bob")
    assert planner.json("plan")["idle_jobs"] == {"queued": 3}


def test_a_machine_takes_any_number_of_classes(pool, sleepers):
    sleepers(40, cpus=32)
    planner = pool.roosterd(start=False)
    pool.submit(32, extra="request_disk = 10000 + $(Process)")
    assert len(planner.json("plan")["wake"]) == 1
    pool.submit(288, extra="request_disk = 20000 + $(Process)")
    assert len(planner.json("plan")["wake"]) == 10


@pytest.mark.parametrize(
    "attributes",
    [
        {"Start": f"true && ({CACHE_CLAUSE})"},
        {"WithinResourceLimits": LIMITS_WITH_CATALOGS},
        {"Start": "TARGET.ProcId >= 0 && (true || Serial > 3) && QDate < time() + 99"},
        {"Start": "ifThenElse(MY.Picky is true, Serial % 2 == 0, true)"},
    ],
    ids=["a computed name", "catalogs", "read to no effect", "never read"],
)
def test_jobs_that_no_slot_can_tell_apart_are_one_class(pool, sleepers, attributes):
    sleepers(201, cpus=20, **attributes)
    cluster = pool.submit(4000, extra="+Serial = $(Process)")
    planner = pool.roosterd(start=False)

    plan = planner.json("plan")

    assert (plan["idle_jobs"], len(plan["wake"])) == ({"queued": 4000}, 200)
    assert planner.json("why", f"{cluster}.1234")["job_class"] in classes(plan)
    assert len(classes(plan)) == 1


def test_jobs_that_one_slot_in_hundreds_tells_apart_are_not(pool, sleepers):
    sleepers(400, Start=f"({CACHE_CLAUSE}) && Serial < 10")
    sleepers(
        1,
        cpus=64,
        stem="odd",
        HardwareAddress='"02:00:00:00:00:99"',
        Start="ProcId % 2 * ProcId >= 10",
    )
    cluster = pool.submit(50, extra="+Serial = $(Process)")
    planner = pool.roosterd(start=False)

    plan = planner.json("plan")

    assert (plan["idle_jobs"], len(classes(plan))) == ({"queued": 30, "no_fit": 20}, 2)
    assert planner.json("why", f"{cluster}.20")["reason"] == "no_fit"


def test_an_attribute_whose_name_a_job_computes_is_fetched(pool, sleepers):
    sleepers(3, HasCms="true")
    wish = 'requirements = TARGET[strcat("Has", Experiment)] =?= true'
    pool.submit(2, extra=f'+Experiment = "Cms"\n{wish}')
    pool.submit(1, extra=f'+Experiment = "Atlas"\n{wish}')

    assert pool.roosterd(start=False).json("plan")["idle_jobs"] == {"queued": 2, "no_fit": 1}


def test_thousands_of_sizes_are_planned_in_full(pool, sleepers):
    sleepers(100, cpus=16, Start=LONG_START, RetireAt=2**31)
    fitting = pool.submit(1500, extra="request_memory = 100 + $(Process)\n+DiskUsage = $(Process)")
    too_large = pool.submit(5100, extra="request_memory = 65537 + 7 * $(Process)")
    planner = pool.roosterd(start=False)

    plan = planner.json("plan")

    assert (plan["complete"], plan["idle_jobs"]) == (True, {"queued": 1500, "no_fit": 5100})
    assert len(plan["wake"]) == 94
    assert planner.json("why", f"{fitting}.777")["job_class"] in classes(plan)
    assert planner.json("why", f"{too_large}.777")["reason"] == "no_fit"


READ_50_GROUPS = """
import collections, json, htcondor2
from roosterd.condor.worker.schedd import queue_queries
from roosterd.core.classads.ad import Ad

queue_queries.MAX_GROUPS = 50
schedd = Ad.of(htcondor2.Collector().locate(htcondor2.DaemonType.Schedd))
groups, left_out = queue_queries.QueueQueries(schedd).idle_groups(["user", "requestmemory"])
print(json.dumps([collections.Counter(group["User"] for group in groups), left_out]))
"""


def test_past_the_limit_on_groups_only_the_largest_users_are_read_in_part(pool):
    for user, jobs in {"bob": 200, "carol": 100, "alice": 10}.items():
        pool.submit(jobs, user=user, extra="request_memory = 1$(Process)")

    groups, left_out = json.loads(pool.run(["python", "-c", READ_50_GROUPS]).stdout)

    assert groups == {"alice@pool.test": 10, "bob@pool.test": 20, "carol@pool.test": 20}
    assert left_out == 180 + 80


def nested(depth):
    return "(" * depth + "true" + "".join(f') && Machine != "x{n}"' for n in range(depth))


def slow(operator, clauses):
    clause = '!regexp("^(a|a)*$|^(a*)*b{n}", "' + "a" * 22 + 'c")'
    clause = clause if operator == "&&" else clause[1:]
    return f" {operator} ".join(clause.format(n=n) for n in range(clauses))


@pytest.mark.parametrize(
    ("requirements", "cause"),
    [
        (nested(200), "cannot read"),
        (slow("&&", 600), "ms to evaluate"),
        (slow("||", 200), "ms to evaluate"),
    ],
    ids=["deep", "slow clauses", "one slow clause"],
)
def test_one_bad_job_affects_no_other_and_is_named(pool, sleepers, requirements, cause):
    sleepers(30)
    pool.submit(3)
    cluster = pool.submit(20, user="bob")
    pool.condor("condor_qedit", f"{cluster}.13", "Requirements", requirements, user="bob")
    planner = pool.roosterd(start=False)

    plan, why = planner.json("plan"), planner.json("why", f"{cluster}.13")

    assert plan["idle_jobs"] == {"queued": 22}
    (note,) = (note for note in plan["notes"] if cause in note)
    assert f"#{cluster}.13: " in note
    assert (why["reason"], cause in why["verdict"]) == ("skipped", True)


def test_a_flood_of_bad_jobs_affects_no_other_user(pool, sleepers):
    sleepers(10)
    pool.submit(300, user="bob", extra=f"requirements = {nested(250)}")
    patterns = slow("||", 30)
    pool.submit(300, user="carol", extra=f"requirements = {patterns} || $(Process) < 0")
    pool.submit(3, extra='requirements = regexp("^n", Machine)')

    assert pool.roosterd(start=False).json("plan")["idle_jobs"] == {"queued": 3}


@pytest.mark.parametrize("jobs", [5, 2500])
def test_the_schedd_logs_nothing_while_its_queue_stays_as_it_is(pool, jobs):
    def lines():
        return (pool.manager.disk / "log/SchedLog").read_text().count("aggregating on")

    def is_quiet():
        before = lines()
        await_plans(daemon, 4)
        return lines() == before

    pool.add_sleepers("n1")
    cluster = pool.submit(jobs, extra="request_cpus = 2")
    daemon = pool.roosterd(settings("", "[rooster]\ninterval = -1"))
    pool.wait_until(is_quiet, what="four plans leave the SchedLog alone")
    assert daemon.status()["idle_jobs"] == {"no_fit": jobs}
    assert "\njobuniverse\n" not in (pool.manager.disk / "log/SchedLog").read_text()

    pool.condor("condor_qedit", cluster, "RequestCpus", "1", user="alice")
    await_plans(daemon, 2)
    assert daemon.status()["idle_jobs"] == {"queued": 1, "busy": jobs - 1}
