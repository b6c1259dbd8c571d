"""What the daemon tells its metrics and systemd about the pool."""

from collections import Counter, defaultdict

from roosterd.control.reports.machines import device_doubt
from roosterd.control.reports.pool import disagreement_reports, idle_jobs
from roosterd.control.reports.windows import cap_reports
from roosterd.core.enums.jobs import Disagreement
from roosterd.core.enums.machines import State
from roosterd.core.lifecycle.condition import condition
from roosterd.core.lifecycle.service import power_caps
from roosterd.core.lifecycle.wake import breaker
from roosterd.engine.engine import Engine
from roosterd.telemetry.readings import Readings


def readings(engine: Engine) -> Readings:
    """Takes the facts from which the metrics are computed."""
    pool = engine.pool_state
    machines = pool.machines.values()
    disagreements: Counter[Disagreement] = Counter()
    for report in disagreement_reports(pool.plan):
        disagreements[report.kind] += report.jobs
    watts: defaultdict[str, float] = defaultdict(float)
    for machine in pool.in_state(State.UP, State.WAKING):
        watts[pool.rules(machine).group] += power_caps.draw(pool, machine)
    # Of two caps with one name, the lower comes last, and so is the one that is shown.
    caps = sorted(cap_reports(pool), key=lambda cap: -cap.max_watts)
    conditions = (condition(pool, machine) for machine in pool.in_state(State.UP))
    missing_held = (machine for machine in pool.in_state(State.MISSING) if machine.holds)
    return Readings(
        watts=watts,
        cap_watts={cap.name: cap.max_watts for cap in caps},
        watts_under_cap={cap.name: cap.watts for cap in caps},
        states={machine.name: machine.state for machine in machines},
        machines=Counter((machine.state, pool.rules(machine).group) for machine in machines),
        diagnoses=Counter(machine.diagnosis for machine in machines if machine.diagnosis),
        held=sum(1 for machine in machines if machine.holds),
        missing_held=Counter(pool.rules(machine).group for machine in missing_held),
        gates_failing=sum(1 for machine in machines if machine.gate_failure),
        conditions=Counter(filter(None, conditions)),
        devices_in_doubt=sum(1 for machine in machines if device_doubt(pool, machine)),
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
    counts = [f"{pool.count(state)} {state}" for state in State if pool.count(state)]
    line = ", ".join(counts) or "no machines"
    if pool.policy.dry_run:
        return f"dry run: {line}"
    if pool.global_state.paused_by:
        return f"paused: {line}"
    return line
