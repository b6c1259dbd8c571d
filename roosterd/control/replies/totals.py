"""The figures of `roosterd report`."""

from dataclasses import dataclass

from roosterd.core.enums.machines import Why


@dataclass
class IdleReason:
    """The time that machines were on and idle for one reason."""

    why: Why | None
    """The code of their intent; null where this roosterd decided none, as on a standby."""
    machine_hours_idle: float
    """How long they were on and idle."""
    kwh_idle: float | None
    """The energy that they used meanwhile; null if none of them had `watts`."""
    money_idle: float | None
    """What that energy cost; null also without a price."""


@dataclass(kw_only=True)
class UseFigures:
    """What machines did, and the energy that they used. With no arguments, none of it is known."""

    machine_hours_observed: float | None = None
    """The hours asleep, busy, idle and unknown together. This and the fields down to
    `idle_reasons` are null if an earlier release counted any part of the time."""
    machine_hours_busy: float | None = None
    """How long machines had a job or a claim."""
    machine_hours_idle: float | None = None
    """How long they were on, or booting, and had none."""
    machine_hours_unknown: float | None = None
    """How long they were `missing`, or a restarted collector had yet to hear from them."""
    machine_hours_on_without_watts: float | None = None
    """The busy and idle hours that count as no energy, because `watts` was not set."""
    machine_hours_without_busy_watts: float | None = None
    """The busy hours that count at `watts`, because `busy_watts` was not set."""
    kwh_used: float | None = None
    """The busy hours times `busy_watts`, and the idle ones times `watts`; null with no `watts`."""
    kwh_idle: float | None = None
    """The part of that which idle machines used."""
    kwh_if_left_on: float | None = None
    """Used and saved together, which the same pool would use if left on; null in a dry run."""
    share_saved: float | None = None
    """The part of `kwh_if_left_on` that was saved, from 0 to 1."""
    money_used: float | None = None
    """What the energy used has cost; null without a price."""
    money_idle: float | None = None
    """The part of that which idle machines have cost."""
    co2_kg_used: float | None = None
    """The CO2 that the energy used has caused; null without a factor."""
    idle_reasons: list[IdleReason] | None = None
    """The idle hours by the intent that kept machines on, and first the most."""


@dataclass
class KnownPart(UseFigures):
    """What is known of a period whose beginning an earlier release has counted."""

    start: float
    """When this part begins. It ends with the period."""
    machine_hours_asleep: float
    """How long machines slept in it."""


@dataclass
class Figures(UseFigures):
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
    """The hours asleep, times each machine's idle watts. A dry run adds nothing to it."""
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
    """The wakes and the idle time of one machine."""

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
    machine_hours_idle: float | None
    """How long it was on and idle; null if that is not known for the whole period."""


@dataclass
class DayFigures(UseFigures):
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
    most_idle: list[MachineFigures] | None
    """Up to ten machines, and first those that were on and idle longest; null if not known."""
    machines_without_watts: list[str]
    """The machines that have no `watts` today."""
    days: list[DayFigures]
    """Each day that has totals."""
    not_seen: list[PeriodReport]
    """The times in which roosterd did not see the pool, and counts nothing."""
    rebuilt: list[PeriodReport]
    """The times whose totals are estimated from the events of an earlier release."""
    not_known: PeriodReport | None
    """The time that an earlier release has counted, which left out machines that were on."""
    known_part: KnownPart | None
    """The figures of the time after `not_known`, if the period has both."""
    dry_run: bool
    """Whether this is the report of a dry run, which saves nothing."""
    by_name_from: float
    """The lists of users and machines cover the time from then on."""
    running: bool = False
    """Whether the daemon runs."""
