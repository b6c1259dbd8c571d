"""Replays the same jobs with the machines always on, and with fixed idle times."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import NamedTuple

from roosterd.core.durations import duration_text
from roosterd.parent_death import die_with
from roosterd.simulation.results import Results

ALWAYS_ON = 0.0
IDLE_TIMES = (600.0, 1800.0, 7200.0)

RunWithIdleTime = Callable[[float], Results]


class Alternative(NamedTuple):
    """The results with one fixed idle time, which is 0 for machines that are always on."""

    sleep_after: float
    results: Results

    @property
    def name(self) -> str:
        return f"sleep after {duration_text(self.sleep_after)}" if self.sleep_after else "always on"


@contextmanager
def running(run: RunWithIdleTime, idle_times: Sequence[float]) -> Iterator[Iterator[Alternative]]:
    """Runs each alternative in a fork, while the caller runs the chosen settings."""
    context = multiprocessing.get_context("fork")
    forks = []
    try:
        for idle_time in idle_times:
            pipe, theirs = context.Pipe(duplex=False)
            fork = context.Process(target=_send_results, args=(run, idle_time, theirs, os.getpid()))
            fork.start()
            theirs.close()
            forks.append((idle_time, pipe, fork))
        yield (Alternative(idle_time, pipe.recv()) for idle_time, pipe, _ in forks)
    finally:
        for _, pipe, fork in forks:
            fork.kill()
            fork.join()
            pipe.close()


def _send_results(run: RunWithIdleTime, idle_time: float, pipe: Connection, parent: int) -> None:
    die_with(parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its forks after a Ctrl-C.
    pipe.send(run(idle_time))
