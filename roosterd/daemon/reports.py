"""The ledger as JSON for commands, and as readings for metrics. Field names are public."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from typing import Any

from roosterd.core import breaker, observing, queueing
from roosterd.core.ledger import Ledger
from roosterd.core.limits import Limits
from roosterd.core.macs import mac_of
from roosterd.core.model import Machine, Share, Wake
from roosterd.core.plan import Plan
from roosterd.core.terms import Limit, State
from roosterd.daemon.engine import Engine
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
    ledger, tallies = engine.ledger, engine.store.tallies()
    farm, plan, boot = ledger.farm, ledger.plan, queueing.typical_boot(ledger)

    def total(name: str) -> float:
        return sum(value for key, value in tallies.items() if key[0] == name)

    shown = sorted(ledger.machines if names is None else ledger.machines.keys() & names)
    if most is not None:
        shown = sorted(shown, key=lambda name: _attention(ledger.machines[name]))[:most]
    return {
        "now": engine.clock.now(),
        "paused": {"by": farm.paused_by, "since": farm.paused_at} if farm.paused_by else None,
        "dry_run": ledger.policy.dry_run,
        "breaker_open": breaker.is_open(ledger),
        "pool_in_doubt": observing.in_doubt(ledger),
        "may_mark": ledger.may_mark,
        "planned_at": plan.at if plan else None,
        "states": {state: ledger.count(state) for state in State},
        "idle_jobs": dict(plan.idle_jobs()) if plan else {},
        "machine_hours_asleep": round(total("seconds_asleep") / 3600, 3),
        "kwh_saved": round(total("joules_saved") / 3.6e6, 3),
        "machines": [_machine(ledger, ledger.machines[name], boot) for name in shown],
    }


def _attention(machine: Machine) -> int:
    return -1 if machine.hold else _BY_ATTENTION[machine.state]


def _machine(ledger: Ledger, machine: Machine, typical_boot: float) -> Json:
    hold, stop, seen = machine.hold, machine.stop, ledger.sightings.get(machine.name)
    waits_for = ledger.waits.get(machine.name)
    return {
        "name": machine.name,
        "state": machine.state,
        "since": machine.since,
        "group": ledger.rules(machine).group,
        "mac": mac_of(ledger, machine),
        "jobs_running": machine.jobs_running,
        "job_ids": seen.job_ids if seen else (),
        "failures": machine.failures,
        "diagnosis": machine.diagnosis,
        "retry_at": machine.retry_at or None,
        "mark": seen and seen.mark,
        "gate": machine.gate,
        "gate_failure": machine.gate_failure or None,
        "hold": hold and asdict(hold),
        "stopping": stop and stop.reason,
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


def _jobs(shares: Iterable[Share]) -> list[Json]:
    fields = ("job_class", "count", "schedd", "user", "job_ids")
    return [{field: getattr(share, field) for field in fields} for share in shares]


def plan(ledger: Ledger, result: Plan) -> Json:
    limits, wakes = Limits(ledger), []
    for name, cause, jobs in result.wakes:
        machine = ledger.machines[name]
        limit = limits.blocking(machine, Wake(0, cause, machine.state, ledger.now, jobs))
        if limit is None:
            limits.count(machine)
        wakes.append({"name": name, "cause": cause, "waits_for": limit, "jobs": _jobs(jobs)})
    return {
        "wake": wakes,
        "waking": sorted(machine.name for machine in ledger.in_state(State.WAKING)),
        "hide": sorted(result.shadowing),
        "idle_jobs": dict(result.idle_jobs()),
        "complete": result.complete,
    }


def job_classes(engine: Engine, keys: Collection[str]) -> Json:
    """The last plan's verdicts on some job classes, with what only the daemon has learned."""
    plan, strikes = engine.ledger.plan, {s.job_class: s for s in engine.ledger.farm.strikes}
    return {
        key: plan.verdicts[key]._asdict() | {"futile_until": key in strikes and strikes[key].until}
        for key in keys
        if plan and key in plan.verdicts
    }


def readings(engine: Engine) -> Readings:
    ledger = engine.ledger
    machines = ledger.machines.values()
    return Readings(
        states={machine.name: machine.state for machine in machines},
        machines=Counter((machine.state, ledger.rules(machine).group) for machine in machines),
        diagnoses=Counter(machine.diagnosis for machine in machines if machine.diagnosis),
        held=sum(machine.hold is not None for machine in machines),
        gates_failing=sum(bool(machine.gate_failure) for machine in machines),
        idle_jobs=ledger.plan.idle_jobs() if ledger.plan else {},
        tallies=engine.store.tallies(),
        paused=bool(ledger.farm.paused_by),
        dry_run=ledger.policy.dry_run,
        breaker_open=breaker.is_open(ledger),
        may_mark=ledger.may_mark,
    )


def summary(engine: Engine) -> str:
    ledger = engine.ledger
    states = ", ".join(f"{n} {state}" for state in State if (n := ledger.count(state)))
    mode = "dry run: " if ledger.policy.dry_run else "paused: " if ledger.farm.paused_by else ""
    return mode + (states or "no machines")


def settings(config: Config, overrides: Mapping[str, Override]) -> Json:
    rows = [row._asdict() for row in config.rows()]
    for row in rows:
        if override := overrides.get(row["key"]):
            row |= {"set_by": override.who, "set_at": override.at}
    return {"file": config.file and str(config.file), "settings": rows}
