"""`roosterd retire`."""

from collections import defaultdict

from roosterd.cli import connection, goals
from roosterd.cli.follow import Milestone
from roosterd.cli.options import (
    AllOption,
    ConfigOption,
    ConstraintOption,
    DryRunOption,
    HeldOption,
    HostsArgument,
    JsonOption,
    NoWaitOption,
    StateOption,
    YesOption,
)
from roosterd.cli.orders import RiskyOrder, few_for, order
from roosterd.cli.output import complain, say
from roosterd.cli.selections import required_selection
from roosterd.control.client import ControlClient
from roosterd.control.requests import RetireRequest, StatusRequest
from roosterd.core.addresses import short_name
from roosterd.core.enums.service import CommandResult
from roosterd.inventory.hostlist import fold
from roosterd.inventory.selection import NEVER_SEEN


def retire(
    hosts: HostsArgument = None,
    every: AllOption = False,
    states: StateOption = None,
    held: HeldOption = False,
    constraints: ConstraintOption = None,
    no_wait: NoWaitOption = False,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Forget machines that have left for good, and remove their ads."""
    patterns = required_selection(hosts, every, states, held, constraints, config)
    daemon = connection.daemon(config)
    risky = RiskyOrder(
        RetireRequest(patterns),
        "retire",
        acts=(CommandResult.RETIRING,),
        few=few_for(patterns, constraints),
        needless=(CommandResult.NEVER_SEEN,),
    )
    with order(as_json) as outcome:
        reply = risky.carry_out(outcome, daemon, yes, dry_run)
        if reply is None or no_wait:
            return
        ends = outcome.follow(daemon, reply, reply.having(CommandResult.RETIRING), goals.RETIRED)
        _print_ends(ends)
        _name_those_in_the_inventory(daemon, [name for name in ends if ends[name].succeeded])


def _print_ends(ends: dict[str, Milestone]) -> None:
    alike = defaultdict(list)
    for name, end in ends.items():
        alike[end].append(name)
    for end, names in alike.items():
        if end.succeeded:
            say(f"{fold(names)}: {end.line}")
        else:
            complain(f"{fold(names)}: {end.line}")


def _name_those_in_the_inventory(daemon: ControlClient, retired: list[str]) -> None:
    never_seen = daemon.ask(StatusRequest([f"@state:{NEVER_SEEN}"])).never_seen or []
    listed = {short_name(each.name) for each in never_seen}
    if names := [name for name in retired if short_name(name) in listed]:
        say(
            f"{fold(names)}: still in the inventory; `roosterd inventory` names the files.",
            "yellow",
        )
