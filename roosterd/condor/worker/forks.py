"""Asks several daemons at once, each in a fork, so one that hangs or crashes costs no other."""

import multiprocessing
import os
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, wait
from typing import Generic, TypeVar

from roosterd.condor.worker.main import die_with_parent
from roosterd.errors import PoolError

T = TypeVar("T")

_AT_ONCE = 8


class _Fork(Generic[T]):
    def __init__(self, task: Callable[[], T], timeout: float) -> None:
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe(duplex=False)
        self.process = context.Process(target=_run, args=(task, theirs, os.getpid()))
        self.process.start()
        theirs.close()
        self.deadline = time.monotonic() + timeout

    def finish(self) -> T | PoolError:
        try:
            result: T | PoolError = self.pipe.recv() if self.pipe.poll() else PoolError("no answer")
        except (EOFError, OSError):
            result = PoolError("reading its answer crashed")
        self.process.kill()
        self.process.join()
        self.process.close()
        self.pipe.close()
        return result


def _run(task: Callable[[], object], pipe: Connection, parent: int) -> None:
    die_with_parent(parent)
    try:
        pipe.send(task())
    except Exception as error:
        pipe.send(PoolError(f"{error!s:.300}"))


class Forks(Generic[T]):
    """A daemon that let a deadline pass is asked on the side until it answers again."""

    def __init__(self) -> None:
        self._silent: dict[str, _Fork[T]] = {}

    def gather(
        self,
        tasks: Mapping[str, Callable[[], T]],
        timeout: float,
        meanwhile: Callable[[], None] | None = None,
        retry: bool = True,
    ) -> dict[str, T | PoolError]:
        """`meanwhile` is run once, while the first forks are at work."""
        results: dict[str, T | PoolError] = dict(self._check_on_the_silent(tasks, timeout))
        waiting = [name for name in tasks if name not in results]
        running: dict[str, _Fork[T]] = {}

        def start_more() -> None:
            while waiting and len(running) < _AT_ONCE:
                name = waiting.pop()
                running[name] = _Fork(tasks[name], timeout)

        start_more()
        if meanwhile:
            meanwhile()
        while running:
            first = min(fork.deadline for fork in running.values())
            ready = wait([fork.pipe for fork in running.values()], first - time.monotonic())
            for name, fork in list(running.items()):
                if fork.pipe in ready or fork.deadline <= time.monotonic():
                    results[name] = running.pop(name).finish()
                    if retry and fork.pipe not in ready:
                        self._silent[name] = _Fork(tasks[name], timeout)
            start_more()
        return results

    def _check_on_the_silent(
        self, tasks: Mapping[str, Callable[[], T]], timeout: float
    ) -> dict[str, PoolError]:
        for name, fork in list(self._silent.items()):
            # An answer may be old by now, so it only earns the daemon a fresh question.
            if name not in tasks or fork.pipe.poll():
                self._silent.pop(name).finish()
            elif fork.deadline <= time.monotonic():
                fork.finish()
                self._silent[name] = _Fork(tasks[name], timeout)
        return {name: PoolError("no answer") for name in self._silent}
