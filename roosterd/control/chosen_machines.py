"""Finds the machines that a request's selection means, in the pool and in the inventory."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from roosterd.core.lifecycle.condition import condition
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine
from roosterd.errors import HostError, RequestError
from roosterd.inventory import hostlist
from roosterd.inventory.selection import HELD, NEVER_SEEN, Selectable, Selection, is_plain
from roosterd.settings.config import Config

States = Mapping[str, Collection[str]]  # Each machine has the words by which `--state` selects it.


def states_of(pool: PoolState, patterns: Sequence[str]) -> States:
    """Names and ranges need no states, which take a while to find in a large pool."""
    if is_plain(patterns):
        return dict.fromkeys(pool.machines, ())
    return {name: _states(pool, machine) for name, machine in pool.machines.items()}


def chosen(
    config: Config,
    machines: States,
    patterns: Sequence[str],
    *,
    with_never_seen: bool = True,
) -> list[str]:
    """Returns their full names."""
    names = [*machines, *config.inventory.not_in_pool(machines)]
    groups = ((name, host.rules.group) for name, host in config.inventory.match(names))
    return _chosen(patterns, names, groups, config.inventory.groups, machines, with_never_seen)


def chosen_by_rules(pool: PoolState, patterns: Sequence[str]) -> list[str]:
    """Needs no inventory, which only the daemon's own host has."""
    groups = {name: pool.policy.rules_for(name).group for name in pool.machines}
    states = states_of(pool, patterns)
    return _chosen(patterns, list(groups), groups.items(), {*groups.values()}, states, False)


def _chosen(
    patterns: Sequence[str],
    names: list[str],
    group_of_each: Iterable[tuple[str, str]],
    groups: Collection[str],
    machines: States,
    with_never_seen: bool,
) -> list[str]:
    try:
        if is_plain(patterns):
            return hostlist.resolve(patterns, names)
        every = [Selectable(n, group, machines.get(n, (NEVER_SEEN,))) for n, group in group_of_each]
        return Selection(patterns, groups).among(every, with_never_seen=with_never_seen)
    except HostError as error:
        raise RequestError(str(error), 2) from None


def _states(pool: PoolState, machine: Machine) -> tuple[str, ...]:
    words = machine.state, condition(pool, machine), HELD if machine.holds else None
    return tuple(filter(None, words))
