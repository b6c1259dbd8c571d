"""What an administrator can order. Each returns a code for what it did, or why it did not."""

from dataclasses import replace

from roosterd.core import holds, sleeping
from roosterd.core.ledger import Ledger
from roosterd.core.lifecycle import at_rest, move
from roosterd.core.macs import usable_methods
from roosterd.core.model import Hold, Machine, Stop
from roosterd.core.queueing import enqueue, withdraw
from roosterd.core.terms import Cause, EventKind, Gate, State


def known(ledger: Ledger, name: str) -> Machine:
    """A machine that so far only the inventory names gets its record here."""
    if name not in ledger.machines:
        machine = ledger.put(Machine(name, State.MISSING, ledger.now))
        ledger.record(EventKind.DISCOVERED, machine, "inventory")
    return ledger.machines[name]


def wake(ledger: Ledger, machine: Machine, by: str) -> str:
    if machine.state is State.UP:
        return "stopping" if machine.stop else "already_up"
    if machine.state is State.WAKING:
        return "already_waking"
    if not usable_methods(ledger, machine):
        return "no_mac"
    enqueue(ledger, machine, Cause.MANUAL, by=by)
    return "queued"


def release(ledger: Ledger, machine: Machine, by: str) -> str:
    done = False
    if machine.hold and not machine.hold.file:
        machine, done = holds.lift(ledger, machine, "hold", by), True
    if (wake := machine.wake) and wake.origin in (State.BACKOFF, State.QUARANTINED):
        if machine.state is State.QUEUED and wake.cause is Cause.TRIAL:
            machine = withdraw(ledger, machine, "released")
        else:
            machine = ledger.update(machine, wake=replace(wake, origin=at_rest(machine)))
    forgiven = {
        "failures": 0,
        "misses": 0,
        "seen_failing": False,
        "diagnosis": None,
        "retry_at": 0.0,
    }
    if machine.state in (State.BACKOFF, State.QUARANTINED):
        to, why = at_rest(machine), machine.state
        machine = move(ledger, machine, EventKind.RELEASED, to, why, {"by": by}, **forgiven)
        done = True
    elif machine.failures:
        machine, done = ledger.update(machine, **forgiven), True
        ledger.record(EventKind.RELEASED, machine, "failures", by=by)
    ledger.wants_plan = True
    if holds.declared(ledger, machine):
        return "declared"
    return "released" if done else "nothing_to_release"


def forget(ledger: Ledger, machine: Machine, by: str) -> str:
    if machine.name in ledger.sightings:
        return "still_advertised"
    ledger.record(EventKind.FORGOTTEN, machine, "command", by=by)
    ledger.remove(machine.name)
    return "forgotten"


def drain(ledger: Ledger, machine: Machine, hold: Hold) -> str:
    if hold.then_off and (why := sleeping.standing_refusal(ledger, machine)):
        return why
    up = machine.state is State.UP
    holds.place(ledger, machine, hold if up else replace(hold, then_off=False))
    return "held_without_gate" if machine.gate is Gate.NONE else "held"


def sleep(ledger: Ledger, machine: Machine, by: str) -> str:
    if machine.state is not State.UP:
        return "not_up"
    if machine.stop:
        return "stopping"
    if why := sleeping.standing_refusal(ledger, machine):
        return why
    if machine.jobs_running:
        return "not_idle"
    ledger.update(machine, stop=Stop(f"command by {by}"))
    ledger.wants_plan = True
    return "stopping"


def pause(ledger: Ledger, by: str) -> str:
    if ledger.farm.paused_by:
        return "already_paused"
    ledger.update_farm(paused_by=by, paused_at=ledger.now)
    ledger.record(EventKind.PAUSED, by=by)
    return "paused"


def resume(ledger: Ledger, by: str) -> str:
    if not ledger.farm.paused_by:
        return "not_paused"
    ledger.update_farm(paused_by="", paused_at=0.0)
    ledger.record(EventKind.RESUMED, by=by)
    ledger.wants_plan = True
    return "resumed"
