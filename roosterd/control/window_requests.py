"""Handles the requests that add and cancel outages and power caps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from roosterd.control.replies import WindowsReply
from roosterd.control.requests import ControlCommand
from roosterd.control.validation import ValidRequest
from roosterd.control.window_reports import window_report
from roosterd.core.collector_view import DEFAULT_VACATE_TIME
from roosterd.core.enums.machines import Condition, Why
from roosterd.core.enums.service import Gate, GateStage, WindowKind
from roosterd.core.lifecycle.condition import condition
from roosterd.core.lifecycle.service import power_caps, window_orders, windows
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.lifecycle.wake.macs import usable_methods
from roosterd.core.model.service import Window
from roosterd.errors import RequestError

CANCELLING = {
    ControlCommand.CANCEL_OUTAGE: WindowKind.OUTAGE,
    ControlCommand.CANCEL_CAP: WindowKind.CAP,
}
COMMANDS = (ControlCommand.OUTAGE, ControlCommand.CAP, *CANCELLING)
_MAX_LABEL = 200


def answer(
    pool: PoolState, request: ValidRequest, names: Sequence[str] | None, by: str
) -> WindowsReply:
    chosen = None if names is None or request.hosts == ["*"] else frozenset(names)
    if kind := CANCELLING.get(request.command):
        removed = window_orders.cancel(pool, kind, chosen, request.reason, by)
        return {
            "added": None,
            "removed": [window_report(pool, w) for w in removed],
            "obstacles": {},
        }
    if chosen == frozenset():
        raise RequestError("the selection has no machine; `roosterd status` lists them", 2)
    if 0 < request.end <= max(request.start, pool.now):
        raise RequestError("its end is past, or is not after its start; correct the times", 2)
    hosts = "" if chosen is None else " ".join(request.hosts or ())[:_MAX_LABEL]
    make = _outage if request.command is ControlCommand.OUTAGE else _cap
    window = make(pool, request, hosts, chosen, by)
    removed = window_orders.add(pool, window)
    if len(windows.by_command(pool, pool.now)) > window_orders.MAX_WINDOWS:
        limit = window_orders.MAX_WINDOWS
        raise RequestError(f"there are {limit} outages and caps, the limit; cancel some", 2)
    return {
        "added": window_report(pool, window),
        "removed": [window_report(pool, each) for each in removed],
        "obstacles": _obstacles(pool, window) if window.kind is WindowKind.OUTAGE else {},
    }


def _outage(
    pool: PoolState, request: ValidRequest, hosts: str, chosen: frozenset[str] | None, by: str
) -> Window:
    """The jobs have their time before the power-downs begin."""
    if not (request.start and request.end):
        raise RequestError("an outage needs a start and an end", 2)
    outage = Window(
        WindowKind.OUTAGE,
        request.reason or "power cut",
        hosts,
        by,
        machines=chosen,
        start=request.start,
        end=request.end,
        no_jobs=True,
        evict=request.evict,
    )
    evict_before = _time_to_evict(pool, outage) if request.evict else 0.0
    drain_before = max(request.drain_before + windows.time_to_power_down(pool), evict_before)
    return replace(outage, drain_before=drain_before, evict_before=evict_before)


def _time_to_evict(pool: PoolState, outage: Window) -> float:
    """Jobs get their whole time to checkpoint, but on short notice get its first half to end."""
    statuses = (pool.statuses.get(machine.name) for machine in windows.machines_of(pool, outage))
    longest = max((seen.vacate_time for seen in statuses if seen), default=DEFAULT_VACATE_TIME)
    return min(longest + pool.policy.sleep_timeout, (outage.start - pool.now) // 2)


def _cap(
    pool: PoolState, request: ValidRequest, hosts: str, chosen: frozenset[str] | None, by: str
) -> Window:
    window = Window(
        WindowKind.CAP,
        request.reason or f"cap on {hosts or 'all'}",
        hosts,
        by,
        machines=chosen,
        start=request.start or pool.now,
        end=request.end,
        max_watts=request.watts,
        drain_to_cap=request.drains,
    )
    if not request.watts:
        raise RequestError("a cap needs some watts; to end one, use --cancel", 2)
    if not any(power_caps.busy_watts(pool, m) for m in windows.machines_of(pool, window)):
        raise RequestError("none of these machines has watts; set watts in [wake] or its group", 2)
    return window


def _obstacles(pool: PoolState, window: Window) -> dict[str, list[str]]:
    found: defaultdict[str, list[str]] = defaultdict(list)
    for machine in windows.machines_of(pool, window):
        current = condition(pool, machine)
        lacks = {
            GateStage.NOT_INSTALLED: machine.gate is Gate.NONE,
            Why.NO_SLEEP_METHOD: not pool.outage_sleep_method(machine),
            Why.CANNOT_BE_WOKEN: not usable_methods(pool, machine),
            Condition.CONFLICT: current is Condition.CONFLICT,
            Condition.IN_USE: current is Condition.IN_USE,
        }
        for code in filter(lacks.get, lacks):
            found[code].append(machine.name)
    return dict(found)
