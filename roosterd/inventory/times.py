"""Times, weekdays, dates and time zones as people write them, in the settings and in commands."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from roosterd.errors import did_you_mean

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_SETS_OF_DAYS = {"daily": "mon-sun", "weekday": "mon-fri", "weekend": "sat-sun"}
_CLOCK = re.compile(
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d))?)? ?(?P<half>am|pm)?"
)
_DATE = r"\d{4}-\d\d-\d\d"
_DATES = re.compile(rf"({_DATE})(?: *(?:\.\.|/|-|\u2013|to) *({_DATE}))?")
_YEARS = range(1971, 2200)


class WallTime(NamedTuple):
    """A time of day, which may be tied to a weekday or to a date."""

    clock: time
    weekday: int | None = None
    day: date | None = None

    def on(self, day: date, zone: tzinfo | None) -> float:
        """Returns this time of day on that day, in seconds since the epoch.

        A time that daylight saving skips is an hour later, and one that it repeats is the first.
        """
        return datetime.combine(day, self.clock, self.clock.tzinfo or zone).timestamp()

    def next_after(self, after: float, zone: tzinfo | None) -> float:
        """Returns the first such time after `after`. One with a date is that time, even if past."""
        if self.day:
            return self.on(self.day, zone)
        days = (datetime.fromtimestamp(after, zone).date() + timedelta(n) for n in range(8))
        times = (self.on(day, zone) for day in days if self.weekday in (None, day.weekday()))
        return next(at for at in times if at > after)


def wall_time(text: str) -> WallTime:
    """Reads `18:00`, `6pm`, `Sat 06:00`, `2030-03-01` or `2030-03-01 08:00`."""
    words = text.replace(",", " ").lower().split()
    with suppress(ValueError, IndexError):
        if re.match(_DATE, words[0]):
            moment = _dated(words)
            if moment.year in _YEARS:
                return WallTime(moment.timetz(), day=moment.date())
        elif words[0][0].isdigit():
            clock, _ = _clock(" ".join(words))
            return WallTime(clock)
        else:
            clock, more_days = _clock(" ".join(words[1:]))
            return WallTime(clock, weekday=(_weekday(words[0]) + more_days) % 7)
    raise ValueError(f'{text!r} is not a time; write "18:00", "Sat 06:00" or "2030-03-01 08:00"')


def _dated(words: list[str]) -> datetime:
    """Reads a date that is followed by a time of day, or anything in ISO 8601."""
    rest = " ".join(words[1:])
    if not _CLOCK.fullmatch(rest):
        return datetime.fromisoformat(" ".join(words).upper())
    clock, more_days = _clock(rest)
    return datetime.combine(date.fromisoformat(words[0]), clock) + timedelta(more_days)


def _clock(text: str) -> tuple[time, int]:
    """Returns a time of day, and the days to add: one for 24:00. A bare number is no time."""
    parts = _CLOCK.fullmatch(text)
    if not parts or not (parts["minute"] or parts["half"]):
        raise ValueError(text)
    hour, minute, second = (int(parts[name] or 0) for name in ("hour", "minute", "second"))
    if parts["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(text)
        hour %= 12
        if parts["half"] == "pm":
            hour += 12
    if (hour, minute, second) == (24, 0, 0):
        return time(), 1
    return time(hour, minute, second), 0


def _weekday(word: str) -> int:
    word = word.removesuffix(".")
    for number, name in enumerate(_WEEKDAYS):
        if len(word) > 1 and f"{name}s".startswith(word):
            return number
    raise ValueError(f'{word!r} is not a day; write "mon-fri" or "sat, sun"')


def weekdays(text: str) -> set[int]:
    """Reads `mon-fri`, `Sat, Sun` or `weekdays`. Monday is 0."""
    days: set[int] = set()
    text = re.sub(r" *(-|\u2013|\.\.| to ) *", "-", text.lower())
    for word in re.findall(r"[^,;/\s]+", text):
        first, _, last = _SETS_OF_DAYS.get(word.removesuffix("s"), word).partition("-")
        begin = _weekday(first)
        end = _weekday(last or first)
        days.update((begin + step) % 7 for step in range((end - begin) % 7 + 1))
    return days


def date_ranges(text: str) -> list[tuple[date, date]]:
    """Reads dates, and ranges such as `2030-12-23..2031-01-02`, which include both ends."""
    ranges = []
    for piece in filter(None, map(str.strip, re.split(r"[,;\n]", text))):
        first = last = date.min
        with suppress(ValueError):
            if dates := _DATES.fullmatch(piece.lower()):
                first, last = map(date.fromisoformat, (dates[1], dates[2] or dates[1]))
        if not (first <= last and first.year in _YEARS and last.year in _YEARS):
            raise ValueError(
                f'{piece!r} is not a date or a range; write "2030-05-01" or '
                '"2030-12-23..2031-01-02", the earlier date first'
            )
        ranges.append((first, last))
    return ranges


def time_zone(name: str) -> tzinfo | None:
    """Returns the zone, in whatever letter case it is named. None is this host's local time."""
    if not name.strip():
        return None
    known = {zone.lower(): zone for zone in available_timezones()}
    if spelling := known.get(name.strip().lower().replace(" ", "_")):
        return ZoneInfo(spelling)
    in_city = [zone for key, zone in known.items() if key.endswith(f"/{name.strip().lower()}")]
    hint = did_you_mean(min(in_city, default=name), known.values(), 'write "Europe/Berlin"')
    raise ValueError(f"{name!r} is not a time zone; {hint}")
