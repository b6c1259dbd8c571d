"""When a [[window]] begins and ends, each time that it comes round."""

import re
from calendar import isleap
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from typing import TypeVar

from dateutil.rrule import DAILY, rrule, rrulestr

from roosterd.core.policy import TimeSpan
from roosterd.inventory import times
from roosterd.inventory.tables import WindowTable

T = TypeVar("T")

_LONGEST = timedelta(8)  # A window that recurs lasts at most a week.
_MAX_RULE_LENGTH = 300
_KEPT_ANSWERS = 4
_FREQUENCIES = ("DAILY", "WEEKLY", "MONTHLY", "YEARLY")
_PARTS_OF_A_DAY = ("BYHOUR", "BYMINUTE", "BYSECOND")
_LAST_YEARS = range(9986, 9958, -1)  # Each kind of year is among these, and dates end in 9999.
_NEEDS_NO_FIRST_DATE = re.compile(r"(?!.*(INTERVAL|COUNT)).*(FREQ=DAILY|BY(MONTH|YEAR)?DAY)")


class Recurrence:
    """The spans of time of one [[window]]."""

    def __init__(self, table: WindowTable) -> None:
        """Raises ValueError, with the key at fault, if the table's times make no sense."""
        self._zone = _read("timezone", times.time_zone, table.timezone)
        self._start = _read("start", times.wall_time, table.start)
        self._end = _read("end", times.wall_time, table.end)
        self._days = _read("days", times.weekdays, ",".join(table.days))
        self._dates = _read("dates", times.date_ranges, ",".join(table.dates))
        self._holidays = _read("holidays", times.date_ranges, ",".join(table.holidays))
        self._rule = table.rrule.strip().upper().removeprefix("RRULE:").rstrip(";")
        self._answers: list[tuple[float, TimeSpan | None]] = []  # Each has when it was asked for.
        self._check()
        if self._start.weekday is not None:
            self._days = {self._start.weekday}

    def _check(self) -> None:
        start = self._start
        ways = (start.day, start.weekday is not None, self._days, self._rule)
        if sum(map(bool, ways)) > 1 or (start.day and self._dates):
            raise ValueError("say on which days it begins only once: in start, days or rrule")
        if start.day:
            begin = start.on(start.day, self._zone)
            if self._end.next_after(begin, self._zone) <= begin:
                raise ValueError("its end is not after its start; correct one")
        elif self._end.day:
            raise ValueError("its end has a date, and its start has none; for a term, use dates")
        if self._rule:
            _read("rrule", self._check_rule, self._rule)

    def _check_rule(self, rule: str) -> None:
        remedy = 'write "FREQ=MONTHLY;BYDAY=1SA", and give the time of day in start'
        if len(rule) > _MAX_RULE_LENGTH:
            raise ValueError(f"it has over {_MAX_RULE_LENGTH} characters; list the days in dates")
        parts = dict(part.partition("=")[::2] for part in rule.split(";"))
        if len(parts) <= rule.count(";"):
            raise ValueError(f"{rule!r} has one part twice; keep one of the two")
        if not re.fullmatch(r"[\w=;,+-]+", rule) or not _is_by_the_day(parts):
            raise ValueError(f"{rule!r} is not a rule for days; {remedy}")
        if not (self._dates or _NEEDS_NO_FIRST_DATE.match(rule)):
            raise ValueError(f"{rule!r} counts from a first day; give the range in dates")
        first = self._first_date() or date(2000, 1, 1)
        try:
            occurs = _fits_a_day_soon(parts, first) and next(self._days_from(first), None)
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            raise ValueError(f"{rule!r} is not a rule ({error}); {remedy}") from None
        if not occurs:
            raise ValueError(f"{rule!r} fits no day; correct it, or its dates")

    def _first_date(self) -> date | None:
        return min((first for first, _ in self._dates), default=None)

    def first_ending_after(self, now: float) -> TimeSpan | None:
        """Returns the span that is under way or comes next, or None if no more come.

        The last answers are kept, because the daemon asks at every tick.
        """
        for asked_at, span in self._answers:
            if asked_at <= now and (span is None or now < span.end):
                return span
        span = next((span for span in self._spans(now) if span.end > now), None)
        self._answers = [(now, span), *self._answers][:_KEPT_ANSWERS]
        return span

    def _spans(self, now: float) -> Iterator[TimeSpan]:
        """Yields the spans in order, from one that may still be under way."""
        earliest = datetime.fromtimestamp(now, self._zone).date() - _LONGEST
        clock = self._start.clock.replace(tzinfo=None)
        # A start that daylight saving moves past the end must not make a whole day of it.
        ends_the_same_day = (
            self._end.weekday is None and self._end.day is None and self._end.clock > clock
        )
        days = [self._start.day] if self._start.day else self._days_from(earliest)
        for day in days:
            if _is_among(day, self._holidays):
                continue
            start = self._start.on(day, self._zone)
            end_time = self._end._replace(day=day) if ends_the_same_day else self._end
            end = end_time.next_after(start, self._zone)
            if end > start:
                yield TimeSpan(start, end)

    def _days_from(self, earliest: date) -> Iterator[date]:
        """Yields the days on which the window begins, holidays included."""
        first = datetime.combine(self._first_date() or earliest, time())
        last = max((end for _, end in self._dates), default=date.max)
        rule = (
            rrulestr(self._rule, dtstart=first, ignoretz=True)
            if self._rule
            else rrule(DAILY, first, byweekday=sorted(self._days) or None)
        )
        for moment in rule:
            if (day := moment.date()) > last:
                return
            if day >= earliest and (not self._dates or _is_among(day, self._dates)):
                yield day


def _is_by_the_day(parts: Mapping[str, str]) -> bool:
    """Says whether the rule picks whole days, and moves on from one to the next."""
    has_steps = re.match("[1-9]", parts.get("INTERVAL", "1"))
    is_finer = any(name in parts for name in _PARTS_OF_A_DAY)
    return parts.get("FREQ") in _FREQUENCIES and bool(has_steps) and not is_finer


def _fits_a_day_soon(parts: Mapping[str, str], first: date) -> bool:
    """Says whether the rule fits a day in the decades from the first one.

    dateutil searches for a rule's next day until the year 9999, whatever UNTIL says. So the rule
    is tried from a year shortly before that, which has the same calendar.
    """
    same_calendar = (
        first.replace(year=year) for year in _LAST_YEARS if isleap(year) == isleap(first.year)
    )
    late = next(day for day in same_calendar if day.weekday() == first.weekday())
    rule = ";".join(f"{name}={value}" for name, value in parts.items() if name != "UNTIL")
    return any(rrulestr(rule, dtstart=datetime.combine(late, time())))


def _is_among(day: date, ranges: list[tuple[date, date]]) -> bool:
    return any(first <= day <= last for first, last in ranges)


def _read(key: str, parse: Callable[[str], T], text: str) -> T:
    """Parses a key's text, and puts the key's name before any error."""
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
