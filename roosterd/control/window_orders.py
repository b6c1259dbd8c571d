"""Handles the requests that add and cancel outages and power caps."""

from collections import defaultdict
from dataclasses import replace

from roosterd.control.context import RequestContext
from roosterd.control.replies.orders import WindowsReply
from roosterd.control.reports.windows import window_report
from roosterd.control.requests import CapRequest, OutageRequest, WindowOrder
from roosterd.core.collector_view import DEFAULT_VACATE_TIME
from roosterd.core.enums.machines import Condition, Why
from roosterd.core.enums.service import Gate, GateStage, WindowKind
from roosterd.core.lifecycle.condition import condition
from roosterd.core.lifecycle.service import power_caps, window_orders, windows
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake.macs import usable_methods
from roosterd.core.model.service import Window
from roosterd.errors import RequestError

_MAX_LABEL = 200


def add_outage(context: RequestContext, request: OutageRequest) -> WindowsReply:
    """Plans an outage so that jobs have their time before the power-downs begin."""
    with context.deciding(request.preview) as pool:
        outage = _new_window(context, request, WindowKind.OUTAGE)
        _check_end(pool, request.start, request.end)
        if not (request.start and request.end):
            raise RequestError("an outage needs a start and an end", 2)
        outage = replace(
            outage,
            name=request.reason or "power cut",
            start=request.start,
            end=request.end,
            no_jobs=True,
            evict=request.evict,
        )
        evict_before = _time_to_evict(pool, outage) if request.evict else 0.0
        drain_before = max(request.drain_before + windows.time_to_power_down(pool), evict_before)
        outage = replace(outage, drain_before=drain_before, evict_before=evict_before)
        reply = _add(pool, outage)
        reply.obstacles = _obstacles(pool, outage)
        return reply


def add_cap(context: RequestContext, request: CapRequest) -> WindowsReply:
    with context.deciding(request.preview) as pool:
        cap = _new_window(context, request, WindowKind.CAP)
        _check_end(pool, pool.now, request.end)
        cap = replace(
            cap,
            name=request.reason or f"cap on {cap.hosts or 'all'}",
            start=pool.now,
            end=request.end,
            max_watts=request.watts,
            drain_to_cap=request.drain_to_cap,
        )
        if not request.watts:
            raise RequestError("a cap needs some watts; to end one, use --cancel", 2)
        machines = windows.machines_of(pool, cap)
        if not any(power_caps.busy_watts(pool, machine) for machine in machines):
            raise RequestError(
                "none of these machines has watts; set watts in [wake] or its group", 2
            )
        return _add(pool, cap)


def cancel_outages(context: RequestContext, request: WindowOrder) -> WindowsReply:
    return _cancel(context, request, WindowKind.OUTAGE)


def cancel_caps(context: RequestContext, request: WindowOrder) -> WindowsReply:
    return _cancel(context, request, WindowKind.CAP)


def _cancel(context: RequestContext, request: WindowOrder, kind: WindowKind) -> WindowsReply:
    machines = _machines(context, request)
    with context.deciding() as pool:
        removed = window_orders.cancel(pool, kind, machines, request.reason, context.by)
        return WindowsReply(added=None, removed=[window_report(pool, old) for old in removed])


def _machines(context: RequestContext, request: WindowOrder) -> frozenset[str] | None:
    """Returns None for the whole pool, which includes the machines that join it later."""
    if context.names is None or request.hosts == ["*"]:
        return None
    return frozenset(context.names)


def _new_window(context: RequestContext, request: WindowOrder, kind: WindowKind) -> Window:
    """Returns a window on the request's machines, as yet with no name, times or effects."""
    machines = _machines(context, request)
    if machines is None:
        return Window(kind, name="", by=context.by)
    if not machines:
        raise RequestError("the selection has no machine; `roosterd status` lists them", 2)
    hosts = " ".join(request.hosts or ())[:_MAX_LABEL]
    return Window(kind, name="", hosts=hosts, by=context.by, machines=machines)


def _check_end(pool: PoolState, start: float, end: float) -> None:
    if 0 < end <= max(start, pool.now):
        raise RequestError("its end is past, or is not after its start; correct the times", 2)


def _add(pool: PoolState, window: Window) -> WindowsReply:
    replaced = window_orders.add(pool, window)
    limit = window_orders.MAX_WINDOWS
    if len(windows.by_command(pool, pool.now)) > limit:
        raise RequestError(f"there are {limit} outages and caps, the limit; cancel some", 2)
    return WindowsReply(
        added=window_report(pool, window), removed=[window_report(pool, old) for old in replaced]
    )


def _time_to_evict(pool: PoolState, outage: Window) -> float:
    """Returns how long before the outage its jobs are evicted.

    Jobs get their whole time to checkpoint. On short notice, they get the first half of the notice
    to end by themselves, and the second to checkpoint.
    """
    statuses = (pool.statuses.get(machine.name) for machine in windows.machines_of(pool, outage))
    longest = max((seen.vacate_time for seen in statuses if seen), default=DEFAULT_VACATE_TIME)
    return min(longest + pool.policy.sleep_timeout, (outage.start - pool.now) // 2)


def _obstacles(pool: PoolState, outage: Window) -> dict[str, list[str]]:
    """Returns the machines that cannot take their whole part in the outage, by the cause."""
    obstacles: defaultdict[str, list[str]] = defaultdict(list)
    for machine in windows.machines_of(pool, outage):
        if machine.gate is Gate.NONE:
            obstacles[GateStage.NOT_INSTALLED].append(machine.name)
        if not pool.outage_sleep_method(machine):
            obstacles[Why.NO_SLEEP_METHOD].append(machine.name)
        if not usable_methods(pool, machine):
            obstacles[Why.CANNOT_BE_WOKEN].append(machine.name)
        current = condition(pool, machine)
        if current in (Condition.CONFLICT, Condition.IN_USE):
            obstacles[current].append(machine.name)
    return dict(obstacles)
