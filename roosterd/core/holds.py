"""Holds: no job may start on the machine. On the node, the gate enforces it."""

from roosterd.core.acts import Chore, Errand
from roosterd.core.census import Sighting
from roosterd.core.ledger import Ledger
from roosterd.core.model import Hold, Machine
from roosterd.core.queueing import withdraw
from roosterd.core.terms import Cause, EventKind, Gate, Mark, State

_SHUT = (Gate.CLOSED, Gate.BYPASSED)
_RETRY = 10.0
_SETTLE = 40.0  # a node takes some seconds to obey, and its slots report one by one
_EVICT_AGAIN = 30.0


def declared(ledger: Ledger, machine: Machine) -> Hold | None:
    now = ledger.now
    holds = ledger.rules(machine).holds
    return next((h for h in holds if h.since <= now and not 0 < h.until <= now), None)


def place(ledger: Ledger, machine: Machine, hold: Hold) -> Machine:
    if machine.state is State.QUEUED and machine.wake and machine.wake.cause is not Cause.MANUAL:
        machine = withdraw(ledger, machine, "held")
    machine = ledger.update(machine, hold=hold, gated=True, arrival=None)
    source = "declared" if hold.file else "command" if hold.by else "found_on_node"
    ledger.record(EventKind.HELD, machine, source, by=hold.by, note=hold.reason)
    ledger.forget_pace((Chore.CLOSE_GATE, machine.name))
    ledger.wants_plan = True
    return machine


def lift(ledger: Ledger, machine: Machine, why: str, by: str = "") -> Machine:
    stop = machine.stop if machine.stop and machine.stop.deadline else None
    machine = ledger.update(machine, hold=None, gate_failure="", stop=stop)
    ledger.record(EventKind.RELEASED, machine, why, by=by)
    ledger.forget_pace((Chore.OPEN_GATE, machine.name))
    ledger.wants_plan = True
    return machine


def follow_configuration(ledger: Ledger) -> None:
    named = [name for name, rules in ledger.policy.rules.items() if rules.holds]
    held = [machine.name for machine in ledger.attended() if machine.hold and machine.hold.file]
    for name in dict.fromkeys([*named, *held]):
        machine = ledger.machines.get(name)
        if machine is None or (machine.hold and machine.hold.by and not machine.hold.file):
            continue  # a hold made by command stands until it is released
        hold = declared(ledger, machine)
        if hold and hold != machine.hold:
            place(ledger, machine, hold)
        elif not hold and machine.hold and machine.hold.file:
            lift(ledger, machine, "hold_ended")


def adopt(ledger: Ledger) -> None:
    """A node that was drained stays drained, even if the database no longer says so."""
    for name, seen in ledger.sightings.items():
        if seen.gate in _SHUT or seen.mark is Mark.HELD:
            machine = ledger.machines[name]
            if not machine.hold and not machine.gated:
                place(ledger, machine, Hold(seen.hold_note or "unknown", by="", since=ledger.now))


def tend_gates(ledger: Ledger) -> None:
    booting = [ledger.machines[n] for n, s in ledger.sightings.items() if s.gate is Gate.BOOTING]
    for machine in {m.name: m for m in (*ledger.attended(), *booting)}.values():
        seen = ledger.sightings.get(machine.name)
        if seen is None or not seen.live:
            continue
        if machine.hold:
            _keep_closed(ledger, machine, machine.hold, seen)
        elif seen.gate is Gate.BOOTING or (machine.gated and seen.gate in _SHUT):
            if machine.gated or (ledger.plan and machine.name not in ledger.plan.excluded):
                _ask(ledger, machine, Chore.OPEN_GATE, seen, _RETRY)
        elif machine.gated and ledger.due(("ungate", machine.name), 2 * _RETRY):
            # Asked once more, in case an order to close was still on its way at the release.
            _ask(ledger, machine, Chore.OPEN_GATE, seen, 0.0)


def _keep_closed(ledger: Ledger, machine: Machine, hold: Hold, seen: Sighting) -> None:
    if seen.gate is Gate.NONE:
        _report(ledger, machine, "not_installed")
    elif seen.gate is not Gate.CLOSED or machine.gate_failure == "refused":
        note = f"{hold.by}: {hold.reason}" if hold.by else hold.reason
        _ask(ledger, machine, Chore.CLOSE_GATE, seen, _RETRY, note)
        if ledger.lasting(("ajar", machine.name), _SETTLE) and not machine.gate_failure:
            _report(ledger, machine, "bypassed" if seen.gate is Gate.BYPASSED else "not_closing")
    elif machine.gate_failure:
        ledger.record(EventKind.GATE_CLOSED, ledger.update(machine, gate_failure=""))
    overdue = seen.gate is Gate.CLOSED and seen.jobs_running and 0 < hold.evict_at <= ledger.now
    if overdue and _ask(ledger, machine, Chore.EVICT, seen, _EVICT_AGAIN):
        ledger.record(EventKind.EVICTING, machine, "deadline", jobs=seen.jobs_running)


def _ask(
    ledger: Ledger, machine: Machine, chore: Chore, seen: Sighting, every: float, note: str = ""
) -> bool:
    if due := ledger.due((chore, machine.name), every):
        ledger.acts.append(Errand(machine.name, chore, seen.address, note))
    return due


def _report(ledger: Ledger, machine: Machine, failure: str, message: str = "") -> None:
    if machine.gate_failure != failure:
        machine = ledger.update(machine, gate_failure=failure)
        ledger.record(EventKind.GATE_FAILED, machine, failure, message=message)


def take_outcome(ledger: Ledger, machine: Machine, chore: Chore, error: str) -> None:
    seen = ledger.sightings.get(machine.name)
    if error and (machine.stop or machine.state is not State.UP):
        return  # it went down in the meantime, and is asked again when it is back
    if chore is Chore.CLOSE_GATE and machine.hold:
        if error:
            bypassed = seen and seen.gate is Gate.BYPASSED
            _report(ledger, machine, "bypassed" if bypassed else "refused", error)
        elif machine.gate_failure == "refused":
            ledger.record(EventKind.GATE_CLOSED, ledger.update(machine, gate_failure=""))
    elif chore is Chore.OPEN_GATE and not machine.hold and seen and seen.gate not in _SHUT:
        ledger.update(machine, gated=False, gate_failure="")
    elif chore is Chore.OPEN_GATE and error and machine.gated and not machine.hold:
        _report(ledger, machine, "not_opening", error)
