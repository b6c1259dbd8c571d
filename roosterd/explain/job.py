"""`why JOB`: gathers what the pool, a rehearsed plan and the daemon know about one job."""

import time
from collections.abc import Mapping
from dataclasses import replace

from roosterd.core.model import Share
from roosterd.core.plan import Plan, Situation, Standing, Verdict
from roosterd.core.terms import Limit, Reason
from roosterd.daemon import reports
from roosterd.daemon.rehearsal import Rehearsal
from roosterd.explain import fates
from roosterd.explain.answer import Answer, Daemon, Json
from roosterd.explain.job_ids import JobId
from roosterd.explain.lookup import Job, find_job
from roosterd.explain.phrases import counted
from roosterd.explain.standing import STATUSES, not_waiting

_LEARNED = {Reason.DRAINING, Reason.FUTILE}  # from watching the pool over time


async def why_job(trial: Rehearsal, daemon: Daemon, wanted: JobId) -> Json:
    job = await find_job(trial.pool, wanted, trial.config.settings.pool.timeout)
    answer = not_waiting(job, time.time()) or await _why_idle(trial, daemon, job)
    notes = [*job.notes, *trial.notes]
    if job.statuses.total() > 1:
        counts = ", ".join(
            f"{n} {STATUSES.get(s, 'other')}" for s, n in sorted(job.statuses.items())
        )
        queued = counted(job.statuses.total(), "job")
        notes.append(f"cluster {wanted} has {queued} queued ({counts}); this is about {job.id}")
    about = {"job": str(job.id), "schedd": job.id.schedd, "user": job.user}
    return about | answer.as_json() | {"notes": list(dict.fromkeys(notes))}


async def _why_idle(trial: Rehearsal, daemon: Daemon, job: Job) -> Answer:
    unreadable = len(trial.notes)  # notes on the database, for which the daemon can make up
    await trial.survey()
    ledger, live = trial.engine.ledger, daemon("status")
    if live:
        del trial.notes[:unreadable]
    status = live or reports.status(trial.engine)
    machines = {machine["name"]: machine for machine in status["machines"]}
    situation, remembered = trial.engine.situation()
    examined = await trial.pool.ask(
        "explain.examination:examine", job.id.schedd, job.ad, remembered
    )
    if examined is None:
        return fates.unexamined()
    key, fitting = examined
    if live:
        situation = _as_the_daemon_has_it(situation, machines)
    plan = await trial.pool.plan(situation, remembered)
    learned = (daemon("job_classes", keys=[key]) or {}).get("job_classes", {}).get(key)
    blind = not machines.keys() <= ledger.machines.keys()  # to those that the daemon remembers
    verdict = _better_informed(plan.verdicts[key], learned, blind)
    struck = (each.until for each in ledger.farm.strikes if each.job_class == key)
    served = {name for name, shares in plan.served.items() for s in shares if s.job_class == key}
    case = fates.Case(
        now=status["now"],
        verdict=verdict,
        fitting=fitting,
        offers=dict.fromkeys(_wakes_for(key, machines, "waking"), Reason.WAKING)
        | offers(situation, plan),
        machines=machines,
        served=sorted(served | _wakes_for(key, machines, "waking").keys()),
        to_wake=_to_wake(reports.plan(ledger, plan), key, machines, status["dry_run"]),
        running=live is not None,
        paused=status["paused"],
        futile_until=learned["futile_until"] if learned else next(struck, 0.0),
        unhibernate=situation.planning.unhibernate,
        width=int(job.ad.number("minhosts", 1)),
    )
    if verdict.jobs.keys() & {Reason.BUSY, Reason.NO_FIT}:
        replay = await trial.pool.ask("pool.preemption:explain_preemption", job.ad)
        case = replace(case, preemption=replay)
    answer = fates.explain(case)
    return replace(answer, facts={"job_class": key, **answer.facts})


def _as_the_daemon_has_it(situation: Situation, machines: Mapping[str, Json]) -> Situation:
    """Anyone may ask the daemon, but not everyone may read its database."""

    def corrected(standing: Standing, machine: Json) -> Standing:
        wake = machine["wake"]
        if machine["hold"] or machine["gate_failure"]:
            return standing._replace(offers=Reason.HELD)
        if machine["state"] in ("backoff", "quarantined"):
            return standing._replace(offers=Reason(machine["state"]))
        if machine["state"] == "waking" and standing.offers is Reason.QUEUED:
            return standing._replace(
                offers=Reason.BACKOFF if wake["overdue"] else Reason.WAKING,
                seconds=max(0.0, wake["due_at"] - situation.now),
                jobs=tuple(Share(**share) for share in wake["jobs"]),
            )
        return standing._replace(queued=machine["state"] == "queued")

    standings = {
        name: corrected(standing, machines[name]) if name in machines else standing
        for name, standing in situation.standings.items()
    }
    return replace(situation, standings=standings)


def _better_informed(own: Verdict, learned: Json | None, blind: bool) -> Verdict:
    """The daemon's verdict is up to a cycle old, so it counts only where it knows more."""
    if not learned:
        return own
    jobs = {Reason(reason): count for reason, count in learned["jobs"].items()}
    would_wake = Reason.QUEUED in own.jobs and not _LEARNED.isdisjoint(jobs)
    if blind or would_wake or Reason.NOT_EXAMINED in own.jobs:
        cap = learned["cap"] and (learned["cap"][0], learned["cap"][1])
        return Verdict(own.user, jobs, cap, learned["run_time"])
    return own


def offers(situation: Situation, plan: Plan) -> dict[str, Reason]:
    return {
        name: Reason.EXCLUDED if name in plan.excluded and offer is Reason.QUEUED else offer
        for name, (offer, *_) in situation.standings.items()
    }


def _is_for(key: str, wake: Json) -> bool:
    return any(share["job_class"] == key for share in wake["jobs"])


def _wakes_for(key: str, machines: Mapping[str, Json], state: str) -> dict[str, Json]:
    wakes = {name: each["wake"] for name, each in machines.items() if each["state"] == state}
    return {name: wake for name, wake in wakes.items() if _is_for(key, wake)}


def _to_wake(
    plan: Json, key: str, machines: Mapping[str, Json], dry_run: bool
) -> dict[str, Limit | None]:
    planned = {wake["name"]: wake for wake in plan["wake"] if _is_for(key, wake)}
    wakes = _wakes_for(key, machines, "queued") or planned
    return {name: Limit.DRY_RUN if dry_run else wake["waits_for"] for name, wake in wakes.items()}
