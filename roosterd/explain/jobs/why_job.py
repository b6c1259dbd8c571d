"""`why JOB`: finds the job and, if it waits for a machine, learns its reason from a plan.

For the administrator on the daemon's host, a short queue is planned afresh. A long one would take
too long, and users and other hosts lack what the daemon has learned. There the daemon's own last
plan answers, or else a plan for this job alone.
"""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from roosterd.condor.call_records import NotPlanned
from roosterd.condor.worker.calls import Worker
from roosterd.control import reports
from roosterd.control.replies import StatusReply
from roosterd.core.analysis.match_analysis import MatchAnalysis
from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import State
from roosterd.core.enums.wakes import Limit
from roosterd.core.lifecycle.wake import like_machines
from roosterd.core.matching.job_class import is_dagman
from roosterd.core.planner import job_verdicts
from roosterd.core.planner.plan import ClassResult, JobVerdict, Plan, PlannerInput
from roosterd.explain import window_text
from roosterd.explain.answer import Answer, worded
from roosterd.explain.formatting import counted, hosts
from roosterd.explain.jobs import dag_jobs, idle_reasons
from roosterd.explain.jobs.job_ids import JobId
from roosterd.explain.jobs.job_search import FoundJob, find_job
from roosterd.explain.jobs.job_status import STATUSES, failed_starts, not_waiting, unmade_jobs
from roosterd.explain.messages import JobReason
from roosterd.state.session import Session

_MAX_NEVER_SEEN = 1000
_LONG_QUEUE, _LONG_WITHOUT_A_DAEMON = 2000, 10_000
_ALONE = "this is planned for the job alone, so other idle jobs may come first"
_FROM_RECORDS = {Reason.QUARANTINED, Reason.BACKOFF, Reason.HELD, Reason.MISSING}
# Only a plan tells which machines are out of use for these reasons.
_FROM_THE_ADS = {Reason.EXCLUDED, Reason.SLOT_CONSTRAINT, Reason.BROKEN}
_ON_THEIR_WAY = {State.QUEUED: Reason.QUEUED, State.WAKING: Reason.WAKING}


async def why_job(session: Session, wanted: JobId) -> tuple[dict[str, str], Answer]:
    """Returns the fields that name the job in JSON, and the answer."""
    job = await find_job(session.pool, wanted)
    session.notes[:0] = job.notes
    if is_dagman(job.ad) and job.ad.number("jobstatus") == 2:
        nodes = await session.pool.call(Worker.dag_nodes, job.id.schedd, job.id.cluster)
        samples = [FoundJob.of(job.id.schedd, ad) for _, ad in nodes.samples]
        answers = await _answers(session, samples)
        answer = dag_jobs.explain(job, nodes, samples, answers)
    else:
        (answer,) = await _answers(session, [job])
    if wanted.proc is None and (unmade := unmade_jobs(job)):
        answer = replace(answer, evidence=[unmade, *answer.evidence])
    if job.statuses.total() > 1:
        by_status = sorted(job.statuses.items())
        counts = ", ".join(f"{n} {STATUSES.get(status, 'other')}" for status, n in by_status)
        queued = f"{counted(job.statuses.total(), 'job')} queued ({counts})"
        session.notes.append(f"cluster {wanted} has {queued}; this is about {job.id}")
    return {"job": str(job.id), "schedd": job.id.schedd, "user": job.user}, answer


async def _answers(session: Session, jobs: Sequence[FoundJob]) -> list[Answer]:
    known = [not_waiting(job, time.time()) for job in jobs]
    idle = _IdleJobs(session)
    await idle.read([job for job, answer in zip(jobs, known, strict=True) if not answer])
    return [answer or await idle.explain(job) for job, answer in zip(jobs, known, strict=True)]


class _IdleJobs:
    def __init__(self, session: Session) -> None:
        self._session, self._daemon_running = session, session.source.running
        self._pool, self._plan = session.engine.pool_state, Plan(0.0)

    async def read(self, jobs: Sequence[FoundJob]) -> None:
        if not jobs:
            return
        session, last = self._session, self._session.last_plan
        self._alone = bool(session.source.ad) or last.idle_jobs > _LONG_QUEUE
        if not (self._alone or last.at):
            self._alone = await session.pool.call(Worker.idle_job_count) > _LONG_WITHOUT_A_DAEMON
        await session.query_pool([(job.id.schedd, job.ad) for job in jobs] if self._alone else None)
        self._input, self._cached_ads = session.engine.planner_input()

    async def explain(self, job: FoundJob) -> Answer:
        session, pool = self._session, self._pool
        matched = await session.pool.call(
            Worker.match_job, job.id.schedd, job.ad, self._input, self._cached_ads
        )
        if isinstance(matched, NotPlanned):
            return _not_planned(matched)
        key, fitting = matched
        names: Sequence[str]
        if verdict := self._daemons_verdict(job, fitting):
            key, result, names = verdict.job_class or key, verdict.result, verdict.machines
            limits: Mapping[str, Limit | None] = pool.waits
        else:
            result, names, limits = await self._planned(key)
        if not _FROM_THE_ADS.isdisjoint(result.jobs):
            await self._make_plan()
        result, to_wake = self._by_present_states(result, names, fitting, limits, bool(verdict))
        unmatched = result.jobs.keys() & {Reason.BUSY, Reason.NO_FIT}
        lacking = () if fitting.machines or not fitting.nearest else fitting.nearest.shortages
        may_preempt = unmatched and not any(each.asked > each.largest for each in lacking)
        nearest = [fitting.nearest.machine] if fitting.nearest else []
        status = session.status({*names, *fitting.machines, *nearest})
        known = (
            pool.machines[n] for n in to_wake if like_machines.usual_boot(pool, pool.machines[n])
        )
        boot_times = {each.name: like_machines.time_to_ready(pool, each) for each in known}
        facts = idle_reasons.IdleJobFacts(
            now=status["now"],
            result=result,
            fitting=fitting,
            availability=availability(self._input, self._plan),
            machines={machine["name"]: machine for machine in status["machines"]},
            served=sorted(name for name in names if name not in to_wake),
            to_wake=to_wake,
            daemon_running=self._daemon_running,
            negotiator_period=self._plan.negotiator_period or session.last_plan.negotiator_period,
            boot_times=boot_times,
            paused=status["paused"],
            pool_in_doubt_until=status["pool_in_doubt_until"],
            without_ad=self._without_ad(),
            unhibernate=self._input.planning.unhibernate,
            width=int(job.ad.number("minhosts", 1)),
            preemption=await session.pool.call(Worker.explain_preemption, job.ad)
            if may_preempt
            else None,
        )
        answer = idle_reasons.explain(facts)
        never_seen = session.config.inventory.not_in_pool(pool.machines) if unmatched else []
        evidence = [*answer.evidence, *failed_starts(job), *_of_the_farm(facts, status, never_seen)]
        # A plan for the job alone has a class that no other plan knows.
        job_class = verdict.job_class if verdict else "" if self._alone else key
        more = {"job_class": job_class, "never_seen": never_seen[:_MAX_NEVER_SEEN]}
        return replace(answer, evidence=evidence, facts=more | dict(answer.facts))

    def _daemons_verdict(self, job: FoundJob, fitting: MatchAnalysis) -> JobVerdict | None:
        """A verdict lapses with the daemon, and when the job or its machines have since changed."""
        last, number = self._session.last_plan, (job.id.cluster, job.id.proc or 0)
        image = self._session.source.image
        if not (image and self._daemon_running) or job.ad.number("enteredcurrentstatus") > last.at:
            return None
        if image.memory and not self._alone:  # A fresh plan is then as good as the daemon's.
            return None
        verdict = job_verdicts.find(last.verdicts, job.id.schedd, job.user, number)
        if not verdict or Reason.NOT_EXAMINED in verdict.result.jobs:
            return None
        reasons, inputs = verdict.result.jobs.keys(), self._input.machine_inputs
        present = {inputs[name].availability for name in fitting.machines if name in inputs}
        if any(name not in inputs for name in verdict.machines):
            return None
        present |= {inputs[name].availability for name in self._without_ad() if name in inputs}
        if (reasons & _FROM_RECORDS) - present or (Reason.NO_FIT in reasons and fitting.machines):
            return None
        names = verdict.machines or fitting.machines
        known = (self._pool.machines[name] for name in names if name in inputs)
        states = {State.WAKING if machine.warm_up else machine.state for machine in known}
        has_arrived = reasons & _ON_THEIR_WAY.values() and states.isdisjoint(_ON_THEIR_WAY)
        return None if has_arrived else verdict

    def _without_ad(self) -> list[str]:
        """Returns the machines that are off, and of which this host has no ad to judge by."""
        image, names = self._session.source.image, self._input.without_ad - self._cached_ads.keys()
        left_out = set(image.ads_left_out if image else ())
        return sorted(n for n in names if n in left_out or self._pool.machines[n].slept_at)

    async def _make_plan(self) -> None:
        if not self._plan.at:
            self._plan = await self._session.pool.plan(self._input, self._cached_ads)

    async def _planned(
        self, key: str
    ) -> tuple[ClassResult, Sequence[str], Mapping[str, Limit | None]]:
        """Returns the result of the class, its machines, and what each of their wakes waits for."""
        await self._make_plan()
        if self._alone and self._session.last_plan.idle_jobs != 1:
            self._session.notes.append(_ALONE)
        plan, shares = self._plan, self._plan.served.items()
        served = [name for name, own in shares if any(share.job_class == key for share in own)]
        to_wake = {
            wake["name"]: wake["waits_for"]
            for wake in reports.plan(self._pool, plan, [])["wake"]
            if any(jobs["job_class"] == key for jobs in wake["jobs"])
        }
        limits = {name: self._pool.waits.get(name) for name in served} | to_wake
        return plan.results[key], [*served, *to_wake], limits

    def _by_present_states(
        self,
        result: ClassResult,
        names: Sequence[str],
        fitting: MatchAnalysis,
        limits: Mapping[str, Limit | None],
        is_the_daemons: bool,
    ) -> tuple[ClassResult, dict[str, Limit | None]]:
        """A wake that is only queued is not under way, and one may have begun since the plan."""
        machines, counts = self._pool.machines, Counter(result.jobs)
        names = [n for n in names or (fitting.machines if is_the_daemons else ()) if n in machines]
        is_down = (State.QUEUED,) if is_the_daemons else (State.QUEUED, State.ASLEEP, State.MISSING)
        to_wake = {name: limits.get(name) for name in names if machines[name].state in is_down}
        states = {machines[name].state for name in names}
        if to_wake and states.isdisjoint((State.WAKING, State.UP)):
            counts[Reason.QUEUED] += counts.pop(Reason.WAKING, 0)
        elif not to_wake and State.WAKING in states:
            counts[Reason.WAKING] += counts.pop(Reason.QUEUED, 0)
        return result._replace(jobs=+counts), to_wake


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
