"""Power-down: fence an idle machine, shut it down softly, confirm, and undo it all on failure."""

from collections import Counter
from dataclasses import replace
from typing import Any

from roosterd.core import breaker, limits
from roosterd.core.acts import Chore, Errand, Switch
from roosterd.core.ledger import Ledger
from roosterd.core.macs import usable_methods
from roosterd.core.model import Machine, Outcome, Stop
from roosterd.core.observing import (
    LAST_WORDS,
    WITH_BMC,
    fall_asleep,
    go_missing,
    in_doubt,
    is_awaited,
    is_live,
)
from roosterd.core.plan import Plan
from roosterd.core.terms import Diagnosis, EventKind, Gate, Method, Order, Power, SleepMethod, State

_PACE = 5.0


def standing_refusal(ledger: Ledger, machine: Machine) -> str | None:
    """What rules out a power-down whatever the machine is doing."""
    if ledger.rules(machine).sleep_method is None:
        return "no_sleep_method"
    return None if usable_methods(ledger, machine) else "cannot_be_woken"


def refusal(ledger: Ledger, machine: Machine, plan: Plan, idle: Counter[str]) -> str | None:
    """`idle` counts, by group, the machines that could serve as warm spares."""
    rules = ledger.rules(machine)
    if why := standing_refusal(ledger, machine):
        return why
    if machine.jobs_running or not is_live(ledger, machine.name):
        return "not_idle"
    if machine.hold:
        return None
    if machine.name in plan.excluded:
        return "cannot_be_woken"
    if machine.name in plan.served or machine.name in plan.kept_awake:
        return "needed"
    if not plan.complete or in_doubt(ledger):
        return "pool_unknown"
    return "warm_spare" if idle[rules.group] <= rules.spares else None


def begin(ledger: Ledger, plan: Plan) -> None:
    """Called only with a plan made just now, which says what waiting jobs need."""
    up = [m for m in ledger.in_state(State.UP) if not m.jobs_running]
    free = [m for m in up if not (m.hold or m.name in plan.served or (m.stop and m.stop.deadline))]
    idle = Counter(ledger.rules(machine).group for machine in free)
    policy, begun = ledger.policy, Counter[str]()
    recent = limits.within(ledger.farm.stops, ledger.now, abs(policy.interval)).total()
    for machine in ledger.attended():
        if machine.stop and not machine.stop.deadline and machine.jobs_running:
            _abandon(ledger, machine, "not_idle")  # or the order would strike hours later
    for machine in sorted(up, key=lambda m: (m.stop is None, m.idle_since)):
        if not (reason := _reason_to_stop(ledger, machine)):
            continue
        if why := refusal(ledger, machine, plan, idle):
            if machine.stop:
                _abandon(ledger, machine, why)
        elif not 0 < policy.max_sleeps <= recent + begun.total():
            group = ledger.rules(machine).group
            begun[group] += 1
            idle[group] -= not machine.hold
            _fence(ledger, machine, reason)
    if begun:
        stops = limits.extended(ledger.farm.stops, begun, ledger.now, abs(policy.interval))
        ledger.update_farm(stops=stops)


def _reason_to_stop(ledger: Ledger, machine: Machine) -> str | None:
    policy, now, after = ledger.policy, ledger.now, ledger.rules(machine).sleep_after
    if machine.stop:
        return None if machine.stop.deadline else machine.stop.reason
    rested = now - machine.stopped_at >= policy.min_awake
    if machine.hold:
        wanted = machine.hold.then_off and machine.gate is Gate.CLOSED
        return "drained" if wanted and (rested or machine.stopped_at < machine.hold.since) else None
    # With waking off or failing everywhere, a machine that is up is worth keeping.
    if not after or ledger.farm.paused_by or policy.interval < 0 or breaker.is_open(ledger):
        return None
    settled = now - machine.since >= policy.min_awake and not machine.arrival
    return "idle" if settled and rested and now - machine.idle_since >= after else None


def _fence(ledger: Ledger, machine: Machine, reason: str) -> None:
    hibernate = ledger.rules(machine).sleep_method is SleepMethod.HIBERNATE
    stop = Stop(reason, deadline=ledger.now + ledger.policy.sleep_timeout, ordered=hibernate)
    machine = ledger.update(machine, stop=stop, stopped_at=ledger.now)
    ledger.record(EventKind.STOPPING, machine, reason)
    chore = Chore.FENCE_AND_HIBERNATE if hibernate else Chore.FENCE
    ledger.acts.append(Errand(machine.name, chore, ledger.sightings[machine.name].address))


def proceed(ledger: Ledger) -> None:
    for machine in ledger.attended():
        if machine.stop and machine.stop.deadline:
            _step(ledger, machine, machine.stop)
        elif machine.restore_ad:
            _restore_ad(ledger, machine)


def remove_stray_fences(ledger: Ledger) -> None:
    """A fence outlives a suspend, and a lost database."""
    for name, seen in ledger.sightings.items():
        if seen.fenced and seen.live:
            machine = ledger.machines[name]
            if machine.state is State.UP and not machine.stop:
                _unfence(ledger, machine)


def _step(ledger: Ledger, machine: Machine, stop: Stop) -> None:
    seen, method = ledger.sightings.get(machine.name), ledger.rules(machine).sleep_method
    needed = not machine.hold and ledger.plan and machine.name in ledger.plan.served
    if stop.undoing:
        _unfence(ledger, machine)
    elif _is_past(ledger, machine, stop) and is_live(ledger, machine.name):
        _undo(ledger, machine, "did_not_go_down")
    elif stop.ordered:  # with its ad gone, the BMC is asked even late: roosterd may have been away
        if method and method in WITH_BMC and ledger.due(("confirm", machine.name), _PACE):
            ledger.acts.append(Switch(machine.name, Order.STATUS, Method(method)))
    elif needed or method in (None, SleepMethod.HIBERNATE):
        _undo(ledger, machine, "needed" if needed else "no_sleep_method")
    elif method and stop.fenced and seen and seen.live and seen.fenced and not seen.jobs_running:
        # Sent once: a second press of the power button could catch the machine booting.
        _change(ledger, machine, ordered=True)
        ledger.acts.append(Switch(machine.name, Order.SHUTDOWN, Method(method), nic=machine.nic))


def _is_past(ledger: Ledger, machine: Machine, stop: Stop) -> bool:
    return ledger.sighted_at.get(machine.name, 0.0) >= stop.deadline


def _change(ledger: Ledger, machine: Machine, **changes: Any) -> Machine:
    assert machine.stop
    return ledger.update(machine, stop=replace(machine.stop, **changes))


def _undo(ledger: Ledger, machine: Machine, why: str, message: str = "") -> None:
    machine = _change(ledger, machine, undoing=True, ordered=False)
    ledger.record(EventKind.STOP_UNDONE, machine, why, message=message)
    _unfence(ledger, machine)


def _abandon(ledger: Ledger, machine: Machine, why: str) -> None:
    ledger.record(EventKind.STOP_UNDONE, ledger.update(machine, stop=None), why)


def _unfence(ledger: Ledger, machine: Machine) -> None:
    seen = ledger.sightings.get(machine.name)
    if seen and seen.live and ledger.due((Chore.UNFENCE, machine.name), _PACE):
        ledger.acts.append(Errand(machine.name, Chore.UNFENCE, seen.address))


def _restore_ad(ledger: Ledger, machine: Machine) -> None:
    """A clean shutdown withdraws the ads, perhaps a while after the offline one was seen."""
    seen = ledger.sightings.get(machine.name)
    if seen and seen.offline and not seen.fenced:
        if ledger.now - machine.slept_at > 2 * LAST_WORDS:
            ledger.update(machine, restore_ad=False)
    elif machine.state is not State.WAKING and machine.name in ledger.sighted_at:
        pace = _PACE if ledger.now - machine.slept_at < 2 * LAST_WORDS else 60 * _PACE
        if ledger.due((Chore.RESTORE_AD, machine.name), pace):
            ledger.acts.append(Errand(machine.name, Chore.RESTORE_AD))


def take_errand(ledger: Ledger, machine: Machine, chore: Chore, error: str) -> None:
    if not machine.stop or not machine.stop.deadline:
        return
    if chore is Chore.UNFENCE:
        if machine.stop.undoing and not error:
            ledger.update(machine, stop=None)
            ledger.wants_plan = True
    elif machine.stop.undoing:
        return
    elif error == "not_idle":
        _abandon(ledger, machine, error)
    elif error:
        _undo(ledger, machine, "fence_failed", error)
    else:
        _change(ledger, machine, fenced=True)


def take_outcome(ledger: Ledger, act: Switch, outcome: Outcome) -> None:
    machine = ledger.machines.get(act.machine)
    if not machine or not machine.stop or not machine.stop.ordered:
        return
    if act.order is Order.STATUS and outcome.power is Power.OFF:
        fall_asleep(ledger, machine, "powered_down")
    elif act.order is Order.STATUS:
        gone = not (is_live(ledger, machine.name) or is_awaited(ledger, machine.name))
        if gone and _is_past(ledger, machine, machine.stop):
            conclude = go_missing if outcome.power is Power.ON else fall_asleep
            conclude(ledger, machine, "shutdown_unconfirmed")
    # An order to a BMC that fell silent may have arrived all the same: only the deadline tells.
    elif act.order is Order.SHUTDOWN and outcome.diagnosis not in (None, Diagnosis.BMC_UNREACHABLE):
        _undo(ledger, machine, str(outcome.diagnosis), outcome.detail)
