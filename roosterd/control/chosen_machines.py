"""Finds the machines that a request's selection means, in the pool and in the inventory."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model import Machine
from roosterd.errors import HostError, RequestError
from roosterd.inventory import hostlist
from roosterd.inventory.selection import HELD, NEVER_SEEN, Selectable, Selection, is_plain
from roosterd.settings.config import Config


def chosen(
    config: Config,
    machines: Mapping[str, Machine],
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
    return _chosen(patterns, list(groups), groups.items(), {*groups.values()}, pool.machines, False)


def _chosen(
    patterns: Sequence[str],
    names: list[str],
    group_of_each: Iterable[tuple[str, str]],
    groups: Collection[str],
    machines: Mapping[str, Machine],
    with_never_seen: bool,
) -> list[str]:
    try:
        if is_plain(patterns):
            return hostlist.resolve(patterns, names)
        every = [Selectable(n, group, _states(machines.get(n))) for n, group in group_of_each]
        return Selection(patterns, groups).among(every, with_never_seen=with_never_seen)
    except HostError as error:
        raise RequestError(str(error), 2) from None


def _states(machine: Machine | None) -> tuple[str, ...]:
    if machine is None:
        return (NEVER_SEEN,)
    return (machine.state, HELD) if machine.holds else (machine.state,)
