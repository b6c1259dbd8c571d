"""Begins and ends what `roosterd wake --for` asks. `windows.kept_on` counts it as a window."""

from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import KeepOn


def begin(pool: PoolState, machine: Machine, by: str, seconds: float) -> None:
    """Keeps the machine on for so long from now, in place of any earlier such order."""
    until = pool.now + seconds
    machine = pool.update(machine, keep_on=KeepOn(by, until))
    pool.record(EventKind.KEPT_ON, machine, by=by, until=until)
    pool.timers.reset((EventKind.NOT_KEPT_AWAKE, machine.name))
    pool.plan_wanted = True  # Only a plan reopens a machine that is closed as surplus.


def end(pool: PoolState, machine: Machine, by: str) -> Machine:
    """Ends the order, if there is one, because a later order of this user contradicts it."""
    if not machine.keep_on:
        return machine
    machine = pool.update(machine, keep_on=None)
    pool.record(EventKind.KEEP_ON_ENDED, machine, EventReason.COMMAND, by=by)
    return machine


def expire(pool: PoolState) -> None:
    for machine in pool.pending():
        if machine.keep_on and machine.keep_on.until <= pool.now:
            machine = pool.update(machine, keep_on=None)
            pool.record(EventKind.KEEP_ON_ENDED, machine, EventReason.DEADLINE)
