"""Reports on one machine."""

from collections.abc import Iterable
from dataclasses import asdict

from roosterd.control.replies.machines import (
    DoubtReport,
    HoldReport,
    IntentReport,
    JobsReport,
    MachineReport,
    MaintenanceReport,
    WakeReport,
    WarmUpReport,
)
from roosterd.core.enums.machines import Why
from roosterd.core.lifecycle import emptiness
from roosterd.core.lifecycle.condition import cause, condition, in_use_by
from roosterd.core.lifecycle.intent import Intent, intent_of
from roosterd.core.lifecycle.pool_facts import PoolFacts
from roosterd.core.lifecycle.service import power_caps
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake import like_machines
from roosterd.core.lifecycle.wake.macs import mac_of
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import Hold, Maintenance
from roosterd.core.model.wake import JobShare
from roosterd.core.privacy import public

# Other users get this text, since the administrator's has the BMC's address.
SHARED_BMC = "its BMC is not used: it seems to be that of another machine"


def machine_report(facts: PoolFacts, machine: Machine, only_public: bool) -> MachineReport:
    pool = facts.pool
    if only_public:
        machine = public(machine)
    seen = pool.statuses.get(machine.name)
    intent = intent_of(facts, machine)
    needs_a_plan = intent.why is Why.POOL_UNKNOWN and not pool.plan
    window = None if intent.why is Why.OUTAGE else facts.kept_on.get(machine.name)
    holds = hold_reports(machine.holds)
    return MachineReport(
        name=machine.name,
        state=machine.state,
        since=machine.since,
        condition=condition(pool, machine),
        refusal=cause(pool, machine) or None,
        warm_up=_warm_up(pool, machine),
        intent=None if needs_a_plan else intent_report(intent),
        in_use_by=in_use_by(pool, machine) or None,
        empty=emptiness.is_proven_empty(pool, machine),
        doubt=_doubt(machine),
        group=pool.rules(machine).group,
        mac=mac_of(pool, machine),
        jobs_running=machine.jobs_running,
        job_ids=list(seen.job_ids) if seen else [],
        failures=machine.failures,
        failed_wakes=max(machine.failed_wakes, machine.failures),
        diagnosis=machine.diagnosis,
        retry_at=machine.retry_at or None,
        mark=seen.mark if seen else None,
        gate=machine.gate,
        gate_failure=machine.gate_failure,
        hold=holds[-1] if holds else None,
        holds=holds,
        device_doubt=device_doubt(pool, machine, only_public),
        stopping=machine.power_down.reason if machine.power_down else None,
        switching=machine.switch.command if machine.switch else None,
        expected_demand=intent.why is Why.EXPECTED,
        kept_on_by=window.name if window else None,
        kept_on_until=window.end if window else None,
        surplus=machine.is_surplus,
        stays_awake=bool(seen and seen.live and (seen.awake_until or 0) > pool.now),
        maintenance=[_maintenance(record) for record in machine.maintenance],
        power_cut=machine.power_cut,
        retiring=bool(machine.retired_by),
        watts=power_caps.draw(pool, machine),
        boots=machine.boots,
        boot_time=round(machine.boot_time, 1) or None,
        warm_up_time=None if machine.warm_up_time is None else round(machine.warm_up_time, 1),
        woke_by=machine.method,
        wake=_wake(pool, machine),
    )


def intent_report(intent: Intent) -> IntentReport:
    terms = intent.terms
    return IntentReport(intent.want, intent.why, until=terms.until or None, detail=terms.detail)


def hold_reports(holds: Iterable[Hold]) -> list[HoldReport]:
    return [HoldReport(**asdict(hold)) for hold in holds]


def jobs_reports(shares: Iterable[JobShare]) -> list[JobsReport]:
    return [
        JobsReport(share.job_class, share.count, share.schedd, share.user, share.job_ids)
        for share in shares
    ]


def device_doubt(pool: PoolState, machine: Machine, only_public: bool = False) -> str | None:
    """Says why the machine's device is not used, or returns None if it is."""
    if machine.wrong_device:
        return f"its {machine.wrong_device} is not used: it seems to switch another machine"
    why = pool.shared_bmcs.get(machine.name)
    return SHARED_BMC if why and only_public else why


def _doubt(machine: Machine) -> DoubtReport | None:
    finding = machine.finding
    if finding is None or finding.doubt is None:
        return None
    return DoubtReport(finding.doubt, finding.detail)


def _warm_up(pool: PoolState, machine: Machine) -> WarmUpReport | None:
    warm_up = machine.warm_up
    if warm_up is None:
        return None
    usual = like_machines.usual_warm_up(pool, machine)
    return WarmUpReport(
        since=warm_up.since,
        due_at=None if usual is None else warm_up.since + usual,
        deadline=warm_up.deadline,
        overdue=warm_up.overdue,
    )


def _maintenance(record: Maintenance) -> MaintenanceReport:
    return MaintenanceReport(record.reason, record.by, record.stage, record.since, record.output)


def _wake(pool: PoolState, machine: Machine) -> WakeReport | None:
    wake = machine.wake
    if wake is None:
        return None
    due_at = None
    if wake.started_at:
        due_at = wake.started_at + like_machines.time_to_ready(pool, machine)
    return WakeReport(
        id=wake.id,
        cause=wake.cause,
        waits_for=pool.waits.get(machine.name),
        method=wake.method,
        attempt=wake.attempt,
        started_at=wake.started_at or None,
        due_at=due_at,
        deadline=wake.deadline or None,
        power=wake.power,
        diagnosis=wake.diagnosis,
        overdue=wake.overdue,
        called_off=wake.called_off,
        jobs=jobs_reports(wake.jobs),
    )
