"""Verdicts that the job's own ad gives: it is not waiting for a machine at all."""

from roosterd.explain.answer import Answer, JobReason
from roosterd.explain.lookup import Job
from roosterd.explain.phrases import duration, moment

STATUSES = {
    1: "idle",
    2: "running",
    3: "removed",
    4: "finished",
    5: "held",
    6: "sending its output",
    7: "suspended",
}
_ELSEWHERE = {7: "scheduler", 9: "grid", 12: "local"}


def not_waiting(job: Job, now: float) -> Answer | None:
    ad, status = job.ad, job.ad.number("jobstatus")
    since = ad.number("enteredcurrentstatus")
    where = f" on {job.machine}" if job.machine else ""
    facts = {"since": since, "machines": [job.machine] if job.machine else []}
    if status in (2, 6, 7):
        verdict = f"It is {STATUSES[int(status)]}{where}, since {moment(since)}."
        return Answer(JobReason.RUNNING, verdict, facts=facts)
    if status == 4:
        how = "signal" if ad.flag("exitbysignal") else "code"
        end = f"It ended with exit {how} {ad.number(f'exit{how}'):.0f}."
        return Answer(
            JobReason.FINISHED, f"It finished{where} at {moment(since)}.", [end], facts=facts
        )
    if status == 3:
        why = [reason] if (reason := ad.string("removereason")) else []
        return Answer(JobReason.REMOVED, f"It was removed at {moment(since)}.", why, facts=facts)
    if status == 5:
        held_for = ad.string("holdreason")
        return Answer(
            JobReason.JOB_HELD,
            f"It is held, so nothing is woken for it: {held_for or 'no reason given'}",
            [f"Held since {moment(since)}, with code {ad.number('holdreasoncode'):.0f}."],
            f"Deal with that, then run `condor_release -name {job.id.schedd} {job.id}`.",
            {"since": since, "hold_reason": held_for},
        )
    if universe := _ELSEWHERE.get(int(ad.number("jobuniverse"))):
        return Answer(
            JobReason.NEEDS_NO_MACHINE,
            f"It is a {universe} universe job, which needs no machine of this pool.",
            remedy=f"Ask its schedd: `condor_q -name {job.id.schedd} -better-analyze {job.id}`.",
        )
    return _deferred(job, now)


def _deferred(job: Job, now: float) -> Answer | None:
    """The two tests that condor_submit adds to a deferred job's Requirements."""
    ad = job.ad
    if not (at := ad.number("deferraltime")):
        return None
    wanted_from = at - ad.number("deferralpreptime") - ad.number("scheddinterval")
    if now < wanted_from:
        return Answer(
            JobReason.DEFERRED,
            f"It is deferred until {moment(at)}, which is in {duration(at - now)}.",
            [f"It asks for a machine from {moment(wanted_from)}, and none is woken before."],
            "Make deferral_prep_time longer than a boot, so that a sleeper can be up in time.",
            {"deferred_until": at},
        )
    if now >= at + ad.number("deferralwindow"):
        return Answer(
            JobReason.DEFERRAL_MISSED,
            f"It has missed its deferral time, {moment(at)}, and no longer matches any machine.",
            remedy="Submit it again, with a longer deferral_window or deferral_prep_time.",
            facts={"deferred_until": at},
        )
    return None
