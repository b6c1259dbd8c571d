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
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake import like_machines, readiness
from roosterd.core.model.machine import Machine, MachineFinding, Refusal, RefusedClaims
from roosterd.core.planner.plan import Plan
from roosterd.core.setting_declaration import DAY

_SOONEST_AGAIN, _LATEST_AGAIN, _LATEST_IN_WARM_UP = 3.0, 60.0, 15.0
_UNREPORTED_AT_ONCE = 8
_UNREPORTED_AGAIN = 10.0  # A collector that has restarted refuses each startd's first update.
_SAME_UPDATE_AGAIN = 300.0
_MAX_USERS = 5


def note(pool: PoolState, machine: Machine, inspection: Inspection) -> Machine:
    """Keeps an inspection, and what it has found."""
    pool.inspection_wanted.discard(machine.name)
    if machine.state is not State.UP:
        return machine
    pool.inspections[machine.name] = pool.now, inspection
    doubt, detail = emptiness.why_not_empty(pool, machine, inspection) or (None, "")
    was_asked = inspection.answers or inspection.silent_startds
    if (doubt is Doubt.TAKES_JOBS or not was_asked) and not machine.is_held_by_hand:
        doubt, detail = None, ""  # These matter only to the proof that a held machine is empty.
    user, old = emptiness.user_of(pool, machine, inspection), machine.finding
    refusals = refusals_by_own_word(machine, inspection)
    if doubt is Doubt.CONFLICT:
        emptiness.note_conflict(pool, machine, detail)
    if old and old.user and not (user or machine.jobs_running):
        pool.update(machine, idle_since=pool.now)  # The work may only have paused.
    _have_it_report_if_needed(pool, machine, inspection)
    if readiness.failed_checks(machine.refusals):
        refusals = ()  # The ads tell of this already.
    if not (doubt or user or refusals):
        pool.plan_wanted |= bool(old) or any(hold.then_off for hold in machine.holds)
        return pool.update(machine, finding=None)
    if doubt is Doubt.UNREACHABLE and not emptiness.has_doubt(machine, doubt):
        pool.record(EventKind.UNREACHABLE, machine, message=detail)
    if refusals and not (machine.warm_up or (old and old.refusals)):
        pool.record(EventKind.UNHEALTHY, machine, message=readiness.refusal_text(refusals))
    since = old.since if old and old.doubt is doubt else pool.now
    is_passed_over = bool(pool.plan and machine.name in pool.plan.room_unused)
    was_passed_over = is_passed_over or bool(old and old.was_passed_over)
    finding = MachineFinding(since, doubt, detail, user, refusals, was_passed_over)
    return pool.update(machine, finding=finding)


def refusals_by_own_word(machine: Machine, inspection: Inspection) -> tuple[Refusal, ...]:
    """Returns the checks that the most willing of the machine's startds fails."""
    own = (answer.start for answer in inspection.answers if answer.machine == machine.name)
    failed = (readiness.failed_checks(readiness.refusals_in(v, machine.checks)) for v in own)
    return min(failed, key=len, default=())


def _have_it_report_if_needed(pool: PoolState, machine: Machine, inspection: Inspection) -> None:
    """An older startd tells the collector what its check has said only at its next update."""
    if not inspection.answers or machine.is_going_down:
        return
    seen, own_word = pool.statuses.get(machine.name), inspection.answers[0].start
    if machine.name in pool.unreported:
        is_due = pool.due((StartdOp.UPDATE_ADS, machine.name), _UNREPORTED_AGAIN)
    elif seen and seen.start and own_word and seen.start != own_word and not machine.jobs_running:
        task = StartdOp.UPDATE_ADS, machine.name, machine.startd, seen.start, own_word
        is_due = pool.due(task, _SAME_UPDATE_AGAIN)
    else:
        is_due = False
    if is_due:
        addresses = tuple(answer.startd.address for answer in inspection.answers)
        pool.request(StartdRequest(machine.name, StartdOp.UPDATE_ADS, addresses))


def follow_plan(pool: PoolState, plan: Plan) -> None:
    """Doubts the machines that jobs do not start on, and those whose ads may be out of date."""

    def doubt(name: str, every: float, cause: object = None) -> None:
        if name in pool.machines and pool.due((InspectionRequest, name, cause), every):
            pool.inspection_wanted.add(name)

    for name in plan.room_unused | plan.failed_claims.unchanged:
        doubt(name, max(_SOONEST_AGAIN, 2 * plan.negotiator_period))
    is_in_the_way = Reason.NOT_READY in plan.idle_jobs()
    late_before = pool.now - pool.policy.planning.stale_after / 2
    for machine in pool.in_state(State.UP):
        seen = pool.statuses.get(machine.name)
        if seen and seen.live and seen.heard < late_before:
            doubt(machine.name, DAY, seen.heard)
        elif is_in_the_way and condition.is_refusing(machine):
            doubt(machine.name, max(_SOONEST_AGAIN, plan.negotiator_period))
    _note_refused_claims(pool, plan)


def _note_refused_claims(pool: PoolState, plan: Plan) -> None:
    """A refusal counts once an inspection has found nothing else that would explain it."""
    for machine in pool.pending():
        if machine.refused_claims and machine.refused_claims.until <= pool.now:
            pool.update(machine, refused_claims=None)
    for name, users in plan.failed_claims.refused.items():
        refusing = pool.machines.get(name)
        if not refusing or name not in pool.inspections:
            continue
        if condition.is_dead(pool, refusing) or condition.is_refusing(refusing):
            continue
        old = refusing.refused_claims or RefusedClaims((), 0.0)
        new = RefusedClaims(
            tuple(sorted({*old.users, *users}))[:_MAX_USERS],
            old.until or pool.now + pool.policy.futile_retry,
            old.is_hidden or name in plan.failed_claims.have_others,
        )
        refusing = pool.update(refusing, refused_claims=new)
        if not old.users:
            pool.record(EventKind.UNHEALTHY, refusing, message=condition.cause(pool, refusing))


def request(pool: PoolState) -> None:
    _ask_the_unreported(pool)
    pool.inspection_wanted = {n for n in pool.inspection_wanted if _may_be_asked(pool, n)}
    names = (machine.name for machine, _ in pool.pending_or_notable())
    for name in dict.fromkeys([*sorted(pool.inspection_wanted), *names]):
        machine = pool.machines[name]
        if not _may_be_asked(pool, name):
            continue
        if _needs_inspection(pool, machine):
            if pool.due(InspectionRequest(name), _pause(pool, machine)):
                pool.request(InspectionRequest(name))
        elif machine.finding and machine.jobs_running:
            pool.update(machine, finding=None)  # The machine stays on in any case.


def _may_be_asked(pool: PoolState, name: str) -> bool:
    machine = pool.machines[name]
    return machine.state is State.UP and not machine.is_going_down


def _ask_the_unreported(pool: PoolState) -> None:
    """A restarted collector hears from all in time, so they are asked only if something waits."""
    if not collector_gaps.awaits_reports(pool):
        return
    is_ending = pool.global_state.reports_due - pool.now < _LATEST_AGAIN
    jobs_wait = bool(pool.plan and pool.plan.results)
    if not (is_ending or jobs_wait or any(m.wake or m.power_down for m in pool.pending())):
        return
    for name in sorted(pool.unreported & pool.machines.keys()):
        if len(pool.inspection_wanted) >= _UNREPORTED_AT_ONCE:
            return
        came_at, inspection = pool.inspections.get(name, (0.0, None))
        if not inspection or (inspection.answers and pool.now - came_at >= _UNREPORTED_AGAIN):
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
    looks_empty = machine.is_held_by_hand and machine.gate is Gate.CLOSED
    return bool(machine.finding) or (looks_empty and not emptiness.is_proven_empty(pool, machine))


def _pause(pool: PoolState, machine: Machine) -> float:
    """The longer a finding has lasted, the less likely it is to end in the next seconds."""
    if machine.warm_up:
        lasted = pool.now - machine.warm_up.since
        return min(max(_SOONEST_AGAIN, lasted / 10), _LATEST_IN_WARM_UP)
    lasted = pool.now - machine.finding.since if machine.finding else 0.0
    return min(max(_SOONEST_AGAIN, lasted / 4), _LATEST_AGAIN)
