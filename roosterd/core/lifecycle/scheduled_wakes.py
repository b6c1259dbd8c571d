"""Queues the wakes that windows ask for: to keep machines on, and to bring them back."""

from roosterd.core.enums import Cause, EventReason, State, WindowKind
from roosterd.core.lifecycle import windows
from roosterd.core.lifecycle.macs import usable_methods
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake_queue import SCHEDULED, enqueue, withdraw
from roosterd.core.model import Machine
from roosterd.core.planner.plan import Plan
from roosterd.core.setting_declaration import DAY


def queue_due(pool: PoolState, plan: Plan) -> None:
    _note_machines_up_before_outages(pool)
    kept_on = windows.kept_on(pool)
    wanted = dict.fromkeys(_to_restore(pool), Cause.RESTORE) | dict.fromkeys(
        kept_on, Cause.CALENDAR
    )
    for machine in pool.in_state(State.QUEUED):
        if machine.wake and machine.wake.cause in SCHEDULED and machine.name not in wanted:
            withdraw(pool, machine, EventReason.WINDOW_ENDED)
    for name, cause in wanted.items():
        if name not in plan.excluded and _may_wake(pool, pool.machines[name], cause):
            enqueue(pool, pool.machines[name], cause)


def _may_wake(pool: PoolState, machine: Machine, cause: Cause) -> bool:
    """After a power cut, a machine that has vanished is taken to have lost its power."""
    rules = pool.rules(machine)
    if machine.state is State.MISSING:
        is_ours = rules.wake_missing or cause is Cause.RESTORE
        may_wake = is_ours and machine.failures < rules.max_failures
    elif machine.wake:  # A wake that waits for its jobs' sake must not hold up the window.
        may_wake = machine.state is State.QUEUED and bool(machine.wake.jobs)
    else:
        may_wake = machine.state is State.ASLEEP
    return may_wake and bool(usable_methods(pool, machine))


def _note_machines_up_before_outages(pool: PoolState) -> None:
    for machine in pool.pending():
        ends = [hold.until for hold in machine.holds if hold.source is WindowKind.OUTAGE]
        if ends and (machine.state is State.UP or machine.restore_at):
            pool.update(machine, restore_at=max(ends))
        elif machine.restore_at > pool.now:  # The outage was cancelled.
            pool.update(machine, restore_at=pool.now)


def _to_restore(pool: PoolState) -> list[str]:
    names = []
    for machine in pool.pending():
        if 0 < machine.restore_at <= pool.now and not machine.is_held_for(WindowKind.OUTAGE):
            seen = pool.statuses.get(machine.name)
            is_up = machine.state is State.UP and not machine.power_down
            is_back = is_up and seen and seen.live and seen.heard + 1 >= machine.restore_at
            is_left = machine.is_held_by_hand or machine.retired_by
            if is_back or is_left or pool.now > machine.restore_at + DAY:
                pool.update(machine, restore_at=0.0)
            else:
                names.append(machine.name)
    return names
