"""A wake from its start to its end: send, check the power, escalate, repeat, give up."""

from collections import Counter
from dataclasses import replace
from typing import Any

from roosterd.core import breaker, limits
from roosterd.core.acts import Switch
from roosterd.core.ledger import Ledger
from roosterd.core.lifecycle import at_rest, move
from roosterd.core.macs import mac_of, usable_methods
from roosterd.core.model import Machine, Outcome, Wake
from roosterd.core.observing import has_lost_sight, in_doubt, is_live
from roosterd.core.queueing import describe, enqueue, offers, withdraw
from roosterd.core.terms import (
    Cause,
    Diagnosis,
    EventKind,
    Limit,
    Method,
    Order,
    Power,
    Reason,
    State,
)

_EAGER = 60.0  # a packet sent during a shutdown is lost, so the first minute repeats quickly
_SLOWER = 6
_MOST_ERRORS = 3
_STAY_OFF = 10.0  # between the two halves of a power cycle
_HOPELESS = (Diagnosis.CREDENTIALS_REFUSED, Diagnosis.NO_MAC)  # retrying locks accounts
_URGENCY = {cause: position for position, cause in enumerate(Cause)}


def resume(ledger: Ledger) -> None:
    """After a restart. An order that may never have left is sent now, so it counts as of now."""
    groups = Counter[str]()
    for machine in ledger.in_state(State.WAKING):
        if (wake := machine.wake) and not wake.delivered and ledger.now < wake.deadline:
            _change(ledger, machine, next_at=ledger.now, sent_at=0.0, probe_next=False)
            groups[ledger.rules(machine).group] += 1
    _count_starts(ledger, groups)


def _count_starts(ledger: Ledger, groups: Counter[str]) -> None:
    if groups:
        starts = limits.extended(ledger.farm.starts, groups, ledger.now, ledger.policy.interval)
        ledger.update_farm(starts=starts)


def end_rests(ledger: Ledger) -> None:
    for machine in ledger.in_state(State.BACKOFF):
        if machine.retry_at <= ledger.now:
            move(ledger, machine, EventKind.BACKOFF_ENDED, at_rest(machine), retry_at=0.0)
            ledger.wants_plan = True
    for machine in ledger.in_state(State.QUARANTINED):
        rules = ledger.rules(machine)
        due = rules.trial_after and (machine.retry_at or machine.since + rules.trial_after)
        if 0 < due <= ledger.now and _may_try(ledger, machine):
            enqueue(ledger, machine, Cause.TRIAL)


def _may_try(ledger: Ledger, machine: Machine) -> bool:
    ours = ledger.plan is not None and machine.name not in ledger.plan.excluded
    known_asleep = machine.slept_at or ledger.rules(machine).wake_missing
    return ours and bool(known_asleep) and not machine.hold and not breaker.is_open(ledger)


def start_queued(ledger: Ledger, just_planned: bool) -> None:
    """A planned wake starts only on a plan made just now, so never for jobs that are gone."""
    ledger.waits = {}
    if not (queued := ledger.in_state(State.QUEUED)):
        return
    gauge = limits.Limits(ledger)
    place = {a.machine: i for i, a in enumerate(ledger.plan.wakes)} if ledger.plan else {}
    wakes = [(machine, machine.wake) for machine in queued if machine.wake]
    wakes.sort(key=lambda w: (_URGENCY[w[1].cause], place.get(w[0].name, len(place)), w[1].id))
    for machine, wake in wakes:
        planned = wake.cause not in (Cause.MANUAL, Cause.TRIAL)
        if limit := gauge.blocking(machine, wake):
            ledger.waits[machine.name] = limit
        elif planned and not just_planned:
            ledger.waits[machine.name] = Limit.NEXT_PLAN
            ledger.wants_plan = True
        elif planned and offers(ledger, machine) is not Reason.QUEUED:
            withdraw(ledger, machine, offers(ledger, machine))
        else:
            gauge.count(_start(ledger, machine, wake))
    _count_starts(ledger, gauge.started)


def _start(ledger: Ledger, machine: Machine, wake: Wake) -> Machine:
    now = ledger.now
    if not ledger.count(State.WAKING):
        ledger.update_farm(looked_at=now)
    wake = replace(
        wake,
        started_at=now,
        deadline=now + ledger.rules(machine).timeout,
        methods=usable_methods(ledger, machine),
        method_since=now,
        next_at=now,
    )
    detail = {"method": wake.method, **describe(wake.jobs)}
    return move(ledger, machine, EventKind.STARTED, State.WAKING, wake.cause, detail, wake=wake)


def settle_overdue(ledger: Ledger) -> None:
    """Only a look at the pool that began after the deadline can end a wake."""
    for machine in ledger.in_state(State.WAKING):
        wake = machine.wake
        assert wake
        if ledger.sighted_at.get(machine.name, 0.0) >= wake.deadline:
            if _may_cycle(ledger, machine, wake):
                _cycle(ledger, machine, wake)
            else:
                _fail(ledger, machine, _diagnose(wake))
        elif not wake.overdue and _is_late(ledger, machine, wake):
            machine = _change(ledger, machine, overdue=True)
            why = Diagnosis.STILL_OFF if wake.power is Power.OFF else "slower_than_usual"
            ledger.record(EventKind.OVERDUE, machine, why, usual=round(machine.boot_time, 1))
            ledger.wants_plan = True


def _is_late(ledger: Ledger, machine: Machine, wake: Wake) -> bool:
    waited = ledger.sighted_at.get(machine.name, 0.0) - wake.method_since
    if wake.unseen or is_live(ledger, machine.name):
        return False
    if wake.power is Power.OFF and len(wake.methods) == 1 and waited > _EAGER:
        return True
    return bool(machine.boot_time) and waited > 1.5 * machine.boot_time + 30


def send_orders(ledger: Ledger) -> None:
    for machine in ledger.in_state(State.WAKING):
        wake = machine.wake
        assert wake
        if not wake.methods:
            _fail(ledger, machine, Diagnosis.NO_MAC)
            continue
        if _is_called_off(machine, wake):
            if not wake.delivered:  # sent after a release, its first order would skip the limits
                methods = wake.methods[:1]
                _change(ledger, machine, methods=methods, next_at=wake.deadline, unseen=True)
            continue
        if ledger.now >= wake.deadline:
            continue  # a boot begun now would no longer count against the limits
        if _has_had_its_turn(ledger, machine, wake):
            machine = _escalate(ledger, machine, "no_answer")
        if machine.wake and machine.wake.next_at <= ledger.now:
            _next_order(ledger, machine, machine.wake)


def _is_called_off(machine: Machine, wake: Wake) -> bool:
    """Held since the wake began: someone may have their hands in it by now."""
    return machine.hold is not None and wake.cause is not Cause.MANUAL


def _has_had_its_turn(ledger: Ledger, machine: Machine, wake: Wake) -> bool:
    rules, rest = ledger.rules(machine), wake.methods[1:]
    if not rest or (wake.power is Power.ON and rest == (rules.reporter,)):
        return False  # the BMC could add nothing, and would get the credit for a slow boot
    share = rules.timeout / max(1, len(rules.methods))
    return ledger.now - wake.method_since >= share or _is_late(ledger, machine, wake)


def _next_order(ledger: Ledger, machine: Machine, wake: Wake) -> None:
    now, rules, method = ledger.now, ledger.rules(machine), wake.methods[0]
    next_at = now + rules.repeat * (1 if now - wake.started_at < _EAGER else _SLOWER)
    can_probe = rules.reporter is not None and wake.diagnosis not in _HOPELESS
    if rules.reporter and can_probe and wake.probe_next:
        _change(ledger, machine, probe_next=False, next_at=next_at)
        ledger.acts.append(Switch(machine.name, Order.STATUS, rules.reporter, wake.id))
        return
    # A site's script was written for one call in each ROOSTER_INTERVAL.
    rest = max(rules.repeat, ledger.policy.interval) if method is Method.COMMAND else 0.0
    needless = method is rules.reporter and (wake.power is Power.ON or not can_probe)
    if wake.sent_at and (needless or now - wake.sent_at < rest):
        _change(ledger, machine, probe_next=True, next_at=next_at)
        return
    changes = {"attempt": wake.attempt + 1, "sent_at": now, "probe_next": True, "next_at": next_at}
    machine = _change(ledger, machine, **changes)
    if not wake.sent_at:
        ledger.record(EventKind.SENT, machine, method, attempt=wake.attempt + 1)
    nic = machine.nic._replace(mac=mac_of(ledger, machine))
    ledger.acts.append(Switch(machine.name, Order.ON, method, wake.id, nic))


def take_outcome(ledger: Ledger, act: Switch, outcome: Outcome) -> None:
    machine = ledger.machines.get(act.machine)
    wake = machine.wake if machine and machine.state is State.WAKING else None
    if machine and act.order is Order.CUT:
        result = "not_done" if outcome.diagnosis else "power_cycle" if wake else "quarantined"
        ledger.record(EventKind.POWER_CUT, machine, result, act.wake_id, message=outcome.detail)
    if not machine or not wake or wake.id != act.wake_id or act.order is Order.CUT:
        return
    if outcome.diagnosis:
        if outcome.diagnosis is not wake.diagnosis:
            detail = {"method": act.method, "order": act.order, "message": outcome.detail}
            ledger.record(EventKind.METHOD_FAILED, machine, outcome.diagnosis, None, **detail)
        machine = _change(ledger, machine, diagnosis=outcome.diagnosis)
        if act.order is Order.ON and act.method is wake.method:
            _method_failed(ledger, machine, wake, outcome.diagnosis)
        return
    changes: dict[str, Any] = {"delivered": wake.delivered or act.order is Order.ON}
    if act.method is ledger.rules(machine).reporter:
        changes["diagnosis"] = None
    # Right after an order to switch on, a device may truthfully still say "off".
    if outcome.power and (act.order is not Order.ON or outcome.power is Power.ON):
        changes["power"] = outcome.power
    machine = _change(ledger, machine, **changes)
    if outcome.power is Power.ON and wake.power is not Power.ON:
        ledger.record(EventKind.POWERED, machine, act.method)
    elif outcome.power is Power.OFF and act.order is Order.STATUS:
        if len(wake.methods) > 1:
            _escalate(ledger, machine, Diagnosis.STILL_OFF)
        else:
            _change(ledger, machine, next_at=ledger.now)


def _method_failed(ledger: Ledger, machine: Machine, wake: Wake, diagnosis: Diagnosis) -> None:
    first = usable_methods(ledger, machine)[:1]
    if len(wake.methods) > 1:
        _escalate(ledger, machine, diagnosis)
    elif wake.delivered:  # an earlier method may yet work: go back to repeating it
        _change(ledger, machine, methods=first or wake.methods)
    elif diagnosis in _HOPELESS or wake.errors + 1 >= _MOST_ERRORS:
        _fail(ledger, machine, diagnosis)
    else:
        _change(ledger, machine, errors=wake.errors + 1, probe_next=False)


def _escalate(ledger: Ledger, machine: Machine, why: str) -> Machine:
    assert machine.wake
    old, *rest = machine.wake.methods
    ledger.tallies["wakes", old, "escalated"] += 1
    now = ledger.now
    changes = {"method_since": now, "next_at": now, "sent_at": 0.0, "probe_next": False}
    machine = _change(ledger, machine, methods=tuple(rest), **changes)
    ledger.record(EventKind.ESCALATED, machine, why, after=old, method=rest[0])
    return machine


def _change(ledger: Ledger, machine: Machine, **changes: Any) -> Machine:
    wake = ledger.machines[machine.name].wake
    assert wake
    return ledger.update(machine, wake=replace(wake, **changes))


def _diagnose(wake: Wake) -> Diagnosis:
    if wake.power is Power.ON:
        return Diagnosis.NO_STARTD
    return wake.diagnosis or (Diagnosis.STILL_OFF if wake.power else Diagnosis.NO_ANSWER)


def _may_cut(ledger: Ledger, machine: Machine, wake: Wake) -> bool:
    """It went to sleep empty, and roosterd has watched the pool ever since it was woken."""
    watched = not wake.unseen and not in_doubt(ledger) and not is_live(ledger, machine.name)
    # A young collector may lack the ad of a machine that was switched on by hand, or its schedd's.
    started = ledger.farm.collector_started
    informed = ledger.now - started > ledger.policy.settle or 0 < started < machine.slept_at
    left_alone = machine.hold or ledger.farm.paused_by or breaker.is_open(ledger)
    return watched and informed and bool(machine.slept_at) and not left_alone


def _may_cycle(ledger: Ledger, machine: Machine, wake: Wake) -> bool:
    stuck = wake.power is Power.ON and not wake.cycled
    return ledger.rules(machine).power_cycle and stuck and _may_cut(ledger, machine, wake)


def _cycle(ledger: Ledger, machine: Machine, wake: Wake) -> None:
    """Off, then the ordinary repeat switches it on: a crash in between leaves nothing undone."""
    rules, now = ledger.rules(machine), ledger.now
    machine = _change(
        ledger,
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
    _cut(ledger, machine, wake)
    ledger.wants_plan = True


def _cut(ledger: Ledger, machine: Machine, wake: Wake) -> None:
    if reporter := ledger.rules(machine).reporter:
        ledger.acts.append(Switch(machine.name, Order.CUT, reporter, wake.id))


def _fail(ledger: Ledger, machine: Machine, diagnosis: Diagnosis) -> None:
    wake, rules, now = machine.wake, ledger.rules(machine), ledger.now
    assert wake
    unseen = wake.unseen or has_lost_sight(ledger, now)
    conclusive = not (unseen or is_live(ledger, machine.name) or _is_called_off(machine, wake))
    if conclusive:
        breaker.note_failure(ledger, machine)
        ledger.update(machine, seen_failing=True)
    blamed = conclusive and not breaker.is_open(ledger)
    failures = ledger.machines[machine.name].failures + blamed
    to, retry_at = State.BACKOFF, now + rules.backoff * 2 ** min(max(0, failures - 1), 10)
    if wake.origin is State.QUARANTINED:
        to, retry_at = State.QUARANTINED, rules.trial_after and now + rules.trial_after
    elif not machine.slept_at and not rules.wake_missing:
        to, retry_at = State.MISSING, 0.0
    ledger.tallies["wakes", wake.method or "none", "failed" if blamed else "excused"] += 1
    ledger.tallies["failures", diagnosis] += 1
    ledger.wants_plan = True
    detail = {"method": wake.method, "blamed": blamed, "failures": failures}
    changes = {"failures": failures, "misses": machine.misses + 1, "retry_at": retry_at}
    machine = move(
        ledger,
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
            ledger, machine, EventKind.QUARANTINED, to, diagnosis, detail, retry_at=retry_at
        )
    wanted_off = to is State.QUARANTINED and rules.off_on_quarantine and wake.power is Power.ON
    if wanted_off and _may_cut(ledger, machine, wake):
        _cut(ledger, machine, wake)
