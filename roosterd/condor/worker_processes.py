"""Starts worker processes, sends them calls, and kills one that misses its deadline."""

import asyncio
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

from roosterd import process
from roosterd.condor.call_records import FOR_ONE_PLAN, WorkerSettings
from roosterd.condor.worker.calls import Worker
from roosterd.errors import PoolError

R = TypeVar("R")

_COMMAND = (sys.executable, "-P", "-m", "roosterd.condor.worker.main")


class _WorkerProcess:
    """One worker. Its methods block, so the event loop calls them in threads."""

    def __init__(self, *arguments: str) -> None:
        self._cleanup = ExitStack()
        started = process.start((*_COMMAND, *arguments), stdin=subprocess.PIPE, stderr=None)
        self.child = self._cleanup.enter_context(started)
        self.idle_timer: asyncio.TimerHandle | None = None

    def call(self, settings: WorkerSettings, request: Callable[[Worker], R]) -> R | PoolError:
        """Returns the worker's reply, which may be an error. Raises PoolError if it has died."""
        assert self.child.stdin and self.child.stdout
        try:
            self.child.stdin.write(pickle.dumps((settings, request)))
            self.child.stdin.flush()
            reply: R | PoolError = pickle.load(self.child.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise PoolError(
                f"the process that talks to HTCondor ended with status {self.child.wait()}; "
                "run `condor_config_val COLLECTOR_HOST` to check HTCondor's configuration"
            ) from None
        return reply

    def close(self) -> None:
        with suppress(BrokenPipeError):  # Part of a request may still be unsent.
            self._cleanup.close()


_started_early: list[_WorkerProcess] = []


@contextmanager
def early_worker() -> Iterator[None]:
    """Starts the worker for one plan now. The first call in the block takes it.

    The worker then loads its code while a command loads its own, and reads the settings.
    """
    _started_early.append(_WorkerProcess(FOR_ONE_PLAN))
    try:
        yield
    finally:
        if _started_early:
            _started_early.pop().close()


class Workers:
    """Up to `size` workers, which start when needed and end after `linger` idle seconds."""

    def __init__(self, size: int = 1, linger: float | None = None) -> None:
        self._turns = asyncio.Semaphore(size)
        self._linger = linger
        self._running: set[_WorkerProcess] = set()
        self._idle: list[_WorkerProcess] = []
        self._ending: list[asyncio.Future[None]] = []

    async def call(
        self, settings: WorkerSettings, request: Callable[[Worker], R], timeout: float
    ) -> R:
        """Waits for a free worker, and has it answer. `timeout` counts from the end of the wait."""
        async with self._turns:
            worker = self._take()
            try:
                async with asyncio.timeout(timeout):
                    reply = await process.in_thread(lambda: worker.call(settings, request))
            except TimeoutError:
                self._end(worker)
                raise PoolError(
                    f"HTCondor gave no answer within {timeout:g} s; check that its daemons respond"
                ) from None
            except BaseException:  # The worker has died, or its reply would go to the next call.
                self._end(worker)
                raise
            self._idle.append(worker)
            if self._linger is not None:
                loop = asyncio.get_running_loop()
                worker.idle_timer = loop.call_later(self._linger, self._end, worker)
        if isinstance(reply, PoolError):
            raise reply
        return reply

    def _take(self) -> _WorkerProcess:
        """Returns an idle worker that is still alive, or else starts one."""
        while self._idle:
            worker = self._idle.pop()
            if worker.idle_timer:
                worker.idle_timer.cancel()
            if worker in self._running and worker.child.poll() is None:
                return worker
            self._end(worker)
        worker = _started_early.pop() if _started_early else _WorkerProcess()
        self._running.add(worker)
        return worker

    def _end(self, worker: _WorkerProcess) -> None:
        """Kills the worker. Its pipes are closed in a thread, which `aclose` waits for."""
        if worker in self._running:
            self._running.remove(worker)
            worker.child.kill()
            self._ending = [closing for closing in self._ending if not closing.done()]
            self._ending.append(process.in_thread(worker.close))

    async def aclose(self) -> None:
        for worker in list(self._running):
            self._end(worker)
        await asyncio.gather(*self._ending)
