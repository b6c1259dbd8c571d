"""Reports on the engine's state: as replies for commands, and as readings for metrics."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import cast

from roosterd.control import replies, window_reports
from roosterd.core.addresses import short_name
from roosterd.core.enums.events import CounterName
from roosterd.core.enums.jobs import Disagreement, Reason
from roosterd.core.enums.machines import Doubt, State, Why
from roosterd.core.enums.wakes import Limit
from roosterd.core.lifecycle import collector_gaps, emptiness
from roosterd.core.lifecycle.condition import cause, condition, in_use_by, is_refusing
from roosterd.core.lifecycle.intent import Intent, intent_of
from roosterd.core.lifecycle.pool_facts import PoolFacts
from roosterd.core.lifecycle.service import power_caps
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake import breaker, like_machines
from roosterd.core.lifecycle.wake.limits import Limits
from roosterd.core.lifecycle.wake.macs import mac_of
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import Hold, Maintenance
from roosterd.core.model.wake import JobShare, Wake, WarmUp
from roosterd.core.planner.plan import Observation, Plan
from roosterd.core.privacy import public
from roosterd.engine.engine import Engine
from roosterd.settings.config import Config
from roosterd.store.database import Override
from roosterd.telemetry.readings import Readings

SHARED_BMC = "its BMC is not used: it seems to be that of another machine"
_BY_ATTENTION = (
    *(State.QUARANTINED, State.BACKOFF, State.MISSING),
    *(State.WAKING, State.QUEUED, State.UP, State.ASLEEP),
)
_MAX_DISAGREEMENTS = 20


def status(
    engine: Engine,
    names: Collection[str] | None = None,
    most: int | None = None,
    *,
    only_public: bool = False,
) -> replies.StatusReply:
    """With `most`, lists only so many machines, and first those that need attention."""
    pool, of_the_pool = engine.pool_state, overview(engine)
    facts, paused_by = PoolFacts(pool), pool.global_state.paused_by
    shown = sorted(pool.machines if names is None else pool.machines.keys() & names)
    if most is not None:
        shown = sorted(shown, key=lambda name: attention(pool.machines[name]))[:most]
    return {
        "now": pool.now,
        **of_the_pool,  # type: ignore[typeddict-item]
        "paused": {"by": paused_by, "since": pool.global_state.paused_at} if paused_by else None,
        "dry_run": pool.policy.dry_run,
        "breaker_open": breaker.is_open(pool),
        "may_mark": pool.may_mark,
        "states": {state: pool.count(state) for state in State},
        "machines": [_machine(facts, pool.machines[name], only_public) for name in shown],
        "windows": window_reports.windows_of(pool, names),
        "caps": window_reports.caps(pool),
        "running": False,  # The daemon replaces these two fields.
        "troubles": [],
    }


def overview(engine: Engine) -> replies.Overview:
    """Also brings the pool state's time up to date, for the windows and caps of this moment."""
    pool, counters = engine.pool_state, engine.store.counters()
    pool.now = engine.clock.now()
    is_in_doubt = collector_gaps.awaits_reports(pool)

    def total(name: CounterName) -> float:
        return sum(value for key, value in counters.items() if key[0] == name)

    return {
        "pool_in_doubt": is_in_doubt,
        "pool_in_doubt_until": pool.global_state.reports_due if is_in_doubt else None,
        "planned_at": pool.plan.at if pool.plan else None,
        "idle_jobs": idle_jobs(pool),
        "disagreements": _disagreements(pool.plan)[:_MAX_DISAGREEMENTS],
        "machine_hours_asleep": round(total(CounterName.SECONDS_ASLEEP) / 3600, 3),
        "kwh_saved": round(total(CounterName.JOULES_SAVED) / 3.6e6, 3),
    }


def dry_run(engine: Engine) -> replies.DryRunReport | None:
    if not (score := engine.dry_run_score):
        return None
    return {
        "since": score.since,
        "boots": score.boots,
        "ran_nothing": score.ran_nothing,
        "would_have_booted": score.would_have_booted,
        "never_woke": [
            {"name": name, "since": attempt.since, "jobs": _jobs(attempt.jobs.values())}
            for name, attempt in score.never_woke(engine.pool_state).items()
        ],
    }


def idle_jobs(pool: PoolState) -> dict[Reason, int]:
    """A plan counts on a wake by command or by a window as if it were under way already."""
    if not (plan := pool.plan):
        return {}
    counts = plan.idle_jobs()
    shares = (share for m in pool.in_state(State.QUEUED) for share in plan.served.get(m.name, ()))
    queued = min(counts[Reason.WAKING], sum(share.count for share in shares))
    counts.update({Reason.WAKING: -queued, Reason.QUEUED: queued})
    return dict(+counts)


def never_seen(
    engine: Engine, config: Config, names: Collection[str] | None, most: int | None
) -> list[replies.NeverSeenReport]:
    known = engine.pool_state.machines
    asked = config.inventory.not_in_pool(known) if names is None else names
    unknown = sorted(name for name in asked if name not in known)[:most]
    return [{"name": name, "group": config.inventory.group_of(name)} for name in unknown]


def _disagreements(plan: Plan | None) -> list[replies.DisagreementReport]:
    """Sums the job classes up by what was seen and whose they are, most jobs first."""
    alike = defaultdict(list)
    for result in plan.results.values() if plan else ():
        if seen := result.seen:
            alike[result.user, seen.schedd, seen.disagreement].append(seen)
    found = (disagreement(user, seen) for (user, _, _), seen in alike.items())
    return sorted(found, key=lambda each: -each["jobs"])


def disagreement(user: str, seen: Sequence[Observation]) -> replies.DisagreementReport:
    return {
        "kind": seen[0].disagreement,
        "user": user,
        "schedd": seen[0].schedd,
        "jobs": sum(each.jobs for each in seen),
        "job_ids": seen[0].job_ids,
        "machines": sorted({name for each in seen for name in each.machines})[:_MAX_DISAGREEMENTS],
    }


def attention(machine: Machine) -> int:
    if machine.holds or machine.wrong_device or emptiness.has_doubt(machine, Doubt.CONFLICT):
        return -1
    is_in_trouble = is_refusing(machine) or emptiness.has_doubt(machine, Doubt.UNREACHABLE)
    return 0 if machine.state is State.UP and is_in_trouble else _BY_ATTENTION.index(machine.state)


def intent_report(intent: Intent) -> replies.IntentReport:
    until, detail = intent.terms.until or None, intent.terms.detail
    return {"want": intent.want, "why": intent.why, "until": until, "detail": detail}


def _machine(facts: PoolFacts, machine: Machine, only_public: bool) -> replies.MachineReport:
    machine = public(machine) if only_public else machine
    pool, intent, finding = facts.pool, intent_of(facts, machine), machine.finding
    wake, seen = machine.wake, pool.statuses.get(machine.name)
    is_unknown = intent.why is Why.POOL_UNKNOWN and not pool.plan
    window = None if intent.why is Why.OUTAGE else facts.kept_on.get(machine.name)
    doubt: replies.DoubtReport | None = None
    if finding and finding.doubt:
        doubt = {"kind": finding.doubt, "detail": finding.detail}
    waits_for, boot_time = pool.waits.get(machine.name), like_machines.time_to_ready(pool, machine)
    return {
        "name": machine.name,
        "state": machine.state,
        "since": machine.since,
        "condition": condition(pool, machine),
        "refusal": cause(pool, machine) or None,
        "warm_up": _warm_up(pool, machine, machine.warm_up) if machine.warm_up else None,
        "intent": None if is_unknown else intent_report(intent),
        "in_use_by": in_use_by(pool, machine) or None,
        "empty": emptiness.is_proven_empty(pool, machine),
        "doubt": doubt,
        "group": pool.rules(machine).group,
        "mac": mac_of(pool, machine),
        "jobs_running": machine.jobs_running,
        "job_ids": seen.job_ids if seen else (),
        "failures": machine.failures,
        "failed_wakes": max(machine.failed_wakes, machine.failures),
        "diagnosis": machine.diagnosis,
        "retry_at": machine.retry_at or None,
        "mark": seen.mark if seen else None,
        "gate": machine.gate,
        "gate_failure": machine.gate_failure,
        "hold": holds([machine.hold])[0] if machine.hold else None,
        "holds": holds(machine.holds),
        "device_doubt": _device_doubt(pool, machine, only_public),
        "stopping": machine.power_down.reason if machine.power_down else None,
        "expected_demand": intent.why is Why.EXPECTED,
        "kept_on_by": window.name if window else None,
        "stays_awake": bool(seen and seen.live and (seen.awake_until or 0) > pool.now),
        "maintenance": list(map(_maintenance, machine.maintenance)),
        "power_cut": machine.power_cut,
        "retiring": bool(machine.retired_by),
        "watts": power_caps.draw(pool, machine),
        "boots": machine.boots,
        "boot_time": round(machine.boot_time, 1) or None,
        "warm_up_time": machine.warm_up_time and round(machine.warm_up_time, 1),
        "woke_by": machine.method,
        "wake": _wake(wake, waits_for, boot_time) if wake else None,
    }


def _warm_up(pool: PoolState, machine: Machine, warm_up: WarmUp) -> replies.WarmUpReport:
    usual = like_machines.usual_warm_up(pool, machine)
    return {
        "since": warm_up.since,
        "due_at": None if usual is None else warm_up.since + usual,
        "deadline": warm_up.deadline,
        "overdue": warm_up.overdue,
    }


def holds(records: Iterable[Hold]) -> list[replies.HoldReport]:
    return [cast(replies.HoldReport, asdict(hold)) for hold in records]


def _maintenance(record: Maintenance) -> replies.MaintenanceReport:
    return {
        "reason": record.reason,
        "by": record.by,
        "stage": record.stage,
        "since": record.since,
        "output": record.output,
    }


def _device_doubt(pool: PoolState, machine: Machine, only_public: bool = False) -> str | None:
    if machine.wrong_device:
        return f"its {machine.wrong_device} is not used: it seems to switch another machine"
    why = pool.shared_bmcs.get(machine.name)
    return SHARED_BMC if why and only_public else why


def _wake(wake: Wake, waits_for: Limit | None, boot_time: float) -> replies.WakeReport:
    return {
        "id": wake.id,
        "cause": wake.cause,
        "waits_for": waits_for,
        "method": wake.method,
        "attempt": wake.attempt,
        "started_at": wake.started_at or None,
        "due_at": wake.started_at + boot_time if wake.started_at else None,
        "deadline": wake.deadline or None,
        "power": wake.power,
        "diagnosis": wake.diagnosis,
        "overdue": wake.overdue,
        "called_off": wake.called_off,
        "jobs": _jobs(wake.jobs),
    }


def _jobs(shares: Iterable[JobShare]) -> list[replies.JobsReport]:
    return [
        replies.JobsReport(
            job_class=s.job_class, count=s.count, schedd=s.schedd, user=s.user, job_ids=s.job_ids
        )
        for s in shares
    ]


def plan(pool: PoolState, result: Plan, notes: list[str]) -> replies.PlanReport:
    """Reports a plan, with the limit that each of its wakes would wait for."""
    limits = Limits(pool, result)
    wakes: list[replies.PlannedWake] = []
    for name, why, jobs, awaits in result.wakes:
        machine = pool.machines[name]
        wake = Wake(0, why, machine.state, pool.now, jobs, awaits=awaits)
        if (limit := limits.blocking(machine, wake)) is None:
            limits.count(machine, wake)
        wakes.append({"name": name, "cause": why, "waits_for": limit, "jobs": _jobs(jobs)})
    return {
        "wake": wakes,
        "waking": sorted(machine.name for machine in pool.in_state(State.WAKING)),
        "hide": sorted(result.shadowing),
        "idle_jobs": dict(result.idle_jobs()),
        "complete": result.complete,
        "notes": notes,
    }


def events(
    engine: Engine,
    names: Collection[str] | None,
    since: float = 0.0,
    after_id: int = 0,
    most: int = 1 << 30,
    latest: int | None = None,
    *,
    only_public: bool = False,
) -> replies.EventsReply:
    """Returns a page of `most` events, and with `latest` leaves out all before so many last ones.

    A machine may have had events under its short name before it had an ad.
    """
    known = engine.pool_state.machines
    short_names = Counter(map(short_name, known))
    full = {s: n for n in known if (s := short_name(n)) not in known and short_names[s] == 1}
    if names is not None:
        names = {
            *names,
            *(short_name(name) for name in names if full.get(short_name(name)) == name),
        }
    cut_at, left_out = engine.store.cut_off_events(names, since, latest) if latest else (0, 0)
    rows = engine.store.events(names, since, max(after_id, cut_at), most)
    if only_public:
        rows = [(number, public(event)) for number, event in rows]
    found = [cast(replies.EventReport, {"id": number, **asdict(event)}) for number, event in rows]
    for event in found:
        event["machine"] = full.get(event["machine"], event["machine"])
    return {"events": found, "more": len(rows) == most, "left_out": left_out}


def settings(config: Config, overrides: Mapping[str, Override]) -> replies.ConfigReply:
    rows = [replies.SettingReport(key=r.key, value=r.value, source=r.source) for r in config.rows()]
    for row in rows:
        if override := overrides.get(row["key"]):
            row["set_by"], row["set_at"] = override.who, override.at
    return {"file": str(config.file) if config.file else None, "settings": rows}


def readings(engine: Engine) -> Readings:
    pool = engine.pool_state
    machines = pool.machines.values()
    disagreements: Counter[Disagreement] = Counter()
    for each in _disagreements(pool.plan):
        disagreements[each["kind"]] += each["jobs"]
    watts: defaultdict[str, float] = defaultdict(float)
    for machine in pool.in_state(State.UP, State.WAKING):
        watts[pool.rules(machine).group] += power_caps.draw(pool, machine)
    # Of two caps with one name, the lower is shown.
    caps = sorted(window_reports.caps(pool), key=lambda cap: -cap["max_watts"])
    return Readings(
        watts=watts,
        cap_watts={cap["name"]: cap["max_watts"] for cap in caps},
        watts_under_cap={cap["name"]: cap["watts"] for cap in caps},
        states={machine.name: machine.state for machine in machines},
        machines=Counter((machine.state, pool.rules(machine).group) for machine in machines),
        diagnoses=Counter(machine.diagnosis for machine in machines if machine.diagnosis),
        held=sum(machine.hold is not None for machine in machines),
        missing_held=Counter(pool.rules(m).group for m in pool.in_state(State.MISSING) if m.holds),
        gates_failing=sum(bool(machine.gate_failure) for machine in machines),
        conditions=Counter(filter(None, (condition(pool, m) for m in pool.in_state(State.UP)))),
        devices_in_doubt=sum(bool(_device_doubt(pool, machine)) for machine in machines),
        idle_jobs=idle_jobs(pool),
        disagreements=disagreements,
        counters=engine.store.counters(),
        paused=bool(pool.global_state.paused_by),
        dry_run=pool.policy.dry_run,
        breaker_open=breaker.is_open(pool),
        may_mark=pool.may_mark,
    )


def summary(engine: Engine) -> str:
    """Returns the line that `systemctl status` shows."""
    pool = engine.pool_state
    states = ", ".join(f"{n} {state}" for state in State if (n := pool.count(state)))
    mode = "dry run: " if pool.policy.dry_run else "paused: " if pool.global_state.paused_by else ""
    return mode + (states or "no machines")
