"""The answers that a job's own ad gives, when the job is not waiting for a machine at all."""

from collections.abc import Iterator
from math import inf
from shlex import quote

from roosterd.core.durations import duration
from roosterd.explain.answer import Answer, worded
from roosterd.explain.answer_fields import Facts
from roosterd.explain.formatting import moment
from roosterd.explain.jobs.job_search import FoundJob, JobStatus, status_word
from roosterd.explain.messages.jobs import JobReason

_FACTORY_LIMITS = {"max_materialize": "JobMaterializeLimit", "max_idle": "JobMaterializeMaxIdle"}
_UNIVERSES_WITHOUT_SLOTS = {7: "scheduler", 9: "grid", 12: "local"}  # The keys are JobUniverse.
_ON_A_MACHINE = (JobStatus.RUNNING, JobStatus.SENDING_ITS_OUTPUT, JobStatus.SUSPENDED)
_REPEATED_FAILURES = 3


def not_waiting(job: FoundJob, now: float) -> Answer | None:
    """Returns the answer for a job that does not wait for a machine, and else None."""
    ad = job.ad
    status = job.status
    entered = ad.number("enteredcurrentstatus")
    since = moment(entered)
    where = f" on {job.machine}" if job.machine else ""
    facts: Facts = {"since": entered, "machines": [job.machine] if job.machine else []}
    if not status:
        return _not_materialized(job)
    if status in _ON_A_MACHINE:
        word = status_word(status)
        return worded(JobReason.RUNNING, (), facts, status=word, where=where, since=since)
    if status == JobStatus.FINISHED:
        how = "signal" if ad.flag("exitbysignal") else "code"
        end = f"It ended with exit {how} {ad.number(f'exit{how}'):.0f}."
        return worded(JobReason.FINISHED, [end], facts, where=where, since=since)
    if status == JobStatus.REMOVED:
        why = ad.string("removereason")
        return worded(JobReason.REMOVED, [why] if why else [], facts, since=since)
    if status == JobStatus.HELD:
        why = ad.string("holdreason")
        evidence = [f"Held since {since}, with code {ad.number('holdreasoncode'):.0f}."]
        facts = {"since": entered, "hold_reason": why}
        return worded(JobReason.JOB_HELD, evidence, facts, why=why or "no reason given", job=job.id)
    if universe := _UNIVERSES_WITHOUT_SLOTS.get(int(ad.number("jobuniverse"))):
        return worded(JobReason.NEEDS_NO_MACHINE, universe=universe, job=job.id)
    if ad.string("managed") == "External":
        return worded(JobReason.MANAGED_ELSEWHERE, job=job.id)
    return _deferred(job, now)


def failed_starts(job: FoundJob) -> Iterator[str]:
    """Names a machine that keeps failing to start the job, since it looks well to all others."""
    failed = job.ad.number("numshadowstarts") - job.ad.number("numjobstarts")
    if failed >= _REPEATED_FAILURES and job.machine:
        command = f"roosterd drain --reason broken {quote(job.machine)}"
        yield (
            f"It has failed to start {failed:.0f} times, last on {job.machine}. The job's log says "
            f"why. If the machine is at fault, `{command}` keeps jobs off it."
        )


def unmade_jobs(job: FoundJob) -> str:
    """Says how many jobs of the cluster are not yet materialized, if any."""
    ad = job.ad
    left = ad.number("totalsubmitprocs") - ad.number("jobmaterializenextprocid", inf)
    if left <= 0 or not job.statuses:
        return ""
    why, _remedy = _factory_limit(job)
    return f"{left:.0f} more of the cluster's jobs are not yet materialized, {why}."


def _not_materialized(job: FoundJob) -> Answer:
    why, remedy = _factory_limit(job)
    made = int(job.ad.number("jobmaterializenextprocid"))
    facts: Facts = {
        "materialized": made,
        "max_materialize": _limit(job, "jobmaterializelimit"),
        "max_idle": _limit(job, "jobmaterializemaxidle"),
    }
    evidence = [f"`roosterd why {job.id.cluster}` explains the jobs that it has made."]
    return worded(JobReason.NOT_MATERIALIZED, evidence, facts, made=made, why=why, remedy=remedy)


def _limit(job: FoundJob, attribute: str) -> int | None:
    """Returns a limit of the job's factory, or None if it holds no job back.

    With max_idle alone, condor_submit sets the other limit to the largest integer.
    """
    value = int(job.ad.number(attribute))
    return value if 0 < value < job.ad.number("totalsubmitprocs", 2**31 - 1) else None


def _factory_limit(job: FoundJob) -> tuple[str, str]:
    """Returns what keeps the cluster from making more jobs, and the remedy."""
    cluster = job.id.cluster
    if job.ad.number("jobmaterializepaused"):
        cause = job.ad.string("jobmaterializepausereason") or "no reason given"
        return f"and is paused ({cause})", f"Deal with that, then run `condor_release {cluster}`."
    limits = []
    commands = []
    for word, attribute in _FACTORY_LIMITS.items():
        if value := _limit(job, attribute.lower()):
            limits.append(f"{word} = {value}")
            commands.append(f"`condor_qedit {cluster} {attribute} N`")
    if not limits:
        return "and the schedd is at work on the rest", "Nothing to do but wait."
    named = " and ".join(limits)
    edits = " and ".join(commands)
    return f"and makes more within {named}", f"Wait for earlier jobs, or raise that with {edits}."


def _deferred(job: FoundJob, now: float) -> Answer | None:
    """Applies the two tests that condor_submit adds to a deferred job's Requirements."""
    ad = job.ad
    if not (at := ad.number("deferraltime")):
        return None
    facts: Facts = {"deferred_until": at}
    wanted = at - ad.number("deferralpreptime") - ad.number("scheddinterval")
    if now < wanted:
        evidence = [f"It asks for a machine from {moment(wanted)}, and none is woken before."]
        return worded(JobReason.DEFERRED, evidence, facts, at=moment(at), left=duration(at - now))
    if now >= at + ad.number("deferralwindow"):
        return worded(JobReason.DEFERRAL_MISSED, (), facts, at=moment(at))
    return None
