"""Handles the requests that need only the engine, in the daemon or in a command without one."""

from collections.abc import Collection

from roosterd.control import daemon_state, reports
from roosterd.control.replies import OrderReply, PauseReply, Reply
from roosterd.control.requests import ControlCommand
from roosterd.control.validation import ValidRequest
from roosterd.core.enums import CommandResult
from roosterd.core.lifecycle import commands
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import Hold, Machine
from roosterd.engine.engine import Engine
from roosterd.errors import HostError, RequestError
from roosterd.inventory.hostlist import resolve
from roosterd.settings.config import Config

_EVENTS_PER_PAGE = 5000
_ORDERS = {
    ControlCommand.WAKE: commands.wake,
    ControlCommand.CHECK: commands.check,
    ControlCommand.CANCEL_WAKE: commands.cancel_wake,
    ControlCommand.RELEASE: commands.release,
    ControlCommand.TRUST_DEVICE: commands.trust_device,
    ControlCommand.FORGET: commands.forget,
    ControlCommand.SLEEP: commands.sleep,
}


def answer(engine: Engine, config: Config, request: ValidRequest, by: str) -> Reply:
    known = engine.pool_state.machines.keys()
    names = None if request.hosts is None else resolve_hosts(config, known, request.hosts)
    match request.command:
        case ControlCommand.STATUS:
            return reports.status(engine, names, request.most)
        case ControlCommand.EVENTS:
            return reports.events(engine, names, request.since, request.after_id, _EVENTS_PER_PAGE)
        case ControlCommand.JOB_CLASSES:
            return reports.job_classes(engine, request.keys)
        case ControlCommand.CONFIG:
            return reports.settings(config, engine.store.overrides())
        case ControlCommand.CACHED_ADS:
            return daemon_state.cached_ads_reply(engine, request.keys)
        case ControlCommand.PAUSE:
            with engine.deciding() as pool:
                return PauseReply(result=commands.pause(pool, by))
        case ControlCommand.RESUME:
            with engine.deciding() as pool:
                return PauseReply(result=commands.resume(pool, by))
    after_id = engine.store.last_event_id()
    with engine.deciding() as pool:  # A new machine gets its rules when this step is committed.
        for name in names or ():
            commands.get_or_create(pool, name)
    with engine.deciding() as pool:
        machines = [pool.machines[name] for name in names or ()]
        results = {machine.name: _order(pool, machine, request, by) for machine in machines}
    reply = OrderReply(results=results, after_id=after_id, lifted={}, holds={})
    for before in machines:
        after = pool.machines[before.name].holds if before.name in pool.machines else ()
        if lifted := [hold for hold in before.holds if hold not in after]:
            reply["lifted"][before.name] = reports.holds(lifted)
        if after:
            reply["holds"][before.name] = reports.holds(after)
    return reply


def resolve_hosts(config: Config, known: Collection[str], patterns: list[str]) -> list[str]:
    """Returns the full names of the machines, in the pool or the inventory, that are meant."""
    try:
        return resolve(patterns, [*known, *config.inventory.not_in_pool(known)])
    except HostError as error:
        raise RequestError(str(error), 2) from None


def not_overridden(key: str) -> RequestError:
    return RequestError(f"{key} was not set with `roosterd config set`", 2)


def _order(pool: PoolState, machine: Machine, request: ValidRequest, by: str) -> CommandResult:
    if request.command is ControlCommand.RELEASE_HOLD:
        return commands.release_hold(pool, machine, by, request.reason)
    if request.command is not ControlCommand.DRAIN:
        return _ORDERS[request.command](pool, machine, by)
    evict_at = 0.0 if request.evict_after is None else pool.now + request.evict_after
    hold = Hold(request.reason, by, pool.now, then_off=request.then_off, evict_at=evict_at)
    return commands.drain(pool, machine, hold)
