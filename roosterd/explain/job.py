"""`why JOB`: gathers what the pool, a rehearsed plan and the daemon know about one job."""

import time
from collections.abc import Mapping
from dataclasses import replace

from roosterd.control import replies
from roosterd.core.enums import Limit, Reason
from roosterd.core.model import JobShare
from roosterd.core.planner.plan import ClassResult, MachineInput, Plan, PlannerInput
from roosterd.engine.session import ReadOnlySession
from roosterd.explain import idle_reasons
from roosterd.explain.answer import Answer, Daemon, Json
from roosterd.explain.job_ids import JobId
from roosterd.explain.job_status import STATUSES, not_waiting
from roosterd.explain.lookup import Job, find_job
from roosterd.explain.phrases import counted

_LEARNED = {Reason.DRAINING, Reason.FUTILE}  # from watching the pool over time


async def why_job(session: ReadOnlySession, daemon: Daemon, wanted: JobId) -> Json:
    job = await find_job(session.pool, wanted, session.config.settings.pool.timeout)
    answer = not_waiting(job, time.time()) or await _why_idle(session, daemon, job)
    notes = [*job.notes, *session.notes]
    if job.statuses.total() > 1:
        counts = ", ".join(
            f"{n} {STATUSES.get(s, 'other')}" for s, n in sorted(job.statuses.items())
        )
        queued = counted(job.statuses.total(), "job")
        notes.append(f"cluster {wanted} has {queued} queued ({counts}); this is about {job.id}")
    about = {"job": str(job.id), "schedd": job.id.schedd, "user": job.user}
    return about | answer.as_json() | {"notes": list(dict.fromkeys(notes))}


async def _why_idle(session: ReadOnlySession, daemon: Daemon, job: Job) -> Answer:
    unreadable = len(session.notes)  # notes on the database, for which the daemon can make up
    await session.query_pool()
    pool_state, live = session.engine.pool_state, daemon("status")
    if live:
        del session.notes[:unreadable]
    status = live or replies.status(session.engine)
    machines = {machine["name"]: machine for machine in status["machines"]}
    planner_input, remembered = session.engine.planner_input()
    examined = await session.pool.match_job(job.id.schedd, job.ad, remembered)
    if examined is None:
        return idle_reasons.unexamined()
    key, fitting = examined
    if live:
        planner_input = _as_the_daemon_has_it(planner_input, machines)
    plan = await session.pool.plan(planner_input, remembered)
    learned = (daemon("job_classes", keys=[key]) or {}).get("job_classes", {}).get(key)
    blind = not machines.keys() <= pool_state.machines.keys()  # to those that the daemon remembers
    verdict = _better_informed(plan.results[key], learned, blind)
    struck = (
        each.until for each in pool_state.global_state.class_backoffs if each.job_class == key
    )
    served = {name for name, shares in plan.served.items() for s in shares if s.job_class == key}
    case = idle_reasons.Case(
        now=status["now"],
        verdict=verdict,
        fitting=fitting,
        offers=dict.fromkeys(_wakes_for(key, machines, "waking"), Reason.WAKING)
        | offers(planner_input, plan),
        machines=machines,
        served=sorted(served | _wakes_for(key, machines, "waking").keys()),
        to_wake=_to_wake(replies.plan(pool_state, plan), key, machines, status["dry_run"]),
        running=live is not None,
        paused=status["paused"],
        futile_until=learned["futile_until"] if learned else next(struck, 0.0),
        unhibernate=planner_input.planning.unhibernate,
        width=int(job.ad.number("minhosts", 1)),
    )
    if verdict.jobs.keys() & {Reason.BUSY, Reason.NO_FIT}:
        replay = await session.pool.explain_preemption(job.ad)
        case = replace(case, preemption=replay)
    answer = idle_reasons.explain(case)
    return replace(answer, facts={"job_class": key, **answer.facts})


def _as_the_daemon_has_it(
    planner_input: PlannerInput, machines: Mapping[str, Json]
) -> PlannerInput:
    """Anyone may ask the daemon, but not everyone may read its database."""

    def corrected(standing: MachineInput, machine: Json) -> MachineInput:
        wake = machine["wake"]
        if machine["hold"] or machine["gate_failure"]:
            return standing._replace(availability=Reason.HELD)
        if machine["state"] in ("backoff", "quarantined"):
            return standing._replace(availability=Reason(machine["state"]))
        if machine["state"] == "waking" and standing.availability is Reason.QUEUED:
            return standing._replace(
                availability=Reason.BACKOFF if wake["overdue"] else Reason.WAKING,
                seconds=max(0.0, wake["due_at"] - planner_input.now),
                jobs=tuple(JobShare(**share) for share in wake["jobs"]),
            )
        return standing._replace(queued=machine["state"] == "queued")

    machine_inputs = {
        name: corrected(standing, machines[name]) if name in machines else standing
        for name, standing in planner_input.machine_inputs.items()
    }
    return replace(planner_input, machine_inputs=machine_inputs)


def _better_informed(own: ClassResult, learned: Json | None, blind: bool) -> ClassResult:
    """The daemon's verdict is up to a cycle old, so it counts only where it knows more."""
    if not learned:
        return own
    jobs = {Reason(reason): count for reason, count in learned["jobs"].items()}
    would_wake = Reason.QUEUED in own.jobs and not _LEARNED.isdisjoint(jobs)
    if blind or would_wake or Reason.NOT_EXAMINED in own.jobs:
        cap = learned["cap"] and (learned["cap"][0], learned["cap"][1])
        return ClassResult(own.user, jobs, cap, learned["run_time"])
    return own


def offers(planner_input: PlannerInput, plan: Plan) -> dict[str, Reason]:
    return {
        name: Reason.EXCLUDED if name in plan.excluded and offer is Reason.QUEUED else offer
        for name, (offer, *_) in planner_input.machine_inputs.items()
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
