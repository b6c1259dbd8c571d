"""The ledger as JSON for commands, and as readings for metrics. Field names are public."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from typing import Any

from roosterd.core.enums import CounterName, Limit, State
from roosterd.core.lifecycle import breaker, observe, wake_queue
from roosterd.core.lifecycle.limits import Limits
from roosterd.core.lifecycle.macs import mac_of
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import JobShare, Machine, Wake
from roosterd.core.planner.plan import Plan
from roosterd.engine.engine import Engine
from roosterd.settings.config import Config
from roosterd.store.database import Override
from roosterd.telemetry.readings import Readings

Json = dict[str, Any]

_BY_ATTENTION = {
    State.QUARANTINED: 0,
    State.BACKOFF: 1,
    State.MISSING: 2,
    State.WAKING: 3,
    State.QUEUED: 4,
    State.UP: 5,
    State.ASLEEP: 6,
}


def status(engine: Engine, names: Collection[str] | None = None, most: int | None = None) -> Json:
    """With `most`, only so many machines, and those that need attention first."""
    pool_state, counters = engine.pool_state, engine.store.counters()
    global_state, plan, boot = (
        pool_state.global_state,
        pool_state.plan,
        wake_queue.typical_boot(pool_state),
    )

    def total(name: CounterName) -> float:
        return sum(value for key, value in counters.items() if key[0] == name)

    shown = sorted(pool_state.machines if names is None else pool_state.machines.keys() & names)
    if most is not None:
        shown = sorted(shown, key=lambda name: _attention(pool_state.machines[name]))[:most]
    return {
        "now": engine.clock.now(),
        "paused": {"by": global_state.paused_by, "since": global_state.paused_at}
        if global_state.paused_by
        else None,
        "dry_run": pool_state.policy.dry_run,
        "breaker_open": breaker.is_open(pool_state),
        "pool_in_doubt": observe.in_collector_warmup(pool_state),
        "may_mark": pool_state.may_mark,
        "planned_at": plan.at if plan else None,
        "states": {state: pool_state.count(state) for state in State},
        "idle_jobs": dict(plan.idle_jobs()) if plan else {},
        "machine_hours_asleep": round(total(CounterName.SECONDS_ASLEEP) / 3600, 3),
        "kwh_saved": round(total(CounterName.JOULES_SAVED) / 3.6e6, 3),
        "machines": [_machine(pool_state, pool_state.machines[name], boot) for name in shown],
    }


def _attention(machine: Machine) -> int:
    return -1 if machine.hold else _BY_ATTENTION[machine.state]


def _machine(pool_state: PoolState, machine: Machine, typical_boot: float) -> Json:
    hold, power_down, seen = machine.hold, machine.power_down, pool_state.statuses.get(machine.name)
    waits_for = pool_state.waits.get(machine.name)
    return {
        "name": machine.name,
        "state": machine.state,
        "since": machine.since,
        "group": pool_state.rules(machine).group,
        "mac": mac_of(pool_state, machine),
        "jobs_running": machine.jobs_running,
        "job_ids": seen.job_ids if seen else (),
        "failures": machine.failures,
        "diagnosis": machine.diagnosis,
        "retry_at": machine.retry_at or None,
        "mark": seen and seen.mark,
        "gate": machine.gate,
        "gate_failure": machine.gate_failure,
        "hold": hold and asdict(hold),
        "stopping": power_down and power_down.reason,
        "boots": machine.boots,
        "boot_time": round(machine.boot_time, 1) or None,
        "woke_by": machine.method,
        "wake": machine.wake and _wake(machine.wake, waits_for, machine.boot_time or typical_boot),
    }


def _wake(wake: Wake, waits_for: Limit | None, boot_time: float) -> Json:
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
        "jobs": _jobs(wake.jobs),
    }


def _jobs(shares: Iterable[JobShare]) -> list[Json]:
    fields = ("job_class", "count", "schedd", "user", "job_ids")
    return [{field: getattr(share, field) for field in fields} for share in shares]


def plan(pool_state: PoolState, result: Plan) -> Json:
    limits, wakes = Limits(pool_state), []
    for name, cause, jobs in result.wakes:
        machine = pool_state.machines[name]
        limit = limits.blocking(machine, Wake(0, cause, machine.state, pool_state.now, jobs))
        if limit is None:
            limits.count(machine)
        wakes.append({"name": name, "cause": cause, "waits_for": limit, "jobs": _jobs(jobs)})
    return {
        "wake": wakes,
        "waking": sorted(machine.name for machine in pool_state.in_state(State.WAKING)),
        "hide": sorted(result.shadowing),
        "idle_jobs": dict(result.idle_jobs()),
        "complete": result.complete,
    }


def job_classes(engine: Engine, keys: Collection[str]) -> Json:
    """The last plan's verdicts on some job classes, with what only the daemon has learned."""
    plan, class_backoffs = (
        engine.pool_state.plan,
        {s.job_class: s for s in engine.pool_state.global_state.class_backoffs},
    )
    return {
        key: plan.results[key]._asdict()
        | {"futile_until": key in class_backoffs and class_backoffs[key].until}
        for key in keys
        if plan and key in plan.results
    }


def readings(engine: Engine) -> Readings:
    pool_state = engine.pool_state
    machines = pool_state.machines.values()
    return Readings(
        states={machine.name: machine.state for machine in machines},
        machines=Counter((machine.state, pool_state.rules(machine).group) for machine in machines),
        diagnoses=Counter(machine.diagnosis for machine in machines if machine.diagnosis),
        held=sum(machine.hold is not None for machine in machines),
        gates_failing=sum(bool(machine.gate_failure) for machine in machines),
        idle_jobs=pool_state.plan.idle_jobs() if pool_state.plan else {},
        counters=engine.store.counters(),
        paused=bool(pool_state.global_state.paused_by),
        dry_run=pool_state.policy.dry_run,
        breaker_open=breaker.is_open(pool_state),
        may_mark=pool_state.may_mark,
    )


def summary(engine: Engine) -> str:
    pool_state = engine.pool_state
    states = ", ".join(f"{n} {state}" for state in State if (n := pool_state.count(state)))
    mode = (
        "dry run: "
        if pool_state.policy.dry_run
        else "paused: "
        if pool_state.global_state.paused_by
        else ""
    )
    return mode + (states or "no machines")


def settings(config: Config, overrides: Mapping[str, Override]) -> Json:
    rows = [row._asdict() for row in config.rows()]
    for row in rows:
        if override := overrides.get(row["key"]):
            row |= {"set_by": override.who, "set_at": override.at}
    return {"file": config.file and str(config.file), "settings": rows}
