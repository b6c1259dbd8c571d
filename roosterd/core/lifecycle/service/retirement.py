"""Removes the ads of a machine that has left for good, and then forgets it."""

from roosterd.core.actions import StartdOp, StartdRequest
from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import CommandResult
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake.wake_queue import call_off
from roosterd.core.model.machine import Machine

_RETRY = 10.0
_LAST_ADS = 15.0  # The ads of a machine that has just gone down may still be on their way.


def retire(pool: PoolState, machine: Machine, by: str) -> CommandResult:
    if machine.state in (State.UP, State.WAKING):
        return CommandResult.STILL_UP
    machine = call_off(pool, machine, EventReason.COMMAND, by)
    pool.update(machine, retired_by=by, restore_ad=False)
    return CommandResult.RETIRING


def proceed(pool: PoolState) -> None:
    for machine in pool.pending():
        name = machine.name
        if not machine.retired_by or name not in pool.polled_at:
            continue
        if machine.state is State.UP:
            on_result(pool, machine, "it has come up")
        elif pool.polled_at[name] < machine.slept_at + _LAST_ADS:
            continue
        elif name not in pool.statuses:
            if machine.retired_by == EventReason.LONG_GONE:
                pool.record(EventKind.FORGOTTEN, machine, EventReason.LONG_GONE)
            else:
                pool.record(
                    EventKind.FORGOTTEN, machine, EventReason.RETIRED, by=machine.retired_by
                )
            pool.remove(name)
            pool.polled_at[name] = pool.now  # A query that began earlier must not bring it back.
        elif pool.due((StartdOp.REMOVE_ADS, name), _RETRY):
            pool.request(StartdRequest(name, StartdOp.REMOVE_ADS))


def on_result(pool: PoolState, machine: Machine, error: str) -> None:
    if error and machine.retired_by:
        pool.record(EventKind.NOT_RETIRED, pool.update(machine, retired_by=""), message=error)
