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
    """Begins to watch what follows an order to stop that has gone to this device."""
    gone = machine.stop_order.gone if machine.stop_order else ()
    pool.update(machine, stop_order=StopOrder(device, pool.now, gone=gone))


def note_gone(pool: PoolState, other: Machine) -> None:
    """Takes note of a machine that was up, and has vanished or restarted without being told to."""
    if other.is_going_down or other.is_switching_off:
        return
    for machine in pool.pending():
        order = machine.stop_order
        if order and machine.name != other.name:
            _note(pool, machine, gone=tuple({*order.gone[: _MAX_NAMED - 1], other.name}))


def note_says_off(pool: PoolState, machine: Machine) -> Machine:
    """Notes that the device reported no power, while the machine's startd answered."""
    return _note(pool, machine, says_off=True)


def note_ignored(pool: PoolState, machine: Machine) -> Machine:
    """Notes that the machine has had its time to obey an order to stop, if it had one."""
    return _note(pool, machine, ignored=True)


def _note(pool: PoolState, machine: Machine, **evidence: Any) -> Machine:
    """Adds evidence to the machine's order to stop, and bars the device once there is enough."""
    machine = pool.machines[machine.name]
    if not machine.stop_order:
        return machine
    order = replace(machine.stop_order, **evidence)
    if not (order.ignored and (order.gone or order.says_off)):
        return pool.update(machine, stop_order=order)
    machine = pool.update(machine, stop_order=None, wrong_device=order.device)
    why = EventReason.OTHER_WENT_AWAY if order.gone else EventReason.SAYS_OFF
    pool.record(EventKind.DEVICE_BARRED, machine, why, device=order.device, gone=sorted(order.gone))
    return machine


def end_watches(pool: PoolState) -> None:
    """Stops watching the orders that are too old for anything more to follow from them.

    A machine that lost its power is missed only when its ad has grown stale.
    """
    policy = pool.policy
    span = policy.sleep_timeout + policy.planning.stale_after + policy.negotiation_interval
    for machine in pool.pending():
        is_over = machine.stop_order and machine.stop_order.sent_at + span < pool.counted_at
        if is_over and not (machine.wake or machine.power_down):
            pool.update(machine, stop_order=None)
