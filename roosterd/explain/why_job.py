"""`why JOB`: finds the job and, if it waits for a machine, plans once to learn its reason."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

from roosterd.condor.calls import NotPlanned
from roosterd.control import reports
from roosterd.control.replies import StatusReply
from roosterd.core.enums import Limit, Reason
from roosterd.core.lifecycle import unused_wakes
from roosterd.core.planner.plan import Plan, PlannerInput
from roosterd.engine.read_only_session import ReadOnlySession
from roosterd.explain import idle_reasons, window_text
from roosterd.explain.answer import Answer, worded
from roosterd.explain.formatting import counted, hosts
from roosterd.explain.job_ids import JobId
from roosterd.explain.job_search import FoundJob, find_job
from roosterd.explain.job_status import STATUSES, not_waiting
from roosterd.explain.messages import JobReason

_MAX_NEVER_SEEN = 1000


async def why_job(
    session: ReadOnlySession, daemon_running: bool, wanted: JobId
) -> tuple[dict[str, str], Answer]:
    """Returns the fields that name the job in JSON, and the answer."""
    job = await find_job(session.pool, wanted)
    session.notes[:0] = job.notes
    answer = not_waiting(job, time.time()) or await _why_idle(session, daemon_running, job)
    if job.statuses.total() > 1:
        by_status = sorted(job.statuses.items())
        counts = ", ".join(f"{n} {STATUSES.get(status, 'other')}" for status, n in by_status)
        queued = f"{counted(job.statuses.total(), 'job')} queued ({counts})"
        session.notes.append(f"cluster {wanted} has {queued}; this is about {job.id}")
    return {"job": str(job.id), "schedd": job.id.schedd, "user": job.user}, answer


async def _why_idle(session: ReadOnlySession, daemon_running: bool, job: FoundJob) -> Answer:
    await session.query_pool()
    planner_input, cached_ads = session.engine.planner_input()
    matched = await session.pool.match_job(job.id.schedd, job.ad, cached_ads)
    if isinstance(matched, NotPlanned):
        return _not_planned(matched)
    key, fitting = matched
    plan = await session.pool.plan(planner_input, cached_ads)
    pool, status = session.engine.pool_state, reports.status(session.engine)
    unmatched = plan.results[key].jobs.keys() & {Reason.BUSY, Reason.NO_FIT}
    facts = idle_reasons.IdleJobFacts(
        now=status["now"],
        result=plan.results[key],
        fitting=fitting,
        availability=availability(planner_input, plan),
        machines={machine["name"]: machine for machine in status["machines"]},
        served=sorted(
            name for name, shares in plan.served.items() if any(s.job_class == key for s in shares)
        ),
        to_wake={
            wake["name"]: wake["waits_for"]
            for wake in reports.plan(pool, plan, [])["wake"]
            if any(jobs["job_class"] == key for jobs in wake["jobs"])
        },
        daemon_running=daemon_running,
        paused=status["paused"],
        futile_until=unused_wakes.backed_off_until(pool, key, plan.results[key].user),
        unhibernate=planner_input.planning.unhibernate,
        width=int(job.ad.number("minhosts", 1)),
        preemption=await session.pool.explain_preemption(job.ad) if unmatched else None,
    )
    answer = idle_reasons.explain(facts)
    never_seen = session.config.inventory.not_in_pool(pool.machines) if unmatched else []
    evidence = [*answer.evidence, *_of_the_farm(facts, status, never_seen)]
    more = {"job_class": key, "never_seen": never_seen[:_MAX_NEVER_SEEN]}
    return replace(answer, evidence=evidence, facts=more | dict(answer.facts))


def _of_the_farm(
    facts: idle_reasons.IdleJobFacts, status: StatusReply, never_seen: list[str]
) -> Iterator[str]:
    if Limit.MAX_WATTS in facts.to_wake.values():
        yield from map(window_text.cap_line, status["caps"])
    if Reason.HELD in facts.result.jobs:
        holding = (w for w in status["windows"] if (w["holds_from"] or math.inf) <= facts.now)
        yield from (window_text.window_line(window, facts.now) for window in holding)
    if never_seen:
        yield (
            f"The inventory also has {hosts(never_seen[:_MAX_NEVER_SEEN])}, never seen in the "
            "pool. No job can wake such a machine until `roosterd wake` has brought it up once."
        )


def _not_planned(job: NotPlanned) -> Answer:
    if job.schedd_left_out:
        return worded(JobReason.SCHEDD_LEFT_OUT)
    if not job.cause:
        return worded(Reason.NOT_EXAMINED)
    evidence = ["If the negotiator matches it to a sleeper, roosterd wakes that machine."]
    return worded(JobReason.SKIPPED, evidence, {"cause": job.cause}, cause=job.cause)


def availability(planner_input: PlannerInput, plan: Plan) -> dict[str, Reason]:
    """Returns what each machine can do for jobs, now that the planner has read its ads."""
    given = {name: each.availability for name, each in planner_input.machine_inputs.items()}
    excluded = [name for name in plan.excluded if given.get(name) is Reason.QUEUED]
    given |= dict.fromkeys(excluded, Reason.EXCLUDED) | dict.fromkeys(plan.settling, Reason.WAKING)
    return given | dict(plan.barred)
