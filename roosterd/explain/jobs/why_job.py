"""`why JOB`: finds the job and, if it waits for a machine, learns its reason from a plan.

For the administrator on the daemon's host, a short queue is planned afresh. A long one would take
too long, and users and other hosts lack what the daemon has learned. There the daemon's own last
plan answers, or else a plan for this job alone.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from roosterd.condor.call_records import NotPlanned
from roosterd.condor.worker.calls import Worker
from roosterd.control.replies.pool import StatusReply
from roosterd.control.reports.pool import plan_report
from roosterd.core.analysis.match_analysis import MatchAnalysis
from roosterd.core.analysis.preemption import Preemption
from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import State
from roosterd.core.enums.wakes import Limit
from roosterd.core.lifecycle.wake import like_machines
from roosterd.core.matching.job_class import is_dagman
from roosterd.core.planner import job_verdicts
from roosterd.core.planner.plan import ClassResult, JobVerdict, Plan, PlannerInput
from roosterd.explain import window_text
from roosterd.explain.answer import Answer, JobSubject, worded
from roosterd.explain.answer_fields import Facts
from roosterd.explain.formatting import counted, hosts
from roosterd.explain.jobs import dag_jobs, idle_reasons
from roosterd.explain.jobs.job_ids import JobId
from roosterd.explain.jobs.job_search import FoundJob, JobStatus, find_job, status_word
from roosterd.explain.jobs.job_status import failed_starts, not_waiting, unmade_jobs
from roosterd.explain.messages.jobs import JobReason
from roosterd.state.session import Session

_MAX_NEVER_SEEN = 1000
_LONG_QUEUE = 2000
_LONG_WITHOUT_A_DAEMON = 10_000
_ALONE = "this is planned for the job alone, so other idle jobs may come first"
_FROM_RECORDS = {Reason.QUARANTINED, Reason.BACKOFF, Reason.HELD, Reason.MISSING}
# Only a plan tells which machines are out of use for these reasons.
_FROM_THE_ADS = {Reason.EXCLUDED, Reason.SLOT_CONSTRAINT, Reason.BROKEN}
_ON_THEIR_WAY = (State.QUEUED, State.WAKING)


async def why_job(session: Session, wanted: JobId) -> tuple[JobSubject, Answer]:
    """Returns which job the id means, and the answer."""
    job = await find_job(session.pool, wanted)
    session.notes[:0] = job.notes
    if is_dagman(job.ad) and job.status == JobStatus.RUNNING:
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
        counts = ", ".join(f"{n} {status_word(status)}" for status, n in by_status)
        queued = f"{counted(job.statuses.total(), 'job')} queued ({counts})"
        session.notes.append(f"cluster {wanted} has {queued}; this is about {job.id}")
    return JobSubject(str(job.id), job.id.schedd, job.user), answer


async def _answers(session: Session, jobs: Sequence[FoundJob]) -> list[Answer]:
    known = [not_waiting(job, time.time()) for job in jobs]
    idle = _IdleJobs(session)
    await idle.read([job for job, answer in zip(jobs, known, strict=True) if not answer])
    return [answer or await idle.explain(job) for job, answer in zip(jobs, known, strict=True)]


class _Fate(NamedTuple):
    """What a plan has decided about a job's class."""

    job_class: str  # The key is empty if no other plan knows the class.
    result: ClassResult
    machines: Sequence[str]  # The plan gives these to the class, whether they are up or not.
    limits: Mapping[str, Limit | None]  # The wake of each waits for this limit.
    is_the_daemons: bool


class _IdleJobs:
    """Reads the pool once, and explains any number of idle jobs by it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._daemon_running = session.source.running
        self._pool = session.engine.pool_state
        self._plan = Plan(0.0)  # The plan is made when it is first needed.

    async def read(self, jobs: Sequence[FoundJob]) -> None:
        """Reads the machines, and the queues too unless these jobs are to be planned alone."""
        if not jobs:
            return
        session = self._session
        self._alone = await self._must_plan_alone()
        await session.query_pool([(job.id.schedd, job.ad) for job in jobs] if self._alone else None)
        self._input, self._cached_ads = session.engine.planner_input()

    async def _must_plan_alone(self) -> bool:
        session = self._session
        if session.source.ad or session.last_plan.idle_jobs > _LONG_QUEUE:
            return True
        if session.last_plan.at:
            return False
        return await session.pool.call(Worker.idle_job_count) > _LONG_WITHOUT_A_DAEMON

    async def explain(self, job: FoundJob) -> Answer:
        session = self._session
        matched = await session.pool.call(
            Worker.match_job, job.id.schedd, job.ad, self._input, self._cached_ads
        )
        if isinstance(matched, NotPlanned):
            return _not_planned(matched)
        key, fitting = matched
        fate = await self._fate(job, key, fitting)
        result, to_wake = self._by_present_states(fate, fitting)
        is_unmatched = Reason.BUSY in result.jobs or Reason.NO_FIT in result.jobs

        concerned = {*fate.machines, *fitting.machines}
        if fitting.nearest:
            concerned.add(fitting.nearest.machine)
        status = session.status(concerned)
        facts = idle_reasons.IdleJobFacts(
            now=status.now,
            result=result,
            fitting=fitting,
            availability=availability(self._input, self._plan),
            machines={machine.name: machine for machine in status.machines},
            served=sorted(name for name in fate.machines if name not in to_wake),
            to_wake=to_wake,
            daemon_running=self._daemon_running,
            wait_for_a_cycle=self._plan.wait_for_a_cycle or session.last_plan.wait_for_a_cycle,
            boot_times=self._known_boot_times(to_wake),
            paused=status.paused,
            dry_run_remedy=session.dry_run_remedy,
            pool_in_doubt_until=status.pool_in_doubt_until,
            without_ad=self._without_ad(),
            unhibernate=self._input.planning.unhibernate,
            width=int(job.ad.number("minhosts", 1)),
            preemption=await self._preemption(job, fitting) if is_unmatched else None,
        )
        answer = idle_reasons.explain(facts)

        never_seen = []
        if is_unmatched:
            never_seen = session.config.inventory.not_in_pool(self._pool.machines)
        evidence = [*answer.evidence, *failed_starts(job), *_of_the_farm(facts, status, never_seen)]
        more = Facts(job_class=fate.job_class, never_seen=never_seen[:_MAX_NEVER_SEEN])
        return replace(answer, evidence=evidence, facts=more | answer.facts)

    async def _fate(self, job: FoundJob, key: str, fitting: MatchAnalysis) -> _Fate:
        """Takes the daemon's verdict where that still holds, and else plans afresh."""
        verdict = self._daemons_verdict(job)
        if verdict is None or self._has_lapsed(verdict, fitting):
            return await self._planned(key)
        if not _FROM_THE_ADS.isdisjoint(verdict.result.jobs):
            await self._make_plan()
        waits = self._pool.waits
        return _Fate(
            verdict.job_class, verdict.result, verdict.machines, waits, is_the_daemons=True
        )

    def _daemons_verdict(self, job: FoundJob) -> JobVerdict | None:
        """Returns what the running daemon last decided about the job, where that is needed."""
        image = self._session.source.image
        last = self._session.last_plan
        if image is None or not self._daemon_running:
            return None
        if job.ad.number("enteredcurrentstatus") > last.at:
            return None
        if image.memory and not self._alone:  # A fresh plan is then as good as the daemon's.
            return None
        number = (job.id.cluster, job.id.proc or 0)
        verdict = job_verdicts.find(last.verdicts, job.id.schedd, job.user, number)
        if verdict is None or Reason.NOT_EXAMINED in verdict.result.jobs:
            return None
        return verdict

    def _has_lapsed(self, verdict: JobVerdict, fitting: MatchAnalysis) -> bool:
        """Says whether the job's machines have changed since the daemon's verdict."""
        reasons = set(verdict.result.jobs)
        inputs = self._input.machine_inputs
        if any(name not in inputs for name in verdict.machines):
            return True
        if Reason.NO_FIT in reasons and fitting.machines:
            return True
        may_fit = [*fitting.machines, *self._without_ad()]
        present = {inputs[name].availability for name in may_fit if name in inputs}
        if (reasons & _FROM_RECORDS) - present:  # A hold, a quarantine or the like has ended.
            return True
        if reasons.isdisjoint((Reason.QUEUED, Reason.WAKING)):
            return False
        names = verdict.machines or fitting.machines
        machines = [self._pool.machines[name] for name in names if name in inputs]
        return not any(machine.warm_up or machine.state in _ON_THEIR_WAY for machine in machines)

    def _without_ad(self) -> list[str]:
        """Returns the machines that are off, and of which this host has no ad to judge by."""
        image = self._session.source.image
        left_out = set(image.ads_left_out) if image else set()
        names = self._input.without_ad - self._cached_ads.keys()
        return sorted(n for n in names if n in left_out or self._pool.machines[n].slept_at)

    async def _make_plan(self) -> None:
        if not self._plan.at:
            self._plan = await self._session.pool.plan(self._input, self._cached_ads)

    async def _planned(self, key: str) -> _Fate:
        await self._make_plan()
        if self._alone and self._session.last_plan.idle_jobs != 1:
            self._session.notes.append(_ALONE)
        served = [
            name
            for name, shares in self._plan.served.items()
            if any(share.job_class == key for share in shares)
        ]
        to_wake = {
            wake.name: wake.waits_for
            for wake in plan_report(self._pool, self._plan, []).wake
            if any(jobs.job_class == key for jobs in wake.jobs)
        }
        return _Fate(
            job_class="" if self._alone else key,
            result=self._plan.results[key],
            machines=[*served, *to_wake],
            limits={name: self._pool.waits.get(name) for name in served} | to_wake,
            is_the_daemons=False,
        )

    def _by_present_states(
        self, fate: _Fate, fitting: MatchAnalysis
    ) -> tuple[ClassResult, dict[str, Limit | None]]:
        """Returns the result as it is now, and the machines whose wakes have yet to start.

        A plan counts on a wake that is only queued, and one may have started since the plan.
        """
        machines = self._pool.machines
        names = fate.machines
        not_started = [State.QUEUED]
        if fate.is_the_daemons:
            names = names or fitting.machines
        else:  # This plan's wakes were never queued.
            not_started += [State.ASLEEP, State.MISSING]
        states = {name: machines[name].state for name in names if name in machines}
        to_wake = {name: fate.limits.get(name) for name in states if states[name] in not_started}
        is_any_waking = State.WAKING in states.values()
        counts = Counter(fate.result.jobs)
        if to_wake and not is_any_waking and State.UP not in states.values():
            counts[Reason.QUEUED] += counts.pop(Reason.WAKING, 0)
        elif is_any_waking and not to_wake:
            counts[Reason.WAKING] += counts.pop(Reason.QUEUED, 0)
        without_zeros = +counts
        return fate.result._replace(jobs=without_zeros), to_wake

    def _known_boot_times(self, names: Iterable[str]) -> dict[str, float]:
        """Returns how long each machine takes to get ready, if it or its like was seen to boot."""
        times = {}
        for name in names:
            machine = self._pool.machines[name]
            if like_machines.usual_boot(self._pool, machine):
                times[name] = like_machines.time_to_ready(self._pool, machine)
        return times

    async def _preemption(self, job: FoundJob, fitting: MatchAnalysis) -> Preemption | None:
        """Tells whether the job would preempt, unless it asks for more than any slot has."""
        if fitting.nearest and not fitting.machines:
            shortages = fitting.nearest.shortages
            if any(shortage.asked > shortage.largest for shortage in shortages):
                return None
        return await self._session.pool.call(Worker.explain_preemption, job.ad)


def _of_the_farm(
    facts: idle_reasons.IdleJobFacts, status: StatusReply, never_seen: list[str]
) -> Iterator[str]:
    """Yields the caps, windows and unseen machines that bear on the job."""
    if Limit.MAX_WATTS in facts.to_wake.values():
        yield from map(window_text.cap_line, status.caps)
    if Reason.HELD in facts.result.jobs:
        for window in status.windows:
            if window.holds_from and window.holds_from <= facts.now:
                yield window_text.window_line(window, facts.now)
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
    for name in plan.excluded:
        if given.get(name) is Reason.QUEUED:
            given[name] = Reason.EXCLUDED
    for name in plan.settling:
        given[name] = Reason.WAKING
    given.update(plan.barred)
    return given
