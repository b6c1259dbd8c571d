"""Starts queued wakes, and for those under way sends, checks the power, escalates and repeats."""

from collections import Counter
from dataclasses import replace
from typing import Any

from roosterd.core.actions import PowerRequest, PowerResult
from roosterd.core.enums.events import CounterName, EventKind, EventReason
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import PowerOp, PowerState
from roosterd.core.enums.wakes import Cause, Diagnosis, Limit, WakeOutcome
from roosterd.core.lifecycle.service import wrong_device
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import move
from roosterd.core.lifecycle.wake import limits
from roosterd.core.lifecycle.wake.failed_wakes import fail, is_late
from roosterd.core.lifecycle.wake.macs import mac_of, usable_methods, why_unwakeable
from roosterd.core.lifecycle.wake.wake_queue import PLANNED, describe, withdraw
from roosterd.core.model.machine import Machine
from roosterd.core.model.wake import Wake

_EAGER = 60.0  # A packet sent during a shutdown is lost, so the first minute repeats quickly.
_SLOWER = 6
_MAX_ERRORS = 3
# A retry cannot mend these faults, and could lock an account.
_HOPELESS = (
    *(Diagnosis.CREDENTIALS_REFUSED, Diagnosis.NO_MAC),
    *(Diagnosis.SHARED_BMC, Diagnosis.WRONG_DEVICE),
)
# When the limits bind, wakes start in the order in which their causes are declared.
_URGENCY = {cause: position for position, cause in enumerate(Cause)}


def resume(pool: PoolState) -> None:
    """After a restart, a request that may never have left is sent again, and counts as new."""
    groups = Counter[str]()
    for machine in pool.in_state(State.WAKING):
        if not (wake := machine.wake) or wake.delivered or pool.now >= wake.deadline:
            continue
        if wake.called_off:  # A first request that was sent later would escape the limits.
            withdraw(pool, machine, EventReason.NOT_DONE)
        else:
            pool.update_wake(machine, next_at=pool.now, sent_at=0.0, probe_next=False)
            groups[pool.rules(machine).group] += 1
    _count_starts(pool, groups)


def _count_starts(pool: PoolState, groups: Counter[str]) -> None:
    if groups:
        starts = limits.with_starts_added(
            pool.global_state.starts, groups, pool.now, pool.policy.interval
        )
        pool.update_global(starts=starts)


def start_queued(pool: PoolState, just_planned: bool) -> None:
    """A planned wake starts only on a plan made just now, so never for jobs that are gone."""
    pool.waits = {}
    if not (queued := pool.in_state(State.QUEUED)):
        return
    stagger = limits.Limits(pool)
    place = {a.machine: i for i, a in enumerate(pool.plan.wakes)} if pool.plan else {}
    wakes = [(machine, machine.wake) for machine in queued if machine.wake]
    wakes.sort(key=lambda w: (-pool.rules(w[0]).priority, w[1].id))
    wakes.sort(key=lambda w: (_URGENCY[w[1].cause], place.get(w[0].name, len(place))))
    awaits_plan = False  # A less urgent wake must not take the place of one that awaits a plan.
    for machine, wake in wakes:
        if limit := stagger.blocking(machine, wake):
            pool.waits[machine.name] = limit
        elif awaits_plan or (wake.cause in PLANNED and not just_planned):
            awaits_plan = True
            pool.waits[machine.name] = Limit.NEXT_PLAN
        else:
            stagger.count(_start(pool, machine, wake), wake)
    _count_starts(pool, stagger.started)


def _start(pool: PoolState, machine: Machine, wake: Wake) -> Machine:
    now = pool.now
    if not pool.count(State.WAKING):
        pool.update_global(looked_at=now)
    wake = replace(
        wake,
        started_at=now,
        deadline=now + pool.rules(machine).timeout,
        methods=usable_methods(pool, machine),
        method_since=now,
        next_at=now,
    )
    detail = {"method": wake.method, **describe(wake.jobs)}
    return move(
        pool,
        machine,
        EventKind.STARTED,
        State.WAKING,
        wake.cause,
        detail,
        wake=wake,
        power_cut=False,
    )


def send_requests(pool: PoolState) -> None:
    for machine in pool.in_state(State.WAKING):
        wake = machine.wake
        assert wake
        if not wake.methods:
            fail(pool, machine, why_unwakeable(machine))
            continue
        if wake.called_off:
            continue
        if pool.now >= wake.deadline:
            continue  # A boot begun now would no longer count against the limits.
        if _method_timed_out(pool, machine, wake):
            machine = _escalate(pool, machine, Diagnosis.NO_ANSWER)
        if machine.wake and machine.wake.next_at <= pool.now:
            _send_next(pool, machine, machine.wake)


def _method_timed_out(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    rules, rest = pool.rules(machine), wake.methods[1:]
    if not rest or (wake.power is PowerState.ON and rest == (rules.status_method,)):
        return False  # The BMC could add nothing, and would get the credit for a slow boot.
    share = rules.timeout / max(1, len(rules.methods))
    return pool.now - wake.method_since >= share or is_late(pool, machine, wake)


def _send_next(pool: PoolState, machine: Machine, wake: Wake) -> None:
    now, rules, method = pool.now, pool.rules(machine), wake.methods[0]
    next_at = now + rules.repeat * (1 if now - wake.started_at < _EAGER else _SLOWER)
    can_probe = rules.status_method is not None and wake.diagnosis not in _HOPELESS
    if rules.status_method and can_probe and wake.probe_next:
        pool.update_wake(machine, probe_next=False, next_at=next_at)
        pool.request(PowerRequest(machine.name, PowerOp.STATUS, rules.status_method, wake.id))
        return
    # A site's script was written for one call in each ROOSTER_INTERVAL.
    rare = pool.policy.capabilities[method].once_per_interval
    rest = max(rules.repeat, pool.policy.interval) if rare else 0.0
    needless = method is rules.status_method and (wake.power is PowerState.ON or not can_probe)
    if wake.sent_at and (needless or now - wake.sent_at < rest):
        pool.update_wake(machine, probe_next=True, next_at=next_at)
        return
    changes = {"attempt": wake.attempt + 1, "sent_at": now, "probe_next": True, "next_at": next_at}
    machine = pool.update_wake(machine, **changes)
    if not wake.sent_at:
        pool.record(EventKind.SENT, machine, method, attempt=wake.attempt + 1)
    nic = machine.nic._replace(mac=mac_of(pool, machine))
    pool.request(PowerRequest(machine.name, PowerOp.ON, method, wake.id, nic))


def is_still_wanted(machine: Machine, request: PowerRequest) -> bool:
    wake = machine.wake
    if request.op is PowerOp.CUT and machine.holds:
        return False
    if request.op is PowerOp.CUT and not wake:
        return machine.state is State.QUARANTINED  # That cut comes after the end of its wake.
    return bool(wake and wake.id == request.wake_id and not wake.called_off)


def on_power_result(pool: PoolState, request: PowerRequest, result: PowerResult) -> None:
    machine = pool.machines.get(request.machine)
    wake = machine.wake if machine and machine.state is State.WAKING else None
    if machine and request.op is PowerOp.CUT:
        purpose = EventReason.POWER_CYCLE if wake else EventReason.QUARANTINED
        reason = EventReason.NOT_DONE if result.diagnosis else purpose
        pool.record(EventKind.POWER_CUT, machine, reason, request.wake_id, message=result.detail)
        if not (wake or result.diagnosis or machine.state is State.UP):
            pool.update(machine, power_cut=True)
        if result.not_sent:
            pool.update(machine, stop_order=None)
        elif not wake:  # Nothing will show whether this machine obeyed.
            wrong_device.note_ignored(pool, machine)
    if not machine or not wake or wake.id != request.wake_id or request.op is PowerOp.CUT:
        return
    if wake.called_off and result.not_sent:
        if wake.attempt == 1:
            withdraw(pool, machine, EventReason.HELD if machine.holds else EventReason.COMMAND)
        return
    if result.diagnosis:
        if result.diagnosis is not wake.diagnosis:
            detail = {"method": request.method, "order": request.op, "message": result.detail}
            pool.record(EventKind.METHOD_FAILED, machine, result.diagnosis, None, **detail)
        machine = pool.update_wake(machine, diagnosis=result.diagnosis)
        if request.op is PowerOp.ON and request.method is wake.method:
            _method_failed(pool, machine, wake, result.diagnosis)
        return
    changes: dict[str, Any] = {"delivered": wake.delivered or request.op is PowerOp.ON}
    if request.method is pool.rules(machine).status_method:
        changes["diagnosis"] = None
    # Right after a request to switch on, a device may truthfully still say "off".
    if result.power and (request.op is not PowerOp.ON or result.power is PowerState.ON):
        changes["power"] = result.power
    machine = pool.update_wake(machine, **changes)
    if result.power is PowerState.ON and wake.power is not PowerState.ON:
        pool.record(EventKind.POWERED, machine, request.method)
    elif result.power is PowerState.OFF and request.op is PowerOp.STATUS:
        if len(wake.methods) > 1:
            _escalate(pool, machine, Diagnosis.STILL_OFF)
        else:
            pool.update_wake(machine, next_at=pool.now)


def _method_failed(pool: PoolState, machine: Machine, wake: Wake, diagnosis: Diagnosis) -> None:
    first = usable_methods(pool, machine)[:1]
    if len(wake.methods) > 1:
        _escalate(pool, machine, diagnosis)
    elif wake.delivered:  # An earlier method may yet work, so the wake goes back to it.
        pool.update_wake(machine, methods=first or wake.methods)
    elif diagnosis in _HOPELESS or wake.errors + 1 >= _MAX_ERRORS:
        fail(pool, machine, diagnosis)
    else:
        pool.update_wake(machine, errors=wake.errors + 1, probe_next=False)


def _escalate(pool: PoolState, machine: Machine, why: Diagnosis) -> Machine:
    assert machine.wake
    old, *rest = machine.wake.methods
    pool.increment(CounterName.WAKES, old, WakeOutcome.ESCALATED)
    now = pool.now
    changes = {"method_since": now, "next_at": now, "sent_at": 0.0, "probe_next": False}
    machine = pool.update_wake(machine, methods=tuple(rest), **changes)
    pool.record(EventKind.ESCALATED, machine, why, after=old, method=rest[0])
    return machine
