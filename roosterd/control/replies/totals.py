"""The figures of `roosterd report`."""

from dataclasses import dataclass


@dataclass
class Figures:
    """The totals of the pool, or of a group."""

    boots: int
    """How many machines roosterd brought up."""
    wasted_boots: int
    """How many of those were woken for jobs, and ran none."""
    failed_wakes: int
    """How many wakes failed."""
    other_boots: int
    """How many machines were switched on by hand, or by another rooster."""
    machine_hours_asleep: float
    """How long machines slept."""
    machine_hours_without_watts: float
    """The part of that which counts as no energy, because `watts` was not set."""
    kwh_saved: float
    """The hours asleep, times each machine's idle watts."""
    money_saved: float | None
    """What that energy would have cost; null without a price."""
    co2_kg_saved: float | None
    """The CO2 that it would have caused; null without a factor."""
    jobs_that_waited: int
    """How many jobs waited for a wake."""
    wait_median: float | None
    """Their median wait, in seconds."""
    wait_p95: float | None
    """The seconds within which 95% of them had their machine."""


@dataclass
class GroupFigures(Figures):
    """The totals of one group."""

    name: str
    """The group."""


@dataclass
class UserFigures:
    """The boots for one user's jobs."""

    name: str
    """The user."""
    boots: int
    """How many machines were brought up for them."""
    wasted_boots: int
    """How many of those ran no job."""


@dataclass
class MachineFigures:
    """The wakes of one machine."""

    name: str
    """The machine."""
    group: str
    """Its group."""
    boots: int
    """How often roosterd brought it up."""
    failed_wakes: int
    """How many of its wakes failed."""
    boot_time: float | None
    """The mean time of its boots, in seconds."""


@dataclass
class DayFigures:
    """The totals of one day."""

    day: str
    """The day, as `2030-01-31`."""
    boots: int
    """How many machines roosterd brought up."""
    wasted_boots: int
    """How many of those were woken for jobs, and ran none."""
    failed_wakes: int
    """How many wakes failed."""
    machine_hours_asleep: float
    """How long machines slept."""
    kwh_saved: float
    """The energy that this saved."""


@dataclass
class PeriodReport:
    """A span of time."""

    start: float
    """When it begins."""
    end: float
    """When it ends."""


@dataclass
class TotalsReply(Figures):
    """The totals of the pool for some whole days."""

    start: float
    """The beginning of the first day."""
    end: float
    """The end of the last day, or now."""
    price_per_kwh: float | None
    """The price in the settings."""
    currency: str
    """Its currency."""
    co2_kg_per_kwh: float | None
    """The factor in the settings."""
    groups: list[GroupFigures]
    """Each group."""
    users: list[UserFigures]
    """Up to 1,000 users, and first those with the most wasted boots."""
    least_reliable: list[MachineFigures]
    """Up to ten machines, and first those with the largest share of failed wakes."""
    slowest: list[MachineFigures]
    """Up to ten machines, and first those with the longest boots."""
    days: list[DayFigures]
    """Each day that has totals."""
    not_seen: list[PeriodReport]
    """The times in which roosterd did not see the pool, and counts nothing."""
    rebuilt: list[PeriodReport]
    """The times whose totals are estimated from the events of an earlier release."""
    by_name_from: float
    """The lists of users and machines cover the time from then on."""
    running: bool = False
    """Whether the daemon runs."""
