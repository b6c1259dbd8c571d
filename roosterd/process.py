"""Runs other programs, and blocking calls, where they cannot hurt the event loop."""

import asyncio
import concurrent.futures
import contextlib
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import TypeVar

T = TypeVar("T")

MAX_OUTPUT = 8192
_TICK = 0.05
# With these a child could speak for the daemon to its supervisor, or read its settings.
_PRIVATE = (
    "NOTIFY_SOCKET",
    "WATCHDOG_",
    "CREDENTIALS_DIRECTORY",
    "CONDOR_INHERIT",
    "CONDOR_PRIVATE_INHERIT",
    "ROOSTERD_",
)
# Leads the group and reads a pipe that only we hold, so even our kill -9 ends the group.
_GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0")


@dataclass(frozen=True, slots=True)
class Finished:
    status: int | None  # negative for a signal; None if it was killed at the deadline
    output: str  # the end of its standard output and error together
    timed_out: bool


async def run(
    argv: Sequence[str],
    *,
    stdin: bytes,
    timeout: float,
    env: Mapping[str, str] = MappingProxyType({}),
) -> Finished:
    """Run a program with `env` added to ours. Raises OSError if it cannot start.

    Work that it leaves in the background gets until the deadline too, since site scripts end in
    `ipmitool ... &`. Then, or on cancellation, its whole process group is killed.
    """
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(_PRIVATE)}
    deadline, stop = time.monotonic() + timeout, threading.Event()
    job = in_thread(lambda: _supervise(argv, stdin, inherited | dict(env), deadline, stop))
    try:
        # An exec from a dead file server can hold the thread past any deadline.
        await asyncio.wait([job], timeout=timeout + 1)
        return job.result() if job.done() else Finished(None, "", timed_out=True)
    except asyncio.CancelledError:
        stop.set()
        await asyncio.wait([job], timeout=1)
        raise
    finally:
        job.cancel()


def in_thread(call: Callable[[], T]) -> asyncio.Future[T]:
    """Give a blocking call its own thread: if it hangs, it clogs no pool and delays no exit."""
    result: concurrent.futures.Future[T] = concurrent.futures.Future()
    result.set_running_or_notify_cancel()

    def work() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return asyncio.wrap_future(result)


def _supervise(
    argv: Sequence[str], stdin: bytes, env: dict[str, str], deadline: float, stop: threading.Event
) -> Finished:
    def has_time() -> bool:
        return time.monotonic() < deadline and not stop.is_set()

    with _started(argv, stdin, env) as (child, pipe):
        output = _read_tail(pipe, has_time)
        while child.poll() is None and has_time():
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(_TICK)
        status = child.returncode
    return Finished(status, output.decode(errors="replace"), timed_out=status is None)


@contextlib.contextmanager
def _started(
    argv: Sequence[str], stdin: bytes, env: dict[str, str]
) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    with contextlib.ExitStack() as cleanup:
        guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, env={}, process_group=0)
        cleanup.enter_context(guard)
        cleanup.callback(os.killpg, guard.pid, signal.SIGKILL)
        reader, writer = os.pipe()
        cleanup.callback(os.close, reader)
        # Input is a file in memory, because a pipe would block on a program that ignores it.
        with (
            os.fdopen(writer, "wb") as output,
            os.fdopen(os.memfd_create("stdin"), "w+b") as source,
        ):
            source.write(stdin)
            source.seek(0)
            child = subprocess.Popen(
                argv,
                stdin=source,
                stdout=output,
                stderr=output,
                pass_fds=[writer],  # shows that background work lives, though it redirects both
                env=env,
                process_group=guard.pid,
            )
        cleanup.enter_context(child)
        cleanup.callback(child.kill)  # it may have left the group
        yield child, reader


def _read_tail(pipe: int, has_time: Callable[[], bool]) -> bytes:
    tail, ready = b"", select.poll()
    ready.register(pipe, select.POLLIN)
    while has_time():
        if ready.poll(_TICK * 1000):
            if not (chunk := os.read(pipe, 65536)):
                break
            tail = (tail + chunk)[-MAX_OUTPUT:]
            if len(tail) == MAX_OUTPUT:
                time.sleep(0.005)  # a flood waits on its pipe instead of taking a core
    return tail
