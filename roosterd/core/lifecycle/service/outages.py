"""Remembers which machines were up before an outage, until each is back or is given up."""

from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import Gate, WindowKind
from roosterd.core.hold_notes import note_of
from roosterd.core.lifecycle.observe import SHUTDOWN_AD_GRACE
from roosterd.core.lifecycle.service import windows
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake.macs import usable_methods
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import Window
from roosterd.core.setting_declaration import DAY

_LATE_POWER = DAY
_CLOCKS_DIFFER = 40.0  # An ad from further ahead is from before the clock was stepped back.


def may_lack_power(pool: PoolState, machine: Machine) -> bool:
    """Says whether an outage has lately ended, and the machine has not come up since.

    The mains may return late, so for a while a failed wake proves nothing.
    """
    return bool(machine.power_due) and pool.now < machine.power_due + _LATE_POWER


def note_end(pool: PoolState, outage: Window) -> None:
    """Notes that the power is due back, and which machines are to be woken.

    roosterd may have been away since before the outage's holds, and so have noted no machine yet.
    """
    for machine in list(windows.machines_of(pool, outage)):
        vanished = machine.state is State.MISSING and machine.since >= outage.start
        if machine.state is State.UP or (vanished and machine.joined):
            pool.update(machine, restore_at=min(outage.end, pool.now))
        pool.update(machine, power_due=pool.now)


def update_restores(pool: PoolState) -> None:
    """Notes the machines that an outage finds up, until each is back or is given up."""
    for machine in pool.pending():
        ends = [hold.until for hold in machine.holds if hold.source is WindowKind.OUTAGE]
        if ends:
            if machine.state is State.UP or machine.restore_at:
                pool.update(machine, restore_at=max(ends))
        elif machine.restore_at > pool.now:  # The outage was cancelled.
            pool.update(machine, restore_at=pool.now)
        elif machine.restore_at and _is_back(pool, machine):
            pool.update(machine, restore_at=0.0, power_due=0.0)
        elif machine.restore_at and (why := _why_given_up(pool, machine)):
            machine = pool.update(machine, restore_at=0.0)
            pool.record(EventKind.NOT_RESTORED, machine, message=why)


def _is_back(pool: PoolState, machine: Machine) -> bool:
    """Says whether the machine is up after its outage.

    The ad of a machine that lost its power stays for a while, so it must be a new one.
    """
    status = pool.statuses.get(machine.name)
    is_up = machine.state is State.UP and not machine.is_going_down
    if not (is_up and status and status.live):
        return False
    if machine.stop_order and status.heard <= machine.stop_order.sent_at + SHUTDOWN_AD_GRACE:
        return False  # It may have joined while a cut of its power was on its way.
    note = note_of(machine.holds) if machine.holds else None
    if status.gate is Gate.CLOSED and status.hold_note != note:
        return False  # Its startd has yet to show that it has heard of the outage's end.
    # Of these two, only `power_due` follows a step of the clock, as the times of ads may do.
    ended_at = max(machine.restore_at, machine.power_due)
    # The collector's times are whole seconds.
    return ended_at - 1 <= status.heard <= pool.now + _CLOCKS_DIFFER


def _why_given_up(pool: PoolState, machine: Machine) -> str:
    if machine.is_up_or_waking or not pool.plan:
        return ""
    if machine.is_held_by_hand:
        return "it is held"
    if machine.name in pool.plan.excluded:
        return "ROOSTER_UNHIBERNATE excludes it"
    if not usable_methods(pool, machine):
        return "it has no usable MAC and no other method"
    if machine.state is State.QUARANTINED or machine.failures >= pool.rules(machine).max_failures:
        return "its wakes keep failing"
    return ""
