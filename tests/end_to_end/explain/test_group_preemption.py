"""Verdicts on preemption between accounting groups, held against the real negotiator."""

import json
from pathlib import Path

import pytest

from tests.end_to_end.explain.preempting import (
    explain,
    started,
    wait_for_cycles,
    wait_until_running,
)
from tests.end_to_end.helpers import settings

UNDER_AND_OVER = (
    "(SubmitterGroupResourcesInUse < SubmitterGroupQuota) "
    "&& (RemoteGroupResourcesInUse > RemoteGroupQuota)"
)
GROUPS = """
GROUP_NAMES = physics, Chemistry
GROUP_QUOTA_physics = {physics}
GROUP_QUOTA_Chemistry = {chemistry}
GROUP_ACCEPT_SURPLUS = true
PREEMPTION_REQUIREMENTS = {policy}
"""
CONDOR_FILES = Path(__file__).parents[3] / "config/condor"
OLD = "time() - EnteredCurrentState > 3600"


@pytest.mark.parametrize(
    ("physics", "policy", "verdict", "false_clause"),
    [
        (1, UNDER_AND_OVER, "by_priority", None),
        (1, f"{UNDER_AND_OVER} && ({OLD})", "preemption_requirements", "EnteredCurrentState"),
        (2, UNDER_AND_OVER, "preemption_requirements", "SubmitterGroupQuota"),
        (1, f"random(1) == 0 && {OLD}", "preemption_requirements", "EnteredCurrentState"),
    ],
    ids=["over quota", "too young", "within quota", "beside a hidden value"],
)
def test_the_verdict_is_what_the_negotiator_does(make_pool, physics, policy, verdict, false_clause):
    pool = make_pool(GROUPS.format(physics=physics, chemistry=2 - physics, policy=policy))
    pool.add_node("n1", cpus=2, static=True)
    pool.submit(2, extra="accounting_group = physics")
    wait_until_running(pool, 2)
    job = pool.submit(extra="accounting_group = chemistry\nhold = true", user="bob")
    wait_for_cycles(pool, 2)

    (found,) = explain(pool, job)
    assert found["verdict"] == verdict, found
    clauses = [gate["values"].get("false clause 1") for gate in found["gates"]]
    assert false_clause in "".join(filter(None, clauses)) if false_clause else not any(clauses)
    pool.condor("condor_release", job, user="bob")
    if verdict == "by_priority":
        pool.wait_until(lambda: job in started(pool), what="the job has preempted")
        return
    wait_for_cycles(pool, 5)
    assert (job in started(pool), pool.evictions()) == (False, [])
    daemon = pool.roosterd(settings(), start=False)
    brief, verbose = (daemon.cli("why", str(job), *more).stdout for more in ([], ["--verbose"]))
    assert len(brief.splitlines()) <= 5 and false_clause in brief
    assert ("preemption_requirements: SHUT" in brief, "SHUT" in verbose) == (False, True)


def test_a_candidate_file_is_checked_and_the_pool_is_left_alone(pool):
    # The pool's condor_config_val sees no other folder.
    daemon = pool.roosterd(settings(), env={"TMPDIR": str(pool.dir)}, start=False)

    def problems(text):
        file = pool.sandbox.write("new policy.conf", text)
        found = json.loads(daemon.cli("doctor", file, "--json", check=False).stdout)["findings"]
        return {(f["check"], f["level"]): f"{f['message']} {f['fix']}" for f in found if f["fix"]}

    assert problems(GROUPS.format(physics=1, chemistry=1, policy=UNDER_AND_OVER)) == {}
    assert problems("MyPrio = 1\nSTARTD_ATTRS = JobPrios\nSTART = JobPrios || RequestGpus") == {}
    (text,) = problems("\nPREEMPTION_REQUIREMENTS = RemoteUserPrio > SubmiterUserPrio").values()
    assert "new policy.conf, line" in text and "Write SubmitterUserPrio" in text
    assert "Write KeyboardIdle" in str(problems("IDLE = MY.KeybordIdle > 9\nSTART = $(IDLE)"))
    assert "Write PREEMPTION_REQUIREMENTS" in str(problems("PREEMTION_REQUIREMENTS = true"))
    assert list(problems("START = (true")) == [("policy_syntax", "error")]
    assert list(problems("this is no line")) == [("policy_readable", "error")]
    assert list(problems("MAXJOBRETIREMENTTIME = 60 * Hours")) == [("policy_hours", "warning")]
    for shipped in ("policy-user-priority", "policy-job-priority", "execute-node"):
        assert problems((CONDOR_FILES / f"{shipped}.conf").read_text()) == {}
