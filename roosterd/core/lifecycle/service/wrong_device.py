"""Bars a device that seems to switch another machine, until an administrator trusts it again.

After an order to stop, its own machine should go away. If that one stays, and another goes away
or the device says "off", the order has gone to the wrong place.
"""

from dataclasses import replace
from typing import Any

from roosterd.core.enums.events import EventKind, EventReason
from roosterd.core.enums.power import Device
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import StopOrder

_MAX_NAMED = 5


def note_order(pool: PoolState, machine: Machine, device: Device) -> None:
    gone = machine.stop_order.gone if machine.stop_order else ()
    pool.update(machine, stop_order=StopOrder(device, pool.now, gone=gone))


def note_gone(pool: PoolState, other: Machine) -> None:
    """Takes note of a machine that was up, and has vanished or restarted without being told to."""
    for machine in pool.pending() if not other.is_going_down else ():
        if (order := machine.stop_order) and machine.name != other.name:
            _note(pool, machine, gone=tuple({*order.gone[: _MAX_NAMED - 1], other.name}))


def note_says_off(pool: PoolState, machine: Machine) -> Machine:
    return _note(pool, machine, says_off=True)


def note_ignored(pool: PoolState, machine: Machine) -> Machine:
    return _note(pool, machine, ignored=True)


def _note(pool: PoolState, machine: Machine, **evidence: Any) -> Machine:
    if not (order := pool.machines[machine.name].stop_order):
        return pool.machines[machine.name]
    order = replace(order, **evidence)
    if not (order.ignored and (order.gone or order.says_off)):
        return pool.update(machine, stop_order=order)
    machine = pool.update(machine, stop_order=None, wrong_device=order.device)
    why = EventReason.OTHER_WENT_AWAY if order.gone else EventReason.SAYS_OFF
    pool.record(EventKind.DEVICE_BARRED, machine, why, device=order.device, gone=sorted(order.gone))
    return machine


def end_watches(pool: PoolState) -> None:
    """A machine that lost its power is missed only when its ad has grown stale."""
    policy = pool.policy
    span = policy.sleep_timeout + policy.planning.stale_after + policy.negotiation_interval
    for machine in pool.pending():
        over = machine.stop_order and machine.stop_order.sent_at + span < pool.counted_at
        if over and not (machine.wake or machine.power_down):
            pool.update(machine, stop_order=None)
