"""The shipped policies, and doctor's policy checks, on a real pool."""

from functools import partial
from pathlib import Path

from tests.end_to_end.explain.preempting import (
    BY_PRIORITY,
    EARLY,
    PSLOT,
    REPORTS_OFTEN,
    as_reader,
    explain,
    on,
    reconfigure_negotiator,
    set_factors,
    started,
    wait_until_running,
)

SHIPPED = Path(__file__).parents[3] / "config" / "condor"
USER_PRIORITY = (SHIPPED / "policy-user-priority.conf").read_text()
JOB_PRIORITY = (SHIPPED / "policy-job-priority.conf").read_text()

CHECK = """
import asyncio, contextlib, dataclasses, json, sys
from roosterd.condor.worker.calls import Worker
from roosterd.condor.client import CondorPool
from roosterd.core.policy import PlannerSettings
from roosterd.doctor.policy import examine

async def main():
    async with contextlib.aclosing(CondorPool(PlannerSettings(), 20)) as pool:
        return examine(await pool.call(Worker.read_policy))

print(json.dumps([dataclasses.asdict(finding) for finding in asyncio.run(main())]))
assert "htcondor2" not in sys.modules
"""


def problems(pool):
    findings = as_reader(pool, CHECK)
    assert len(findings) >= 5
    return [finding for finding in findings if finding["level"] != "ok"]


def test_user_priority_preempts_only_after_each_class_of_machine_has_kept_its_promise(make_pool):
    pool = make_pool(USER_PRIORITY)
    # A site's value may come before the shipped file or after it.
    shipped = REPORTS_OFTEN + USER_PRIORITY
    short = pool.add_node("short", static=True, config=f"MinRunTimeHours = 0.005\n{shipped}")
    wide = pool.add_node("wide", cpus=2, config=f"{shipped}\nMinRunTimeHours = 0.0075")
    usual = pool.add_node("usual", config=shipped)
    set_factors(pool, alice=1e5, bob=1)
    nodes = (short, wide, usual)
    running = [pool.submit(node.cpus, extra=on(node)) for node in nodes]
    wait_until_running(pool, 4)
    guests = [pool.submit(user="bob", extra=on(n, f"request_cpus = {n.cpus}")) for n in nodes]
    assert problems(pool) == []

    pool.wait_until(lambda: set(guests[:2]) <= started(pool), what="bob has two machines")
    pool.wait_until(lambda: len(pool.evictions()) == 3, what="three jobs are evicted")
    for cluster, promised in zip(running, (18, 27), strict=False):
        evicted = f"ClusterId == {cluster} && LastVacateTime > 0"
        for job in pool.wait_until(partial(pool.jobs, evicted), what="the schedd has noted it"):
            assert job["LastVacateTime"] - job["JobStartDate"] >= promised
    (waiting,) = explain(pool, guests[2])
    assert waiting["verdict"] == "retirement"
    assert 3400 < waiting["after"] < 3600 - 18


def test_job_priority_comes_first_and_user_priority_second(make_pool):
    pool = make_pool(JOB_PRIORITY + "NEGOTIATOR_INTERVAL = 2")
    pool.add_node("n1", config=JOB_PRIORITY)
    pool.negotiator.wait_until_serving()
    for tier in ("high", "normal", "low"):
        set_factors(pool, **{f"{tier}.alice": 1, f"{tier}.bob": 1e4})
    holder = pool.submit(extra="priority = -5")
    wait_until_running(pool, 1)

    # The jobs are listed in the order in which they should start.
    # Alice has the better user priority.
    queue = [("alice", 1), ("bob", 9), ("alice", 0), ("bob", 0), ("alice", -5)]
    clusters = [
        pool.submit(seconds=1, user=user, extra=f"priority = {priority}\naccounting_group = high")
        for user, priority in reversed(queue)
    ]
    assert problems(pool) == []
    pool.wait_until(lambda: len(pool.ads("IdleJobs > 0", "submitters")) == 5, what="all are known")
    assert started(pool) == {holder}
    assert not pool.evictions()

    pool.remove_jobs(f"ClusterId == {holder}")
    pool.wait_until(lambda: len(pool.starts()) == 6, what="every job has started")
    assert [event.job for event in pool.starts()[1:]] == [f"{n}.0" for n in reversed(clusters)]


def test_a_stock_pool_passes_and_each_mistake_is_found(make_pool):
    pool = make_pool()
    nodes = [pool.add_node("part"), pool.add_node("static", static=True)]
    pool.wait_until_up()
    wait_until_running(pool, 0)
    assert problems(pool) == []

    reconfigure_negotiator(pool, BY_PRIORITY + EARLY + PSLOT)
    nodes[0].reconfigure("MIN_HOURS = 2\nMAXJOBRETIREMENTTIME = $(MIN_HOURS) * $(MINUTE)")
    # Only a process with the bindings can evaluate MY, so this shows that the worker does it.
    nodes[1].reconfigure('MAXJOBRETIREMENTTIME = 900 * MY.Cpus\nRANK = TARGET.Owner == "bob"')
    pool.wait_until(lambda: len(pool.ads("MaxJobRetirementTime > 0")) == 2, what="both advertise")
    found = {finding["check"]: finding["message"] for finding in problems(pool)}
    assert "on part.pool.test" in found.pop("policy_hours")
    assert "on part.pool.test" in found.pop("policy_early_preemption")
    assert "told to stop after 300 s" in found.pop("policy_vacate_time")
    assert "on static.pool.test" in found.pop("policy_rank")
    assert found == {}

    pool.reconfigure("PREEMPTION_REQUIREMENTS = $(ActivationTimer) > 3600")
    pool.wait_until(lambda: not pool.negotiator.pid, what="the negotiator has died of it")
    found = {finding["check"]: finding for finding in problems(pool)}
    assert found["policy_macros"]["level"] == "error"
    assert "$(ActivationTimer)" in found["policy_macros"]["message"]
    assert "the negotiator" in found["policy_readable"]["message"]


def test_early_preemption_really_takes_the_vacate_time_off_the_guarantee(make_pool):
    pool = make_pool(BY_PRIORITY + EARLY)
    plain = pool.add_node("plain", config="MAXJOBRETIREMENTTIME = 500")
    fixed = pool.add_node("fixed", config="MAXJOBRETIREMENTTIME = 500 + MachineMaxVacateTime")
    set_factors(pool, alice=1e5, bob=1)
    running = [pool.submit(extra=on(node)) for node in (plain, fixed)]
    wait_until_running(pool, 2)
    assert [finding["message"].split(",")[0] for finding in problems(pool)] == [f"On {plain.name}"]

    guests = [pool.submit(user="bob", extra=on(node)) for node in (plain, fixed)]
    pool.wait_until(lambda: guests[0] in started(pool), what="bob has the first machine")
    pool.wait_until(lambda: pool.ads('Activity == "Retiring"'), what="bob waits for the second")
    assert [event.job for event in pool.evictions()] == [f"{running[0]}.0"]
