"""Makes one selection of a command's hosts, and of --all, --state, --held and --constraint."""

from pathlib import Path

from roosterd.errors import RequestError
from roosterd.inventory.hostlist import fold
from roosterd.inventory.selection import HELD, narrowed

_NO_MACHINE = ["*", "!*"]


def selection(
    hosts: list[str] | None,
    every: bool,
    states: list[str] | None,
    held: bool,
    constraints: list[str] | None,
    config: Path | None,
) -> list[str] | None:
    """Returns the patterns for a request, or None if nothing was given."""
    # A request would carry a byte that is not UTF-8 as "?", and so make a glob of the name.
    patterns = [host.encode(errors="backslashreplace").decode() for host in hosts or ()]
    if every and patterns and not patterns[0].startswith(("!", "&", "^")):
        raise RequestError("give hosts or --all; to leave some out, write --all '!node07'", 2)
    if every:
        patterns = ["*", *patterns]
    if constraints:
        import asyncio

        names = asyncio.run(_meeting(constraints, patterns, config))
        patterns = [fold(names)] if names else _NO_MACHINE
    if states:
        patterns = narrowed(patterns, states)
    if held:
        patterns = narrowed(patterns, [HELD])
    return patterns or None


def required_selection(
    hosts: list[str] | None,
    every: bool,
    states: list[str] | None,
    held: bool,
    constraints: list[str] | None,
    config: Path | None,
) -> list[str]:
    if patterns := selection(hosts, every, states, held, constraints, config):
        return patterns
    raise RequestError("name some hosts, or give --all, --state, --held or --constraint", 2)


async def _meeting(constraints: list[str], patterns: list[str], config: Path | None) -> list[str]:
    """Returns those of the machines, or of all, that have a slot which meets every constraint.

    The command asks the collector itself, so no user's expression can keep the daemon busy.
    """
    from roosterd.settings.value_types import classad_text
    from roosterd.state.session import open_session

    for constraint in constraints:
        try:
            if not classad_text(constraint):
                raise ValueError("it is empty; write an expression such as 'TotalGPUs > 0'")
        except ValueError as error:
            raise RequestError(f"--constraint: {error}", 2) from None
    async with open_session(config) as session:
        names = await session.machines_meeting(" && ".join(f"({each})" for each in constraints))
        return sorted(names.intersection(session.chosen(patterns)) if patterns else names)
