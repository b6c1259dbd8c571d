"""Learns how likely a group's next machine is to be needed soon, for `sleep_after = "auto"`.

Demand is a number of machines, and each such number is a level. The chance that demand rises to a
level in the next five minutes is a mix of how often it did so in the last minutes, in the last
hours, and at this time of the week. The mix follows whichever has been right.

Machines are kept up for the levels whose chance passes a threshold. That threshold moves so that
the group uses the machine-hours that a fixed idle time would have, and no more.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import NamedTuple

from roosterd.core.setting_declaration import DAY, HOUR

PERIOD = 300.0
# Past some dozens of machines, each level is a sixteenth above the one before.
LEVELS = (*range(1, 48), *(round(48 * 1.0625**n) for n in range(100)))
_MEMORIES = (4, 48, 2016)  # Each running average looks so many periods back.
_WEEK = 168
_KEPT_OF_A_WEEK = 0.85
_LEAST_THRESHOLD, _FIRST_THRESHOLD, _MOST_THRESHOLD = 0.005, 0.08, 0.5
_SETTLING = 2 * DAY  # In this time, the effect of a lasting credit on the threshold doubles.
_CREDIT_HOURS = 4.0  # A credit of so many hours for each machine divides the threshold by e.
_TO_WAKE = 2.0  # A boot costs more than staying up, so it takes so many times the threshold.
_MAX_GAP = 3 * PERIOD


class GroupUse(NamedTuple):
    """These numbers are machines of one group."""

    needed: int  # Jobs run on so many machines, or count on them.
    busy: int  # So many of those have power. A fixed idle time would keep them up.
    powered: int
    size: int


class Outlook(NamedTuple):
    """So many machines beyond those that are needed now are worth keeping up, or even waking."""

    keep: int = 0
    wake: int = 0


@dataclass
class _DemandLevel:
    averages: list[float] = field(default_factory=lambda: [0.0] * len(_MEMORIES))
    rises: list[float] = field(default_factory=lambda: [0.0] * _WEEK)  # The index is the hour.
    chances: list[float] = field(default_factory=list)  # These were forecast for this period.
    fixed_until: float = 0.0  # A fixed idle time would keep the level powered until then.


@dataclass
class DemandForecast:
    levels: list[_DemandLevel] = field(default_factory=list)
    periods: list[float] = field(default_factory=lambda: [0.0] * _WEEK)  # So many were seen.
    weights: list[float] = field(default_factory=lambda: [1.0] * 3)
    credit: float = 0.0  # The fixed idle time would have used so many machine-hours more.
    threshold: float = _FIRST_THRESHOLD  # This is the threshold while there is no credit.
    seen_for: float = 0.0
    at: float = 0.0
    last: GroupUse = GroupUse(0, 0, 0, 0)
    risen: set[int] = field(default_factory=set)  # Demand rose to these levels in this period.

    def observe(self, now: float, usage: GroupUse, fixed_time: float) -> Outlook:
        if 0 <= now - self.at <= _MAX_GAP:
            self._count_credit(now)
            if now // PERIOD != self.at // PERIOD:
                self._end_period()
            self.seen_for += now - self.at
        reached, before = (_levels_up_to(each.needed) for each in (usage, self.last))
        # A fixed idle time also counts from the boot of a machine that no job ever needs.
        has_booted = self.seen_for < DAY and usage.powered > self.last.powered
        in_use = _levels_up_to(max(usage.busy, self.last.busy, usage.powered * has_booted))
        self.levels += [_DemandLevel() for _ in range(len(self.levels), max(reached, in_use))]
        self.risen.update(range(before, reached))
        for level in self.levels[:in_use]:
            level.fixed_until = now + fixed_time
        self.at, self.last = now, usage
        return self._outlook(reached, fixed_time)

    def _count_credit(self, now: float) -> None:
        fixed = sum(
            _width(index) * (min(now, level.fixed_until) - self.at)
            for index, level in enumerate(self.levels)
            if level.fixed_until > self.at
        )
        self.credit += (fixed - self.last.powered * (now - self.at)) / HOUR
        scale = _CREDIT_HOURS * self.last.size
        self.credit = max(-3 * scale, min(3 * scale, self.credit))
        if self.seen_for >= DAY:
            moved = self.threshold * math.exp(-self.credit / scale * (now - self.at) / _SETTLING)
            self.threshold = max(_LEAST_THRESHOLD, min(_MOST_THRESHOLD, moved))

    def _end_period(self) -> None:
        hour, hits = _hour(self.at), [self.levels[index].chances for index in self.risen]
        self.weights = [weight * (1 - 1 / (2 * _MEMORIES[-1])) for weight in self.weights]
        for chances in (each for each in hits if any(each)):
            parts = [weight * chance for weight, chance in zip(self.weights, chances, strict=True)]
            for part, share in enumerate(parts):
                self.weights[part] += share / sum(parts) / len(self.levels)
        kept = _KEPT_OF_A_WEEK ** (PERIOD / HOUR)
        self.periods[hour] = self.periods[hour] * kept + 1
        memories = (*_MEMORIES[:-1], min(_MEMORIES[-1], 1 + self.seen_for / PERIOD))
        ahead = _hour(self.at + 4 * PERIOD)
        for index, level in enumerate(self.levels):
            rose = index in self.risen
            level.rises[hour] = level.rises[hour] * kept + rose
            pairs = zip(level.averages, memories, strict=True)
            level.averages = [average + (rose - average) / memory for average, memory in pairs]
            level.chances = [*level.averages[:-1], self._at_this_time(level, ahead)]
        self.risen = set()

    def _at_this_time(self, level: _DemandLevel, hour: int) -> float:
        """The hour of the week leans on that hour of all days, and that on the long average."""
        days = slice(hour % 24, None, 24)
        daily = (sum(level.rises[days]) + 12 * level.averages[-1]) / (sum(self.periods[days]) + 12)
        return (level.rises[hour] + 24 * daily) / (self.periods[hour] + 24)

    def _outlook(self, reached: int, fixed_time: float) -> Outlook:
        above = list(enumerate(self.levels))[reached:]
        fixed = sum(_width(index) for index, level in above if level.fixed_until > self.at)
        if self.seen_for < DAY or not fixed_time:
            return Outlook(fixed)
        scale, total = _CREDIT_HOURS * self.last.size, sum(self.weights)
        threshold = max(_LEAST_THRESHOLD, self.threshold * math.exp(-self.credit / scale))
        keep = wake = 0
        for index, level in (each for each in above if each[1].chances):
            chance = sum(w * c for w, c in zip(self.weights, level.chances, strict=True)) / total
            # A quiet night says nothing of the morning, so the time of week also counts alone.
            wakes = max(chance, level.chances[-1]) > _TO_WAKE * threshold
            keep += _width(index) * (wakes or chance > threshold)
            wake += _width(index) * wakes
        return Outlook(keep, wake) if self.credit > -scale / 2 else Outlook(min(keep, fixed))


def _levels_up_to(machines: int) -> int:
    return bisect_left(LEVELS, machines + 1)


def _width(index: int) -> int:
    return LEVELS[index] - (LEVELS[index - 1] if index else 0)


def _hour(at: float) -> int:
    return int(at // HOUR) % _WEEK
