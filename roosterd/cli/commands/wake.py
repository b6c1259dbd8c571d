"""`roosterd wake`."""

from typing import Annotated

import typer

from roosterd.cli import check_machines, connection, follow_machines
from roosterd.cli.options import (
    AllOption,
    ConfigOption,
    HeldOption,
    HostsArgument,
    JsonOption,
    NoWaitOption,
    StateOption,
    required_selection,
)
from roosterd.cli.orders import having, order
from roosterd.core.enums.service import CommandResult
from roosterd.errors import RequestError


def wake(
    hosts: HostsArgument = None,
    every: AllOption = False,
    states: StateOption = None,
    held: HeldOption = False,
    no_wait: NoWaitOption = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Take back an earlier `wake`.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Wake a few at a time, and let each sleep again.")
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Wake machines within the stagger limits, and follow them until they are up."""
    if cancel and check:
        raise RequestError("--cancel and --check contradict each other; give one", 2)
    patterns = required_selection(hosts, every, states, held)
    with order(as_json) as outcome:
        if cancel:
            wanted = (CommandResult.CANCELLED, CommandResult.CALLED_OFF, CommandResult.NOT_WAKING)
            reply = connection.daemon_or_database(config).cancel_wake(patterns)
            outcome.accept(reply, *wanted, CommandResult.NEVER_SEEN)
            return
        daemon, under_way = connection.daemon(config), check_machines.UNDER_WAY
        reply = daemon.check(patterns) if check else daemon.wake(patterns)
        outcome.accept(reply, CommandResult.ALREADY_UP, CommandResult.HELD_UNCHECKED, *under_way)
        if check and not no_wait:
            outcome.reached(check_machines.follow(daemon, reply["results"], reply["after_id"]))
        elif not no_wait:
            outcome.follow(daemon, having(reply, *under_way), follow_machines.woken)
