"""Finds the machines that a request's selection means, in the pool and in the inventory."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from roosterd.core.lifecycle.condition import condition
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine
from roosterd.errors import HostError, RequestError
from roosterd.inventory import hostlist
from roosterd.inventory.selection import HELD, NEVER_SEEN, Selectable, Selection, is_plain
from roosterd.settings.config import Config

# Each machine has the words by which `--state` selects it, and the group that its ad asks for.
States = Mapping[str, Selectable]


def states_of(pool: PoolState, patterns: Sequence[str]) -> States:
    """Returns the machines of the pool, with their states if the patterns could ask for any.

    Names and ranges need no states, which take a while to find in a large pool.
    """
    needs_states = not is_plain(patterns)
    return {
        name: Selectable(name, machine.group_by_ad, _states(pool, machine) if needs_states else ())
        for name, machine in pool.machines.items()
    }


def chosen(
    config: Config, machines: States, patterns: Sequence[str], *, with_never_seen: bool = True
) -> list[str]:
    """Returns the full names of the machines that the patterns mean."""
    inventory = config.inventory
    roster = inventory.with_never_seen({name: each.group for name, each in machines.items()})
    if is_plain(patterns):
        return _by_name(patterns, list(roster))
    group_of_each = ((name, host.rules.group) for name, host in inventory.match(roster))
    return _by_selection(patterns, group_of_each, inventory.groups, machines, with_never_seen)


def chosen_by_rules(pool: PoolState, patterns: Sequence[str]) -> list[str]:
    """Does the same without the inventory, which only the daemon's own host has."""
    if is_plain(patterns):
        return _by_name(patterns, list(pool.machines))
    group_of = {name: pool.policy.rules_for(name).group for name in pool.machines}
    groups = set(group_of.values())
    states = states_of(pool, patterns)
    return _by_selection(patterns, group_of.items(), groups, states, with_never_seen=False)


def _by_name(patterns: Sequence[str], names: list[str]) -> list[str]:
    try:
        return hostlist.resolve(patterns, names)
    except HostError as error:
        raise RequestError(str(error), 2) from None


def _by_selection(
    patterns: Sequence[str],
    group_of_each: Iterable[tuple[str, str]],
    groups: Collection[str],
    machines: States,
    with_never_seen: bool,
) -> list[str]:
    try:
        candidates = [
            Selectable(name, group, machines[name].states if name in machines else (NEVER_SEEN,))
            for name, group in group_of_each
        ]
        return Selection(patterns, groups).among(candidates, with_never_seen=with_never_seen)
    except HostError as error:
        raise RequestError(str(error), 2) from None


def _states(pool: PoolState, machine: Machine) -> tuple[str, ...]:
    words: list[str] = [machine.state]
    if current := condition(pool, machine):
        words.append(current)
    if machine.holds:
        words.append(HELD)
    return tuple(words)
