"""Asks several daemons at once, each in a fork, so one that hangs or crashes costs no other."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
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
    """One task that runs in a fork. Its deadline is in shared memory, so the fork can extend it."""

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
        """Ends the fork, and returns its answer, or else the reason why it has given none."""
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
    """Runs in the fork, and sends the task's result or its error to the parent."""
    _own_deadlines.append(deadline)
    # A fork that outlived its worker would hold the worker's pipe open, and so hide its death.
    die_with(parent)
    try:
        pipe.send(task())
    except Exception as error:
        with suppress(BrokenPipeError):
            pipe.send(PoolError(f"{error!s:.300}"))


def ask_each(tasks: Mapping[str, Callable[[], T]], timeout: float) -> Answers[T]:
    """Runs each task in a fork, and gives each `timeout` seconds from its own start."""
    return Forks[T](retry=False).gather(tasks, timeout)


def ask_one(task: Callable[[], T], timeout: float) -> T:
    """Runs one task in a fork. Raises PoolError, which reads NO_ANSWER if the time ran out."""
    answers, failures = ask_each({"only": task}, timeout)
    if failures:
        raise PoolError(failures["only"])
    return answers["only"]


class Forks(Generic[T]):
    """Asks the same daemons again and again, each in a fork.

    With `retry`, a daemon that missed a deadline is asked in the background until it answers.
    Meanwhile it counts as failed at once, so that it does not delay every cycle.
    """

    def __init__(self, retry: bool = True) -> None:
        self._retry = retry
        self._silent: dict[str, _Fork[T]] = {}

    def gather(self, tasks: Mapping[str, Callable[[], T]], timeout: float) -> Answers[T]:
        """Runs the tasks, and waits for their answers."""
        with self.gathering(tasks, timeout) as answers:
            pass
        return answers

    @contextmanager
    def gathering(
        self, tasks: Mapping[str, Callable[[], T]], timeout: float
    ) -> Iterator[Answers[T]]:
        """Has the first forks work during the block. The answers are filled in as it ends."""
        self._check_on_the_silent(tasks, timeout)
        answers: dict[str, T] = {}
        failures = dict.fromkeys(self._silent, NO_ANSWER)
        waiting = [name for name in tasks if name not in failures]
        running: dict[str, _Fork[T]] = {}

        def start_more() -> None:
            while waiting and len(running) < _AT_ONCE:
                name = waiting.pop()
                running[name] = _Fork(tasks[name], timeout)

        start_more()
        try:
            yield answers, failures
        except BaseException:
            for fork in running.values():
                fork.finish()
            raise
        while running:
            next_deadline = min(fork.deadline for fork in running.values())
            pipes = [fork.pipe for fork in running.values()]
            ready = wait(pipes, next_deadline - time.monotonic())
            for name, fork in list(running.items()):
                if fork.pipe not in ready and time.monotonic() < fork.deadline:
                    continue
                del running[name]
                result = fork.finish()
                if isinstance(result, PoolError):
                    failures[name] = str(result)
                    if self._retry and failures[name] == NO_ANSWER:
                        self._silent[name] = _Fork(tasks[name], timeout)
                else:
                    answers[name] = result
            start_more()

    def _check_on_the_silent(self, tasks: Mapping[str, Callable[[], T]], timeout: float) -> None:
        """Takes back each silent daemon that has answered, and asks again where time is up."""
        for name, fork in list(self._silent.items()):
            # An answer may be old by now, so it only earns the daemon a fresh query.
            if name not in tasks or fork.pipe.poll():
                self._silent.pop(name).finish()
            elif fork.deadline <= time.monotonic():
                fork.finish()
                self._silent[name] = _Fork(tasks[name], timeout)
