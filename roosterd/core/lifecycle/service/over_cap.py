"""Gets back under a power cap: picks idle machines to power down, and on request holds others."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from roosterd.core.enums.events import EventReason
from roosterd.core.enums.machines import State
from roosterd.core.enums.service import Gate, WindowKind
from roosterd.core.lifecycle.service import holds, power_caps
from roosterd.core.lifecycle.service.power_caps import Headroom
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import Hold

_REASON = "over the power cap: "
_LEAST_HOLD = 300.0  # Room under the cap lifts no hold that is younger than this.


class Relief(NamedTuple):
    """What would bring the draw under every cap."""

    to_power_down: set[str]
    to_hold: dict[str, str]  # Each machine has the name of its cap.


def choose(pool: PoolState, may_power_down: Callable[[Machine], bool]) -> Relief:
    """Says what would bring the draw under every cap. It changes nothing."""
    relief = Relief(to_power_down=set(), to_hold={})
    if pool.global_state.paused_by:
        return relief

    def draw_once_empty(machine: Machine) -> float:
        return 0.0 if may_power_down(machine) else pool.rules(machine).watts

    def lasting_draw(machine: Machine) -> float:
        """Returns what the machine will draw once all that has been begun for it is done."""
        if machine.is_going_down or machine.name in relief.to_power_down:
            return 0.0
        if machine.is_held_for(WindowKind.CAP) or machine.name in relief.to_hold:
            return draw_once_empty(machine)
        return power_caps.draw(pool, machine)

    for cap in power_caps.caps(pool):
        machines = power_caps.powered(pool, cap)
        excess = sum(map(lasting_draw, machines)) - cap.max_watts
        if excess <= 0:
            continue
        for machine in sorted(machines, key=partial(_place_in_line, pool)):
            if excess <= 0:
                break
            before = lasting_draw(machine) if machine.state is State.UP else 0.0
            if not before:
                continue
            may_hold = cap.drain_to_cap and machine.gate is not Gate.NONE and not machine.holds
            if not machine.jobs_running and may_power_down(machine):
                relief.to_power_down.add(machine.name)
            elif may_hold and draw_once_empty(machine) < before:
                relief.to_hold[machine.name] = cap.name
            excess -= before - lasting_draw(machine)
    held = (machine for machine in pool.pending() if machine.is_held_for(WindowKind.CAP))
    relief.to_power_down.update(machine.name for machine in held if may_power_down(machine))
    return relief


def place_holds(pool: PoolState, to_hold: Mapping[str, str]) -> None:
    for name, cap in to_hold.items():
        hold = Hold(_REASON + cap, "roosterd", pool.now, source=WindowKind.CAP)
        holds.place(pool, pool.machines[name], hold)


def _place_in_line(pool: PoolState, machine: Machine) -> tuple[bool, int, int, float]:
    """Idle machines go first, then those of low priority, with few jobs, and idle for longest."""
    jobs = machine.jobs_running
    return bool(jobs), pool.rules(machine).priority, jobs, machine.idle_since


def lift_holds(pool: PoolState) -> None:
    """Lifts a cap's hold once the cap has room for the machine, or no longer holds any.

    A machine that is off needs no hold either, because the cap keeps it from being woken.
    """
    held: list[tuple[Machine, Hold]] = []
    for machine in pool.pending():
        held += [(machine, hold) for hold in machine.holds if hold.source is WindowKind.CAP]
    if not held:
        return
    headroom = Headroom(pool)
    reasons_in_force = {_REASON + cap.name for cap in power_caps.caps(pool) if cap.drain_to_cap}
    for machine, hold in held:
        may_end = pool.now - hold.since >= _LEAST_HOLD and not machine.power_down
        has_room = may_end and headroom.admits(machine)
        if has_room or hold.reason not in reasons_in_force or machine.state is not State.UP:
            holds.lift(pool, machine, hold, EventReason.HOLD_ENDED)
            if has_room:
                headroom.take(machine)
