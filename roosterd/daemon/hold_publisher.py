"""Keeps the collector's list of held machines equal to the pool state's."""

import time
from pathlib import Path

from roosterd.condor.client import CondorPool
from roosterd.condor.worker.calls import Worker
from roosterd.daemon.looks import Looks
from roosterd.engine.cycles import Cycles
from roosterd.engine.held_machines import held_names
from roosterd.errors import PoolError, StoreError, WorkerBug

_LOOK_EVERY = 1.0
_CHECK_EVERY = 60.0  # Somebody may have deleted the file, or installed the drop-in.
_FIRST_RETRY = 2.0
_LAST_RETRY = 300.0


class HoldPublisher:
    def __init__(self, pool: CondorPool, cycles: Cycles, state_dir: Path, dry_run: bool) -> None:
        self._pool = pool
        self._cycles = cycles
        self._state_dir = state_dir
        self._dry_run = dry_run
        self.in_force = False  # The collector has read the current list.
        self._names: frozenset[str] | None = None
        self._due_at = 0.0
        self._retry = _FIRST_RETRY
        self._looks = Looks()

    async def run(self) -> None:
        """Runs until it is cancelled. A standby publishes too, as its collector may be asked."""
        if self._dry_run:
            return
        await self._cycles.wait_for_first_query()  # That query finds the holds of a lost database.
        while True:
            self._looks.begin()
            try:
                await self._look()
            except StoreError:
                pass  # The cycles report the same trouble.
            except Exception as error:
                if isinstance(error, WorkerBug) or not isinstance(error, PoolError):
                    self._cycles.on_unexpected_error(error, "hold_list")
            await self._looks.end_and_pause(_LOOK_EVERY)

    async def catch_up(self) -> None:
        """Waits a little for the collector, so that a hold that is reported outlasts roosterd."""
        if self._dry_run or await self._held_names() == (self._names or frozenset()):
            return
        await self._looks.ask_for_one()

    async def _held_names(self) -> frozenset[str]:
        return await self._cycles.engine_thread.run(lambda engine: held_names(engine.pool_state))

    async def _look(self) -> None:
        """Publishes the list if it has changed, or if a check or another try is due."""
        names = await self._held_names()
        if names != self._names:
            self.in_force = False
            self._retry = _FIRST_RETRY
        elif time.monotonic() < self._due_at:
            return
        try:
            result = await self._pool.call_urgently(Worker.publish_holds, names, self._state_dir)
        finally:
            self._names = names
            self._due_at = time.monotonic() + self._retry
            self._retry = min(2 * self._retry, _LAST_RETRY)
        self.in_force = result.in_force
        problems = {"collector": result.problem} if result.problem else {}
        self._cycles.conditions.report("hold_list_failed", problems)
        if result.is_final:
            self._due_at = time.monotonic() + _CHECK_EVERY
            self._retry = _FIRST_RETRY
