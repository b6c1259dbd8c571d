"""The tables behind the report: totals for each day, and the periods in which the pool was seen."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, timedelta
from typing import NamedTuple

from roosterd.core.enums.events import Total
from roosterd.core.lifecycle.stored_state import TotalKey

# These totals have a row for each machine or user, so old ones are kept for whole months only.
BY_NAME = (
    Total.MACHINE_BOOTS,
    Total.MACHINE_FAILURES,
    Total.MACHINE_BOOT_SECONDS,
    Total.MACHINE_UNTIMED,
    Total.MACHINE_SECONDS_IDLE,
    Total.USER_BOOTS,
    Total.USER_WASTED,
)
BY_NAME_FOR = 35 * 86400.0  # They are kept by day for at least so many seconds.
# These totals grow with the time that passes, and the others with events.
_OVER_TIME = frozenset(
    {
        Total.SECONDS_OBSERVED,
        Total.SECONDS_ASLEEP,
        Total.SECONDS_BUSY,
        Total.SECONDS_IDLE,
        Total.SECONDS_UNKNOWN,
        Total.SECONDS_WITHOUT_WATTS,
        Total.SECONDS_ON_WITHOUT_WATTS,
        Total.SECONDS_WITHOUT_BUSY_WATTS,
        Total.JOULES_SAVED,
        Total.JOULES_BUSY,
        Total.JOULES_IDLE,
        Total.JOULES_IF_LEFT_ON,
        Total.MACHINE_SECONDS_IDLE,
    }
)

_OR_ADD_TO_IT = (
    "ON CONFLICT (day, total, machine_group, name) DO UPDATE SET value = value + excluded.value"
)
_IS_BY_NAME = f"total IN ({', '.join(repr(str(total)) for total in BY_NAME)})"


class Period(NamedTuple):
    """A time in which roosterd saw the pool without a gap."""

    first: float
    last: float
    rebuilt: bool  # The period's totals were worked out from events, at an upgrade.
    has_use: bool  # Its totals include the machines that were on, which old releases left out.


class DailyRows(NamedTuple):
    """What the tables hold of a range of days."""

    sums: dict[TotalKey, float]
    # The key is a day, a total and its name. These are the whole pool's, and none is in BY_NAME.
    by_day: dict[tuple[str, Total, str], float]
    seen: list[Period]


def day_of(at: float) -> str:
    """Returns the local day of this time, as the tables spell it."""
    return time.strftime("%Y-%m-%d", time.localtime(at))


def midnight(day: date) -> float:
    """Returns the time at which this day begins, in the local time zone."""
    return datetime(day.year, day.month, day.day).timestamp()


def seconds_by_day(start: float, end: float) -> Iterator[tuple[str, float]]:
    """Yields each day that a span of time touches, with the seconds that lie in it."""
    while start < end:
        until = min(end, midnight(date.fromtimestamp(start) + timedelta(days=1)))
        yield day_of(start), until - start
        start = until


def add(db: sqlite3.Connection, totals: Iterable[tuple[str, TotalKey, float]]) -> None:
    """Adds each value to a total of its day."""
    rows = ((day, *key, value) for day, key, value in totals)
    db.executemany(f"INSERT INTO daily VALUES (?, ?, ?, ?, ?) {_OR_ADD_TO_IT}", rows)


def add_counted(
    db: sqlite3.Connection,
    now: float,
    totals: Mapping[TotalKey, float],
    seen: tuple[float, float] | None,
) -> None:
    """Adds a transaction's totals to today's, or to those of the days in which they grew."""
    today = day_of(now)
    add(db, ((today, key, value) for key, value in totals.items() if key[0] not in _OVER_TIME))
    if seen is None:
        return
    first, last = seen
    over_time = [(key, value) for key, value in totals.items() if key[0] in _OVER_TIME]
    for day, seconds in seconds_by_day(first, last):
        share = seconds / (last - first)
        add(db, ((day, key, share * value) for key, value in over_time))
    add_seen(db, Period(first, last, rebuilt=False, has_use=True))


def add_seen(db: sqlite3.Connection, period: Period) -> None:
    """Lengthens the latest period if this one is like it and begins at its end, or else adds it."""
    is_alike = "NOT rebuilt AND has_use = :has_use"
    adjoins = f"rowid = (SELECT max(rowid) FROM seen) AND {is_alike} AND abs(last - :first) < 1"
    lengthened = db.execute(f"UPDATE seen SET last = :last WHERE {adjoins}", period._asdict())
    if not lengthened.rowcount:
        db.execute("INSERT INTO seen VALUES (?, ?, ?, ?)", period)


def join_old_days(db: sqlite3.Connection, now: float) -> None:
    """Moves the totals by name of each old month to its first day."""
    year_and_month, _, _day = day_of(now - BY_NAME_FOR).rpartition("-")
    month = f"{year_and_month}-01"  # The days before this one are old.
    # `joined_before` says how far the last call came, so that no month is gone through twice.
    since = "coalesce((SELECT json_extract(record, '$') FROM meta WHERE key = 'joined_before'), '')"
    old = f"day >= {since} AND day < :month AND day NOT LIKE '%-01' AND {_IS_BY_NAME}"
    select = "SELECT substr(day, 1, 8) || '01', total, machine_group, name, value FROM daily"
    db.execute(f"INSERT INTO daily {select} WHERE {old} {_OR_ADD_TO_IT}", {"month": month})
    db.execute(f"DELETE FROM daily WHERE {old}", {"month": month})
    db.execute("REPLACE INTO meta VALUES ('joined_before', json_quote(?))", [month])


def read(db: sqlite3.Connection, start: float, end: float) -> DailyRows:
    """Returns the totals and the periods from `start` up to `end`. Both are midnights."""
    days = (day_of(start), day_of(end))
    among = "FROM daily WHERE day >= ? AND day < ?"
    sums = db.execute(
        f"SELECT total, machine_group, name, sum(value) {among} GROUP BY 1, 2, 3", days
    )
    by_day = db.execute(
        f"SELECT day, total, name, sum(value) {among} AND NOT {_IS_BY_NAME} GROUP BY 1, 2, 3", days
    )
    seen = db.execute(
        "SELECT * FROM seen WHERE last > ? AND first < ? ORDER BY first", (start, end)
    )
    return DailyRows(
        sums={(Total(total), group, name): value for total, group, name, value in sums},
        by_day={(day, Total(total), name): value for day, total, name, value in by_day},
        seen=[
            Period(first, last, bool(rebuilt), bool(has_use))
            for first, last, rebuilt, has_use in seen
        ],
    )
