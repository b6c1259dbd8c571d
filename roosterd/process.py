"""Runs other programs, and blocking calls, where they cannot hurt the daemon.

Every child process begins in `start`. A coroutine uses `run`, and blocking code uses `collect`.
"""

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
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Child: TypeAlias = subprocess.Popen[bytes]

MAX_OUTPUT = 8192
_TICK = 0.05  # A thread that waits for a child checks its time this often, in seconds.
# With these variables a child could speak for the daemon to systemd or to condor_master.
_SUPERVISOR = ("NOTIFY_SOCKET", "WATCHDOG_", "CONDOR_INHERIT", "CONDOR_PRIVATE_INHERIT")
# These variables lead to the daemon's secrets, so `run` withholds them. HTCondor's own programs
# get them, because its configuration may refer to them with $ENV().
_SETTINGS = ("CREDENTIALS_DIRECTORY", "ROOSTERD_")
# The guard leads the child's process group and reads a pipe that only this process holds, so the
# group ends even if this process is killed with SIGKILL.
_GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0")


@dataclass(frozen=True, slots=True)
class Finished:
    """How a program ended, and what it wrote.

    From `run`, `output` is the end of standard output and error together. From `collect`, it is
    the whole of standard output, and `errors` is the whole of standard error.
    """

    status: int | None  # The status is negative for a signal, and None at the deadline.
    output: str
    timed_out: bool
    errors: str = ""

    def ending(self, timeout_setting: str) -> str:
        """Returns the words that follow the program's name, such as "exited with status 3"."""
        if self.status is None:
            return f"was killed at {timeout_setting}"
        if self.status < 0:
            return f"died of signal {-self.status}"
        return f"exited with status {self.status}"


@contextlib.contextmanager
def start(
    argv: Sequence[str],
    *,
    stdin: int = subprocess.DEVNULL,
    stdout: int = subprocess.PIPE,
    stderr: int | None = subprocess.PIPE,
    pass_fds: Sequence[int] = (),
    env: Mapping[str, str] = os.environ,
) -> Iterator[Child]:
    """Starts a program in a process group of its own. Raises OSError if it cannot start.

    The whole group is killed when the block ends, or when this process dies.
    """
    with (
        subprocess.Popen(_GUARD, stdin=subprocess.PIPE, env={}, process_group=0) as guard,
        subprocess.Popen(
            argv,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=pass_fds,
            env=_without(_SUPERVISOR, env),
            process_group=guard.pid,
        ) as child,
    ):
        try:
            yield child
        finally:
            os.killpg(guard.pid, signal.SIGKILL)
            child.kill()  # The child may have left the group.


def collect(child: Child, timeout: float) -> Finished:
    """Blocks until a child from `start` has ended, or for `timeout` seconds."""
    try:
        output, errors = child.communicate(b"", timeout)
    except subprocess.TimeoutExpired:
        return Finished(None, "", timed_out=True)
    return Finished(
        status=child.returncode,
        output=output.decode(errors="replace"),
        timed_out=False,
        errors=errors.decode(errors="replace"),
    )


async def run(
    argv: Sequence[str], *, stdin: bytes, timeout: float, env: Mapping[str, str] | None = None
) -> Finished:
    """Runs a program with `env` added to the environment. Raises OSError if it cannot start.

    Work that the program leaves in the background gets until the deadline too, since site scripts
    end in `ipmitool ... &`. Then, or on cancellation, its whole process group is killed.
    """
    variables = {**_without(_SETTINGS, os.environ), **(env or {})}
    deadline = time.monotonic() + timeout
    stop = threading.Event()

    def has_time() -> bool:
        return time.monotonic() < deadline and not stop.is_set()

    job = in_thread(lambda: _supervise(argv, stdin, variables, has_time))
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
    """Gives a blocking call its own thread, so that if it hangs it delays no other and no exit."""
    return asyncio.wrap_future(_start_thread(call))


class ThreadPerCall(concurrent.futures.ThreadPoolExecutor):
    """An executor that runs each call as `in_thread` does.

    It uses nothing of its base class, but asyncio takes no other kind as its default executor.
    """

    def submit(
        self, fn: Callable[..., T], /, *args: object, **kwargs: object
    ) -> concurrent.futures.Future[T]:
        return _start_thread(lambda: fn(*args, **kwargs))


def _start_thread(call: Callable[[], T]) -> concurrent.futures.Future[T]:
    result: concurrent.futures.Future[T] = concurrent.futures.Future()
    result.set_running_or_notify_cancel()

    def work() -> None:
        try:
            result.set_result(call())
        except BaseException as error:  # Whoever awaits the result would otherwise wait for ever.
            result.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return result


def _without(prefixes: tuple[str, ...], env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not name.startswith(prefixes)}


def _supervise(
    argv: Sequence[str], stdin: bytes, env: Mapping[str, str], has_time: Callable[[], bool]
) -> Finished:
    """Runs the program until it and its background work have ended, or the time is up."""
    with contextlib.ExitStack() as cleanup:
        reader, writer = os.pipe()
        cleanup.callback(os.close, reader)
        # The input is a file in memory, because a pipe would block on a program that ignores it.
        with os.fdopen(writer, "wb"), os.fdopen(os.memfd_create("stdin"), "wb") as source:
            source.write(stdin)
            source.seek(0)
            # The extra descriptor stays open in background work that redirects its output.
            child = cleanup.enter_context(
                start(
                    argv,
                    stdin=source.fileno(),
                    stdout=writer,
                    stderr=writer,
                    pass_fds=[writer],
                    env=env,
                )
            )
        output = _read_tail(reader, has_time)
        while child.poll() is None and has_time():
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(_TICK)
        status = child.returncode
    return Finished(status, output.decode(errors="replace"), timed_out=status is None)


def _read_tail(pipe: int, has_time: Callable[[], bool]) -> bytes:
    """Reads until every writer has closed the pipe, and returns the last MAX_OUTPUT bytes."""
    tail = b""
    ready = select.poll()
    ready.register(pipe, select.POLLIN)
    while has_time():
        if ready.poll(_TICK * 1000):
            if not (chunk := os.read(pipe, 65536)):
                break
            tail = (tail + chunk)[-MAX_OUTPUT:]
            if len(tail) == MAX_OUTPUT:
                time.sleep(0.005)  # A flood of output waits on its pipe instead of taking a core.
    return tail
