"""The time axis that the charts share."""

import math
import time
from dataclasses import dataclass

from roosterd.core.durations import duration_text

WIDTH = 1040
_RIGHT_MARGIN = 24
_DAY = 86400
_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_MAX_TICKS = 10


@dataclass(frozen=True)
class Axis:
    start: float
    end: float
    wall_clock: bool  # If this is true, labels give the local time, and else the time since 0.
    left: float

    def x(self, at: float) -> float:
        share = (at - self.start) / max(self.end - self.start, 1e-9)
        return self.left + min(1.0, max(0.0, share)) * (WIDTH - _RIGHT_MARGIN - self.left)

    def ticks(self) -> list[tuple[float, str]]:
        least = (self.end - self.start) / _MAX_TICKS
        step = next((s for s in _STEPS if s >= least), math.ceil(least / _DAY) * _DAY)
        zone = time.localtime(self.start).tm_gmtoff if self.wall_clock else 0
        first = math.ceil((self.start + zone) / step)
        last = math.floor((self.end + zone) / step)
        moments = (n * step - zone for n in range(first, last + 1))
        return [(self.x(at), self.label(at, step)) for at in moments]

    def label(self, at: float, step: float = 1) -> str:
        if self.wall_clock:
            day = "%b %d " if self.end - self.start > _DAY / 2 else ""
            hour = ""
            if step < _DAY:
                hour = "%H:%M" if step >= 60 else "%H:%M:%S"
            return time.strftime(day + hour, time.localtime(at)).strip()
        return duration_text(round(at), separator=" ") if round(at) else "0"

    def grid_lines(self, top: float, bottom: float) -> str:
        return "".join(f'<path class="rule" d="M{x:.1f} {top}V{bottom}"/>' for x, _ in self.ticks())

    def labels(self, y: float) -> str:
        return "".join(
            f'<text x="{x:.1f}" y="{y}" text-anchor="middle">{label}</text>'
            for x, label in self.ticks()
        )
