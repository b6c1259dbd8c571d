"""Between the ledger and the planner: tells it where machines stand, and queues what it asks."""

from dataclasses import replace
from statistics import median

from roosterd.core import arrivals
from roosterd.core.ledger import Ledger
from roosterd.core.lifecycle import move
from roosterd.core.limits import Limits
from roosterd.core.macs import usable_methods
from roosterd.core.model import Machine, Share, Wake
from roosterd.core.plan import Plan, Situation, Standing
from roosterd.core.terms import Cause, EventKind, Reason, State

_PLANNED = (Cause.DEMAND, Cause.SHADOWING, Cause.UNHIBERNATE, Cause.SPARE)
_OUT_OF_USE = {State.BACKOFF: Reason.BACKOFF, State.QUARANTINED: Reason.QUARANTINED}
_MOST_IN_AN_EVENT = 20


def typical_boot(ledger: Ledger) -> float:
    """For a machine that roosterd has never seen boot."""
    known = [machine.boot_time for machine in ledger.machines.values() if machine.boot_time]
    return median(known) if known else ledger.policy.default_rules.timeout / 3


def situation(ledger: Ledger) -> Situation:
    boot = typical_boot(ledger)
    return Situation(
        now=ledger.now,
        planning=ledger.policy.planning,
        standings={name: _standing(ledger, m, boot) for name, m in ledger.machines.items()},
        futile=arrivals.futile(ledger),
        spares={
            rules.group: rules.spares for rules in ledger.policy.rules.values() if rules.spares
        },
        starts_left=Limits(ledger).starts_left(),
        may_hide=ledger.may_mark,
    )


def offers(ledger: Ledger, machine: Machine) -> Reason:
    wake, state = machine.wake, machine.state
    if machine.hold or machine.gate_failure:
        return Reason.HELD
    if state is State.UP:
        return Reason.BUSY if machine.stop and machine.stop.deadline else Reason.ROOM
    if reason := _OUT_OF_USE.get(wake.origin if wake else state):
        return reason
    if wake and (state is State.WAKING or wake.cause is Cause.MANUAL):
        return Reason.BACKOFF if wake.overdue else Reason.WAKING
    if not machine.slept_at and not ledger.rules(machine).wake_missing:
        return Reason.MISSING
    return Reason.QUEUED if usable_methods(ledger, machine) else Reason.UNWAKEABLE


def _standing(ledger: Ledger, machine: Machine, typical: float) -> Standing:
    wake, seconds = machine.wake, machine.boot_time or typical
    jobs: tuple[Share, ...] = ()
    if machine.state is State.UP:
        seconds, jobs = 0.0, machine.arrival.jobs if machine.arrival else ()
    elif wake and wake.started_at:
        seconds, jobs = max(0.0, wake.started_at + seconds - ledger.now), wake.jobs
    group, queued = ledger.rules(machine).group, machine.state is State.QUEUED
    return Standing(
        offers(ledger, machine), group, seconds, machine.misses, machine.boots, queued, jobs
    )


def apply(ledger: Ledger, plan: Plan) -> None:
    ledger.plan, ledger.wants_plan = plan, False
    arrivals.review(ledger, plan)
    wanted = {assignment.machine for assignment in plan.wakes}
    for machine in ledger.in_state(State.QUEUED):
        wake = machine.wake
        if not wake or wake.cause not in _PLANNED or machine.name in wanted:
            continue
        if not any(_is_undecided(plan, share) for share in wake.jobs):
            withdraw(ledger, machine, "demand_gone")
    for name, cause, jobs in plan.wakes:
        wanted_machine = ledger.machines.get(name)
        # It may have come up, failed or been held while the planner was at work.
        if wanted_machine and offers(ledger, wanted_machine) is Reason.QUEUED:
            enqueue(ledger, wanted_machine, cause, jobs)
        else:
            ledger.wants_plan = True
    _hide_shadows(ledger, plan)


def _is_undecided(plan: Plan, share: Share) -> bool:
    verdict = plan.verdicts.get(share.job_class)
    if verdict is None:
        return share.schedd in plan.silent_schedds
    return Reason.NOT_EXAMINED in verdict.jobs


def _hide_shadows(ledger: Ledger, plan: Plan) -> None:
    """A sleeper stays hidden for a while, or a busy pool would rewrite its ads every cycle."""
    span = ledger.policy.unused_after
    for name in plan.shadowing:
        machine = ledger.machines.get(name)
        if machine and machine.state is not State.UP and machine.hidden_until < ledger.now + span:
            ledger.update(machine, hidden_until=ledger.now + 2 * span)


def enqueue(
    ledger: Ledger, machine: Machine, cause: Cause, jobs: tuple[Share, ...] = (), by: str = ""
) -> None:
    if machine.wake:
        if (machine.wake.cause, machine.wake.jobs) != (cause, jobs):
            ledger.update(machine, wake=replace(machine.wake, cause=cause, jobs=jobs))
        return
    ledger.update_farm(last_wake_id=ledger.farm.last_wake_id + 1)
    wake = Wake(ledger.farm.last_wake_id, cause, machine.state, ledger.now, jobs)
    detail = {"by": by} if by else describe(jobs)
    move(ledger, machine, EventKind.QUEUED, State.QUEUED, cause, detail, wake=wake)


def describe(jobs: tuple[Share, ...]) -> dict[str, object]:
    """The jobs behind a wake, for an event."""
    if not jobs:
        return {}
    classes = list({share.job_class: share for share in jobs}.values())[:_MOST_IN_AN_EVENT]
    return {
        "jobs": sum(share.count for share in jobs),
        "job_classes": [share.job_class for share in classes],
        "users": [share.user for share in classes],
        "job_ids": [f"{share.schedd}#{share.job_ids}" for share in classes],
    }


def withdraw(ledger: Ledger, machine: Machine, reason: str) -> Machine:
    assert machine.wake
    ledger.tallies["withdrawn",] += 1
    return move(ledger, machine, EventKind.WITHDRAWN, machine.wake.origin, reason, wake=None)
