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
_WEEK = 168  # A week has so many hours.
_KEPT_OF_A_WEEK = 0.85  # What was seen at one hour of the week keeps this weight a week later.
_LOOK_AHEAD = 4 * PERIOD  # The time of week is read so many seconds ahead.
# The long average counts as so many periods of an hour of the day, and that of an hour of the week.
_PERIODS_OF_AVERAGE = 12
_PERIODS_OF_DAILY = 24
_LEAST_THRESHOLD = 0.005
_FIRST_THRESHOLD = 0.08
_MOST_THRESHOLD = 0.5
_ADAPTING = 2 * DAY  # In this time, the effect of a lasting credit on the threshold doubles.
_CREDIT_HOURS = 4.0  # A credit of so many hours for each machine divides the threshold by e.
_MAX_CREDIT = 3  # The credit stays within so many times that amount, either way.
_TO_WAKE = 2.0  # A boot costs more than staying up, so it takes so many times the threshold.
_MAX_GAP = 3 * PERIOD  # Nothing is learned from a longer time between two plans.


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
    """How often demand has risen to one level."""

    averages: list[float] = field(default_factory=lambda: [0.0] * len(_MEMORIES))
    rises: list[float] = field(default_factory=lambda: [0.0] * _WEEK)  # The index is the hour.
    chances: list[float] = field(default_factory=list)  # These were forecast for this period.
    fixed_until: float = 0.0  # A fixed idle time would keep the level powered until then.


@dataclass
class DemandForecast:
    """The forecast for one group. Its fields are stored, by name, over restarts."""

    levels: list[_DemandLevel] = field(default_factory=list)
    periods: list[float] = field(default_factory=lambda: [0.0] * _WEEK)  # So many were seen.
    # These weigh the last minutes, the last hours and the time of week in the mix.
    weights: list[float] = field(default_factory=lambda: [1.0] * 3)
    credit: float = 0.0  # The fixed idle time would have used so many machine-hours more.
    threshold: float = _FIRST_THRESHOLD  # This is the threshold while there is no credit.
    seen_for: float = 0.0  # The group has been watched for so many seconds in all.
    at: float = 0.0  # It was last seen at this time, and was then used as `last` says.
    last: GroupUse = GroupUse(0, 0, 0, 0)
    risen: set[int] = field(default_factory=set)  # Demand rose to these levels in this period.

    def observe(self, now: float, usage: GroupUse, fixed_time: float) -> Outlook:
        """Learns from the group's present use, and returns the machines worth having up.

        `fixed_time` is the idle time whose machine-hours the forecast may spend.
        """
        if 0 <= now - self.at <= _MAX_GAP:
            self._count_credit(now)
            if now // PERIOD != self.at // PERIOD:
                self._end_period()
            self.seen_for += now - self.at

        reached = _levels_up_to(usage.needed)
        machines_in_use = max(usage.busy, self.last.busy)
        if self.seen_for < DAY and usage.powered > self.last.powered:
            # A fixed idle time also counts from the boot of a machine that no job ever needs.
            machines_in_use = max(machines_in_use, usage.powered)
        in_use = _levels_up_to(machines_in_use)
        while len(self.levels) < max(reached, in_use):
            self.levels.append(_DemandLevel())
        self.risen.update(range(_levels_up_to(self.last.needed), reached))
        for level in self.levels[:in_use]:
            level.fixed_until = now + fixed_time
        self.at = now
        self.last = usage
        return self._outlook(reached, fixed_time)

    def _count_credit(self, now: float) -> None:
        """Credits the machine-hours saved against the fixed idle time, and moves the threshold."""
        fixed = sum(
            _width(index) * (min(now, level.fixed_until) - self.at)
            for index, level in enumerate(self.levels)
            if level.fixed_until > self.at
        )
        self.credit += (fixed - self.last.powered * (now - self.at)) / HOUR
        scale = _CREDIT_HOURS * self.last.size
        self.credit = max(-_MAX_CREDIT * scale, min(_MAX_CREDIT * scale, self.credit))
        if self.seen_for >= DAY:
            moved = self.threshold * math.exp(-self.credit / scale * (now - self.at) / _ADAPTING)
            self.threshold = max(_LEAST_THRESHOLD, min(_MOST_THRESHOLD, moved))

    def _end_period(self) -> None:
        """Learns from the levels that demand rose to, and forecasts the next period."""
        self._reweigh_mix()
        hour = _hour(self.at)
        hour_ahead = _hour(self.at + _LOOK_AHEAD)
        kept = _KEPT_OF_A_WEEK ** (PERIOD / HOUR)
        self.periods[hour] = self.periods[hour] * kept + 1
        # The long average looks back no further than the group has been watched.
        memories = (*_MEMORIES[:-1], min(_MEMORIES[-1], 1 + self.seen_for / PERIOD))
        for index, level in enumerate(self.levels):
            rise = 1 if index in self.risen else 0
            level.rises[hour] = level.rises[hour] * kept + rise
            pairs = zip(level.averages, memories, strict=True)
            level.averages = [average + (rise - average) / memory for average, memory in pairs]
            level.chances = [*level.averages[:-1], self._at_this_time(level, hour_ahead)]
        self.risen = set()

    def _reweigh_mix(self) -> None:
        """Adds weight to each part of the mix, by its share in foreseeing this period's rises."""
        self.weights = [weight * (1 - 1 / (2 * _MEMORIES[-1])) for weight in self.weights]
        for index in self.risen:
            chances = self.levels[index].chances
            if not any(chances):
                continue
            parts = self._weighted(chances)
            for number, part in enumerate(parts):
                self.weights[number] += part / sum(parts) / len(self.levels)

    def _weighted(self, chances: list[float]) -> list[float]:
        return [weight * chance for weight, chance in zip(self.weights, chances, strict=True)]

    def _at_this_time(self, level: _DemandLevel, hour: int) -> float:
        """Returns the chance of a rise to the level at this hour of the week.

        Few periods of one hour have been seen. So the hour of the week leans on that hour of all
        days, and that on the long average.
        """
        every_day = slice(hour % 24, None, 24)
        rises = sum(level.rises[every_day]) + _PERIODS_OF_AVERAGE * level.averages[-1]
        daily = rises / (sum(self.periods[every_day]) + _PERIODS_OF_AVERAGE)
        rises = level.rises[hour] + _PERIODS_OF_DAILY * daily
        return rises / (self.periods[hour] + _PERIODS_OF_DAILY)

    def _outlook(self, reached: int, fixed_time: float) -> Outlook:
        """Judges the levels above those that demand has reached."""
        above = list(enumerate(self.levels))[reached:]
        fixed = sum(_width(index) for index, level in above if level.fixed_until > self.at)
        if self.seen_for < DAY or not fixed_time:
            return Outlook(keep=fixed)

        scale = _CREDIT_HOURS * self.last.size
        threshold = max(_LEAST_THRESHOLD, self.threshold * math.exp(-self.credit / scale))
        total_weight = sum(self.weights)
        keep = wake = 0
        for index, level in above:
            if not level.chances:
                continue
            chance = sum(self._weighted(level.chances)) / total_weight
            # A quiet night says nothing of the morning, so the time of week also counts alone.
            if max(chance, level.chances[-1]) > _TO_WAKE * threshold:
                wake += _width(index)
                keep += _width(index)
            elif chance > threshold:
                keep += _width(index)
        if self.credit > -scale / 2:
            return Outlook(keep, wake)
        return Outlook(keep=min(keep, fixed))  # The group has overspent its machine-hours.


def _levels_up_to(machines: int) -> int:
    """Counts the levels that so many machines reach."""
    return bisect_left(LEVELS, machines + 1)


def _width(index: int) -> int:
    """Returns how many machines a level adds to the one below."""
    return LEVELS[index] - (LEVELS[index - 1] if index else 0)


def _hour(at: float) -> int:
    """Returns the hour of the week."""
    return int(at // HOUR) % _WEEK
