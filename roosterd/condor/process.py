"""Calls functions in worker processes that can be killed at a deadline."""

import asyncio
import os
import pickle
import signal
import sys
from contextlib import suppress
from typing import Any

from roosterd.condor.worker.main import HEADER_SIZE
from roosterd.errors import PoolError

# With these, the bindings would speak to systemd or condor_master as if they were the daemon.
_NOT_INHERITED = ("NOTIFY_SOCKET", "WATCHDOG_", "CONDOR_INHERIT", "CONDOR_PRIVATE_INHERIT")


class _Worker:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self.idle_timer: asyncio.TimerHandle | None = None

    async def call(self, request: bytes) -> bytes:
        stdin, stdout = self.process.stdin, self.process.stdout
        assert stdin and stdout
        stdin.write(len(request).to_bytes(HEADER_SIZE) + request)
        await stdin.drain()
        return await stdout.readexactly(int.from_bytes(await stdout.readexactly(HEADER_SIZE)))

    def kill(self) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)


class Workers:
    """Up to `size` processes, started when needed. A worker keeps its state between calls."""

    def __init__(self, size: int = 1, linger: float | None = None) -> None:
        self._turns = asyncio.Semaphore(size)
        self._linger = linger
        self._idle: list[_Worker] = []
        self._all: set[_Worker] = set()

    async def call(self, function: str, *args: object, timeout: float) -> Any:
        """`function` is `module:name` below the roosterd package."""
        async with self._turns:
            request = await asyncio.to_thread(pickle.dumps, (function, args))
            worker = await self._take()
            try:
                async with asyncio.timeout(timeout):
                    reply = await worker.call(request)
            except TimeoutError:
                worker.kill()
                raise PoolError(
                    f"HTCondor gave no answer within {timeout:g} s; check that its daemons respond"
                ) from None
            except (asyncio.IncompleteReadError, ConnectionError):
                status = await worker.process.wait()
                raise PoolError(
                    f"the process that talks to HTCondor ended with status {status}; "
                    "run `condor_config_val COLLECTOR_HOST` to check HTCondor's configuration"
                ) from None
            except asyncio.CancelledError:
                worker.kill()
                raise
            self._rest(worker)
        error, value = await asyncio.to_thread(pickle.loads, reply)
        if error:
            raise PoolError(error)
        return value

    async def _take(self) -> _Worker:
        self._all = {worker for worker in self._all if worker.process.returncode is None}
        while self._idle:
            worker = self._idle.pop()
            if worker.idle_timer:
                worker.idle_timer.cancel()
            if worker in self._all:
                return worker
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "roosterd.condor.worker.main", str(os.getpid())),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env={k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)},
            start_new_session=True,
            limit=1 << 20,
        )
        self._all.add(worker := _Worker(process))
        return worker

    def _rest(self, worker: _Worker) -> None:
        self._idle.append(worker)
        if self._linger is not None:
            loop = asyncio.get_running_loop()
            worker.idle_timer = loop.call_later(self._linger, self._retire, worker)

    def _retire(self, worker: _Worker) -> None:
        self._idle.remove(worker)
        worker.kill()

    async def aclose(self) -> None:
        for worker in self._all:
            if worker.idle_timer:
                worker.idle_timer.cancel()
            worker.kill()
        await asyncio.gather(*(worker.process.communicate() for worker in self._idle))
        await asyncio.gather(*(worker.process.wait() for worker in self._all))
        self._idle, self._all = [], set()
