"""Sums the daily totals up for `roosterd report`."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import date, timedelta

from roosterd.control.replies.totals import (
    DayFigures,
    Figures,
    GroupFigures,
    MachineFigures,
    PeriodReport,
    TotalsReply,
    UserFigures,
)
from roosterd.core.enums.events import Total
from roosterd.core.setting_declaration import HOUR
from roosterd.engine import past_totals
from roosterd.engine.engine import Engine
from roosterd.errors import RequestError
from roosterd.settings.config import Config
from roosterd.settings.root_settings import ReportSettings
from roosterd.store.daily import BY_NAME_FOR, DailyRows, Period, midnight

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
    machines = _machines(by_group)
    failing = [machine for machine in machines if machine.failed_wakes]
    failing.sort(key=_share_of_failures, reverse=True)
    timed = [machine for machine in machines if machine.boot_time]
    timed.sort(key=lambda machine: machine.boot_time or 0.0, reverse=True)
    prices = config.settings.report
    return TotalsReply(
        **vars(_figures(whole, prices)),
        start=start,
        end=end,
        price_per_kwh=prices.price_per_kwh or None,
        currency=prices.currency,
        co2_kg_per_kwh=prices.co2_kg_per_kwh or None,
        groups=[
            GroupFigures(**vars(_figures(by_group[name], prices)), name=name)
            for name in sorted(by_group)
        ],
        users=_users(whole),
        least_reliable=failing[:_MOST_MACHINES],
        slowest=timed[:_MOST_MACHINES],
        days=_days(rows),
        not_seen=_gaps(rows.seen, start, end, policy.negotiation_interval),
        rebuilt=[
            PeriodReport(max(start, period.first), min(end, period.last))
            for period in rows.seen
            if period.rebuilt
        ],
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


def _figures(sums: Sums, prices: ReportSettings) -> Figures:
    kwh = sums[Total.JOULES_SAVED][""] / JOULES_PER_KWH
    waits = sums[Total.WAITED]
    return Figures(
        boots=round(sums[Total.BOOTS][""]),
        wasted_boots=round(sums[Total.WASTED_BOOTS][""]),
        failed_wakes=round(sums[Total.FAILED_WAKES][""]),
        other_boots=round(sums[Total.OTHER_BOOTS][""]),
        machine_hours_asleep=round(sums[Total.SECONDS_ASLEEP][""] / HOUR, 3),
        machine_hours_without_watts=round(sums[Total.SECONDS_WITHOUT_WATTS][""] / HOUR, 3),
        kwh_saved=round(kwh, 3),
        money_saved=round(kwh * prices.price_per_kwh, 4) if prices.price_per_kwh else None,
        co2_kg_saved=round(kwh * prices.co2_kg_per_kwh, 4) if prices.co2_kg_per_kwh else None,
        jobs_that_waited=round(sum(waits.values())),
        wait_median=_percentile(waits, 0.5),
        wait_p95=_percentile(waits, 0.95),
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


def _machines(by_group: Mapping[str, Sums]) -> list[MachineFigures]:
    machines = []
    for group, sums in sorted(by_group.items()):
        boots = sums[Total.MACHINE_BOOTS]
        failures = sums[Total.MACHINE_FAILURES]
        for name in sorted({*boots, *failures}):
            timed = boots[name] - sums[Total.MACHINE_UNTIMED][name]
            mean = round(sums[Total.MACHINE_BOOT_SECONDS][name] / timed, 1) if timed else None
            machines.append(
                MachineFigures(
                    name,
                    group,
                    boots=round(boots[name]),
                    failed_wakes=round(failures[name]),
                    boot_time=mean,
                )
            )
    return machines


def _share_of_failures(machine: MachineFigures) -> float:
    """Counts one boot more than there was, so that a single failure does not outrank many."""
    return machine.failed_wakes / (machine.failed_wakes + machine.boots + 1)


def _days(rows: DailyRows) -> list[DayFigures]:
    values = defaultdict(float, {key[:2]: value for key, value in rows.by_day.items()})
    return [
        DayFigures(
            day=day,
            boots=round(values[day, Total.BOOTS]),
            wasted_boots=round(values[day, Total.WASTED_BOOTS]),
            failed_wakes=round(values[day, Total.FAILED_WAKES]),
            machine_hours_asleep=round(values[day, Total.SECONDS_ASLEEP] / HOUR, 3),
            kwh_saved=round(values[day, Total.JOULES_SAVED] / JOULES_PER_KWH, 3),
        )
        for day in sorted({day for day, _, _ in rows.by_day})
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
