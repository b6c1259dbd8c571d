"""Helpers for the tests that watch a real negotiator preempt."""

import json

# The negotiator learns a job's run time, and the retirement time left, only from an update.
REPORTS_OFTEN = "UPDATE_INTERVAL = 3\n"
# On a loaded host a claim can be idle for a second between two jobs. A negotiator that saw it then
# would end a starvation by luck.
SEES_NO_IDLE_CLAIM = """
NEGOTIATOR_SLOT_CONSTRAINT = !(State =?= "Claimed" && Activity =?= "Idle" \\
    || member("Idle", ChildActivity) =?= true)
"""
BY_PRIORITY = "PREEMPTION_REQUIREMENTS = RemoteUserPrio > SubmitterUserPrio * 1.2\n"
EARLY = "NEGOTIATOR_CONSIDER_EARLY_PREEMPTION = true\n"
PSLOT = "ALLOW_PSLOT_PREEMPTION = true\n"

EXPLAIN = """
import dataclasses, json, htcondor2
from roosterd.core.classads.ad import Ad
from roosterd.condor.worker.collector.collectors import Collectors
from roosterd.condor.worker.negotiator.preemption import explain_preemption
jobs = htcondor2.Schedd().query("JobStatus == 1 || JobStatus == 5")
jobs = {{job["ClusterId"]: Ad.of(job) for job in jobs}}
verdicts = [explain_preemption(jobs[n], Collectors()) for n in {clusters}]
print(json.dumps([dataclasses.asdict(verdict) for verdict in verdicts]))
"""


def as_reader(pool, program):
    done = pool.run(["python", "-c", program], env=pool.token("carol", ["READ"]))
    return json.loads(done.stdout)


def explain(pool, *clusters):
    return as_reader(pool, EXPLAIN.format(clusters=clusters))


def on(node, extra=""):
    return f'requirements = TARGET.Machine == "{node.name}"\n{extra}'


def set_factors(pool, **factors):
    pool.negotiator.wait_until_serving()
    for user, factor in factors.items():
        pool.condor("condor_userprio", "-setfactor", f"{user}@pool.test", factor)


def wait_until_running(pool, count):
    """Waits until the collector, and so the negotiator, sees this many jobs run."""
    pool.wait_until(lambda: len(pool.ads('Activity == "Busy"')) == count, what=f"{count} jobs run")
    wait_for_cycles(pool, 2)


def wait_for_cycles(pool, count):
    def cycles():
        return pool.manager.log("NegotiatorLog").count("Finished Negotiation Cycle")

    goal = cycles() + count
    pool.wait_until(lambda: cycles() >= goal, what=f"{count} more negotiation cycles have run")


def reconfigure_negotiator(pool, lines):
    def readings():
        return pool.manager.log("NegotiatorLog").count("PREEMPTION_RANK = ")

    before = readings()
    pool.reconfigure(lines)
    pool.wait_until(lambda: readings() > before, what="the negotiator has its new configuration")


def started(pool):
    return {int(event.job.partition(".")[0]) for event in pool.starts()}
