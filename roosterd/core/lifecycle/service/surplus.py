"""Closes the surplus machines to new jobs, and reopens them. `planner/surplus` chooses them.

This is no hold. The node does not store the order, and reopens by itself when the order lapses, so
roosterd has to renew it. It does that only on a new plan: a roosterd that has stopped, or cannot
see the pool, keeps no machine closed for long.
"""

from dataclasses import replace

from roosterd.core.actions import StartdOp, StartdRequest
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.machines import Condition, State
from roosterd.core.enums.service import UNDER_WAY, Gate
from roosterd.core.lifecycle import collector_gaps
from roosterd.core.lifecycle.condition import condition
from roosterd.core.lifecycle.service import power_down, windows
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake import breaker
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import Surplus
from roosterd.core.planner.plan import Plan
from roosterd.core.setting_declaration import HOUR

# An order lasts for so many negotiation intervals, and at least for so many seconds.
_INTERVALS = 20
_SHORTEST_ORDER = 40.0
_RENEW_WITH_LEFT = 0.4  # An order is renewed when only this share of its time is left.
_RETRY = 10.0
_PAUSE_AFTER_A_FAILURE = HOUR


def closable(pool: PoolState) -> dict[str, float]:
    """Returns the machines that roosterd would power down if they were idle, and may close."""
    policy = pool.policy
    is_paused = pool.global_state.paused_by or policy.dry_run or policy.interval < 0
    if is_paused or breaker.is_open(pool) or collector_gaps.awaits_reports(pool):
        return {}
    machines = [machine for machine in pool.in_state(State.UP) if _may_close(pool, machine)]
    kept_on = windows.kept_on(pool) if machines else {}
    return {
        machine.name: pool.rules(machine).idle_time
        for machine in machines
        if machine.name not in kept_on
    }


def _may_close(pool: PoolState, machine: Machine) -> bool:
    if not pool.rules(machine).sleep_after or power_down.why_impossible(pool, machine):
        return False
    status = pool.statuses.get(machine.name)
    if not (status and status.gate is Gate.OPEN and status.surplus_until is not None):
        return False
    has_orders = machine.holds or machine.power_down or machine.maintenance_in(UNDER_WAY)
    if has_orders or machine.switch or machine.awaiting_job:
        return False
    has_failed_lately = not pool.timers.is_due((EventKind.SURPLUS_FAILED, machine.name), pool.now)
    return not has_failed_lately and condition(pool, machine) is Condition.READY


def closed(pool: PoolState) -> frozenset[str]:
    """Returns the machines that may be refusing jobs as surplus, by the records or their ads."""
    up = pool.in_state(State.UP)
    return frozenset(each.name for each in up if each.surplus or _shows_closed(pool, each))


def _shows_closed(pool: PoolState, machine: Machine) -> bool:
    status = pool.statuses.get(machine.name)
    return status is not None and status.is_surplus(pool.now)


def follow_plan(pool: PoolState, plan: Plan) -> None:
    """Closes the plan's surplus machines, or keeps them closed, and reopens all others."""
    if pool.policy.dry_run:
        return
    # An order may have come for a machine while the planner was at work.
    wanted = plan.surplus.intersection(closable(pool)) if plan.surplus else frozenset()
    for name in sorted(closed(pool) - wanted):
        machine = pool.machines[name]
        is_of_another_rooster = name in plan.excluded and not machine.surplus
        if not (machine.is_reopening or machine.is_going_down or is_of_another_rooster):
            _reopen(pool, machine)
    for name in sorted(wanted):
        _keep_closed(pool, pool.machines[name])


def _keep_closed(pool: PoolState, machine: Machine) -> None:
    lasts = max(_SHORTEST_ORDER, _INTERVALS * pool.policy.negotiation_interval)
    left = (machine.surplus or Surplus()).until - pool.now
    # The node forgets its order if its startd restarts.
    may_be_lost = lasts - left > _RETRY and not _shows_closed(pool, machine)
    if left > _RENEW_WITH_LEFT * lasts and not may_be_lost:
        return
    if not machine.is_surplus:
        pool.record(EventKind.SURPLUS, machine, jobs=machine.jobs_running)
    until = int(pool.now + lasts)
    pool.update(machine, surplus=Surplus(until))
    _order(pool, machine, until)


def _reopen(pool: PoolState, machine: Machine) -> None:
    machine = pool.update(machine, surplus=Surplus())
    pool.record(EventKind.REOPENED, machine)
    pool.timers.postpone((EventKind.REOPENED, machine.name), pool.now + _RETRY)
    _order(pool, machine, until=0)


def finish_reopening(pool: PoolState) -> None:
    """Repeats the order to reopen until the machine's ads show that it takes jobs."""
    for machine in pool.pending():
        if not machine.is_reopening:
            continue
        if not _shows_closed(pool, machine):
            pool.update(machine, surplus=None)
        elif pool.take_if_due((EventKind.REOPENED, machine.name), _RETRY):
            _order(pool, machine, until=0)


def _order(pool: PoolState, machine: Machine, until: int) -> None:
    addresses = pool.addresses(machine)
    pool.request(StartdRequest(machine.name, StartdOp.SET_SURPLUS, addresses, until=until))


def on_failure(pool: PoolState, machine: Machine, error: str) -> None:
    """Notes that the node did not take an order, and leaves it open for a while."""
    if not machine.surplus or machine.is_going_down:
        return
    pool.update(machine, surplus=replace(machine.surplus, has_failed=True))
    pool.plan_wanted |= not machine.surplus.has_failed
    if pool.take_if_due((EventKind.SURPLUS_FAILED, machine.name), _PAUSE_AFTER_A_FAILURE):
        pool.record(EventKind.SURPLUS_FAILED, machine, message=error)
