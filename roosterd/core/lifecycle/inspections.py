"""Says which machines are to be asked first-hand, and takes in what they answer.

A machine is inspected for the proof that it is empty (`emptiness`), and wherever the collector and
the pool's behaviour disagree. What an inspection finds is kept as the machine's `finding`, and is
looked at again until it is gone. A startd that knows better than its ads is made to report.
"""

from roosterd.core.actions import InspectionRequest, StartdOp, StartdRequest
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import Doubt, State
from roosterd.core.enums.service import AT_WORK, Gate
from roosterd.core.inspection import Inspection
from roosterd.core.lifecycle import collector_gaps, condition, emptiness
from roosterd.core.lifecycle.state import KeptInspection, PoolState
from roosterd.core.lifecycle.wake import like_machines, readiness
from roosterd.core.model.machine import Machine, MachineFinding, Refusal, RefusedClaims
from roosterd.core.planner.plan import Plan
from roosterd.core.setting_declaration import DAY

# These bound the pause between two inspections of one machine.
_SOONEST_AGAIN = 3.0
_LATEST_AGAIN = 60.0
_LATEST_IN_WARM_UP = 10.0
_UNREPORTED_AT_ONCE = 8
_UNREPORTED_AGAIN = 10.0  # A collector that has restarted refuses each startd's first update.
_SAME_UPDATE_AGAIN = 300.0
_MAX_USERS = 5


def note(pool: PoolState, machine: Machine, inspection: Inspection) -> Machine:
    """Keeps an inspection, and makes what it has found amiss the machine's finding."""
    pool.inspection_wanted.discard(machine.name)
    if machine.state is not State.UP:
        return machine
    pool.inspections[machine.name] = KeptInspection(pool.now, inspection)
    old = machine.finding
    new = _finding(pool, machine, inspection)
    if new.doubt is Doubt.CONFLICT:
        emptiness.note_conflict(pool, machine, new.detail)
    if old and old.user and not (new.user or machine.jobs_running):
        pool.update(machine, idle_since=pool.now)  # The work may only have paused.
    _have_it_report_if_needed(pool, machine, inspection)
    if not (new.doubt or new.user or new.refusals):
        # The machine may be of use again, or ready to go off. Either takes a plan.
        if old or any(hold.then_off for hold in machine.holds):
            pool.plan_wanted = True
        return pool.update(machine, finding=None)
    if new.doubt is Doubt.UNREACHABLE and not emptiness.has_doubt(machine, Doubt.UNREACHABLE):
        pool.record(EventKind.UNREACHABLE, machine, message=new.detail)
    refused_before = old and old.refusals
    if new.refusals and not (machine.warm_up or refused_before):
        pool.record(EventKind.UNHEALTHY, machine, message=readiness.refusal_text(new.refusals))
    return pool.update(machine, finding=new)


def _finding(pool: PoolState, machine: Machine, inspection: Inspection) -> MachineFinding:
    """Returns what the inspection shows. With no doubt, user or refusal, nothing is amiss."""
    objection = _objection_to_keep(pool, machine, inspection)
    doubt = objection.doubt if objection else None
    old = machine.finding
    is_passed_over = bool(pool.plan and machine.name in pool.plan.room_unused)
    ads_show_refusals = readiness.failed_checks(machine.refusals)
    return MachineFinding(
        since=old.since if old and old.doubt is doubt else pool.now,
        doubt=doubt,
        detail=objection.detail if objection else "",
        user=emptiness.user_of(pool, machine, inspection),
        refusals=() if ads_show_refusals else refusals_by_own_word(machine, inspection),
        was_passed_over=is_passed_over or bool(old and old.was_passed_over),
    )


def _objection_to_keep(
    pool: PoolState, machine: Machine, inspection: Inspection
) -> emptiness.Objection | None:
    """Returns why the machine is not empty, if that is worth a finding.

    That it takes jobs, or has no startd to ask, matters only where a hold is to empty it.
    """
    objection = emptiness.why_not_empty(pool, machine, inspection)
    if objection is None or machine.is_held_by_hand:
        return objection
    had_a_startd_to_ask = inspection.answers or inspection.silent_startds
    if objection.doubt is Doubt.TAKES_JOBS or not had_a_startd_to_ask:
        return None
    return objection


def refusals_by_own_word(machine: Machine, inspection: Inspection) -> tuple[Refusal, ...]:
    """Returns the checks that the most willing of the machine's startds fails."""
    failed_by_startd = [
        readiness.failed_checks(readiness.refusals_in(answer.start, machine.checks))
        for answer in inspection.answers
        if answer.machine == machine.name
    ]
    return min(failed_by_startd, key=len, default=())


def _have_it_report_if_needed(pool: PoolState, machine: Machine, inspection: Inspection) -> None:
    """Makes the startds report, if the collector lacks their ads or has an outdated START.

    An older startd tells the collector what its check has said only at its next update.
    """
    if not inspection.answers or machine.is_going_down:
        return
    status = pool.statuses.get(machine.name)
    by_ads = status.start if status else None
    own_word = inspection.answers[0].start
    if machine.name in pool.unreported:
        is_due = pool.take_if_due((StartdOp.UPDATE_ADS, machine.name), _UNREPORTED_AGAIN)
    elif by_ads and own_word and by_ads != own_word and not machine.jobs_running:
        task = StartdOp.UPDATE_ADS, machine.name, machine.startd, by_ads, own_word
        is_due = pool.take_if_due(task, _SAME_UPDATE_AGAIN)
    else:
        is_due = False
    if is_due:
        addresses = tuple(answer.startd.address for answer in inspection.answers)
        pool.request(StartdRequest(machine.name, StartdOp.UPDATE_ADS, addresses))


def follow_plan(pool: PoolState, plan: Plan) -> None:
    """Has those machines inspected that jobs do not start on, or whose ads may be out of date."""

    def inspect(name: str, every: float, occasion: object = None) -> None:
        if name in pool.machines and pool.take_if_due((InspectionRequest, name, occasion), every):
            pool.inspection_wanted.add(name)

    for name in plan.room_unused | plan.failed_claims.unchanged:
        inspect(name, every=max(_SOONEST_AGAIN, 2 * plan.negotiator_period))
    jobs_wait_for_the_unready = Reason.NOT_READY in plan.idle_jobs()
    late_before = pool.now - pool.policy.planning.stale_after / 2
    for machine in pool.in_state(State.UP):
        status = pool.statuses.get(machine.name)
        if status and status.live and status.heard < late_before:
            inspect(machine.name, every=DAY, occasion=status.heard)
        elif jobs_wait_for_the_unready and condition.is_refusing(machine):
            inspect(machine.name, every=max(_SOONEST_AGAIN, plan.negotiator_period))
    _note_refused_claims(pool, plan)


def _note_refused_claims(pool: PoolState, plan: Plan) -> None:
    """Ends the refusals of claims that have run out, and notes those of this plan.

    A refusal counts once an inspection has found nothing else that would explain it.
    """
    for machine in pool.pending():
        if machine.refused_claims and machine.refused_claims.until <= pool.now:
            pool.update(machine, refused_claims=None)
    for name, users in plan.failed_claims.refused.items():
        refusing = pool.machines.get(name)
        if not refusing or name not in pool.inspections:
            continue
        if condition.is_dead(pool, refusing) or condition.is_refusing(refusing):
            continue
        old = refusing.refused_claims or RefusedClaims(users=(), until=0.0)
        new = RefusedClaims(
            users=tuple(sorted({*old.users, *users}))[:_MAX_USERS],
            until=old.until or pool.now + pool.policy.futile_retry,
            is_hidden=old.is_hidden or name in plan.failed_claims.have_others,
        )
        refusing = pool.update(refusing, refused_claims=new)
        if not old.users:
            pool.record(EventKind.UNHEALTHY, refusing, message=condition.cause(pool, refusing))


def request(pool: PoolState) -> None:
    """Asks for the inspections that are due."""
    _ask_the_unreported(pool)
    pool.inspection_wanted = {
        name for name in pool.inspection_wanted if _may_be_asked(pool.machines[name])
    }
    others = (machine.name for machine, _ in pool.pending_or_notable())
    for name in dict.fromkeys([*sorted(pool.inspection_wanted), *others]):
        machine = pool.machines[name]
        if not _may_be_asked(machine):
            continue
        if _needs_inspection(pool, machine):
            if pool.take_if_due(InspectionRequest(name), _pause(pool, machine)):
                pool.request(InspectionRequest(name))
        elif machine.finding and machine.jobs_running:
            pool.update(machine, finding=None)  # The machine stays on in any case.


def _may_be_asked(machine: Machine) -> bool:
    """A machine that is going down is left out, because its power-down has it inspected."""
    return machine.state is State.UP and not machine.is_going_down


def _ask_the_unreported(pool: PoolState) -> None:
    """Has some of the machines inspected that a restarted collector has yet to hear from.

    It hears from all in time, so they are asked only if something waits, or their time is nearly
    up.
    """
    if not collector_gaps.awaits_reports(pool):
        return
    is_ending = pool.global_state.reports_due - pool.now < _LATEST_AGAIN
    jobs_wait = bool(pool.plan and pool.plan.results)
    tasks = (machine.wake or machine.power_down for machine in pool.pending())
    if not (is_ending or jobs_wait or any(tasks)):
        return
    for name in sorted(pool.unreported & pool.machines.keys()):
        if len(pool.inspection_wanted) >= _UNREPORTED_AT_ONCE:
            return
        kept = pool.inspections.get(name)
        if not kept or (kept.inspection.answers and pool.now - kept.came_at >= _UNREPORTED_AGAIN):
            pool.inspection_wanted.add(name)


def _needs_inspection(pool: PoolState, machine: Machine) -> bool:
    if machine.name in pool.inspection_wanted:
        return True
    if machine.maintenance_in(AT_WORK):
        return False  # The command may have stopped the startd.
    if emptiness.are_on_two_hosts(pool.startds(machine)) or condition.is_dead(pool, machine):
        return True
    if machine.jobs_running:
        return False
    if machine.warm_up:
        usual = like_machines.usual_warm_up(pool, machine) or 0.0
        return pool.now - machine.warm_up.since >= usual / 2
    if machine.finding:
        return True
    looks_empty = machine.is_held_by_hand and machine.gate is Gate.CLOSED
    return looks_empty and not emptiness.is_proven_empty(pool, machine)


def _pause(pool: PoolState, machine: Machine) -> float:
    """Returns the time until the next inspection.

    The longer a finding has lasted, the less likely it is to end in the next seconds.
    """
    if machine.warm_up:
        lasted = pool.now - machine.warm_up.since
        return min(max(_SOONEST_AGAIN, lasted / 10), _LATEST_IN_WARM_UP)
    lasted = pool.now - machine.finding.since if machine.finding else 0.0
    return min(max(_SOONEST_AGAIN, lasted / 4), _LATEST_AGAIN)
