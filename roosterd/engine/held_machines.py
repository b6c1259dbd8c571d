"""The machines whose free slots the collector must keep from the negotiator."""

import asyncio
from collections.abc import Collection
from contextlib import aclosing
from pathlib import Path

from roosterd.condor.client import CondorPool
from roosterd.condor.worker.calls import Worker
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.machine import Machine
from roosterd.core.policy import PlannerSettings
from roosterd.errors import PoolError, RequestError

_COMMAND_TIMEOUT = 10.0


def held_names(pool: PoolState) -> frozenset[str]:
    """Returns the entry of each held machine in the collector's list."""
    return frozenset(_entry(machine) for machine in pool.pending() if machine.holds)


def _entry(machine: Machine) -> str:
    """Returns the machine's name as the list has it.

    A machine that is known only by its short name ends with a dot, and fits any domain.
    """
    is_short = "." not in machine.name and not (machine.joined or machine.slept_at)
    return f"{machine.name}." if is_short else machine.name


def publish_without_daemon(names: Collection[str], state_dir: Path) -> None:
    """Does for a command what the daemon would do. The caller holds the state directory's lock."""

    async def publish() -> str:
        async with aclosing(CondorPool(PlannerSettings(), _COMMAND_TIMEOUT)) as pool:
            try:
                result = await pool.call_urgently(Worker.publish_holds, names, state_dir)
            except PoolError as error:
                return f"the collector's list of held machines may be unchanged: {error}"
        return "" if result.is_final else result.problem

    if problem := asyncio.run(publish()):
        raise RequestError(f"the command was carried out, but {problem}")
