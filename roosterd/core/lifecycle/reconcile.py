"""One turn of the rooster cycle, and the way back for what its acts report."""

from roosterd.core.actions import MarkRequest, PowerRequest, StartdOp, StartdRequest
from roosterd.core.enums import State
from roosterd.core.lifecycle import breaker, holds, marks, power_down, wake_queue, waking
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import PowerResult
from roosterd.core.planner.plan import Plan


def reconcile(pool: PoolState, plan: Plan | None = None) -> None:
    """`plan` is given when it was made just now. Only then does it start or stop anything."""
    holds.follow_configuration(pool)
    if plan:
        holds.adopt(pool)
        wake_queue.apply(pool, plan)
    waking.settle_overdue(pool)
    breaker.lapse(pool)
    waking.expire_backoffs(pool)
    waking.start_queued(pool, just_planned=plan is not None)
    waking.send_orders(pool)
    holds.tend_gates(pool)
    if plan:
        if not pool.policy.dry_run:
            power_down.begin(pool, plan)
        power_down.remove_stray_fences(pool)
        pool.forget_pace()
    power_down.proceed(pool)
    on_mark_result = [
        pool.machines[n] for n, s in pool.statuses.items() if s.mark or not s.marks_agree
    ]
    marks.reconcile(pool, {m.name: m for m in (*pool.pending(), *on_mark_result)}.values())


def watched(pool: PoolState) -> frozenset[str]:
    """The machines that cannot wait for the next whole census."""
    return frozenset(
        m.name
        for m in pool.pending()
        if m.state is State.WAKING or m.hold or m.gated or m.stop or m.arrival or m.restore_ad
    )


def on_power_result(pool: PoolState, action: PowerRequest, outcome: PowerResult) -> None:
    if action.wake_id is None:
        power_down.on_result(pool, action, outcome)
    else:
        waking.on_result(pool, action, outcome)


def on_startd_result(pool: PoolState, request: StartdRequest, error: str) -> None:
    if machine := pool.machines.get(request.machine):
        if request.op in (StartdOp.CLOSE_GATE, StartdOp.OPEN_GATE):
            holds.on_result(pool, machine, request.op, error)
        elif request.op in (
            StartdOp.IDLE_DRAIN,
            StartdOp.DRAIN_AND_HIBERNATE,
            StartdOp.CANCEL_DRAIN,
        ):
            power_down.on_startd_result(pool, machine, request.op, error)


def on_mark_result(pool: PoolState, took: bool) -> None:
    pool.wants_plan |= pool.may_mark and not took
    pool.may_mark = took
    if took:
        pool.forget_pace(MarkRequest)
