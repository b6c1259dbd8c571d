"""Asks several daemons at once, each in a fork, so one that hangs or crashes costs no other."""

import multiprocessing
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from ctypes import c_double
from multiprocessing.connection import Connection, wait
from typing import Generic, TypeVar

from roosterd.condor.call_records import Answers
from roosterd.errors import PoolError
from roosterd.parent_death import die_with

T = TypeVar("T")

NO_ANSWER = "no answer"

_AT_ONCE = 8
_own_deadlines: list[c_double] = []  # The list is empty outside forks.


class _Fork(Generic[T]):
    def __init__(self, task: Callable[[], T], timeout: float) -> None:
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe(duplex=False)
        self._deadline = context.RawValue(c_double, time.monotonic() + timeout)
        self.process = context.Process(
            target=_run, args=(task, theirs, os.getpid(), self._deadline)
        )
        self.process.start()
        theirs.close()

    @property
    def deadline(self) -> float:
        return float(self._deadline.value)

    def finish(self) -> T | PoolError:
        try:
            result: T | PoolError = self.pipe.recv() if self.pipe.poll() else PoolError(NO_ANSWER)
        except (EOFError, OSError):
            result = PoolError("reading its answer crashed")
        self.process.kill()
        self.process.join()
        self.process.close()
        self.pipe.close()
        return result


def extend_deadline(seconds: float) -> None:
    """Gives this fork, and the forks that wait for it, so much time from now."""
    for deadline in _own_deadlines:
        deadline.value = max(deadline.value, time.monotonic() + seconds)


def _run(task: Callable[[], object], pipe: Connection, parent: int, deadline: c_double) -> None:
    _own_deadlines.append(deadline)
    # A fork that outlived its worker would hold the worker's pipe open, and so hide its death.
    die_with(parent)
    try:
        pipe.send(task())
    except Exception as error:
        with suppress(BrokenPipeError):
            pipe.send(PoolError(f"{error!s:.300}"))


def ask_each(tasks: Mapping[str, Callable[[], T]], timeout: float) -> Answers[T]:
    return Forks[T](retry=False).gather(tasks, timeout)


class Forks(Generic[T]):
    """With `retry`, a daemon that missed a deadline is asked in the background until it answers."""

    def __init__(self, retry: bool = True) -> None:
        self._retry = retry
        self._silent: dict[str, _Fork[T]] = {}

    def gather(
        self,
        tasks: Mapping[str, Callable[[], T]],
        timeout: float,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Answers[T]:
        """Runs the tasks, and calls `meanwhile` once while the first forks are at work."""
        self._check_on_the_silent(tasks, timeout)
        answers, failures = {}, dict.fromkeys(self._silent, NO_ANSWER)
        waiting = [name for name in tasks if name not in failures]
        running: dict[str, _Fork[T]] = {}

        def start_more() -> None:
            while waiting and len(running) < _AT_ONCE:
                name = waiting.pop()
                running[name] = _Fork(tasks[name], timeout)

        start_more()
        try:
            meanwhile()
        except PoolError:
            for fork in running.values():
                fork.finish()
            raise
        while running:
            first = min(fork.deadline for fork in running.values())
            ready = wait([fork.pipe for fork in running.values()], first - time.monotonic())
            for name, fork in list(running.items()):
                if fork.pipe in ready or fork.deadline <= time.monotonic():
                    if isinstance(result := running.pop(name).finish(), PoolError):
                        failures[name] = str(result)
                    else:
                        answers[name] = result
                    if self._retry and failures.get(name) == NO_ANSWER:
                        self._silent[name] = _Fork(tasks[name], timeout)
            start_more()
        return answers, failures

    def _check_on_the_silent(self, tasks: Mapping[str, Callable[[], T]], timeout: float) -> None:
        for name, fork in list(self._silent.items()):
            # An answer may be old by now, so it only earns the daemon a fresh query.
            if name not in tasks or fork.pipe.poll():
                self._silent.pop(name).finish()
            elif fork.deadline <= time.monotonic():
                fork.finish()
                self._silent[name] = _Fork(tasks[name], timeout)
