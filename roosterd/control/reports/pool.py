"""Reports on the pool as a whole: its status, and a plan."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from roosterd.control.replies.pool import (
    DisagreementReport,
    DryRunReport,
    NeverSeenReport,
    NeverWokeReport,
    Overview,
    PauseReport,
    PlannedWake,
    PlanReport,
    StatusReply,
)
from roosterd.control.reports.machines import jobs_reports, machine_report
from roosterd.control.reports.totals import JOULES_PER_KWH
from roosterd.control.reports.windows import cap_reports, window_reports
from roosterd.core.enums.events import CounterName
from roosterd.core.enums.jobs import Reason
from roosterd.core.enums.machines import Doubt, State
from roosterd.core.lifecycle import collector_gaps, emptiness
from roosterd.core.lifecycle.condition import is_refusing
from roosterd.core.lifecycle.pool_facts import PoolFacts
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake import breaker
from roosterd.core.lifecycle.wake.limits import Limits
from roosterd.core.model.machine import Machine
from roosterd.core.model.wake import Wake
from roosterd.core.planner.plan import Observation, Plan
from roosterd.core.setting_declaration import HOUR
from roosterd.engine.engine import Engine
from roosterd.settings.config import Config

_BY_ATTENTION = (
    State.QUARANTINED,
    State.BACKOFF,
    State.MISSING,
    State.WAKING,
    State.QUEUED,
    State.UP,
    State.ASLEEP,
)
_MAX_DISAGREEMENTS = 20
_MAX_MACHINES_OF_A_DISAGREEMENT = 20


def status_report(
    engine: Engine,
    names: Collection[str] | None = None,
    most: int | None = None,
    *,
    only_public: bool = False,
) -> StatusReply:
    """Reports on the pool and these machines. With `most`, those that need attention come first."""
    pool = engine.pool_state
    pool.now = engine.clock.now()  # The windows and caps are those of this moment.
    listed = sorted(pool.machines if names is None else pool.machines.keys() & names)
    if most is not None:
        listed = sorted(listed, key=lambda name: _attention_rank(pool.machines[name]))[:most]
    paused = None
    if pool.global_state.paused_by:
        paused = PauseReport(pool.global_state.paused_by, pool.global_state.paused_at)
    facts = PoolFacts(pool)
    return StatusReply(
        **vars(overview(engine)),
        now=pool.now,
        paused=paused,
        dry_run=pool.policy.dry_run,
        breaker_open=breaker.is_open(pool),
        may_mark=pool.may_mark,
        states={state: pool.count(state) for state in State},
        machines=[machine_report(facts, pool.machines[name], only_public) for name in listed],
        windows=window_reports(pool, names),
        caps=cap_reports(pool),
    )


def _attention_rank(machine: Machine) -> int:
    """Returns a number that is the lower, the more the machine needs an administrator."""
    if machine.holds or machine.wrong_device or emptiness.has_doubt(machine, Doubt.CONFLICT):
        return -1
    is_in_trouble = is_refusing(machine) or emptiness.has_doubt(machine, Doubt.UNREACHABLE)
    if machine.state is State.UP and is_in_trouble:
        return _BY_ATTENTION.index(State.QUARANTINED)
    return _BY_ATTENTION.index(machine.state)


def overview(engine: Engine) -> Overview:
    pool = engine.pool_state
    counters = engine.store.counters()
    is_in_doubt = collector_gaps.awaits_reports(pool)

    def total(name: CounterName) -> float:
        return sum(value for key, value in counters.items() if key[0] == name)

    return Overview(
        pool_in_doubt=is_in_doubt,
        pool_in_doubt_until=pool.global_state.reports_due if is_in_doubt else None,
        planned_at=pool.plan.at if pool.plan else None,
        idle_jobs=idle_jobs(pool),
        disagreements=disagreement_reports(pool.plan)[:_MAX_DISAGREEMENTS],
        machine_hours_asleep=round(total(CounterName.SECONDS_ASLEEP) / HOUR, 3),
        kwh_saved=round(total(CounterName.JOULES_SAVED) / JOULES_PER_KWH, 3),
    )


def idle_jobs(pool: PoolState) -> dict[Reason, int]:
    """Counts the idle jobs of the last plan by their reason."""
    plan = pool.plan
    if plan is None:
        return {}
    counts = plan.idle_jobs()
    # A plan counts on a wake by command or by a window as if it were under way already.
    on_queued_machines = 0
    for machine in pool.in_state(State.QUEUED):
        on_queued_machines += sum(share.count for share in plan.served.get(machine.name, ()))
    not_yet_waking = min(counts[Reason.WAKING], on_queued_machines)
    counts[Reason.WAKING] -= not_yet_waking
    counts[Reason.QUEUED] += not_yet_waking
    return {reason: count for reason, count in counts.items() if count > 0}


def dry_run_report(engine: Engine) -> DryRunReport | None:
    score = engine.dry_run_score
    if score is None:
        return None
    return DryRunReport(
        since=score.since,
        boots=score.boots,
        ran_nothing=score.ran_nothing,
        would_have_booted=score.would_have_booted,
        never_woke=[
            NeverWokeReport(name, attempt.since, jobs_reports(attempt.jobs.values()))
            for name, attempt in score.never_woke(engine.pool_state).items()
        ],
    )


def never_seen_reports(
    engine: Engine, config: Config, names: Collection[str] | None, most: int | None
) -> list[NeverSeenReport]:
    known = engine.pool_state.machines
    asked = config.inventory.not_in_pool(known) if names is None else names
    unknown = sorted(name for name in asked if name not in known)[:most]
    return [NeverSeenReport(name, config.inventory.group_of(name)) for name in unknown]


def disagreement_reports(plan: Plan | None) -> list[DisagreementReport]:
    """Sums the job classes up by what was seen and whose they are, most jobs first."""
    if plan is None:
        return []
    alike = defaultdict(list)
    for result in plan.results.values():
        if seen := result.seen:
            alike[result.user, seen.schedd, seen.disagreement].append(seen)
    reports = [disagreement_report(user, seen) for (user, _, _), seen in alike.items()]
    return sorted(reports, key=lambda report: -report.jobs)


def disagreement_report(user: str, alike: Sequence[Observation]) -> DisagreementReport:
    machines = {name for seen in alike for name in seen.machines}
    return DisagreementReport(
        kind=alike[0].disagreement,
        user=user,
        schedd=alike[0].schedd,
        jobs=sum(seen.jobs for seen in alike),
        job_ids=alike[0].job_ids,
        machines=sorted(machines)[:_MAX_MACHINES_OF_A_DISAGREEMENT],
    )


def plan_report(pool: PoolState, plan: Plan, notes: list[str]) -> PlanReport:
    """Reports a plan, with the limit that each of its wakes would wait for."""
    limits = Limits(pool, plan)
    wakes = []
    for name, cause, jobs, awaits in plan.wakes:
        machine = pool.machines[name]
        wake = Wake(0, cause, origin=machine.state, queued_at=pool.now, jobs=jobs, awaits=awaits)
        limit = limits.blocking(machine, wake)
        if limit is None:
            limits.count(machine, wake)
        wakes.append(PlannedWake(name, cause, waits_for=limit, jobs=jobs_reports(jobs)))
    return PlanReport(
        wake=wakes,
        waking=sorted(machine.name for machine in pool.in_state(State.WAKING)),
        hide=sorted(plan.shadowing),
        idle_jobs=dict(plan.idle_jobs()),
        complete=plan.complete,
        notes=notes,
    )
