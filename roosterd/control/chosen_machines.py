"""Finds the machines that a request's selection means, in the pool and in the inventory."""

from collections.abc import Mapping, Sequence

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
    try:
        if is_plain(patterns):
            return hostlist.resolve(patterns, names)
        candidates = [
            Selectable(name, host.rules.group, _states(machines.get(name)))
            for name, host in config.inventory.match(names)
        ]
        selection = Selection(patterns, config.inventory.groups)
        return selection.among(candidates, with_never_seen=with_never_seen)
    except HostError as error:
        raise RequestError(str(error), 2) from None


def _states(machine: Machine | None) -> tuple[str, ...]:
    if machine is None:
        return (NEVER_SEEN,)
    return (machine.state, HELD) if machine.holds else (machine.state,)
