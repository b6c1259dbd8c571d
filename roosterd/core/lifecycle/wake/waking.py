"""Starts queued wakes, and for those under way sends, checks the power, escalates and repeats."""

from collections import Counter
from dataclasses import replace
from typing import Any

from roosterd.core.actions import PowerRequest, PowerResult
from roosterd.core.enums.events import CounterName, EventKind, EventReason
from roosterd.core.enums.machines import State
from roosterd.core.enums.power import PowerOp, PowerState
from roosterd.core.enums.wakes import PLANNED, Cause, Diagnosis, Limit, WakeOutcome
from roosterd.core.lifecycle.service import wrong_device
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import move
from roosterd.core.lifecycle.wake import limits
from roosterd.core.lifecycle.wake.failed_wakes import fail, is_late
from roosterd.core.lifecycle.wake.macs import mac_of, usable_methods, why_unwakeable
from roosterd.core.lifecycle.wake.wake_queue import describe, withdraw
from roosterd.core.model.machine import Machine
from roosterd.core.model.wake import Wake

_EAGER = 60.0  # A packet sent during a shutdown is lost, so the first minute repeats quickly.
_SLOWER = 6  # After that, the pauses are so many times as long.
_MAX_ERRORS = 3  # A wake fails when its last method has had so many errors, and none delivered.
# A retry cannot mend these faults, and could lock an account.
_HOPELESS = (
    Diagnosis.CREDENTIALS_REFUSED,
    Diagnosis.NO_MAC,
    Diagnosis.SHARED_BMC,
    Diagnosis.WRONG_DEVICE,
)
# When the limits bind, wakes start in the order in which their causes are declared.
_URGENCY = {cause: position for position, cause in enumerate(Cause)}


def resume(pool: PoolState) -> None:
    """Has each request sent again that a restart may have lost. It counts as a new start."""
    groups = Counter[str]()
    for machine in pool.in_state(State.WAKING):
        wake = machine.wake
        if not wake or wake.delivered or pool.now >= wake.deadline:
            continue
        if wake.called_off:  # A first request that was sent later would escape the limits.
            withdraw(pool, machine, EventReason.NOT_DONE)
        else:
            pool.update_wake(machine, next_at=pool.now, sent_at=0.0, probe_next=False)
            groups[pool.rules(machine).group] += 1
    _count_starts(pool, groups)


def _count_starts(pool: PoolState, groups: Counter[str]) -> None:
    if groups:
        starts = limits.with_added(pool.global_state.starts, groups, pool.now, pool.policy.interval)
        pool.update_global(starts=starts)


def start_queued(pool: PoolState, just_planned: bool) -> None:
    """Starts the queued wakes that the limits allow, and notes what each other one waits for.

    A planned wake starts only on a plan made just now, so never for jobs that are gone.
    """
    pool.waits = {}
    if not pool.count(State.QUEUED):
        return
    stagger = limits.Limits(pool)
    awaits_plan = False  # A less urgent wake must not take the place of one that awaits a plan.
    for machine, wake in _queue(pool):
        if limit := stagger.blocking(machine, wake):
            pool.waits[machine.name] = limit
        elif awaits_plan or (wake.cause in PLANNED and not just_planned):
            awaits_plan = True
            pool.waits[machine.name] = Limit.NEXT_PLAN
        else:
            machine = _start(pool, machine, wake)
            stagger.count(machine, wake)
    _count_starts(pool, stagger.started)


def _queue(pool: PoolState) -> list[tuple[Machine, Wake]]:
    """Returns the queued wakes by their cause, their place in the plan, priority and age."""
    assignments = pool.plan.wakes if pool.plan else ()
    places = {assignment.machine: place for place, assignment in enumerate(assignments)}

    def place_in_line(queued: tuple[Machine, Wake]) -> tuple[int, int, int, int]:
        machine, wake = queued
        place_in_plan = places.get(machine.name, len(places))
        return _URGENCY[wake.cause], place_in_plan, -pool.rules(machine).priority, wake.id

    queued = [(machine, machine.wake) for machine in pool.in_state(State.QUEUED) if machine.wake]
    return sorted(queued, key=place_in_line)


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
    """Sends the next request of each wake under way, by its next method if one is due."""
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
    """Says whether the method in use has had its share of the timeout, and another is left."""
    rules = pool.rules(machine)
    rest = wake.methods[1:]
    if not rest or (wake.power is PowerState.ON and rest == (rules.status_method,)):
        return False  # The BMC could add nothing, and would get the credit for a slow boot.
    share = rules.timeout / max(1, len(rules.methods))
    return pool.now - wake.method_since >= share or is_late(pool, machine, wake)


def _send_next(pool: PoolState, machine: Machine, wake: Wake) -> None:
    """Sends an order to switch on. Where a device can tell, every other request reads the power."""
    rules = pool.rules(machine)
    is_eager = pool.now - wake.started_at < _EAGER
    next_at = pool.now + (rules.repeat if is_eager else rules.repeat * _SLOWER)
    if wake.probe_next and rules.status_method and wake.diagnosis not in _HOPELESS:
        pool.update_wake(machine, probe_next=False, next_at=next_at)
        pool.request(PowerRequest(machine.name, PowerOp.STATUS, rules.status_method, wake.id))
        return
    if wake.sent_at and not _is_worth_repeating(pool, machine, wake):
        pool.update_wake(machine, probe_next=True, next_at=next_at)
        return
    method = wake.methods[0]
    attempt = wake.attempt + 1
    machine = pool.update_wake(
        machine, attempt=attempt, sent_at=pool.now, probe_next=True, next_at=next_at
    )
    if not wake.sent_at:
        pool.record(EventKind.SENT, machine, method, attempt=attempt)
    nic = machine.nic._replace(mac=mac_of(pool, machine))
    pool.request(PowerRequest(machine.name, PowerOp.ON, method, wake.id, nic))


def _is_worth_repeating(pool: PoolState, machine: Machine, wake: Wake) -> bool:
    """Says whether the order to switch on that the method in use has sent may go again now."""
    rules = pool.rules(machine)
    method = wake.methods[0]
    has_had_its_answer = wake.power is PowerState.ON or wake.diagnosis in _HOPELESS
    if method is rules.status_method and has_had_its_answer:
        return False
    # A site's script was written for one call in each ROOSTER_INTERVAL.
    is_rare = pool.policy.capabilities[method].once_per_interval
    pause = max(rules.repeat, pool.policy.interval) if is_rare else 0.0
    return pool.now - wake.sent_at >= pause


def is_still_wanted(machine: Machine, request: PowerRequest) -> bool:
    """Says whether an order to switch on, or to cut, still fits the machine's record."""
    wake = machine.wake
    if request.op is PowerOp.CUT and machine.holds:
        return False
    if request.op is PowerOp.CUT and not wake:
        return machine.state is State.QUARANTINED  # That cut comes after the end of its wake.
    return bool(wake and wake.id == request.wake_id and not wake.called_off)


def on_power_result(pool: PoolState, request: PowerRequest, result: PowerResult) -> None:
    """Takes in what became of a wake's request: to switch on, to read the power, or to cut it."""
    machine = pool.machines.get(request.machine)
    if not machine:
        return
    wake = machine.wake if machine.state is State.WAKING else None
    if request.op is PowerOp.CUT:
        _on_cut_result(pool, machine, request, result, is_cycle=wake is not None)
    elif not wake or wake.id != request.wake_id:
        return  # The wake has ended meanwhile.
    elif wake.called_off and result.not_sent:
        if wake.attempt == 1:  # Nothing has reached the machine, so it cannot be booting.
            withdraw(pool, machine, EventReason.HELD if machine.holds else EventReason.COMMAND)
    elif result.diagnosis:
        _on_error(pool, machine, wake, request, result.diagnosis, result.detail)
    else:
        _on_success(pool, machine, wake, request, result.power)


def _on_cut_result(
    pool: PoolState, machine: Machine, request: PowerRequest, result: PowerResult, is_cycle: bool
) -> None:
    """Records a cut, which is either part of a power cycle or follows a quarantine."""
    purpose = EventReason.POWER_CYCLE if is_cycle else EventReason.QUARANTINED
    reason = EventReason.NOT_DONE if result.diagnosis else purpose
    pool.record(EventKind.POWER_CUT, machine, reason, request.wake_id, message=result.detail)
    if not (is_cycle or result.diagnosis or machine.state is State.UP):
        pool.update(machine, power_cut=True)
    if result.not_sent:
        pool.update(machine, stop_order=None)
    elif not is_cycle:  # Nothing will show whether this machine obeyed.
        wrong_device.note_ignored(pool, machine)


def _on_error(
    pool: PoolState,
    machine: Machine,
    wake: Wake,
    request: PowerRequest,
    diagnosis: Diagnosis,
    message: str,
) -> None:
    if diagnosis is not wake.diagnosis:
        pool.record(
            EventKind.METHOD_FAILED,
            machine,
            diagnosis,
            method=request.method,
            order=request.op,
            message=message,
        )
    machine = pool.update_wake(machine, diagnosis=diagnosis)
    if request.op is PowerOp.ON and request.method is wake.method:
        _method_failed(pool, machine, wake, diagnosis)


def _on_success(
    pool: PoolState, machine: Machine, wake: Wake, request: PowerRequest, power: PowerState | None
) -> None:
    changes: dict[str, Any] = {"delivered": wake.delivered or request.op is PowerOp.ON}
    if request.method is pool.rules(machine).status_method:
        changes["diagnosis"] = None
    # Right after a request to switch on, a device may truthfully still say "off".
    is_too_early = request.op is PowerOp.ON and power is PowerState.OFF
    if power and not is_too_early:
        changes["power"] = power
    machine = pool.update_wake(machine, **changes)
    if power is PowerState.ON and wake.power is not PowerState.ON:
        pool.record(EventKind.POWERED, machine, request.method)
    elif power is PowerState.OFF and request.op is PowerOp.STATUS:
        if len(wake.methods) > 1:
            _escalate(pool, machine, Diagnosis.STILL_OFF)
        else:
            pool.update_wake(machine, next_at=pool.now)


def _method_failed(pool: PoolState, machine: Machine, wake: Wake, diagnosis: Diagnosis) -> None:
    if len(wake.methods) > 1:
        _escalate(pool, machine, diagnosis)
    elif wake.delivered:  # An earlier method may yet work, so the wake goes back to it.
        first = usable_methods(pool, machine)[:1]
        pool.update_wake(machine, methods=first or wake.methods)
    elif diagnosis in _HOPELESS or wake.errors + 1 >= _MAX_ERRORS:
        fail(pool, machine, diagnosis)
    else:
        pool.update_wake(machine, errors=wake.errors + 1, probe_next=False)


def _escalate(pool: PoolState, machine: Machine, why: Diagnosis) -> Machine:
    """Gives up the method in use, and goes on with the next at once."""
    assert machine.wake
    old, *rest = machine.wake.methods
    pool.increment(CounterName.WAKES, old, WakeOutcome.ESCALATED)
    machine = pool.update_wake(
        machine,
        methods=tuple(rest),
        method_since=pool.now,
        next_at=pool.now,
        sent_at=0.0,
        probe_next=False,
    )
    pool.record(EventKind.ESCALATED, machine, why, after=old, method=rest[0])
    return machine
