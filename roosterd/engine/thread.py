"""Runs the engine on a thread of its own, so that a large commit never stalls the event loop."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from roosterd.core.actions import Action
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.model.event import Event
from roosterd.engine.engine import Engine
from roosterd.telemetry.logs import log_events

T = TypeVar("T")


class EngineThread:
    """Runs functions of the engine one at a time, and hands on what each has committed."""

    def __init__(
        self, engine: Engine, on_commit: Callable[[Sequence[Action], Sequence[Event]], None]
    ) -> None:
        self._engine = engine
        self._on_commit = on_commit
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="engine")

    async def run(self, function: Callable[[Engine], T]) -> T:
        """Calls the function on the engine's thread. `on_commit` is called on the event loop."""
        loop = asyncio.get_running_loop()

        def work() -> T:
            try:
                return function(self._engine)
            finally:
                # What was committed is handed on even if the caller has been cancelled meanwhile.
                actions, events = self._engine.take_committed()
                if actions or events:
                    loop.call_soon_threadsafe(self._on_commit, actions, events)
                    log_events(events)

        return await loop.run_in_executor(self._thread, work)

    async def decide(self, change: Callable[[PoolState], T]) -> T:
        """Makes a change to the pool state in one transaction."""

        def in_transaction(engine: Engine) -> T:
            with engine.deciding() as pool_state:
                return change(pool_state)

        return await self.run(in_transaction)

    async def aclose(self) -> None:
        await asyncio.to_thread(self._thread.shutdown, cancel_futures=True)


class InlineEngine(EngineThread):
    """Runs each function at once, for a virtual clock, which would not wait for another thread."""

    async def run(self, function: Callable[[Engine], T]) -> T:
        try:
            return function(self._engine)
        finally:
            self._on_commit(*self._engine.take_committed())

    async def aclose(self) -> None:
        pass
