"""Each verdict is given while the job is held. Then the real negotiator gets the job."""

import re
from typing import NamedTuple

import pytest

from tests.end_to_end.explain.preempting import (
    BY_PRIORITY,
    EARLY,
    PSLOT,
    REPORTS_OFTEN,
    SEES_NO_IDLE_CLAIM,
    explain,
    on,
    reconfigure_negotiator,
    set_factors,
    started,
    wait_for_cycles,
    wait_until_running,
)

MANAGER = """
NEGOTIATOR_DEBUG = D_FULLDEBUG
MAX_NEGOTIATOR_LOG = 0
NEGOTIATOR_INTERVAL = 2
"""
PREFERS_GUEST = "RANK = TARGET.Guest =?= true\n"
PREFERS_HOST = "RANK = TARGET.Guest =!= true\n"
RETIRES = "MAXJOBRETIREMENTTIME = 3600\n"
READS_JOB_START = "START = TARGET.Guest =!= true || time() - JobStart > 0\n"


class Case(NamedTuple):
    """A node that alice fills with one-core jobs, and a guest's job that wants it."""

    verdict: str
    config: str = ""
    static: bool = False
    cpus: int = 1
    wants: int = 1
    guest: str = "bob"  # The priority of bob is better than alice's, and that of carol is worse.


MATRIX = {
    "stock": (
        "",
        Case("preemption_requirements", static=True),
        Case("by_rank", PREFERS_GUEST, static=True, guest="carol"),
        Case("by_rank", PREFERS_GUEST, guest="alice"),
        Case("retirement", PREFERS_GUEST + RETIRES),
        Case("pslot_preemption_off", PREFERS_GUEST, cpus=2, wants=2),
        Case("no_match", PREFERS_GUEST + "START = TARGET.Guest =!= true"),
    ),
    "priority": (
        BY_PRIORITY,
        Case("by_priority", static=True),
        Case("by_priority"),
        Case("preemption_requirements", guest="carol"),
        Case("ranked_lower", PREFERS_HOST, static=True),
        Case("ranked_lower", "RANK = TARGET.NoSuchThing", static=True),
        Case("same_user", guest="alice"),
        Case("retirement", RETIRES, static=True),
    ),
    "pslot": (
        BY_PRIORITY + PSLOT,
        Case("by_priority", cpus=2, wants=2),
        Case("by_rank", PREFERS_GUEST, cpus=2, wants=2, guest="carol"),
        Case("parent_mismatch", READS_JOB_START, cpus=2, wants=2),
        Case("by_priority", "ADVERTISE_PSLOT_ROLLUP_INFORMATION = false"),
        Case("by_priority", "RANK = TARGET.NoSuchThing"),
        Case("ranked_lower", PREFERS_HOST),
        Case("no_match", wants=2),
    ),
    "early with pslot": (
        BY_PRIORITY + PSLOT + EARLY,
        Case("by_priority", "MAXJOBRETIREMENTTIME = 300", static=True),
        Case("by_rank", PREFERS_GUEST + "MAXJOBRETIREMENTTIME = 300", static=True, guest="carol"),
        Case("retirement", "MAXJOBRETIREMENTTIME = 300"),
        Case("preemption_requirements", guest="carol"),
    ),
    "empty policy": (
        PSLOT + "PREEMPTION_REQUIREMENTS =",
        Case("by_priority", static=True),
        Case("by_priority", static=True, guest="carol"),
        Case("preemption_requirements"),
    ),
    "disabled": (
        BY_PRIORITY + "NEGOTIATOR.negotiator_consider_preemption = False",
        Case("disabled", static=True),
        Case("disabled", PREFERS_GUEST),
    ),
}


def fill(pool, cases):
    """Starts a node for each case, and returns the nodes and the guests' held jobs."""
    nodes = [
        pool.add_node(
            f"n{number}", cpus=case.cpus, static=case.static, config=REPORTS_OFTEN + case.config
        )
        for number, case in enumerate(cases)
    ]
    set_factors(pool, alice=1e5, bob=1, carol=1e8)
    pool.wait_until_up()
    guests = []
    for node, case in zip(nodes, cases, strict=True):
        pool.submit(case.cpus, extra=on(node))
        extra = f"hold = true\n+Guest = true\nrequest_cpus = {case.wants}"
        guests.append(pool.submit(user=case.guest, extra=on(node, extra)))
    wait_until_running(pool, sum(case.cpus for case in cases))
    return nodes, guests


def what_happened(pool, node):
    """Returns how the node's job was preempted, by the daemons' own logs."""
    log = pool.manager.log("NegotiatorLog")
    how = re.findall(rf"Matched pslot slot1@{node.name} by (?:startd )?(\w+)", log)
    how += re.findall(r"preempting claim based on (?:machine|user) (\w+)", node.log("StartLog"))
    return f"by_{how[0]}" if how else "nothing"


@pytest.mark.parametrize("name", MATRIX)
def test_the_negotiator_does_what_the_analysis_says(make_pool, name):
    knobs, *cases = MATRIX[name]
    pool = make_pool(MANAGER + knobs)
    nodes, guests = fill(pool, cases)

    results = [result["verdict"] for result in explain(pool, *guests)]
    assert results == [case.verdict for case in cases]

    pool.condor("condor_release", "-all")
    foreseen = [verdict if verdict.startswith("by_") else "nothing" for verdict in results]
    winners = {job for job, what in zip(guests, foreseen, strict=True) if what != "nothing"}
    pool.wait_until(lambda: winners <= started(pool), what=f"jobs {winners} have started")
    wait_for_cycles(pool, 4)
    assert [what_happened(pool, node) for node in nodes] == foreseen
    assert started(pool) & set(guests) == winners


def test_a_preferred_job_starves_behind_a_reused_claim_until_the_remedy_is_applied(make_pool):
    pool = make_pool(MANAGER + SEES_NO_IDLE_CLAIM)
    static = pool.add_node("static", static=True, config=PREFERS_GUEST + RETIRES)
    part = pool.add_node("part", config=PREFERS_GUEST + RETIRES + REPORTS_OFTEN)
    set_factors(pool, alice=1, bob=1e5)
    pool.submit(100, seconds=5)

    def starts_on(node):
        return sum(event.machine == node.name for event in pool.starts())

    def starves(node):
        goal = starts_on(node) + 2
        pool.wait_until(lambda: explain(pool, guests[node])[0]["verdict"] == "claim_reuse")
        pool.wait_until(lambda: starts_on(node) >= goal, what="alice starts two more jobs")
        return guests[node] not in started(pool)

    pool.wait_until(lambda: starts_on(static) and starts_on(part), what="alice has both")
    guests = {n: pool.submit(user="bob", extra=on(n, "+Guest = true")) for n in (static, part)}
    assert starves(static)

    reconfigure_negotiator(pool, EARLY + PSLOT)
    assert starves(part)
    pool.wait_until(lambda: guests[static] in started(pool), what="bob has the static slot")

    reconfigure_negotiator(pool, "ALLOW_PSLOT_PREEMPTION = false")
    pool.wait_until(lambda: guests[part] in started(pool), what="bob has the other one")
    assert [what_happened(pool, node) for node in guests] == ["by_rank"] * 2
    assert not pool.evictions()


def test_a_start_that_needs_a_running_job_evicts_in_vain(make_pool):
    pool = make_pool(MANAGER + BY_PRIORITY)
    reads_run_time = "START = TARGET.Guest =!= true || TotalJobRunTime > 0"
    _, guests = fill(pool, [Case("", READS_JOB_START), Case("", reads_run_time, static=True)])
    # The ad sent as a job starts may lack TotalJobRunTime, and it stays until the next update.
    pool.wait_until(lambda: len(pool.ads("TotalJobRunTime > 0")) == 2, what="run times are shown")
    assert [result["verdict"] for result in explain(pool, *guests)] == ["evicts_in_vain"] * 2

    pool.condor("condor_release", "-all")
    pool.wait_until(lambda: len({e.job for e in pool.evictions()}) == 2, what="both are evicted")
    wait_for_cycles(pool, 3)
    assert not started(pool) & set(guests)


def test_shares_ceilings_a_waiting_claim_and_what_cannot_be_known(make_pool):
    pool = make_pool(MANAGER + EARLY + "PREEMPTION_REQUIREMENTS = random(1) >= 0")
    (node,), (guest,) = fill(pool, [Case("", RETIRES, static=True)])

    def verdict():
        return explain(pool, guest)[0]["verdict"]

    assert verdict() == "hidden_values"
    reconfigure_negotiator(pool, "PREEMPTION_REQUIREMENTS = true")
    set_factors(pool, bob=1e9)
    pool.submit(user="bob", extra=on(pool.add_node("other")))
    wait_until_running(pool, 2)
    assert verdict() == "fair_share"

    set_factors(pool, bob=1)
    pool.wait_until(lambda: verdict() == "by_priority", what="bob is within his share")

    pool.condor("condor_userprio", "-setceiling", "bob@pool.test", 1)
    pool.condor("condor_release", guest)
    wait_for_cycles(pool, 4)
    assert (verdict(), what_happened(pool, node)) == ("ceiling", "nothing")

    pool.condor("condor_userprio", "-setceiling", "bob@pool.test", 10)
    pool.wait_until(lambda: verdict() == "pending", what="bob's job has the next claim")
    assert what_happened(pool, node) == "by_priority"
    assert 3300 < explain(pool, guest)[0]["after"] < 3600

    pool.negotiator.kill()
    (result,) = explain(pool, guest)
    assert result["verdict"] == "unreadable"
    assert result["error"]
