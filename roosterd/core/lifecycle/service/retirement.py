"""Removes the ads of a machine that has left for good, and then forgets it."""

from roosterd.core.actions import StartdOp, StartdRequest
from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import CommandResult
from roosterd.core.lifecycle.forgetting import forget
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake.wake_queue import call_off
from roosterd.core.model.machine import Machine

_RETRY = 10.0
_LAST_ADS = 15.0  # The ads of a machine that has just gone down may still be on their way.


def retire(pool: PoolState, machine: Machine, by: str) -> CommandResult:
    """Begins the retirement of a machine that is down."""
    if machine.is_up_or_waking:
        return CommandResult.STILL_UP
    machine = call_off(pool, machine, EventReason.COMMAND, by)
    pool.update(machine, retired_by=by, restore_ad=False)
    return CommandResult.RETIRING


def proceed(pool: PoolState) -> None:
    """Has the ads of each retired machine removed, and forgets it once the collector has none."""
    for machine in pool.pending():
        name = machine.name
        if not machine.retired_by or name not in pool.polled_at:
            continue
        if machine.state is State.UP:
            _give_up(pool, machine, "it has come up")
        elif pool.polled_at[name] < machine.slept_at + _LAST_ADS:
            continue
        elif name not in pool.statuses:
            _forget(pool, machine)
        elif pool.take_if_due((StartdOp.REMOVE_ADS, name), _RETRY):
            pool.request(StartdRequest(name, StartdOp.REMOVE_ADS))


def _forget(pool: PoolState, machine: Machine) -> None:
    if machine.retired_by == EventReason.LONG_GONE:  # pool.forget_after has retired it.
        forget(pool, machine, EventReason.LONG_GONE)
    else:
        forget(pool, machine, EventReason.RETIRED, by=machine.retired_by)
    pool.polled_at[machine.name] = pool.now  # A query that began earlier must not bring it back.


def on_result(pool: PoolState, machine: Machine, error: str) -> None:
    """Takes in the collector's answer to the removal of a machine's ads."""
    if error and machine.retired_by:
        _give_up(pool, machine, error)


def _give_up(pool: PoolState, machine: Machine, why: str) -> None:
    machine = pool.update(machine, retired_by="")
    pool.record(EventKind.NOT_RETIRED, machine, message=why)
