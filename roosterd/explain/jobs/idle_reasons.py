"""Gives the evidence for the planner's result on a job class. The words are in `messages/`."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from shlex import quote

from roosterd.control.replies.machines import MachineReport
from roosterd.control.replies.pool import PauseReport
from roosterd.control.reports.pool import disagreement_report
from roosterd.core.analysis.match_analysis import MatchAnalysis
from roosterd.core.analysis.preemption import Preemption
from roosterd.core.durations import duration
from roosterd.core.enums.jobs import Disagreement, Reason
from roosterd.core.enums.machines import Condition, State
from roosterd.core.enums.wakes import Limit
from roosterd.core.planner.plan import ClassResult, Observation
from roosterd.explain import machine_facts
from roosterd.explain.answer import Answer, AnswerPart, worded
from roosterd.explain.answer_fields import Facts
from roosterd.explain.formatting import (
    disagreement_text,
    hosts,
    jobs_by_reason,
    moment,
    pool_in_doubt_text,
)
from roosterd.explain.jobs import unmatched_jobs
from roosterd.explain.messages.jobs import OBSTACLE, REASON, JobReason
from roosterd.explain.messages.message import ASK, START_DAEMON, WAIT
from roosterd.explain.messages.wakes import LIMIT, remedy_for

_MAX_LINES = 5
_NO_DAEMON_KNOWN = "roosterd is not running on this host, and whether it runs on another is unknown"
_NEED_AN_ADMINISTRATOR = (Limit.DRY_RUN, Limit.DISABLED, Limit.BREAKER, Limit.SCHEDD_UNKNOWN)
_IN_USE = (Reason.ROOM, Reason.WAKING, Reason.QUEUED, Reason.BUSY)


@dataclass(frozen=True)
class IdleJobFacts:
    """All that is known about the class of one idle job."""

    now: float
    result: ClassResult
    fitting: MatchAnalysis
    availability: Mapping[str, Reason]
    machines: Mapping[str, MachineReport]
    served: Sequence[str] = ()  # The plan gives these machines, up or waking, to the class.
    # The plan wakes these sleepers for the class, and each waits for this limit.
    to_wake: Mapping[str, Limit | None] = field(default_factory=dict)
    daemon_running: bool | None = True  # With None, no daemon is known, here or elsewhere.
    wait_for_a_cycle: float = 0.0
    boot_times: Mapping[str, float] = field(default_factory=dict)  # These are for `to_wake`.
    paused: PauseReport | None = None
    pool_in_doubt_until: float | None = None
    without_ad: Sequence[str] = ()  # These machines are off, and may fit the job for all we know.
    unhibernate: str = ""
    width: int = 1
    preemption: Preemption | None = None
    dry_run_remedy: str = ""

    def fitting_with(self, *availability: Reason) -> list[str]:
        """Returns the machines that fit the job, and have one of these availabilities."""
        return [n for n in self.fitting.machines if self.availability.get(n) in availability]

    def serving_with(self, availability: Reason) -> list[str]:
        """Returns such machines that the plan gives to the class, or else all such that fit."""
        names = [name for name in self.served if self.availability.get(name) is availability]
        return names or self.fitting_with(availability)


def explain(job: IdleJobFacts) -> Answer:
    answer = _explain_reasons(job)
    if (seen := job.result.seen) is None:
        return answer
    return with_disagreement(answer, job.result.user, seen, job.to_wake)


def with_disagreement(
    answer: Answer, user: str, seen: Observation, to_wake: Collection[str] = ()
) -> Answer:
    report = disagreement_report(user, [seen])
    evidence = [f"The pool and roosterd disagree: {disagreement_text(report)}."]
    if to_wake and seen.disagreement in (Disagreement.MATCHED, Disagreement.UNREAD):
        evidence.append(f"roosterd follows the negotiator, and wakes {hosts(to_wake)}.")
    facts = answer.facts | Facts(disagreement=report)
    return replace(answer, evidence=[*evidence, *answer.evidence], facts=facts)


def _explain_reasons(job: IdleJobFacts) -> Answer:
    counts = {reason: job.result.jobs[reason] for reason in REASON if job.result.jobs.get(reason)}
    parts = [AnswerPart(count, _answer(job, reason)) for reason, count in counts.items()]
    if len(parts) == 1:
        return parts[0].answer
    evidence = ["Which job gets which is up to the schedd: by job priority, then the oldest first."]
    answer = worded(
        JobReason.MIXED, evidence, total=sum(counts.values()), parts=jobs_by_reason(counts)
    )
    return replace(answer, parts=parts)


def _answer(job: IdleJobFacts, reason: Reason) -> Answer:
    """Gives the answer for the jobs of the class that have this reason.

    A reason needs a case here only if it has evidence, or a name in braces in its row.
    """
    match reason:
        case Reason.ROOM:
            names = job.serving_with(reason)
            evidence = ["The negotiator should start it in its next cycle."]
            return worded(reason, evidence, {"machines": names}, hosts=hosts(names))
        case Reason.WAKING:
            return _waking(job)
        case Reason.QUEUED:
            return _queued(job)
        case Reason.SHORT_JOBS:
            seconds = job.result.run_time
            evidence = [f"Jobs like it run for about {duration(seconds)}."] if seconds else []
            return worded(reason, evidence, {"run_time": seconds})
        case (
            Reason.CONCURRENCY_LIMIT | Reason.GROUP_QUOTA | Reason.CEILING | Reason.MAX_JOBS_RUNNING
        ):
            name, size = job.result.cap or ("", 0.0)
            evidence = ["Jobs that run, or that already have a machine, use all of it."]
            facts: Facts = {"cap": {"name": name, "size": size}}
            return worded(reason, evidence, facts, name=name, size=size, knob=name.upper())
        case Reason.FUTILE:
            until = job.result.futile_until
            retry = f"roosterd tries one machine again in {duration(until - job.now)}."
            facts = {"futile_until": until or None}
            return worded(reason, [retry] if until else [], facts, user=quote(job.result.user))
        case Reason.TOO_WIDE:
            facts = {"slots_needed": job.width, "machines": list(job.fitting.machines)}
            return worded(reason, list(_machines_that_fit(job)), facts, width=job.width)
        case Reason.NO_FIT if machine := _refuses_for_now(job):
            return _not_ready(machine, job.now)
        case Reason.NO_FIT if not job.fitting_with(*_IN_USE):
            return unmatched_jobs.no_fit(job.fitting, job.preemption, _unseen(job))
        case Reason.NO_FIT | Reason.BUSY:
            return unmatched_jobs.busy(job.fitting_with(*_IN_USE), job.preemption)
    return _obstacle(job, reason) if reason in OBSTACLE else worded(reason)


def _unseen(job: IdleJobFacts) -> str:
    """Says which machines may fit the job though no ad shows it, or returns ""."""
    if job.without_ad:
        return f"Nothing here says what {hosts(job.without_ad)} can run."
    if job.daemon_running is None:
        return "A machine that is switched off may have no ad."
    return ""


def _refuses_for_now(job: IdleJobFacts) -> MachineReport | None:
    """Returns the nearest machine if only its present state keeps the job off it."""
    near = job.fitting.nearest
    if not near or near.shortages or not (machine := job.machines.get(near.machine)):
        return None
    if machine.state is not State.UP:
        return None
    said = f"{machine.refusal or ''} {machine.in_use_by or ''}"
    is_its_state = all(each.side == "machine" and each.clause in said for each in near.clauses)
    return machine if near.clauses and is_its_state else None


def _not_ready(machine: MachineReport, now: float) -> Answer:
    name = machine.name
    evidence = [f"{name}: {machine_facts.why_out_of_use(machine, now)}"]
    answer = worded(Reason.NOT_READY, evidence, {"machines": [name]}, host=name)
    return replace(answer, verdict=f"The machines that fit it {answer.verdict}: {name}.")


def _waking(job: IdleJobFacts) -> Answer:
    names = job.serving_with(Reason.WAKING)
    machines = [job.machines[name] for name in names]
    due_at = _first_due(machines)
    starts_at = None
    when = ""
    evidence = []
    if due_at:
        when = f", due in {duration(due_at - job.now)}" if due_at > job.now else ", due by now"
        starts_at = max(due_at, job.now) + job.wait_for_a_cycle
        is_guess = not any(machine.boot_time for machine in machines)
        evidence.append(_start_time(starts_at - job.now, is_guess))
    waking = []
    starting = []
    for machine in machines:
        if machine.wake:
            waking.append(f"{machine.name}: {machine_facts.wake_times(machine.wake, job.now)}")
        if machine.state is State.UP:
            starting.append(f"{machine.name}: {_start_progress(machine)}")
    evidence += _first(waking) + _first(starting)
    facts: Facts = {"machines": names, "due_at": due_at, "starts_at": starts_at}
    are = "are" if len(names) > 1 else "is"
    answer = worded(Reason.WAKING, evidence, facts, hosts=hosts(names), are=are, when=when)
    if job.daemon_running:
        return answer
    return replace(answer, remedy=START_DAEMON, for_users=ASK)


def _first_due(machines: Sequence[MachineReport]) -> float | None:
    """Returns when the first of these machines should be ready, if that is known."""
    times = []
    for machine in machines:
        if machine.wake and machine.wake.due_at:
            times.append(machine.wake.due_at)
        if machine.warm_up and machine.warm_up.due_at:
            times.append(machine.warm_up.due_at)
    return min(times, default=None)


def _start_progress(machine: MachineReport) -> str:
    lacks = machine.refusal or machine.in_use_by or "it does not fit the job yet"
    return f"up already and starting; {lacks}"


def _start_time(seconds: float, is_guess: bool) -> str:
    guess = " That is a guess: roosterd has yet to see this boot." if is_guess else ""
    return f"The job should start in about {duration(seconds)}.{guess}"


def _queued(job: IdleJobFacts) -> Answer:
    facts: Facts = {"machines": sorted(job.to_wake)}
    listed = hosts(job.to_wake)
    if job.paused:
        who = f"Paused by {job.paused.by} at {moment(job.paused.since)}."
        remedy = LIMIT[Limit.PAUSED].remedy
        return worded(JobReason.PAUSED, [who], facts, hosts=listed, remedy=remedy)
    if not job.daemon_running:
        why = "roosterd is not running" if job.daemon_running is False else _NO_DAEMON_KNOWN
        return worded(JobReason.NOT_RUNNING, (), facts, hosts=listed, why=why)
    behind = defaultdict(list)
    for name, waits_for in job.to_wake.items():
        behind[waits_for or Limit.NEXT_PLAN].append(name)
    limit = next((each for each in behind if each is not Limit.NEXT_PLAN), Limit.NEXT_PLAN)
    why = "which is about to start" if limit is Limit.NEXT_PLAN else f"but {LIMIT[limit].text}"
    evidence = []
    boots = [job.boot_times[n] for n in behind.get(Limit.NEXT_PLAN, ()) if n in job.boot_times]
    if boots:
        evidence.append(_start_time(min(boots) + job.wait_for_a_cycle, is_guess=False))
    if len(behind) > 1:
        evidence += [f"{hosts(names)}: {LIMIT[each].text}" for each, names in behind.items()]
    if limit is Limit.POOL_UNKNOWN:
        evidence.append(pool_in_doubt_text(job.pool_in_doubt_until))
    facts["limit"] = limit
    remedy = remedy_for(limit, job.dry_run_remedy)
    answer = worded(Reason.QUEUED, evidence, facts, hosts=listed, why=why, remedy=remedy)
    return replace(answer, for_users=ASK if limit in _NEED_AN_ADMINISTRATOR else WAIT)


def _obstacle(job: IdleJobFacts, reason: Reason) -> Answer:
    """Explains a job whose machines are ruled out, as by a hold or a quarantine."""
    names = job.fitting_with(reason)
    are_all_that_fit = len(names) == len(job.fitting.machines)
    causes = []
    for name in names:
        machine = job.machines.get(name)
        if machine and (why := machine_facts.why_out_of_use(machine, job.now)):
            causes.append(f"{name}: {why}")
    evidence = _first(causes)
    if reason is Reason.EXCLUDED:
        evidence.append(f"ROOSTER_UNHIBERNATE is {job.unhibernate}")
    if reason is Reason.NOT_READY:
        evidence += _beside_machines_not_ready(job, names)
    if not are_all_that_fit:
        evidence += _machines_that_fit(job)
    answer = worded(reason, evidence, {"machines": names}, host=names[0] if names else "HOST")
    lead = "The machines that fit it" if are_all_that_fit else "The machines that could take it now"
    which = f": {hosts(names)}" if names else ""
    return replace(answer, verdict=f"{lead} {answer.verdict}{which}.")


def _beside_machines_not_ready(job: IdleJobFacts, names: Sequence[str]) -> Iterator[str]:
    if job.pool_in_doubt_until:
        yield pool_in_doubt_text(job.pool_in_doubt_until)
    conditions = {job.machines[name].condition for name in names if name in job.machines}
    if job.result.seen and Condition.UNREACHABLE in conditions:
        yield (
            "A schedd that is claiming a silent machine can keep the job from all others for half "
            "an hour. `condor_hold` and then `condor_release` of the job end that."
        )


def _machines_that_fit(job: IdleJobFacts) -> Iterator[str]:
    if names := job.fitting_with(*_IN_USE):
        yield f"Machines that fit, and are full or spoken for: {hosts(names)}."
    for reason, row in OBSTACLE.items():
        if names := job.fitting_with(reason):
            yield f"Machines that fit, and {row.text}: {hosts(names)}."


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - _MAX_LINES
    return [*lines[:_MAX_LINES], f"... and {more} more"] if more > 0 else lines
