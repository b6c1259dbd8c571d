"""Sums the daily totals up for `roosterd report`."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import date, timedelta

from roosterd.control.replies.totals import (
    DayFigures,
    Figures,
    GroupFigures,
    IdleReason,
    KnownPart,
    MachineFigures,
    PeriodReport,
    TotalsReply,
    UseFigures,
    UserFigures,
)
from roosterd.core.enums.events import Total
from roosterd.core.enums.machines import Why
from roosterd.core.lifecycle.state import PoolState
from roosterd.core.setting_declaration import HOUR
from roosterd.engine import past_totals
from roosterd.engine.engine import Engine
from roosterd.errors import RequestError
from roosterd.settings.config import Config
from roosterd.settings.root_settings import ReportSettings
from roosterd.store.daily import BY_NAME_FOR, DailyRows, Period, midnight, seconds_by_day

# Each total has its values by name. A total that is not kept by name has its value under "".
Sums = defaultdict[Total, Counter[str]]

JOULES_PER_KWH = 3.6e6
_MOST_MACHINES = 10
_MOST_USERS = 1000
_SHORTEST_GAP = 60.0
_LATEST = 2.0**33


def totals_report(engine: Engine, config: Config, start: float, end: float) -> TotalsReply:
    """Reports on whole days, from that of `start` up to `end`. With 0, either has no bound."""
    policy = engine.pool_state.policy
    past_totals.rebuild(engine.store, policy)
    now = engine.clock.now()
    if not start <= min(now, end or now) <= _LATEST:
        raise RequestError("that period has not begun yet", 2)
    first_day = date.fromtimestamp(start or engine.store.first_seen() or now)
    last_day = date.fromtimestamp(min(end - 1, now) if end else now)
    start = midnight(first_day)
    end_of_last_day = midnight(last_day + timedelta(days=1))
    end = min(now, end_of_last_day)

    rows = engine.store.daily_rows(start, end_of_last_day)
    whole, by_group = _sums(rows)
    not_known = _not_known(rows.seen, start, end)
    machines = _machines(by_group, is_use_known=not not_known)
    failing = [machine for machine in machines if machine.failed_wakes]
    failing.sort(key=_share_of_failures, reverse=True)
    timed = [machine for machine in machines if machine.boot_time]
    timed.sort(key=lambda machine: machine.boot_time or 0.0, reverse=True)
    idle = [machine for machine in machines if machine.machine_hours_idle]
    idle.sort(key=lambda machine: machine.machine_hours_idle or 0.0, reverse=True)
    prices = config.settings.report

    def figures(sums: Sums) -> Figures:
        return _figures(
            sums, prices, UseFigures() if not_known else _use(sums, prices, policy.dry_run)
        )

    return TotalsReply(
        **vars(figures(whole)),
        start=start,
        end=end,
        price_per_kwh=prices.price_per_kwh or None,
        currency=prices.currency,
        co2_kg_per_kwh=prices.co2_kg_per_kwh or None,
        groups=[
            GroupFigures(**vars(figures(by_group[name])), name=name) for name in sorted(by_group)
        ],
        users=_users(whole),
        least_reliable=failing[:_MOST_MACHINES],
        slowest=timed[:_MOST_MACHINES],
        most_idle=None if not_known else idle[:_MOST_MACHINES],
        machines_without_watts=_without_watts(engine.pool_state),
        days=_days(rows, prices, policy.dry_run),
        not_seen=_gaps(rows.seen, start, end, policy.negotiation_interval),
        rebuilt=[
            PeriodReport(max(start, period.first), min(end, period.last))
            for period in rows.seen
            if period.rebuilt
        ],
        not_known=not_known,
        known_part=_known_part(whole, rows.seen, prices, policy.dry_run) if not_known else None,
        dry_run=policy.dry_run,
        by_name_from=_by_name_from(first_day, now),
    )


def _sums(rows: DailyRows) -> tuple[Sums, dict[str, Sums]]:
    """Returns the sums of the whole pool, and those of each group."""
    whole: Sums = defaultdict(Counter)
    by_group: dict[str, Sums] = {}
    for (total, group, name), value in rows.sums.items():
        of_the_group = by_group.setdefault(group, defaultdict(Counter))
        of_the_group[total].update({name: value})
        whole[total].update({name: value})
    return whole, by_group


def _figures(sums: Sums, prices: ReportSettings, use: UseFigures) -> Figures:
    joules = sums[Total.JOULES_SAVED][""]
    waits = sums[Total.WAITED]
    return Figures(
        **vars(use),
        boots=round(sums[Total.BOOTS][""]),
        wasted_boots=round(sums[Total.WASTED_BOOTS][""]),
        failed_wakes=round(sums[Total.FAILED_WAKES][""]),
        other_boots=round(sums[Total.OTHER_BOOTS][""]),
        machine_hours_asleep=_hours(sums[Total.SECONDS_ASLEEP][""]),
        machine_hours_without_watts=_hours(sums[Total.SECONDS_WITHOUT_WATTS][""]),
        kwh_saved=_kwh(joules),
        money_saved=_at_rate(joules, prices.price_per_kwh),
        co2_kg_saved=_at_rate(joules, prices.co2_kg_per_kwh),
        jobs_that_waited=round(sum(waits.values())),
        wait_median=_percentile(waits, 0.5),
        wait_p95=_percentile(waits, 0.95),
    )


def _hours(seconds: float) -> float:
    return round(seconds / HOUR, 3)


def _kwh(joules: float) -> float:
    return round(joules / JOULES_PER_KWH, 3)


def _at_rate(joules: float, per_kwh: float) -> float | None:
    """Returns the money or the CO2 of this energy, or None if the rate is not set."""
    return round(joules / JOULES_PER_KWH * per_kwh, 4) if per_kwh else None


def _use(sums: Sums, prices: ReportSettings, is_dry_run: bool) -> UseFigures:
    """Works out what machines did and used. It reads only totals that no earlier release kept."""
    use = UseFigures(
        machine_hours_observed=_hours(sums[Total.SECONDS_OBSERVED].total()),
        machine_hours_busy=_hours(sums[Total.SECONDS_BUSY].total()),
        machine_hours_idle=_hours(sums[Total.SECONDS_IDLE].total()),
        machine_hours_unknown=_hours(sums[Total.SECONDS_UNKNOWN].total()),
        machine_hours_on_without_watts=_hours(sums[Total.SECONDS_ON_WITHOUT_WATTS].total()),
        machine_hours_without_busy_watts=_hours(sums[Total.SECONDS_WITHOUT_BUSY_WATTS].total()),
        idle_reasons=_idle_reasons(sums, prices),
    )
    if_left_on = sums[Total.JOULES_IF_LEFT_ON].total()
    if not if_left_on:
        return use  # No machine had watts, so a 0 would be wrong.
    idle = sums[Total.JOULES_IDLE].total()
    used = sums[Total.JOULES_BUSY].total() + idle
    use.kwh_used = _kwh(used)
    use.kwh_idle = _kwh(idle)
    use.money_used = _at_rate(used, prices.price_per_kwh)
    use.money_idle = _at_rate(idle, prices.price_per_kwh)
    use.co2_kg_used = _at_rate(used, prices.co2_kg_per_kwh)
    if not is_dry_run:
        use.kwh_if_left_on = _kwh(if_left_on)
        use.share_saved = round(max(0.0, 1 - used / if_left_on), 4)
    return use


def _idle_reasons(sums: Sums, prices: ReportSettings) -> list[IdleReason]:
    reasons = []
    for code, seconds in sums[Total.SECONDS_IDLE].most_common():
        joules = sums[Total.JOULES_IDLE][code]
        reasons.append(
            IdleReason(
                why=Why(code) if code else None,
                machine_hours_idle=_hours(seconds),
                kwh_idle=_kwh(joules) if joules else None,
                money_idle=_at_rate(joules, prices.price_per_kwh) if joules else None,
            )
        )
    return reasons


def _not_known(seen: Sequence[Period], start: float, end: float) -> PeriodReport | None:
    """Returns the span of the periods whose totals leave out the machines that were on."""
    old = [period for period in seen if not period.has_use]
    if not old:
        return None
    return PeriodReport(max(start, old[0].first), min(end, max(period.last for period in old)))


def _known_part(
    sums: Sums, seen: Sequence[Period], prices: ReportSettings, is_dry_run: bool
) -> KnownPart | None:
    """Returns the figures of the time since the upgrade, if any of that is in the report."""
    starts = [period.first for period in seen if period.has_use]
    if not starts:
        return None
    # SECONDS_ASLEEP also has the time before the upgrade, and the totals below do not.
    others = (Total.SECONDS_BUSY, Total.SECONDS_IDLE, Total.SECONDS_UNKNOWN)
    asleep = sums[Total.SECONDS_OBSERVED].total() - sum(sums[total].total() for total in others)
    return KnownPart(
        **vars(_use(sums, prices, is_dry_run)),
        start=starts[0],
        machine_hours_asleep=_hours(max(0.0, asleep)),
    )


def _without_watts(pool: PoolState) -> list[str]:
    return sorted(
        name
        for name, machine in pool.machines.items()
        if machine.was_ever_seen and not pool.rules(machine).watts
    )


def _percentile(jobs_by_wait: Mapping[str, float], share: float) -> float | None:
    """Returns the shortest wait that this share of the jobs did not exceed."""
    wanted = share * sum(jobs_by_wait.values())
    jobs = 0.0
    for wait in sorted(jobs_by_wait, key=float):
        jobs += jobs_by_wait[wait]
        if jobs >= wanted:
            return float(wait)
    return None


def _users(sums: Sums) -> list[UserFigures]:
    boots = sums[Total.USER_BOOTS]
    wasted = sums[Total.USER_WASTED]
    names = sorted({*boots, *wasted}, key=lambda name: (-wasted[name], -boots[name], name))
    return [
        UserFigures(name, boots=round(boots[name]), wasted_boots=round(wasted[name]))
        for name in names[:_MOST_USERS]
    ]


def _machines(by_group: Mapping[str, Sums], is_use_known: bool) -> list[MachineFigures]:
    machines = []
    for group, sums in sorted(by_group.items()):
        boots = sums[Total.MACHINE_BOOTS]
        failures = sums[Total.MACHINE_FAILURES]
        idle = sums[Total.MACHINE_SECONDS_IDLE]
        for name in sorted({*boots, *failures, *idle}):
            timed = boots[name] - sums[Total.MACHINE_UNTIMED][name]
            mean = round(sums[Total.MACHINE_BOOT_SECONDS][name] / timed, 1) if timed else None
            machines.append(
                MachineFigures(
                    name,
                    group,
                    boots=round(boots[name]),
                    failed_wakes=round(failures[name]),
                    boot_time=mean,
                    machine_hours_idle=_hours(idle[name]) if is_use_known else None,
                )
            )
    return machines


def _share_of_failures(machine: MachineFigures) -> float:
    """Counts one boot more than there was, so that a single failure does not outrank many."""
    return machine.failed_wakes / (machine.failed_wakes + machine.boots + 1)


def _days(rows: DailyRows, prices: ReportSettings, is_dry_run: bool) -> list[DayFigures]:
    by_day: dict[str, Sums] = {}
    for (day, total, name), value in rows.by_day.items():
        by_day.setdefault(day, defaultdict(Counter))[total].update({name: value})
    not_known: set[str] = set()
    for period in rows.seen:
        if not period.has_use:
            not_known.update(day for day, _ in seconds_by_day(period.first, period.last))
    return [
        DayFigures(
            **vars(UseFigures() if day in not_known else _use(sums, prices, is_dry_run)),
            day=day,
            boots=round(sums[Total.BOOTS][""]),
            wasted_boots=round(sums[Total.WASTED_BOOTS][""]),
            failed_wakes=round(sums[Total.FAILED_WAKES][""]),
            machine_hours_asleep=_hours(sums[Total.SECONDS_ASLEEP][""]),
            kwh_saved=_kwh(sums[Total.JOULES_SAVED][""]),
        )
        for day, sums in sorted(by_day.items())
    ]


def _gaps(seen: Sequence[Period], start: float, end: float, interval: float) -> list[PeriodReport]:
    """Returns the times in which the pool was not seen, apart from those between two cycles."""
    shortest = max(_SHORTEST_GAP, 2 * interval)
    gaps = []
    seen_until = start
    for period in seen:
        if period.first - seen_until > shortest:
            gaps.append(PeriodReport(seen_until, period.first))
        seen_until = max(seen_until, period.last)
    if end - seen_until > shortest:
        gaps.append(PeriodReport(seen_until, end))
    return gaps


def _by_name_from(first_day: date, now: float) -> float:
    """Returns the time from which the totals of users and machines are whole.

    An old month keeps these totals on its first day, so a part of such a month has none.
    """
    first_day_kept_apart = date.fromtimestamp(now - BY_NAME_FOR).replace(day=1)
    if first_day.day == 1 or first_day >= first_day_kept_apart:
        return midnight(first_day)
    in_the_next_month = first_day.replace(day=28) + timedelta(days=4)
    return midnight(in_the_next_month.replace(day=1))
