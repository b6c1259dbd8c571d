"""Asks the negotiator for a cycle when a machine that jobs wait for has begun to take jobs.

The negotiator would find the machine only in its next regular cycle, up to a minute later. After
any cycle it rests for NEGOTIATOR_CYCLE_DELAY, so a request waits a little for the machines that are
about to follow.
"""

import math

from roosterd.core.actions import RescheduleRequest
from roosterd.core.collector_view import MachineStatus
from roosterd.core.enums.service import Gate
from roosterd.core.lifecycle import condition
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine
from roosterd.core.planner.plan import Plan

_TOGETHER = 10.0  # A request waits so long at most. That is half of the negotiator's usual rest.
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
    if not awaited or _waits_for_others(pool, plan, first=pool.machines[awaited[0]]):
        return
    least_period = plan.negotiator_duration / _BUSY_SHARE
    if pool.now - plan.last_cycle < least_period:
        return
    if pool.take_if_due(RescheduleRequest, max(_LEAST_PAUSE, least_period)):
        pool.request(RescheduleRequest())
        pool.opened_at = {}


def _waits_for_others(pool: PoolState, plan: Plan, first: Machine) -> bool:
    """Says whether another machine that jobs wait for is due soon after the first one."""
    opened_at = pool.opened_at[first.name]
    if pool.now - opened_at >= _TOGETHER:
        return False
    first_took = opened_at - _woken_at(first)
    for machine in pool.pending():
        status = pool.statuses.get(machine.name)
        if machine.name not in plan.served or takes_jobs(pool, machine, status):
            continue
        if machine.surplus:  # The machine has been told to reopen.
            return True
        takes = first_took
        if machine.boot_time and machine.warm_up_time is not None:
            takes = machine.boot_time + machine.warm_up_time
        if abs(_woken_at(machine) + takes - opened_at) < _TOGETHER:
            return True
    return False


def _woken_at(machine: Machine) -> float:
    """Returns when the machine's wake for jobs began, or minus infinity if it has none."""
    if machine.awaiting_job:
        return machine.awaiting_job.woken_at
    return machine.wake.started_at if machine.wake else -math.inf
