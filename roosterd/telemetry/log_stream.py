"""The daemon's standard error. A thread writes it, so a reader that stalls stops nothing else."""

import io
import os
import threading
from collections import deque
from contextlib import suppress

MAX_WAITING = 4 << 20  # So many characters may wait. Later lines are dropped, and counted.


class LogStream(io.TextIOBase):
    """A text stream whose `write` never blocks."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._waiting: deque[str] = deque()
        self._size = 0
        self.dropped = 0
        self._changed = threading.Condition()

    def start(self) -> "LogStream":
        threading.Thread(target=self._write_for_ever, name="log", daemon=True).start()
        return self

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, text: str) -> int:
        with self._changed:
            if self.is_full:
                self.dropped += text.count("\n")
            else:
                self._waiting.append(text)
                self._size += len(text)
                self._changed.notify_all()
        return len(text)

    @property
    def is_full(self) -> bool:
        return self._size >= MAX_WAITING

    def wait_until_written(self, timeout: float = 2.0) -> None:
        """Waits until all that is queued has been written."""
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting, timeout)

    def _write_for_ever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
            data = self._waiting[0].encode(errors="backslashreplace")
            with suppress(OSError):  # A full disk or a closed pipe loses the line.
                while data:
                    data = data[os.write(self._descriptor, data) :]
            with self._changed:
                self._size -= len(self._waiting.popleft())
                self._changed.notify_all()


stream = LogStream(2)
