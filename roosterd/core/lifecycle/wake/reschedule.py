"""Asks the negotiator for a cycle when a machine that jobs wait for has begun to take jobs.

The negotiator would find the machine only in its next regular cycle, up to a minute later. After
any cycle it rests for NEGOTIATOR_CYCLE_DELAY, so a request waits a little for the machines that are
about to follow.
"""

import math
from collections.abc import Iterator, Sequence

from roosterd.core.actions import RescheduleRequest
from roosterd.core.collector_view import MachineStatus
from roosterd.core.enums.service import Gate
from roosterd.core.lifecycle import condition
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine
from roosterd.core.planner.plan import Plan

_LEAST_PAUSE = 10.0
_BUSY_SHARE = 1 / 4  # No request has the negotiator at work for more than this share of its time.


def takes_jobs(pool: PoolState, machine: Machine, status: MachineStatus | None) -> bool:
    """Says whether the negotiator would find the machine willing, going by these ads."""
    if not (status and status.live and status.gate in (Gate.NONE, Gate.OPEN)):
        return False
    is_unready = machine.warm_up or condition.is_refusing(machine)
    return not (is_unready or status.drained or status.is_surplus(pool.now))


def request(pool: PoolState) -> None:
    """Asks for a cycle if one is due."""
    plan = pool.plan
    if not (plan and pool.opened_at):
        return
    seen_until = max(plan.last_cycle, pool.now - plan.negotiator_period)
    pool.opened_at = {name: at for name, at in pool.opened_at.items() if at > seen_until}
    awaited = [name for name in pool.opened_at if name in plan.served]
    if not awaited or _waits_for_others(pool, plan, awaited):
        return
    least_period = plan.negotiator_duration / _BUSY_SHARE
    if pool.now - plan.last_cycle < least_period:
        return
    if pool.take_if_due(RescheduleRequest, max(_LEAST_PAUSE, least_period)):
        pool.request(RescheduleRequest())
        pool.opened_at = {}


def _waits_for_others(pool: PoolState, plan: Plan, ready: Sequence[str]) -> bool:
    """Says whether the cycle had better wait for other machines that jobs count on.

    Without the wait, those have the negotiator's whole rest before them. With it, all the ready
    ones lose time. So the more are ready, and the fewer are to come, the shorter the wait is.
    """
    first = pool.machines[ready[0]]
    rest = plan.negotiator_rest
    rested_at = plan.last_cycle + plan.negotiator_duration + rest
    could_begin = max(pool.opened_at[first.name], rested_at)
    if pool.now - could_begin >= rest:
        return False
    begins = max(pool.now, could_begin)
    due_in = [due - begins for due in _times_of_the_others(pool, plan, first)]
    near = [seconds for seconds in due_in if -rest / 2 < seconds < rest]
    return any(seconds < rest * len(near) / (len(near) + len(ready)) for seconds in near)


def _times_of_the_others(pool: PoolState, plan: Plan, first: Machine) -> Iterator[float]:
    """Yields when each further machine that jobs count on should begin to take them."""
    opened_at = pool.opened_at[first.name]
    for machine in pool.pending():
        status = pool.statuses.get(machine.name)
        if machine.name not in plan.served or takes_jobs(pool, machine, status):
            continue
        if machine.surplus:  # The machine has been told to reopen.
            yield opened_at
        elif machine.boot_time and machine.warm_up_time is not None:
            yield _woken_at(machine) + machine.boot_time + machine.warm_up_time
        else:
            yield _woken_at(machine) + opened_at - _woken_at(first)


def _woken_at(machine: Machine) -> float:
    """Returns when the machine's wake for jobs began, or minus infinity if it has none."""
    if machine.awaiting_job:
        return machine.awaiting_job.woken_at
    return machine.wake.started_at if machine.wake else -math.inf
