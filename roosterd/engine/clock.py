"""The time of day, and a steady time that shows when the time of day has been stepped."""

import time
from pathlib import Path
from typing import Protocol


class Clock(Protocol):
    """The engine's only source of time, so that the simulator can bring its own."""

    boot: str  # Processes with the same `boot` can compare their `steady` times.

    def now(self) -> float: ...

    def steady(self) -> float: ...


class SystemClock:
    """This host's clocks. The steady one counts from the boot, and goes on during a suspend."""

    def __init__(self) -> None:
        self.boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()

    def now(self) -> float:
        return time.time()

    def steady(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME)
