"""The analysis of preemption on made-up ads. The end-to-end tests use a real negotiator."""

import pickle
from dataclasses import replace

import htcondor2  # noqa: F401  (The import lets an unscoped reference reach the other ad.)
import pytest

from roosterd.core.analysis.preemption import (
    Account,
    PreemptionConfig,
    analyze_preemption,
    slot_attributes,
)
from roosterd.core.classads.ad import Ad

BY_PRIORITY = PreemptionConfig(
    requirements="RemoteUserPrio > SubmitterUserPrio * 1.2",
    accounts={"alice@x": Account(9000, usage=4), "bob@x": Account(500)},
)
WITH_PSLOTS = replace(BY_PRIORITY, pslot=True)


def ad(**attrs):
    return Ad.parse("[" + "; ".join(f"{name} = {text}" for name, text in attrs.items()) + "]")


def job(**changes):
    attrs = {"User": '"bob@x"', "RequestCpus": 1, "Requirements": "TARGET.Cpus >= RequestCpus"}
    return ad(**attrs | {"EnteredCurrentStatus": 5000} | changes)


def slot(host, name, **changes):
    attrs = {"Name": f'"{name}@{host}"', "Machine": f'"{host}"', "SlotID": 1, "Cpus": 1}
    return ad(**attrs | {"Requirements": "START", "Start": "true", "Rank": 0} | changes)


def busy(host="n1", name="slot1", **changes):
    claim = {"State": '"Claimed"', "RemoteUser": '"alice@x"', "CurrentRank": 0, "JobStart": 4000}
    return slot(host, name, **claim | changes)


def partitioned(*children, host="n1", **shared):
    dynamic = {"DynamicSlot": "true", "PslotRollupInformation": "true", **shared}
    parent = slot(host, "slot1", PartitionableSlot="true", Cpus=0, **shared)
    return [parent, *(busy(host, f"slot1_{n}", **dynamic | c) for n, c in enumerate(children))]


def checks(result):
    return {check.gate: check for check in result.gates}


@pytest.mark.parametrize(
    ("running", "config", "verdict"),
    [
        ({}, PreemptionConfig(), "preemption_requirements"),
        ({}, BY_PRIORITY, "by_priority"),
        ({"Rank": 1}, PreemptionConfig(), "by_rank"),
        ({"Rank": 1}, PreemptionConfig(consider=False), "disabled"),
        ({"CurrentRank": 1}, BY_PRIORITY, "ranked_lower"),
        ({"Rank": "TARGET.Missing"}, BY_PRIORITY, "ranked_lower"),
        ({"RemoteUser": '"bob@x"'}, PreemptionConfig(requirements="true"), "same_user"),
        ({"Start": "false"}, BY_PRIORITY, "no_match"),
        ({"Start": "time() - JobStart > 60"}, BY_PRIORITY, "evicts_in_vain"),
        ({"NegotiatorRequirements": "false"}, BY_PRIORITY, "no_match"),
        ({"RetirementTimeRemaining": 60}, BY_PRIORITY, "retirement"),
        ({"RetirementTimeRemaining": 60}, replace(BY_PRIORITY, early=True), "by_priority"),
        ({"RetirementTimeRemaining": 60}, PreemptionConfig(), "preemption_requirements"),
        ({"PreemptingUser": '"bob@x"'}, BY_PRIORITY, "pending"),
        (
            {"Rank": 1, "PreemptingUser": '"eve@x"', "PreemptingRank": 2},
            PreemptionConfig(),
            "ranked_lower",
        ),
        ({}, PreemptionConfig(requirements="RemoteGroupQuota < 5"), "preemption_requirements"),
        ({}, PreemptionConfig(requirements="RemoteGroupQuota < 5", groups=("a",)), "hidden_values"),
        ({}, PreemptionConfig(requirements="random(2) && false"), "preemption_requirements"),
        ({}, PreemptionConfig(requirements="random(2) || false"), "hidden_values"),
        ({}, PreemptionConfig(requirements='userMap("vips", Owner) == "yes"'), "hidden_values"),
        ({}, replace(BY_PRIORITY, groups=("physics",)), "fair_share"),
    ],
)
def test_a_static_slot(running, config, verdict):
    result = analyze_preemption(job(), [busy(**running)], config)
    assert result.verdict == verdict
    assert all(check.outcome == "passed" for check in result.gates) == (
        verdict in ("by_rank", "by_priority", "pending")
    )


@pytest.mark.parametrize(
    ("account", "verdict"),
    [
        (Account(500, usage=3, share=4), "by_priority"),
        (Account(500, usage=4, share=4), "fair_share"),
        (Account(500, usage=3, share=4, ceiling=3), "ceiling"),
    ],
)
def test_the_submitters_account(account, verdict):
    config = PreemptionConfig(requirements="true", accounts={"bob@x": account})
    assert analyze_preemption(job(), [busy()], config).verdict == verdict


def test_a_check_shows_the_values_that_only_the_negotiator_adds():
    check = checks(analyze_preemption(job(), [busy()], BY_PRIORITY))["preemption_requirements"]
    assert check.values["slot remoteuserprio"] == "9000.0"
    assert check.values["job submitteruserprio"] == "500.0"


def test_a_wide_job_needs_pslot_preemption():
    slots, wide = partitioned({}, {}), job(RequestCpus=2)
    assert analyze_preemption(wide, slots, BY_PRIORITY).verdict == "pslot_preemption_off"
    assert analyze_preemption(wide, slots, WITH_PSLOTS).verdict == "by_priority"
    assert analyze_preemption(job(RequestCpus=3), slots, WITH_PSLOTS).verdict == "no_match"


def test_a_wide_job_waits_for_the_last_claim_that_it_needs():
    slots = partitioned(*({"RetirementTimeRemaining": left} for left in (900, 0, 300, 600)))
    waits = [
        analyze_preemption(job(RequestCpus=cpus), slots, WITH_PSLOTS).after for cpus in (1, 2, 3, 4)
    ]
    assert waits == [0, 300, 600, 900]


def test_a_start_that_reads_the_running_job_fails_on_the_parent():
    slots = partitioned({}, {}, Start="time() - JobStart > 60")
    result = analyze_preemption(job(), slots, WITH_PSLOTS)
    assert result.verdict == "parent_mismatch"
    assert checks(result)["preemption_requirements"].outcome == "passed"
    assert checks(result)["match"].values["jobstart"] == "undefined"


@pytest.mark.parametrize(
    ("history", "idle_jobs", "verdict"),
    [
        ({"TotalClaimRunTime": 700}, 5, "claim_reuse"),
        ({"TotalClaimRunTime": 100, "JobStart": 6000}, 5, "claim_reuse"),
        ({"TotalClaimRunTime": 700}, 0, "retirement"),
        ({"TotalClaimRunTime": 100}, 5, "retirement"),
        ({"TotalClaimRunTime": 90000}, 5, "retirement"),
    ],
)
def test_starvation_is_named_only_on_evidence(history, idle_jobs, verdict):
    running = busy(Rank=1, RetirementTimeRemaining=3500, TotalJobRunTime=100, **history)
    assert (
        analyze_preemption(
            job(), [running], PreemptionConfig(idle_jobs={"alice@x": idle_jobs})
        ).verdict
        == verdict
    )


def test_the_furthest_machine_is_shown_and_all_are_counted():
    slots = [
        busy("n1", Start="false"),
        busy("n2", RetirementTimeRemaining=900),
        busy("n3", RetirementTimeRemaining=60),
        busy("n3", "slot2", CurrentRank=5),
    ]
    result = analyze_preemption(job(), slots, BY_PRIORITY)
    assert (result.machine, result.slot, result.after) == ("n3", "slot1@n3", 60)
    assert list(result.machines.items()) == [("retirement", 2), ("no_match", 1)]
    assert pickle.loads(pickle.dumps(result)) == result


def test_slots_that_differ_only_deep_in_a_reference_get_their_own_answers():
    slots = [busy("n0"), *(busy(f"n{n}", Start="Door", Door="Key == 2", Key=n) for n in (1, 2, 3))]
    assert analyze_preemption(job(), slots, BY_PRIORITY).machines == {
        "by_priority": 2,
        "no_match": 2,
    }


def test_a_name_that_an_expression_computes_is_looked_up_as_the_negotiator_does():
    slots = [busy(f"n{n}", Start='eval(strcat("K", "ey")) == 2', Key=n) for n in (1, 2, 3)]
    assert analyze_preemption(job(), slots, BY_PRIORITY).machines == {
        "by_priority": 1,
        "no_match": 2,
    }


def test_an_idle_pool_has_nothing_to_preempt():
    assert analyze_preemption(job(), [slot("n1", "slot1")], BY_PRIORITY).verdict == "nothing_busy"


def test_a_parallel_job_is_not_the_negotiators_to_place():
    assert analyze_preemption(job(JobUniverse=11), [busy()], BY_PRIORITY).verdict == "parallel"


def test_the_projection_covers_the_job_and_the_policy():
    wanted = slot_attributes(
        job(Requirements="HasTape"), PreemptionConfig(requirements="MY.Hours > Age")
    )
    assert {"hastape", "hours", "age"} <= wanted
