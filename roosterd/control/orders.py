"""Gives an administrator's order to each of some machines, or tries it on a copy of the state."""

from collections.abc import Sequence

from roosterd.control import reports, window_requests
from roosterd.control.replies import OrderReply, Reply, SkippedReply
from roosterd.control.requests import ControlCommand
from roosterd.control.validation import ValidRequest
from roosterd.core.enums.service import CommandResult
from roosterd.core.lifecycle import commands
from roosterd.core.lifecycle.service import maintenance, retirement
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import Hold
from roosterd.engine.engine import Engine
from roosterd.errors import RequestError
from roosterd.settings.config import Config

_PLAIN_ORDERS = {
    ControlCommand.WAKE: commands.wake,
    ControlCommand.CHECK: commands.check,
    ControlCommand.CANCEL_WAKE: commands.cancel_wake,
    ControlCommand.RELEASE: commands.release,
    ControlCommand.TRUST_DEVICE: commands.trust_device,
    ControlCommand.FORGET: commands.forget,
    ControlCommand.SLEEP: commands.sleep,
    ControlCommand.RETIRE: retirement.retire,
}
# These orders make a record for a machine that only the inventory knows so far.
_MAKE_A_RECORD = (ControlCommand.WAKE, ControlCommand.CHECK, ControlCommand.DRAIN)
_WITH_PREVIEW = (
    *(ControlCommand.DRAIN, ControlCommand.SLEEP, ControlCommand.RETIRE),
    *(ControlCommand.OUTAGE, ControlCommand.CAP, ControlCommand.MAINTAIN),
)


def give(engine: Engine, request: ValidRequest, names: Sequence[str], by: str) -> OrderReply:
    after_id = engine.store.last_event_id()
    with engine.deciding() as pool:  # A new machine gets its rules when this step is committed.
        _make_records(pool, request, names)
    with engine.deciding() as pool:
        return _give(pool, request, names, by, after_id)


def preview(
    engine: Engine, config: Config, request: ValidRequest, names: Sequence[str] | None, by: str
) -> Reply:
    if request.order not in _WITH_PREVIEW:
        raise RequestError(f"only {', '.join(_WITH_PREVIEW)} have a preview", 2)
    pool, order = engine.pool_state.copy(), request.model_copy(update={"command": request.order})
    pool.now = engine.clock.now()
    if order.command in window_requests.COMMANDS:
        return window_requests.answer(pool, order, names, by)
    if order.command is ControlCommand.MAINTAIN:
        machines = filter(None, map(pool.machines.get, names or ()))
        causes = {m.name: maintenance.why_skipped(pool, m, order.reason) for m in machines}
        return SkippedReply(skipped={name: why for name, why in causes.items() if why})
    _make_records(pool, order, names or ())
    if pool.machines.keys() != engine.machine_names:
        pool.policy = config.policy(pool.machines.keys())
    return _give(pool, order, names or (), by, 0)


def _make_records(pool: PoolState, request: ValidRequest, names: Sequence[str]) -> None:
    for name in names if request.command in _MAKE_A_RECORD else ():
        commands.get_or_create(pool, name)


def _give(
    pool: PoolState, request: ValidRequest, names: Sequence[str], by: str, after_id: int
) -> OrderReply:
    results = dict.fromkeys(names, CommandResult.NEVER_SEEN)
    reply = OrderReply(results=results, after_id=after_id, lifted={}, holds={})
    for before in [pool.machines[name] for name in names if name in pool.machines]:
        results[before.name] = _order(pool, before, request, by)
        after = pool.machines[before.name].holds if before.name in pool.machines else ()
        if lifted := [hold for hold in before.holds if hold not in after]:
            reply["lifted"][before.name] = reports.holds(lifted)
        if after:
            reply["holds"][before.name] = reports.holds(after)
    return reply


def _order(pool: PoolState, machine: Machine, request: ValidRequest, by: str) -> CommandResult:
    if request.command is ControlCommand.RELEASE_HOLD:
        return commands.release_hold(pool, machine, by, request.reason)
    if request.command is ControlCommand.MAINTAIN:
        step = request.stage, request.output, request.command_timeout
        return maintenance.advance(pool, machine, request.reason, by, *step)
    if request.command is not ControlCommand.DRAIN:
        return _PLAIN_ORDERS[request.command](pool, machine, by)
    evict_at = 0.0 if request.evict_after is None else pool.now + request.evict_after
    hold = Hold(request.reason, by, pool.now, then_off=request.then_off, evict_at=evict_at)
    return commands.drain(pool, machine, hold)
