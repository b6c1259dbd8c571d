"""Finds dead machines before jobs do: wakes those that have slept long, and lets them sleep."""

from roosterd.core.enums import Cause, Reason, State
from roosterd.core.lifecycle import breaker, power_down
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake_queue import availability, enqueue
from roosterd.core.model import PowerDown
from roosterd.core.planner.plan import Plan


def queue_due(pool: PoolState, plan: Plan) -> None:
    """Only as many are queued as may start, so that `status` is not flooded."""
    due = [
        machine
        for machine in pool.in_state(State.ASLEEP)
        if 0 < pool.rules(machine).check_after <= pool.now - machine.slept_at
    ]
    if not due or breaker.is_open(pool) or pool.global_state.paused_by or pool.policy.dry_run:
        return
    under_way = sum(bool(machine.wake and machine.wake.is_check) for machine in pool.pending())
    ours = (
        m for m in due if availability(pool, m) is Reason.QUEUED and m.name not in plan.excluded
    )
    # Machines that have failed come last, or a few dead ones would keep all others waiting.
    in_turn = sorted(ours, key=lambda machine: (machine.failures, machine.slept_at))
    for machine in in_turn[: max(0, pool.policy.max_checks - under_way)]:
        enqueue(pool, machine, Cause.CHECK, is_check=True)


def let_sleep(pool: PoolState) -> None:
    """A machine that roosterd cannot power down is left to its own HIBERNATE."""
    reasons, pool.may_sleep_again = pool.may_sleep_again, {}
    for machine in filter(None, map(pool.machines.get, reasons)):
        may_sleep = machine.state is State.UP and not (machine.power_down or machine.jobs_running)
        if may_sleep and not power_down.why_impossible(pool, machine):
            pool.update(machine, power_down=PowerDown(reasons[machine.name]))
