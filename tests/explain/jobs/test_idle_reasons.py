import htcondor2  # noqa: F401 (The import makes unscoped names reach the other ad.)
import pytest

from roosterd.core.analysis.match_analysis import MatchAnalysis, analyze_match
from roosterd.core.classads.ad import Ad
from roosterd.core.enums.jobs import Reason
from roosterd.core.matching.job_class import JobClass
from roosterd.core.matching.slot import Slot
from roosterd.core.planner.plan import ClassResult
from roosterd.errors import RequestError
from roosterd.explain.jobs import idle_reasons, unmatched_jobs
from roosterd.explain.jobs.job_ids import JobId, parse_job
from roosterd.explain.jobs.job_search import FoundJob
from roosterd.explain.jobs.job_status import not_waiting
from roosterd.explain.messages.jobs import OBSTACLE

SIZES = "TARGET.Cpus >= RequestCpus && TARGET.Memory >= RequestMemory"


def machine(name, cpus=4, memory=4096, more="Start = true"):
    ad = f"""[Name = "slot1@{name}"; Machine = "{name}"; PartitionableSlot = true; Cpus = 0;
        Memory = 0; TotalSlotCpus = {cpus}; TotalSlotMemory = {memory};
        Requirements = START; {more}]"""
    return {name: [Slot(Ad.parse(ad))]}


def fitting(machines, cpus=1, memory=128, also="true", more=""):
    ad = f"""[RequestCpus = {cpus}; RequestMemory = {memory};
        Requirements = {SIZES} && {also}; {more}]"""
    return analyze_match(JobClass("key", "ap", Ad.parse(ad), 1), machines)


def no_fit(machines, **job):
    return unmatched_jobs.no_fit(fitting(machines, **job), None).verdict


def test_a_full_machine_is_judged_as_if_it_were_empty():
    assert fitting(machine("n1") | machine("n2", cpus=2), cpus=4).machines == ("n1",)


def test_the_size_that_no_machine_has_is_named_first():
    machines = machine("wide", cpus=64) | machine("deep", memory=16384)
    assert "99000 MB of memory; the largest has 16384" in no_fit(machines, cpus=8, memory=99000)
    assert "2 GPUs; the largest has 0" in no_fit(machines, more="RequestGpus = 2")


def test_sizes_that_exist_only_on_different_machines_name_the_nearest():
    machines = machine("wide", cpus=64, memory=8000) | machine("deep", memory=16384)
    assert "9000 MB of memory; the nearest, wide, has 8000" in no_fit(
        machines, cpus=32, memory=9000
    )


def test_a_pinned_job_is_compared_with_its_own_machine():
    machines = machine("big", memory=99999) | machine("mine", memory=1024)
    verdict = no_fit(machines, memory=2000, also='TARGET.Machine == "mine"')
    assert "the nearest, mine, has 1024" in verdict


def test_a_machine_s_refusal_is_shown_with_the_values_on_both_sides():
    picky = machine("n1", more="Start = Cpus > 0 && TARGET.Hours <= MaxHours; MaxHours = 12")
    [clause] = fitting(picky, more="Hours = 48").nearest.clauses
    assert (clause.side, clause.clause) == ("machine", "TARGET.Hours <= MaxHours")
    assert clause.values == {"slot maxhours": "12", "job hours": "48"}


def test_an_empty_pool_is_no_crash():
    assert "knows of no machine" in no_fit({})


@pytest.mark.parametrize("reason", OBSTACLE)
def test_an_obstacle_names_only_the_machines_behind_it(reason):
    availability = {"full": Reason.ROOM, "n1": reason, "unfit": reason}
    facts = idle_reasons.IdleJobFacts(
        0, ClassResult("bob", {reason: 1}), MatchAnalysis(3, ("full", "n1"), None), availability, {}
    )
    answer = idle_reasons.explain(facts)
    assert (answer.reason, answer.facts["machines"]) == (reason, ["n1"])
    assert "Machines that fit, and are full or spoken for: full." in answer.evidence


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ("JobStatus = 1", None),
        ("JobStatus = 3", "removed"),
        ("JobStatus = 7", "running"),
        ("JobStatus = 1; JobUniverse = 12", "needs_no_machine"),
        ("JobStatus = 1; DeferralTime = 1400; DeferralPrepTime = 300", "deferred"),
        ("JobStatus = 1; DeferralTime = 1200; DeferralPrepTime = 300", None),
        ("JobStatus = 1; DeferralTime = 900; DeferralWindow = 50", "deferral_missed"),
    ],
)
def test_jobs_that_wait_for_no_machine(attributes, reason):
    answer = not_waiting(FoundJob(JobId("ap", 1, 0), Ad.parse(f"[{attributes}]"), {}), now=1000)
    assert (answer and answer.reason) == reason


def test_job_ids_as_people_type_them():
    assert parse_job("12") == parse_job(" 12. ") == JobId("", 12, None)
    assert parse_job("ap#12.0") == parse_job("12.0", "ap") == JobId("ap", 12, 0)
    assert parse_job("ap.site#12.3#1700000000") == JobId("ap.site", 12, 3)
    assert parse_job("node12") is None
    for wrong in (("ap#x",), ("9" * 30,), ("ap#1", "other"), ("node1", "ap")):
        with pytest.raises(RequestError):
            parse_job(*wrong)
