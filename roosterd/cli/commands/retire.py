"""`roosterd retire`."""

import time
from collections import defaultdict

from roosterd.cli import connection
from roosterd.cli.follow_machines import Milestone
from roosterd.cli.options import (
    AllOption,
    ConfigOption,
    DryRunOption,
    HeldOption,
    HostsArgument,
    JsonOption,
    NoWaitOption,
    StateOption,
    YesOption,
    required_selection,
)
from roosterd.cli.orders import RiskyOrder, having, order
from roosterd.cli.output import complain, say
from roosterd.control.client import ControlClient
from roosterd.core.addresses import short_name
from roosterd.core.enums.events import EventKind
from roosterd.core.enums.service import CommandResult
from roosterd.inventory.hostlist import fold
from roosterd.inventory.selection import NEVER_SEEN

_POLL_INTERVAL = 0.5
_LONGEST_WAIT = 120.0


def retire(
    hosts: HostsArgument = None,
    every: AllOption = False,
    states: StateOption = None,
    held: HeldOption = False,
    no_wait: NoWaitOption = False,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Remove the ads of machines that have left for good, and forget them."""
    patterns, daemon = required_selection(hosts, every, states, held), connection.daemon(config)
    needless = (CommandResult.NEVER_SEEN,)
    risky = RiskyOrder(daemon.retire, "retire", (CommandResult.RETIRING,), needless)
    with order(as_json) as outcome:
        if not (reply := risky.carry_out(outcome, patterns, yes, dry_run)) or no_wait:
            return
        ends = _await_ends(daemon, having(reply, CommandResult.RETIRING), reply["after_id"])
        outcome.reached(ends)
        alike = defaultdict(list)
        for name, end in ends.items():
            alike[end].append(name)
        for end, names in alike.items():
            (say if end.succeeded else complain)(f"{fold(names)}: {end.line}")
        _name_those_in_the_inventory(daemon, [n for n, end in ends.items() if end.succeeded])


def _await_ends(daemon: ControlClient, names: list[str], after_id: int) -> dict[str, Milestone]:
    """A retired machine has no status, so its events tell."""
    waiting, deadline = set(names), time.monotonic() + _LONGEST_WAIT
    late = "the collector still has its ads; roosterd keeps trying. See `roosterd doctor`"
    ends = dict.fromkeys(names, Milestone(late, False))
    while waiting and time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL)
        for event in daemon.events(None, after_id=after_id):
            after_id, name = event["id"], event["machine"]
            if name not in waiting:
                continue
            if event["kind"] == EventKind.FORGOTTEN:
                ends[name] = Milestone("retired", True)
            elif event["kind"] == EventKind.NOT_RETIRED:
                ends[name] = Milestone(f"not retired: {event['detail']['message']}", False)
            else:
                continue
            waiting.remove(name)
            deadline = time.monotonic() + _LONGEST_WAIT
    return ends


def _name_those_in_the_inventory(daemon: ControlClient, retired: list[str]) -> None:
    never_seen = daemon.status([f"@state:{NEVER_SEEN}"]).get("never_seen", [])
    listed = {short_name(each["name"]) for each in never_seen}
    if names := [name for name in retired if short_name(name) in listed]:
        say(
            f"{fold(names)}: still in the inventory; `roosterd inventory` names the files.",
            "yellow",
        )
