"""What an administrator can order. Each returns a code for what it did, or why it did not."""

from dataclasses import replace

from roosterd.core.enums import Cause, EventKind, Gate, State
from roosterd.core.lifecycle import holds, power_down
from roosterd.core.lifecycle.macs import usable_methods
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.transitions import at_rest, move
from roosterd.core.lifecycle.wake_queue import enqueue, withdraw
from roosterd.core.model import Hold, Machine, PowerDown


def known(pool: PoolState, name: str) -> Machine:
    """A machine that so far only the inventory names gets its record here."""
    if name not in pool.machines:
        machine = pool.put(Machine(name, State.MISSING, pool.now))
        pool.record(EventKind.DISCOVERED, machine, "inventory")
    return pool.machines[name]


def wake(pool: PoolState, machine: Machine, by: str) -> str:
    if machine.state is State.UP:
        return "stopping" if machine.stop else "already_up"
    if machine.state is State.WAKING:
        return "already_waking"
    if not usable_methods(pool, machine):
        return "no_mac"
    enqueue(pool, machine, Cause.MANUAL, by=by)
    return "queued"


def release(pool: PoolState, machine: Machine, by: str) -> str:
    done = False
    if machine.hold and not machine.hold.file:
        machine, done = holds.lift(pool, machine, "hold", by), True
    if (wake := machine.wake) and wake.origin in (State.BACKOFF, State.QUARANTINED):
        if machine.state is State.QUEUED and wake.cause is Cause.TRIAL:
            machine = withdraw(pool, machine, "released")
        else:
            machine = pool.update(machine, wake=replace(wake, origin=at_rest(machine)))
    forgiven = {
        "failures": 0,
        "misses": 0,
        "seen_failing": False,
        "diagnosis": None,
        "retry_at": 0.0,
    }
    if machine.state in (State.BACKOFF, State.QUARANTINED):
        to, why = at_rest(machine), machine.state
        machine = move(pool, machine, EventKind.RELEASED, to, why, {"by": by}, **forgiven)
        done = True
    elif machine.failures:
        machine, done = pool.update(machine, **forgiven), True
        pool.record(EventKind.RELEASED, machine, "failures", by=by)
    pool.wants_plan = True
    if holds.declared(pool, machine):
        return "declared"
    return "released" if done else "nothing_to_release"


def forget(pool: PoolState, machine: Machine, by: str) -> str:
    if machine.name in pool.statuses:
        return "still_advertised"
    pool.record(EventKind.FORGOTTEN, machine, "command", by=by)
    pool.remove(machine.name)
    return "forgotten"


def drain(pool: PoolState, machine: Machine, hold: Hold) -> str:
    if hold.then_off and (why := power_down.standing_refusal(pool, machine)):
        return why
    up = machine.state is State.UP
    holds.place(pool, machine, hold if up else replace(hold, then_off=False))
    return "held_without_gate" if machine.gate is Gate.NONE else "held"


def sleep(pool: PoolState, machine: Machine, by: str) -> str:
    if machine.state is not State.UP:
        return "not_up"
    if machine.stop:
        return "stopping"
    if why := power_down.standing_refusal(pool, machine):
        return why
    if machine.jobs_running:
        return "not_idle"
    pool.update(machine, stop=PowerDown(f"command by {by}"))
    pool.wants_plan = True
    return "stopping"


def pause(pool: PoolState, by: str) -> str:
    if pool.global_state.paused_by:
        return "already_paused"
    pool.update_global(paused_by=by, paused_at=pool.now)
    pool.record(EventKind.PAUSED, by=by)
    return "paused"


def resume(pool: PoolState, by: str) -> str:
    if not pool.global_state.paused_by:
        return "not_paused"
    pool.update_global(paused_by="", paused_at=0.0)
    pool.record(EventKind.RESUMED, by=by)
    pool.wants_plan = True
    return "resumed"
