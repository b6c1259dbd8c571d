"""Sums the daily totals up for `roosterd report`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from itertools import accumulate

from roosterd.control import replies
from roosterd.core.enums.events import Total
from roosterd.engine import past_totals
from roosterd.engine.engine import Engine
from roosterd.engine.past_totals import midnight
from roosterd.errors import RequestError
from roosterd.settings.config import Config
from roosterd.settings.root_settings import ReportSettings
from roosterd.store.daily import BY_NAME_FOR, DailyRows, Period

Sums = Mapping[Total, Mapping[str, float]]  # Each total has its values by name.

_MOST_MACHINES, _MOST_USERS = 10, 1000
_SHORTEST_GAP = 60.0
_JOULES_PER_KWH = 3.6e6
_LATEST = 2.0**33


def report(engine: Engine, config: Config, start: float, end: float) -> replies.TotalsReply:
    """Covers whole days, from that of `start` up to `end`. With 0, either has no bound."""
    past_totals.rebuild(engine.store, engine.pool_state.policy)
    now, prices = engine.clock.now(), config.settings.report
    if not start <= min(now, end or now) <= _LATEST:
        raise RequestError("that period has not begun yet", 2)
    first = date.fromtimestamp(start or engine.store.first_seen() or now)
    after = date.fromtimestamp(min(end - 1, now) if end else now) + timedelta(1)
    start, end = midnight(first), min(now, midnight(after))
    rows = engine.store.daily_rows(start, midnight(after))
    by_group: defaultdict[str, defaultdict[Total, Counter[str]]] = defaultdict(_empty)
    whole = _empty()
    for (total, group, name), value in rows.sums.items():
        for sums in (whole, by_group[group]):
            sums[total].update({name: value})
    machines = _machines(by_group)
    failing = sorted(machines, key=_share_of_failures, reverse=True)
    slow = sorted(machines, key=lambda machine: machine["boot_time"] or 0, reverse=True)
    return {
        "running": False,  # The daemon replaces this.
        **_figures(whole, prices),
        "start": start,
        "end": end,
        "price_per_kwh": prices.price_per_kwh or None,
        "currency": prices.currency,
        "co2_kg_per_kwh": prices.co2_kg_per_kwh or None,
        "groups": [{**_figures(by_group[name], prices), "name": name} for name in sorted(by_group)],
        "users": _users(whole),
        "least_reliable": [machine for machine in failing if machine["failed_wakes"]][
            :_MOST_MACHINES
        ],
        "slowest": [machine for machine in slow if machine["boot_time"]][:_MOST_MACHINES],
        "days": _days(rows),
        "not_seen": list(
            _gaps(rows.seen, start, end, engine.pool_state.policy.negotiation_interval)
        ),
        "rebuilt": [
            {"start": max(start, each.first), "end": min(end, each.last)}
            for each in rows.seen
            if each.rebuilt
        ],
        "by_name_from": _by_name_from(first, now),
    }


def _empty() -> defaultdict[Total, Counter[str]]:
    return defaultdict(Counter)


def _figures(sums: Sums, prices: ReportSettings) -> replies.Figures:
    kwh, waits = sums[Total.JOULES_SAVED][""] / _JOULES_PER_KWH, sums[Total.WAITED]
    return {
        "boots": round(sums[Total.BOOTS][""]),
        "wasted_boots": round(sums[Total.WASTED_BOOTS][""]),
        "failed_wakes": round(sums[Total.FAILED_WAKES][""]),
        "other_boots": round(sums[Total.OTHER_BOOTS][""]),
        "machine_hours_asleep": round(sums[Total.SECONDS_ASLEEP][""] / 3600, 3),
        "machine_hours_without_watts": round(sums[Total.SECONDS_WITHOUT_WATTS][""] / 3600, 3),
        "kwh_saved": round(kwh, 3),
        "money_saved": round(kwh * prices.price_per_kwh, 4) if prices.price_per_kwh else None,
        "co2_kg_saved": round(kwh * prices.co2_kg_per_kwh, 4) if prices.co2_kg_per_kwh else None,
        "jobs_that_waited": round(sum(waits.values())),
        "wait_median": _percentile(waits, 0.5),
        "wait_p95": _percentile(waits, 0.95),
    }


def _percentile(jobs_by_wait: Mapping[str, float], share: float) -> float | None:
    waits = sorted(jobs_by_wait, key=float)
    counts = list(accumulate(jobs_by_wait[wait] for wait in waits))
    reached = (
        float(w) for w, jobs in zip(waits, counts, strict=True) if jobs >= share * counts[-1]
    )
    return next(reached, None)


def _users(sums: Sums) -> list[replies.UserFigures]:
    boots, wasted = sums[Total.USER_BOOTS], sums[Total.USER_WASTED]
    names = sorted({*boots, *wasted}, key=lambda name: (-wasted[name], -boots[name], name))
    return [
        {"name": name, "boots": round(boots[name]), "wasted_boots": round(wasted[name])}
        for name in names[:_MOST_USERS]
    ]


def _machines(by_group: Mapping[str, Sums]) -> list[replies.MachineFigures]:
    found: list[replies.MachineFigures] = []
    for group, sums in sorted(by_group.items()):
        boots, failures = sums[Total.MACHINE_BOOTS], sums[Total.MACHINE_FAILURES]
        for name in sorted({*boots, *failures}):
            timed = boots[name] - sums[Total.MACHINE_UNTIMED][name]
            mean = round(sums[Total.MACHINE_BOOT_SECONDS][name] / timed, 1) if timed else None
            counts = round(boots[name]), round(failures[name])
            found.append(
                replies.MachineFigures(
                    name=name, group=group, boots=counts[0], failed_wakes=counts[1], boot_time=mean
                )
            )
    return found


def _share_of_failures(machine: replies.MachineFigures) -> float:
    """One boot more keeps a single failure from outranking many."""
    return machine["failed_wakes"] / (machine["failed_wakes"] + machine["boots"] + 1)


def _days(rows: DailyRows) -> list[replies.DayFigures]:
    values = defaultdict(float, rows.by_day)
    return [
        {
            "day": day,
            "boots": round(values[day, Total.BOOTS]),
            "wasted_boots": round(values[day, Total.WASTED_BOOTS]),
            "failed_wakes": round(values[day, Total.FAILED_WAKES]),
            "machine_hours_asleep": round(values[day, Total.SECONDS_ASLEEP] / 3600, 3),
            "kwh_saved": round(values[day, Total.JOULES_SAVED] / _JOULES_PER_KWH, 3),
        }
        for day in sorted({day for day, _ in rows.by_day})
    ]


def _gaps(
    seen: Sequence[Period], start: float, end: float, interval: float
) -> Iterator[replies.PeriodReport]:
    for period in (*seen, Period(end, end, False)):
        if period.first - start > max(_SHORTEST_GAP, 2 * interval):
            yield {"start": start, "end": period.first}
        start = max(start, period.last)


def _by_name_from(first: date, now: float) -> float:
    """An old month keeps these totals on its first day, so a part of such a month has none."""
    if first.day == 1 or first >= date.fromtimestamp(now - BY_NAME_FOR).replace(day=1):
        return midnight(first)
    return midnight((first.replace(day=28) + timedelta(4)).replace(day=1))
