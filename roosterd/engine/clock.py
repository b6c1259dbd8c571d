"""The time of day, and a way to tell when it has been stepped."""

import time
from pathlib import Path
from typing import Protocol


class Clock(Protocol):
    boot: str  # `steady` can be compared between processes with the same `boot`

    def now(self) -> float: ...

    def steady(self) -> float: ...


class SystemClock:
    def __init__(self) -> None:
        self.boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()

    def now(self) -> float:
        return time.time()

    def steady(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME)
