"""Handles the orders for machines, and those that pause and resume waking."""

from collections.abc import Callable, Sequence
from functools import partial

from roosterd.control import requests
from roosterd.control.context import RequestContext
from roosterd.control.replies.orders import OrderReply, ResultReply, SkippedReply
from roosterd.control.reports.machines import hold_reports
from roosterd.core.enums.power import PowerCommand
from roosterd.core.enums.service import CommandResult
from roosterd.core.lifecycle import commands
from roosterd.core.lifecycle.service import maintenance, power_switch
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine
from roosterd.core.model.service import Hold

# An order is given the state, one machine, and the name of the administrator.
Order = Callable[[PoolState, Machine, str], CommandResult]


def for_each_machine(
    order: Order, *, makes_records: bool = False
) -> Callable[[RequestContext, requests.MachineOrder], OrderReply]:
    """Returns a handler that gives the order to each machine of its request.

    With `makes_records`, the order also reaches machines that only the inventory knows so far.
    """

    def handle(context: RequestContext, request: requests.MachineOrder) -> OrderReply:
        names = context.names or []
        new_names = names if makes_records else []
        if request.preview:
            return _try(context, order, names, new_names)
        return _give(context, order, names, new_names)

    return handle


def hold(context: RequestContext, request: requests.HoldRequest) -> OrderReply:
    def place(pool: PoolState, machine: Machine, by: str) -> CommandResult:
        evict_at = 0.0 if request.evict_after is None else pool.now + request.evict_after
        new = Hold(request.reason, by, pool.now, then_off=request.then_off, evict_at=evict_at)
        return commands.drain(pool, machine, new)

    return for_each_machine(place, makes_records=True)(context, request)


def release_hold(context: RequestContext, request: requests.ReleaseHoldRequest) -> OrderReply:
    def lift(pool: PoolState, machine: Machine, by: str) -> CommandResult:
        return commands.release_hold(pool, machine, by, request.reason)

    return for_each_machine(lift)(context, request)


def keep_on(context: RequestContext, request: requests.KeepOnRequest) -> OrderReply:
    wake_for = partial(commands.wake_for, seconds=request.seconds)
    return for_each_machine(wake_for, makes_records=True)(context, request)


def power_off(context: RequestContext, request: requests.PowerOffRequest) -> OrderReply:
    command = PowerCommand.CYCLE if request.cycle else PowerCommand.OFF
    switch_off = partial(power_switch.switch_off, command=command, force=request.force)
    return for_each_machine(switch_off, makes_records=True)(context, request)


def maintain(context: RequestContext, request: requests.MaintainRequest) -> OrderReply:
    def advance(pool: PoolState, machine: Machine, by: str) -> CommandResult:
        return maintenance.advance(
            pool,
            machine,
            request.reason,
            by,
            request.stage,
            request.output,
            request.command_timeout,
        )

    return _give(context, advance, request.names, new_names=[])


def would_skip(context: RequestContext, request: requests.SkippedRequest) -> SkippedReply:
    skipped = {}
    with context.deciding(preview=True) as pool:
        for name in request.names:
            machine = pool.machines.get(name)
            if machine and (why := maintenance.why_skipped(pool, machine, request.reason)):
                skipped[name] = why
    return SkippedReply(skipped)


def pause(context: RequestContext, _request: requests.PauseRequest) -> ResultReply:
    with context.deciding() as pool:
        return ResultReply(commands.pause(pool, context.by))


def resume(context: RequestContext, _request: requests.ResumeRequest) -> ResultReply:
    with context.deciding() as pool:
        return ResultReply(commands.resume(pool, context.by))


def release_user(context: RequestContext, request: requests.ReleaseUserRequest) -> ResultReply:
    with context.deciding() as pool:
        return ResultReply(commands.release_user(pool, request.user, context.by))


def _give(
    context: RequestContext, order: Order, names: Sequence[str], new_names: Sequence[str]
) -> OrderReply:
    after_id = context.engine.store.last_event_id()
    # A new machine gets its rules when its record is committed, so that is a step of its own.
    with context.deciding() as pool:
        for name in new_names:
            commands.get_or_create(pool, name)
    with context.deciding() as pool:
        reply = _apply(pool, order, names, context.by)
    reply.after_id = after_id
    return reply


def _try(
    context: RequestContext, order: Order, names: Sequence[str], new_names: Sequence[str]
) -> OrderReply:
    with context.deciding(preview=True) as pool:
        for name in new_names:
            commands.get_or_create(pool, name)
        if pool.machines.keys() != context.engine.roster.keys():
            pool.policy = context.config.policy(pool.roster())
        return _apply(pool, order, names, context.by)


def _apply(pool: PoolState, order: Order, names: Sequence[str], by: str) -> OrderReply:
    reply = OrderReply(dict.fromkeys(names, CommandResult.NEVER_SEEN))
    known = [pool.machines[name] for name in names if name in pool.machines]
    for before in known:
        reply.results[before.name] = order(pool, before, by)
        after = pool.machines.get(before.name)  # The order may have forgotten the machine.
        holds_left = after.holds if after else ()
        lifted = [old for old in before.holds if old not in holds_left]
        if lifted:
            reply.lifted[before.name] = hold_reports(lifted)
        if holds_left:
            reply.holds[before.name] = hold_reports(holds_left)
    return reply
