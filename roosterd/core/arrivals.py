"""Whether a wake was worth it. Job classes whose machines come up and run nothing stop waking."""

from dataclasses import replace

from roosterd.core.ledger import Ledger
from roosterd.core.model import Machine, Strikes
from roosterd.core.plan import Plan
from roosterd.core.terms import EventKind, Reason

_STRIKES = 2  # one unused machine may be the machine's fault; the second is the job's
_MOST_DOUBLINGS = 5
_MOST_CLASSES = 1000


def used(ledger: Ledger, machine: Machine) -> Machine:
    classes = {share.job_class for share in machine.arrival.jobs} if machine.arrival else set()
    ledger.wants_plan |= not classes <= ledger.proven and bool(ledger.waits)
    ledger.proven |= classes
    _keep_strikes(ledger, [s for s in ledger.farm.strikes if s.job_class not in classes])
    return ledger.update(machine, arrival=None, misses=0)


def unused(ledger: Ledger, machine: Machine, left: bool) -> Machine:
    """`left` says that the machine is gone again; otherwise its time has run out."""
    arrival, plan = machine.arrival, ledger.plan
    assert arrival
    verdicts = plan.verdicts if plan else {}
    had_room = bool(plan and machine.name in plan.served)
    waiting = {
        share.job_class: share.user
        for share in arrival.jobs
        if share.job_class in verdicts
        and (had_room or verdicts[share.job_class].jobs.keys() - {Reason.ROOM})
    }
    if not waiting:
        cause = "jobs_gone"
    elif left:
        cause = "slept_too_soon"
    else:
        cause = "not_matched" if had_room else "no_longer_fits"
    machine = ledger.update(machine, arrival=None, misses=machine.misses + 1 if waiting else 0)
    awake = round(ledger.now - arrival.at, 1)
    ledger.record(EventKind.UNUSED, machine, cause, arrival.wake_id, seconds=awake)
    ledger.tallies["unused", cause] += 1
    for job_class, user in waiting.items():
        _strike(ledger, job_class, user, cause)
    return machine


def _strike(ledger: Ledger, job_class: str, user: str, cause: str) -> None:
    table = {strikes.job_class: strikes for strikes in ledger.farm.strikes}
    strikes = table.get(job_class, Strikes(job_class))
    strikes = replace(strikes, unused=strikes.unused + 1)
    if strikes.unused >= _STRIKES and strikes.until <= ledger.now:
        pause = ledger.policy.futile_retry * 2 ** min(strikes.blocks, _MOST_DOUBLINGS)
        strikes = replace(strikes, blocks=strikes.blocks + 1, until=ledger.now + pause)
        ledger.record(EventKind.FUTILE, None, cause, job_class=job_class, user=user, seconds=pause)
    ledger.proven.discard(job_class)
    _keep_strikes(ledger, list((table | {job_class: strikes}).values()))


def _keep_strikes(ledger: Ledger, strikes: list[Strikes]) -> None:
    if tuple(strikes) != ledger.farm.strikes:
        ledger.update_farm(strikes=tuple(strikes))


def review(ledger: Ledger, plan: Plan) -> None:
    for machine in ledger.attended():
        arrival = machine.arrival
        if not arrival or ledger.now - arrival.at <= ledger.policy.unused_after:
            continue
        # With their schedd silent, it cannot be told whether its jobs still wait.
        if not arrival.jobs or any(s.schedd not in plan.silent_schedds for s in arrival.jobs):
            unused(ledger, machine, left=False)
    ledger.proven.intersection_update(plan.verdicts)
    strikes = list(ledger.farm.strikes)
    if not (plan.silent_schedds or plan.left_out):
        # A class that is resubmitted at once must not escape its pause.
        strikes = [s for s in strikes if s.job_class in plan.verdicts or s.until > ledger.now]
    _keep_strikes(ledger, strikes[-_MOST_CLASSES:])


def futile(ledger: Ledger) -> frozenset[str]:
    return frozenset(s.job_class for s in ledger.farm.strikes if s.until > ledger.now)
