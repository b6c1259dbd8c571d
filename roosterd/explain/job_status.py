"""The answers that a job's own ad gives, when the job is not waiting for a machine at all."""

from roosterd.explain.answer import Answer, worded
from roosterd.explain.formatting import duration, moment
from roosterd.explain.job_search import FoundJob
from roosterd.explain.messages import JobReason

# The keys are HTCondor's values of JobStatus and JobUniverse.
STATUSES = {
    1: "idle",
    2: "running",
    3: "removed",
    4: "finished",
    5: "held",
    6: "sending its output",
    7: "suspended",
}
_UNIVERSES_WITHOUT_SLOTS = {7: "scheduler", 9: "grid", 12: "local"}


def not_waiting(job: FoundJob, now: float) -> Answer | None:
    ad, status = job.ad, int(job.ad.number("jobstatus"))
    entered = ad.number("enteredcurrentstatus")
    where, since = f" on {job.machine}" if job.machine else "", moment(entered)
    facts = {"since": entered, "machines": [job.machine] if job.machine else []}
    if status in (2, 6, 7):
        word = STATUSES[status]
        return worded(JobReason.RUNNING, (), facts, status=word, where=where, since=since)
    if status == 4:
        how = "signal" if ad.flag("exitbysignal") else "code"
        end = f"It ended with exit {how} {ad.number(f'exit{how}'):.0f}."
        return worded(JobReason.FINISHED, [end], facts, where=where, since=since)
    if status == 3:
        why = ad.string("removereason")
        return worded(JobReason.REMOVED, [why] if why else [], facts, since=since)
    if status == 5:
        why = ad.string("holdreason")
        evidence = [f"Held since {since}, with code {ad.number('holdreasoncode'):.0f}."]
        facts = {"since": entered, "hold_reason": why}
        return worded(JobReason.JOB_HELD, evidence, facts, why=why or "no reason given", job=job.id)
    if universe := _UNIVERSES_WITHOUT_SLOTS.get(int(ad.number("jobuniverse"))):
        return worded(JobReason.NEEDS_NO_MACHINE, universe=universe, job=job.id)
    return _deferred(job, now)


def _deferred(job: FoundJob, now: float) -> Answer | None:
    """Applies the two tests that condor_submit adds to a deferred job's Requirements."""
    ad = job.ad
    if not (at := ad.number("deferraltime")):
        return None
    facts = {"deferred_until": at}
    if now < (wanted := at - ad.number("deferralpreptime") - ad.number("scheddinterval")):
        evidence = [f"It asks for a machine from {moment(wanted)}, and none is woken before."]
        return worded(JobReason.DEFERRED, evidence, facts, at=moment(at), left=duration(at - now))
    if now >= at + ad.number("deferralwindow"):
        return worded(JobReason.DEFERRAL_MISSED, (), facts, at=moment(at))
    return None
