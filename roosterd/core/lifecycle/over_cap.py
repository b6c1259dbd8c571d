"""Gets back under a power cap: picks idle machines to power down, and on request drains others."""

from collections.abc import Callable

from roosterd.core.enums import EventReason, Gate, State, WindowKind
from roosterd.core.lifecycle import holds, power_caps
from roosterd.core.lifecycle.power_caps import Cap, Headroom
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import Hold, Machine

_REASON = "over the power cap: "
_LEAST_HOLD = 300.0


def shed(pool: PoolState, may_power_down: Callable[[Machine], bool]) -> set[str]:
    """Returns the idle machines to power down, and places and lifts the holds of caps."""
    caps, chosen = power_caps.caps(pool), set[str]()
    _lift_holds(pool, caps)
    for cap in caps if not pool.global_state.paused_by else ():
        machines = [m for m in power_caps.powered(pool, cap) if m.name not in chosen]
        excess = sum(_lasting_draw(pool, m, may_power_down) for m in machines) - cap.watts
        for machine in sorted(machines, key=lambda m: _order(pool, m)) if excess > 0 else ():
            if excess <= 0 or machine.state is not State.UP or machine.is_going_down:
                continue
            before = _lasting_draw(pool, machine, may_power_down)
            if before and not machine.jobs_running and may_power_down(machine):
                chosen.add(machine.name)
                excess -= before
            elif cap.drains and machine.gate is not Gate.NONE and not machine.holds:
                after = 0.0 if may_power_down(machine) else pool.rules(machine).watts
                if after < before:
                    hold = Hold(_REASON + cap.name, "roosterd", pool.now, source=WindowKind.CAP)
                    holds.place(pool, machine, hold)
                    excess -= before - after
    drained = (m for m in pool.pending() if m.is_held_for(WindowKind.CAP))
    return chosen | {machine.name for machine in drained if may_power_down(machine)}


def _order(pool: PoolState, machine: Machine) -> tuple[bool, int, int, float]:
    jobs = machine.jobs_running
    return bool(jobs), pool.rules(machine).priority, jobs, machine.idle_since


def _lasting_draw(
    pool: PoolState, machine: Machine, may_power_down: Callable[[Machine], bool]
) -> float:
    """Returns what the machine will draw once all that has been begun for it is done."""
    if machine.is_going_down:
        return 0.0
    if machine.is_held_for(WindowKind.CAP):
        return 0.0 if may_power_down(machine) else pool.rules(machine).watts
    return power_caps.draw(pool, machine)


def _lift_holds(pool: PoolState, caps: list[Cap]) -> None:
    """A machine that is off needs no hold, because the cap keeps it from being woken."""
    held = [(m, h) for m in pool.pending() for h in m.holds if h.source is WindowKind.CAP]
    headroom = Headroom(pool) if held else None
    draining = {_REASON + cap.name for cap in caps if cap.drains}
    for machine, hold in held:
        may_end = pool.now - hold.since >= _LEAST_HOLD and not machine.power_down
        has_room = may_end and headroom is not None and headroom.admits(machine)
        if has_room or hold.reason not in draining or machine.state is not State.UP:
            holds.lift(pool, machine, hold, EventReason.HOLD_ENDED)
            if has_room and headroom:
                headroom.take(machine)
