"""A wake from its start to its end: send, check the power, escalate, repeat, give up."""

from collections import Counter
from dataclasses import replace
from typing import Any

from roosterd.core.actions import PowerRequest
from roosterd.core.enums import (
    Cause,
    Diagnosis,
    EventKind,
    Limit,
    Method,
    PowerOp,
    PowerState,
    Reason,
    State,
)
from roosterd.core.lifecycle import breaker, limits
from roosterd.core.lifecycle.macs import mac_of, usable_methods
from roosterd.core.lifecycle.observe import has_lost_sight, in_collector_warmup, is_live
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import at_rest, move
from roosterd.core.lifecycle.wake_queue import availability, describe, enqueue, withdraw
from roosterd.core.model import Machine, PowerResult, Wake

_EAGER = 60.0  # a packet sent during a shutdown is lost, so the first minute repeats quickly
_SLOWER = 6
_MOST_ERRORS = 3
_STAY_OFF = 10.0  # between the two halves of a power cycle
_HOPELESS = (Diagnosis.CREDENTIALS_REFUSED, Diagnosis.NO_MAC)  # retrying locks accounts
_URGENCY = {cause: position for position, cause in enumerate(Cause)}


def resume(pool: PoolState) -> None:
    """After a restart. An order that may never have left is sent now, so it counts as of now."""
    groups = Counter[str]()
    for machine in pool.in_state(State.WAKING):
        if (wake := machine.wake) and not wake.delivered and pool.now < wake.deadline:
            _change(pool, machine, next_at=pool.now, sent_at=0.0, probe_next=False)
            groups[pool.rules(machine).group] += 1
    _count_starts(pool, groups)


def _count_starts(pool: PoolState, groups: Counter[str]) -> None:
    if groups:
        starts = limits.extended(pool.global_state.starts, groups, pool.now, pool.policy.interval)
        pool.update_global(starts=starts)


def expire_backoffs(pool: PoolState) -> None:
    for machine in pool.in_state(State.BACKOFF):
        if machine.retry_at <= pool.now:
            move(pool, machine, EventKind.BACKOFF_ENDED, at_rest(machine), retry_at=0.0)
            pool.wants_plan = True
    for machine in pool.in_state(State.QUARANTINED):
        rules = pool.rules(machine)
        due = rules.trial_after and (machine.retry_at or machine.since + rules.trial_after)
        if 0 < due <= pool.now and _may_try(pool, machine):
            enqueue(pool, machine, Cause.TRIAL)


def _may_try(pool: PoolState, machine: Machine) -> bool:
    ours = pool.plan is not None and machine.name not in pool.plan.excluded
    known_asleep = machine.slept_at or pool.rules(machine).wake_missing
    return ours and bool(known_asleep) and not machine.hold and not breaker.is_open(pool)


def start_queued(pool: PoolState, just_planned: bool) -> None:
    """A planned wake starts only on a plan made just now, so never for jobs that are gone."""
    pool.waits = {}
    if not (queued := pool.in_state(State.QUEUED)):
        return
    gauge = limits.Limits(pool)
    place = {a.machine: i for i, a in enumerate(pool.plan.wakes)} if pool.plan else {}
    wakes = [(machine, machine.wake) for machine in queued if machine.wake]
    wakes.sort(key=lambda w: (_URGENCY[w[1].cause], place.get(w[0].name, len(place)), w[1].id))
    for machine, wake in wakes:
        planned = wake.cause not in (Cause.MANUAL, Cause.TRIAL)
        if limit := gauge.blocking(machine, wake):
            pool.waits[machine.name] = limit
        elif planned and not just_planned:
            pool.waits[machine.name] = Limit.NEXT_PLAN
            pool.wants_plan = True
        elif planned and availability(pool, machine) is not Reason.QUEUED:
            withdraw(pool, machine, availability(pool, machine))
        else:
            gauge.count(_start(pool, machine, wake))
    _count_starts(pool, gauge.started)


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
    return move(pool, machine, EventKind.STARTED, State.WAKING, wake.cause, detail, wake=wake)


def settle_overdue(pool: PoolState) -> None:
    """Only a look at the pool that began after the deadline can end a wake."""
    for machine in pool.in_state(State.WAKING):
        wake = machine.wake
        assert wake
        if pool.polled_at.get(machine.name, 0.0) >= wake.deadline:
            if _may_cycle(pool, machine, wake):
                _cycle(pool, machine, wake)
            else:
                _fail(pool, machine, _diagnose(wake))
        elif not wake.overdue and _is_late(pool, machine, wake):
            machine = _change(pool, machine, overdue=True)
            why = Diagnosis.STILL_OFF if wake.power is PowerState.OFF else "slower_than_usual"
            pool.record(EventKind.OVERDUE, machine, why, usual=round(machine.boot_time, 1))
            pool.wants_plan = True


def _is_late(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    waited = pool.polled_at.get(machine.name, 0.0) - wake.method_since
    if wake.unseen or is_live(pool, machine.name):
        return False
    if wake.power is PowerState.OFF and len(wake.methods) == 1 and waited > _EAGER:
        return True
    return bool(machine.boot_time) and waited > 1.5 * machine.boot_time + 30


def send_orders(pool: PoolState) -> None:
    for machine in pool.in_state(State.WAKING):
        wake = machine.wake
        assert wake
        if not wake.methods:
            _fail(pool, machine, Diagnosis.NO_MAC)
            continue
        if _is_called_off(machine, wake):
            if not wake.delivered:  # sent after a release, its first order would skip the limits
                methods = wake.methods[:1]
                _change(pool, machine, methods=methods, next_at=wake.deadline, unseen=True)
            continue
        if pool.now >= wake.deadline:
            continue  # a boot begun now would no longer count against the limits
        if _has_had_its_turn(pool, machine, wake):
            machine = _escalate(pool, machine, "no_answer")
        if machine.wake and machine.wake.next_at <= pool.now:
            _next_order(pool, machine, machine.wake)


def _is_called_off(machine: Machine, wake: Wake) -> bool:
    """Held since the wake began: someone may have their hands in it by now."""
    return machine.hold is not None and wake.cause is not Cause.MANUAL


def _has_had_its_turn(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    rules, rest = pool.rules(machine), wake.methods[1:]
    if not rest or (wake.power is PowerState.ON and rest == (rules.reporter,)):
        return False  # the BMC could add nothing, and would get the credit for a slow boot
    share = rules.timeout / max(1, len(rules.methods))
    return pool.now - wake.method_since >= share or _is_late(pool, machine, wake)


def _next_order(pool: PoolState, machine: Machine, wake: Wake) -> None:
    now, rules, method = pool.now, pool.rules(machine), wake.methods[0]
    next_at = now + rules.repeat * (1 if now - wake.started_at < _EAGER else _SLOWER)
    can_probe = rules.reporter is not None and wake.diagnosis not in _HOPELESS
    if rules.reporter and can_probe and wake.probe_next:
        _change(pool, machine, probe_next=False, next_at=next_at)
        pool.actions.append(PowerRequest(machine.name, PowerOp.STATUS, rules.reporter, wake.id))
        return
    # A site's script was written for one call in each ROOSTER_INTERVAL.
    rest = max(rules.repeat, pool.policy.interval) if method is Method.COMMAND else 0.0
    needless = method is rules.reporter and (wake.power is PowerState.ON or not can_probe)
    if wake.sent_at and (needless or now - wake.sent_at < rest):
        _change(pool, machine, probe_next=True, next_at=next_at)
        return
    changes = {"attempt": wake.attempt + 1, "sent_at": now, "probe_next": True, "next_at": next_at}
    machine = _change(pool, machine, **changes)
    if not wake.sent_at:
        pool.record(EventKind.SENT, machine, method, attempt=wake.attempt + 1)
    nic = machine.nic._replace(mac=mac_of(pool, machine))
    pool.actions.append(PowerRequest(machine.name, PowerOp.ON, method, wake.id, nic))


def on_result(pool: PoolState, action: PowerRequest, outcome: PowerResult) -> None:
    machine = pool.machines.get(action.machine)
    wake = machine.wake if machine and machine.state is State.WAKING else None
    if machine and action.op is PowerOp.CUT:
        result = "not_done" if outcome.diagnosis else "power_cycle" if wake else "quarantined"
        pool.record(EventKind.POWER_CUT, machine, result, action.wake_id, message=outcome.detail)
    if not machine or not wake or wake.id != action.wake_id or action.op is PowerOp.CUT:
        return
    if outcome.diagnosis:
        if outcome.diagnosis is not wake.diagnosis:
            detail = {"method": action.method, "order": action.op, "message": outcome.detail}
            pool.record(EventKind.METHOD_FAILED, machine, outcome.diagnosis, None, **detail)
        machine = _change(pool, machine, diagnosis=outcome.diagnosis)
        if action.op is PowerOp.ON and action.method is wake.method:
            _method_failed(pool, machine, wake, outcome.diagnosis)
        return
    changes: dict[str, Any] = {"delivered": wake.delivered or action.op is PowerOp.ON}
    if action.method is pool.rules(machine).reporter:
        changes["diagnosis"] = None
    # Right after an order to switch on, a device may truthfully still say "off".
    if outcome.power and (action.op is not PowerOp.ON or outcome.power is PowerState.ON):
        changes["power"] = outcome.power
    machine = _change(pool, machine, **changes)
    if outcome.power is PowerState.ON and wake.power is not PowerState.ON:
        pool.record(EventKind.POWERED, machine, action.method)
    elif outcome.power is PowerState.OFF and action.op is PowerOp.STATUS:
        if len(wake.methods) > 1:
            _escalate(pool, machine, Diagnosis.STILL_OFF)
        else:
            _change(pool, machine, next_at=pool.now)


def _method_failed(pool: PoolState, machine: Machine, wake: Wake, diagnosis: Diagnosis) -> None:
    first = usable_methods(pool, machine)[:1]
    if len(wake.methods) > 1:
        _escalate(pool, machine, diagnosis)
    elif wake.delivered:  # an earlier method may yet work: go back to repeating it
        _change(pool, machine, methods=first or wake.methods)
    elif diagnosis in _HOPELESS or wake.errors + 1 >= _MOST_ERRORS:
        _fail(pool, machine, diagnosis)
    else:
        _change(pool, machine, errors=wake.errors + 1, probe_next=False)


def _escalate(pool: PoolState, machine: Machine, why: str) -> Machine:
    assert machine.wake
    old, *rest = machine.wake.methods
    pool.counters["wakes", old, "escalated"] += 1
    now = pool.now
    changes = {"method_since": now, "next_at": now, "sent_at": 0.0, "probe_next": False}
    machine = _change(pool, machine, methods=tuple(rest), **changes)
    pool.record(EventKind.ESCALATED, machine, why, after=old, method=rest[0])
    return machine


def _change(pool: PoolState, machine: Machine, **changes: Any) -> Machine:
    wake = pool.machines[machine.name].wake
    assert wake
    return pool.update(machine, wake=replace(wake, **changes))


def _diagnose(wake: Wake) -> Diagnosis:
    if wake.power is PowerState.ON:
        return Diagnosis.NO_STARTD
    return wake.diagnosis or (Diagnosis.STILL_OFF if wake.power else Diagnosis.NO_ANSWER)


def _may_cut(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    """It went to sleep empty, and roosterd has watched the pool ever since it was woken."""
    watched = not wake.unseen and not in_collector_warmup(pool) and not is_live(pool, machine.name)
    # A young collector may lack the ad of a machine that was switched on by hand, or its schedd's.
    started = pool.global_state.collector_started
    informed = pool.now - started > pool.policy.settle or 0 < started < machine.slept_at
    left_alone = machine.hold or pool.global_state.paused_by or breaker.is_open(pool)
    return watched and informed and bool(machine.slept_at) and not left_alone


def _may_cycle(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    stuck = wake.power is PowerState.ON and not wake.cycled
    return pool.rules(machine).power_cycle and stuck and _may_cut(pool, machine, wake)


def _cycle(pool: PoolState, machine: Machine, wake: Wake) -> None:
    """Off, then the ordinary repeat switches it on: a crash in between leaves nothing undone."""
    rules, now = pool.rules(machine), pool.now
    machine = _change(
        pool,
        machine,
        cycled=True,
        overdue=True,
        deadline=now + _STAY_OFF + rules.timeout,
        methods=(rules.reporter,),
        method_since=now,
        next_at=now + _STAY_OFF,
        sent_at=0.0,
        probe_next=False,
        power=None,
    )
    _cut(pool, machine, wake)
    pool.wants_plan = True


def _cut(pool: PoolState, machine: Machine, wake: Wake) -> None:
    if reporter := pool.rules(machine).reporter:
        pool.actions.append(PowerRequest(machine.name, PowerOp.CUT, reporter, wake.id))


def _fail(pool: PoolState, machine: Machine, diagnosis: Diagnosis) -> None:
    wake, rules, now = machine.wake, pool.rules(machine), pool.now
    assert wake
    unseen = wake.unseen or has_lost_sight(pool, now)
    conclusive = not (unseen or is_live(pool, machine.name) or _is_called_off(machine, wake))
    if conclusive:
        breaker.note_failure(pool, machine)
        pool.update(machine, seen_failing=True)
    blamed = conclusive and not breaker.is_open(pool)
    failures = pool.machines[machine.name].failures + blamed
    to, retry_at = State.BACKOFF, now + rules.backoff * 2 ** min(max(0, failures - 1), 10)
    if wake.origin is State.QUARANTINED:
        to, retry_at = State.QUARANTINED, rules.trial_after and now + rules.trial_after
    elif not machine.slept_at and not rules.wake_missing:
        to, retry_at = State.MISSING, 0.0
    pool.counters["wakes", wake.method or "none", "failed" if blamed else "excused"] += 1
    pool.counters["failures", diagnosis] += 1
    pool.wants_plan = True
    detail = {"method": wake.method, "blamed": blamed, "failures": failures}
    changes = {"failures": failures, "misses": machine.misses + 1, "retry_at": retry_at}
    machine = move(
        pool,
        machine,
        EventKind.FAILED,
        to,
        diagnosis,
        detail,
        wake=None,
        diagnosis=diagnosis,
        **changes,
    )
    if to is State.BACKOFF and blamed and failures >= rules.max_failures:
        retry_at = rules.trial_after and now + rules.trial_after
        to, detail = State.QUARANTINED, {"failures": failures}
        machine = move(
            pool, machine, EventKind.QUARANTINED, to, diagnosis, detail, retry_at=retry_at
        )
    wanted_off = to is State.QUARANTINED and rules.off_on_quarantine and wake.power is PowerState.ON
    if wanted_off and _may_cut(pool, machine, wake):
        _cut(pool, machine, wake)
