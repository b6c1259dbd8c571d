"""The tables behind the report: totals for each day, and the periods in which the pool was seen."""

import sqlite3
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from roosterd.core.enums.events import Total
from roosterd.core.lifecycle.stored_state import TotalKey

# These totals have a row for each machine or user, so old ones are kept for whole months only.
BY_NAME = (
    Total.MACHINE_BOOTS,
    Total.MACHINE_FAILURES,
    Total.MACHINE_BOOT_SECONDS,
    Total.MACHINE_UNTIMED,
    Total.USER_BOOTS,
    Total.USER_WASTED,
)
BY_NAME_FOR = 35 * 86400.0  # They are kept by day for at least so many seconds.

_OR_ADD_TO_IT = (
    "ON CONFLICT (day, total, machine_group, name) DO UPDATE SET value = value + excluded.value"
)
_IS_BY_NAME = f"total IN ({', '.join(repr(str(total)) for total in BY_NAME)})"


class Period(NamedTuple):
    """A time in which roosterd saw the pool without a gap."""

    first: float
    last: float
    rebuilt: bool  # The period's totals were worked out from events, at an upgrade.


class DailyRows(NamedTuple):
    """What the tables hold of a range of days."""

    sums: dict[TotalKey, float]
    by_day: dict[tuple[str, Total], float]  # These are the totals that have no name.
    seen: list[Period]


def day_of(at: float) -> str:
    """Returns the local day of this time, as the tables spell it."""
    return time.strftime("%Y-%m-%d", time.localtime(at))


def add(db: sqlite3.Connection, totals: Iterable[tuple[str, TotalKey, float]]) -> None:
    """Adds each value to a total of its day."""
    rows = ((day, *key, value) for day, key, value in totals)
    db.executemany(f"INSERT INTO daily VALUES (?, ?, ?, ?, ?) {_OR_ADD_TO_IT}", rows)


def add_at(db: sqlite3.Connection, at: float, totals: Mapping[TotalKey, float]) -> None:
    """Adds to the totals of the day that this time lies in."""
    day = day_of(at)
    add(db, ((day, key, value) for key, value in totals.items()))


def add_seen(db: sqlite3.Connection, period: Period) -> None:
    """Lengthens the latest period if this one begins where that ends, and else adds this one."""
    adjoins = "rowid = (SELECT max(rowid) FROM seen) AND NOT rebuilt AND abs(last - :first) < 1"
    lengthened = db.execute(f"UPDATE seen SET last = :last WHERE {adjoins}", period._asdict())
    if not lengthened.rowcount:
        db.execute("INSERT INTO seen VALUES (?, ?, ?)", period)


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
    by_day = db.execute(f"SELECT day, total, sum(value) {among} AND name = '' GROUP BY 1, 2", days)
    seen = db.execute(
        "SELECT * FROM seen WHERE last > ? AND first < ? ORDER BY first", (start, end)
    )
    return DailyRows(
        sums={(Total(total), group, name): value for total, group, name, value in sums},
        by_day={(day, Total(total)): value for day, total, value in by_day},
        seen=[Period(first, last, bool(rebuilt)) for first, last, rebuilt in seen],
    )
